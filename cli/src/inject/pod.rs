//! A pod's template while it is changed, and the record by which each change can be taken back.
//!
//! A place in it is a JSON pointer that begins with `/metadata`, `/spec`, or `/container` for the wrapped one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    json::{given, is_blank, items, named},
    manifest::Change,
    workload::Workload,
};

/// The name of the init container, the volume and its mount.
pub const NAME: &str = "kube-handover";
/// The annotation with the record. It is on the template, so that a rollback takes it along.
const RECORD: &str = "kube-handover/injected";
pub const ANNOTATIONS: &str = "/metadata/annotations";
pub const COMMAND: &str = "/container/command";

/// A stored format: see docs/design/annotations.md.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndoRecord {
    v: u32,
    /// By list, the items that were added, each by its name or a port by its number.
    #[serde(default)]
    added: BTreeMap<String, BTreeSet<String>>,
    /// By place, what was replaced or was there but empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    was: BTreeMap<String, Value>,
    /// The container had no command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_image: bool,
    /// The value that `--no-witness` was last given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_witness: bool,
}

pub struct PodTemplate {
    root: Value,
    index: usize,
    pub record: UndoRecord,
    /// Whether the container had the wrapper in the input.
    pub was_wrapped: bool,
    /// The wrapper is there without a record, as release 0.1.0 put it in.
    pub lacks_record: bool,
}

pub fn is_wrapped(spec: &Value) -> bool {
    named(&spec["initContainers"], NAME).is_some() && items(&spec["containers"]).iter().any(has_binary)
}

fn has_binary(container: &Value) -> bool {
    named(&container["volumeMounts"], NAME).is_some()
}

fn key(item: &Value) -> String {
    item.get("containerPort")
        .map_or_else(|| item["name"].as_str().unwrap_or_default().into(), Value::to_string)
}

impl PodTemplate {
    pub fn of(workload: &Workload, container: Option<&str>) -> anyhow::Result<Self> {
        let mut root = workload.spec()["template"].clone();
        let index = choose_container(&root["spec"], container)?;
        root["container"] = root["spec"]["containers"][index].clone();
        let was_wrapped = is_wrapped(&root["spec"]) && has_binary(&root["container"]);
        let mut record = UndoRecord { v: 1, ..UndoRecord::default() };
        let text = root["metadata"]["annotations"][RECORD].as_str().filter(|_| was_wrapped);
        let lacks_record = was_wrapped && text.is_none();
        if let Some(text) = text {
            record =
                serde_json::from_str(text).with_context(|| format!("its annotation {RECORD} is garbled"))?;
            ensure!(record.v == 1, "its annotation {RECORD} is from a later release of kube-handover");
        } else if lacks_record {
            for list in ["/spec/initContainers", "/spec/volumes", "/container/volumeMounts"] {
                record.added.insert(list.into(), [NAME.into()].into());
            }
        }
        Ok(Self { root, index, record, was_wrapped, lacks_record })
    }

    /// The pod's spec. Its `containers` do not show the changes to the wrapped one.
    pub fn spec(&self) -> &Value {
        &self.root["spec"]
    }

    pub fn container(&self) -> &Value {
        &self.root["container"]
    }

