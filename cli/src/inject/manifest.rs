//! The Kubernetes objects in a file, be they documents or the items of a `List`.

use anyhow::{Context, bail};
use serde_json::Value;

use super::{given, items, named, yaml::Stream};

/// Each with kubectl's short name.
const WORKLOADS: [(&str, &str); 3] = [("Deployment", "deploy"), ("StatefulSet", "sts"), ("DaemonSet", "ds")];

pub struct Manifest(Stream);

pub struct Place {
    document: usize,
    item: Option<usize>,
}

impl Manifest {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Stream::parse(text).map(Self)
    }

    fn objects(&self) -> Vec<(Place, &Value)> {
        let mut objects = Vec::new();
        for (document, value) in self.0.documents.iter().map(|it| it.value()).enumerate() {
            if value["kind"] == "List" {
                let listed = items(&value["items"]).iter().enumerate();
                objects.extend(listed.map(|(item, object)| (Place { document, item: Some(item) }, object)));
            } else if value["kind"].is_string() {
                objects.push((Place { document, item: None }, value));
            }
        }
        objects
    }

    pub fn find(&self, kind: &str, namespace: &Value, name: &Value) -> Option<(Place, &Value)> {
        self.objects().into_iter().find(|(_, object)| {
            let metadata = &object["metadata"];
            object["kind"] == kind
                && metadata["name"] == *name
                && given(&metadata["namespace"]) == given(namespace)
        })
    }

    /// The one workload that is meant. Several would all compete for the one Lease.
    pub fn workload(&self, name: Option<&str>, container: Option<&str>) -> anyhow::Result<(Place, Value)> {
        let mut found = self.objects();
        if !found.iter().any(|(_, object)| is_workload(object)) {
            let mut kinds = Vec::from_iter(found.iter().filter_map(|(_, object)| object["kind"].as_str()));
            kinds.sort_unstable();
            kinds.dedup();
            let kinds = if kinds.is_empty() {
                "no Kubernetes object".into()
            } else {
                format!("only {}", kinds.join(", "))
            };
            bail!(
                "there is no Deployment, StatefulSet or DaemonSet of apps/v1 in the input, which has {kinds}"
            );
        }
        found.retain(|(_, object)| is_workload(object));
        let titles =
            |found: &[(Place, &Value)]| Vec::from_iter(found.iter().map(|(_, it)| title(it))).join(", ");
        let all = titles(&found);
        found.retain(|(_, object)| name.is_none_or(|name| is_called(object, name)));
        let has_container = |(_, object): &(Place, &Value)| {
            container
                .is_some_and(|name| named(&object["spec"]["template"]["spec"]["containers"], name).is_some())
        };
        if found.iter().any(has_container) {
            found.retain(has_container);
        }
        if found.len() > 1 {
            bail!("there are several workloads; pass --workload with one of {}", titles(&found));
        }
        let name = name.unwrap_or_default();
        let (place, object) =
            found.pop().with_context(|| format!("there is no workload {name:?}, only {all}"))?;
        Ok((place, object.clone()))
    }

    pub fn replace(&mut self, place: &Place, object: &Value) -> anyhow::Result<()> {
        let document = &mut self.0.documents[place.document];
        let Some(item) = place.item else { return document.set(object) };
        let mut list = document.value().clone();
        list["items"][item] = object.clone();
        document.set(&list)
    }

    /// Adds `object` behind `place`. One that an earlier run has added is brought up to date instead.
    pub fn put(&mut self, place: &Place, object: &Value) -> anyhow::Result<()> {
        let (kind, metadata) = (object["kind"].as_str().unwrap_or_default(), &object["metadata"]);
        if let Some((place, earlier)) = self.find(kind, &metadata["namespace"], &metadata["name"]) {
            let mut updated = earlier.clone();
            for (field, value) in
                object.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata")
            {
                updated[field] = value.clone();
            }
            return self.replace(&place, &updated);
        }
        let Some(item) = place.item else { return self.0.insert_after(place.document, object) };
        let document = &mut self.0.documents[place.document];
        let mut listed = items(&document.value()["items"]).to_vec();
        listed.insert(item + 1, object.clone());
        let mut list = document.value().clone();
        list["items"] = listed.into();
        document.set(&list)
    }
}

impl std::fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

fn is_workload(object: &Value) -> bool {
    object["apiVersion"] == "apps/v1" && WORKLOADS.iter().any(|(kind, _)| object["kind"] == *kind)
}

fn is_called(workload: &Value, wanted: &str) -> bool {
    let Some((wanted_kind, name)) = wanted.split_once('/') else {
        return workload["metadata"]["name"] == wanted;
    };
    let fits = |(kind, short): &(&str, &str)| {
        workload["kind"] == *kind && (kind.eq_ignore_ascii_case(wanted_kind) || *short == wanted_kind)
    };
    workload["metadata"]["name"] == name && WORKLOADS.iter().any(fits)
}

/// As in `deployment/web`.
pub fn title(object: &Value) -> String {
    let [kind, name] =
        [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
    format!("{}/{name}", kind.to_lowercase())
}
