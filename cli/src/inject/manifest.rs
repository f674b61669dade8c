//! The Kubernetes objects in a file, be they documents or the items of a `List`.

use serde_json::Value;

use super::json::{fields, given, items};
use crate::yaml::YamlFile;

pub struct Manifest(YamlFile);

#[derive(Clone, Copy, PartialEq)]
pub struct ObjectPlace {
    document: usize,
    item: Option<usize>,
}

/// An object of the input, before and after.
pub struct Change {
    pub place: ObjectPlace,
    pub old: Value,
    pub new: Value,
}

impl Change {
    /// A change starts from `object` less the fields that the API server has set. With them, `kubectl apply` fails
    /// if the status has moved meanwhile. It would also record those fields as applied, and later try to remove them.
    pub fn of(place: ObjectPlace, object: &Value) -> Self {
        const SET_BY_SERVER: [&str; 6] =
            ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
        let mut old = object.clone();
        if is_live(object)
            && let Some(metadata) = old["metadata"].as_object_mut()
        {
            metadata.retain(|field, _| !SET_BY_SERVER.contains(&field.as_str()));
            old.as_object_mut().map(|fields| fields.remove("status"));
        }
        Self { place, new: old.clone(), old }
    }
}

/// Whether the object was read from a cluster.
pub fn is_live(object: &Value) -> bool {
    ["uid", "resourceVersion"].iter().any(|field| object["metadata"].get(field).is_some())
}

/// An object that names no namespace may be applied to any.
pub fn may_be_in(object: &Value, namespace: Option<&str>) -> bool {
    given(&object["metadata"]["namespace"]).zip(namespace).is_none_or(|(own, wanted)| own == wanted)
}

impl Manifest {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        YamlFile::parse(text).map(Self)
    }

    pub fn objects(&self) -> Vec<(ObjectPlace, &Value)> {
        let mut objects = Vec::new();
        for (document, value) in self.0.documents.iter().map(|it| it.value()).enumerate() {
            if value["kind"] == "List" {
                let listed = items(&value["items"]).iter().enumerate();
                objects.extend(
                    listed.map(|(item, object)| (ObjectPlace { document, item: Some(item) }, object)),
                );
            } else if value["kind"].is_string() {
                objects.push((ObjectPlace { document, item: None }, value));
            }
        }
        objects
    }

    pub fn find(&self, kind: &str, namespace: Option<&str>, name: &str) -> Option<(ObjectPlace, &Value)> {
        self.objects().into_iter().find(|(_, object)| {
            object["kind"] == kind && object["metadata"]["name"] == name && may_be_in(object, namespace)
        })
    }

    /// The object of that kind, name and namespace.
    pub fn twin(&self, of: &Value) -> Option<(ObjectPlace, &Value)> {
        fn identity(object: &Value) -> [Option<&str>; 3] {
            [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(given)
        }
        self.objects().into_iter().find(|(_, object)| identity(object) == identity(of))
    }

    pub fn replace(&mut self, place: ObjectPlace, object: &Value) -> anyhow::Result<()> {
        match place.item {
            Some(item) => self.edit_list(place, |list| list[item] = object.clone()),
            None => self.0.documents[place.document].set(object),
        }
    }

    /// Adds `object` behind `place`. One that an earlier run has added is brought up to date instead.
    pub fn put(&mut self, place: ObjectPlace, object: &Value) -> anyhow::Result<()> {
        if let Some((place, earlier)) = self.twin(object) {
            let mut updated = earlier.clone();
            for (field, value) in fields(object).filter(|(field, _)| *field != "metadata") {
                updated[field] = value.clone();
            }
            return self.replace(place, &updated);
        }
        match place.item {
            Some(item) => self.edit_list(place, |list| list.insert(item + 1, object.clone())),
            None => self.0.insert_after(place.document, object),
        }
    }

    /// Removes an object. The places of those behind it are no longer valid.
    pub fn remove(&mut self, place: ObjectPlace) -> anyhow::Result<()> {
        let Some(item) = place.item else {
            self.0.documents.remove(place.document);
            return Ok(());
        };
        self.edit_list(place, |list| drop(list.remove(item)))
    }

    fn edit_list(&mut self, place: ObjectPlace, edit: impl FnOnce(&mut Vec<Value>)) -> anyhow::Result<()> {
        let document = &mut self.0.documents[place.document];
        let mut list = document.value().clone();
        list["items"].as_array_mut().map(edit);
        document.set(&list)
    }
}

impl std::fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