    /// Every container, the init containers too.
    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        let others =
            items(&self.spec()["containers"]).iter().filter(|it| it["name"] != self.container()["name"]);
        others.chain(items(&self.spec()["initContainers"])).chain([self.container()])
    }

    pub fn get(&self, place: &str) -> &Value {
        self.root.pointer(place).unwrap_or(&Value::Null)
    }

    /// The value at `place`, with its missing parents created. Empty values on the way are recorded, to be put back.
    pub fn entry(&mut self, place: &str) -> anyhow::Result<&mut Value> {
        let (mut value, mut way) = (&mut self.root, String::new());
        for field in place.split('/').skip(1) {
            ensure!(value.is_object() || value.is_null(), "its {} is not a map", last(&way));
            way = format!("{way}/{field}");
            if let Some(blank) = value.get(field).filter(|it| is_blank(it)) {
                self.record.was.entry(way.clone()).or_insert_with(|| blank.clone());
            }
            value = &mut value[field];
        }
        Ok(value)
    }

    pub fn replace(&mut self, place: &str, value: Value) -> anyhow::Result<()> {
        let old = std::mem::replace(self.entry(place)?, value);
        if !old.is_null() {
            self.record.was.insert(place.into(), old);
        }
        Ok(())
    }

    /// Puts back what was at `place`, or that nothing was.
    pub fn restore(&mut self, place: &str) {
        let Some((parent, field)) = place.rsplit_once('/') else { return };
        if let Some(Value::Object(fields)) = self.root.pointer_mut(parent) {
            match self.record.was.remove(place) {
                Some(old) => fields.insert(field.into(), old),
                None => fields.remove(field),
            };
        }
        self.restore_if_empty(parent);
    }

    fn restore_if_empty(&mut self, place: &str) {
        if is_blank(self.get(place)) {
            self.restore(place);
        }
    }

    /// Adds `item` to `list`, unless that has one of the same name.
    pub fn add(&mut self, list: &str, item: Value) -> anyhow::Result<()> {
        let name = key(&item);
        match self.entry(list)? {
            Value::Array(items) if items.iter().any(|it| key(it) == name) => return Ok(()),
            Value::Array(items) => items.push(item),
            absent @ Value::Null => *absent = json!([item]),
            _ => bail!("its {} is not a list", last(list)),
        }
        self.record.added.entry(list.into()).or_default().insert(name);
        Ok(())
    }

    /// The items of `list` that were added, by this run or an earlier one.
    pub fn added(&mut self, list: &str) -> impl Iterator<Item = &mut Value> {
        let names = self.record.added.get(list);
        let items = self.root.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        items.filter(move |item| names.is_some_and(|names| names.contains(&key(item))))
    }

    /// Of the items that were added to `list`, removes those that are `unwanted`.
    pub fn take_back(&mut self, list: &str, unwanted: impl Fn(&Value) -> bool) {
        if let (Some(names), Some(Value::Array(items))) =
            (self.record.added.get_mut(list), self.root.pointer_mut(list))
        {
            items.retain(|item| !(unwanted(item) && names.remove(&key(item))));
            self.restore_if_empty(list);
        }
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.get(ANNOTATIONS)[name].as_str()
    }

    pub fn annotate(&mut self, name: &str, text: &str) -> anyhow::Result<()> {
        let annotations = self.entry(ANNOTATIONS)?;
        ensure!(annotations.is_object() || annotations.is_null(), "its annotations are not a map");
        annotations[name] = text.into();
        Ok(())
    }

    pub fn remove_annotation(&mut self, name: &str) {
        let annotations = self.root.pointer_mut(ANNOTATIONS).and_then(Value::as_object_mut);
        if annotations.and_then(|it| it.remove(name)).is_some() {
            self.restore_if_empty(ANNOTATIONS);
        }
    }

    /// The workload with this template and its record.
    pub fn wrapped(mut self, workload: &Workload) -> anyhow::Result<Change> {
        // Making room for the annotation may itself add to the record, so it comes first.
        self.annotate(RECORD, "")?;
        self.annotate(RECORD, &serde_json::to_string(&self.record)?)?;
        Ok(self.into_change(workload))
    }

    /// The workload with this template, less the record and the items that it lists.
    pub fn unwrapped(mut self, workload: &Workload) -> Change {
        for list in Vec::from_iter(self.record.added.keys().cloned()) {
            self.take_back(&list, |_| true);
        }
        self.remove_annotation(RECORD);
        self.into_change(workload)
    }

    fn into_change(mut self, workload: &Workload) -> Change {
        let container = self.root.as_object_mut().and_then(|fields| fields.remove("container"));
        if let Some(place) = self.root.pointer_mut(&format!("/spec/containers/{}", self.index)) {
            *place = container.unwrap_or_default();
        }
        let mut change = Change::of(workload.place, &workload.object);
        if let Some(spec) = change.new.pointer_mut(workload.spec_pointer()) {
            spec["template"] = self.root;
        }
        change
    }
}

fn last(place: &str) -> &str {
    place.rsplit('/').next().unwrap_or_default()
}

fn choose_container(spec: &Value, wanted: Option<&str>) -> anyhow::Result<usize> {
    let containers = items(&spec["containers"]);
    let names: Option<Vec<_>> = containers.iter().map(|it| given(&it["name"])).collect();
    let names = names.context("one of its containers has no name")?;
    match (names.as_slice(), wanted) {
        ([], _) => bail!("it has no containers"),
        ([_], None) => Ok(0),
        (_, None) => containers.iter().position(has_binary).with_context(|| {
            format!("it has several containers; pass --container with one of {}", names.join(", "))
        }),
        (_, Some(wanted)) => {
            let index = names.iter().position(|name| *name == wanted);
            index.with_context(|| format!("it has no container {wanted:?}, only {}", names.join(", ")))
        }
    }
}
