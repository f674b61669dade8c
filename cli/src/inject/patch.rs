//! A change as a strategic merge patch, which finds a list's items by name and so outlasts most changes to its base.

use serde_json::{Map, Value, json};

use super::{json::given, manifest::Change};

pub fn of(Change { old, new, .. }: &Change) -> Value {
    let mut metadata = json!({ "name": new["metadata"]["name"] });
    if let Some(namespace) = given(&new["metadata"]["namespace"]) {
        metadata["namespace"] = namespace.into();
    }
    let spec = difference("spec", &old["spec"], &new["spec"]);
    json!({ "apiVersion": new["apiVersion"], "kind": new["kind"], "metadata": metadata, "spec": spec })
}

/// The field by which a patch finds the items of a list that `inject` changes. Any other list is replaced as a whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        _ => None,
    }
}

fn difference(field: &str, old: &Value, new: &Value) -> Value {
    match (old, new, merge_key(field)) {
        (Value::Object(old), Value::Object(new), _) => {
            let gone = old
                .keys()
                .filter(|field| !new.contains_key(*field))
                .map(|field| (field.clone(), Value::Null));
            let changed =
                new.iter().filter(|(field, value)| old.get(*field) != Some(value)).map(|(field, value)| {
                    (field.clone(), difference(field, old.get(field).unwrap_or(&Value::Null), value))
                });
            Map::from_iter(gone.chain(changed)).into()
        }
        (Value::Array(old), Value::Array(new), Some(key)) => {
            let last_changed = new.iter().rposition(|item| !old.contains(item));
            let mut listed = Vec::new();
            for item in last_changed.map_or(&[][..], |last| &new[..=last]) {
                // kustomize moves what a patch lists to the front, and a pod's first container is its default.
                if !old.contains(item) || field == "containers" {
                    let before = old.iter().find(|it| it[key] == item[key]).unwrap_or(&Value::Null);
                    let mut changes = difference("", before, item);
                    changes[key] = item[key].clone();
                    listed.push(changes);
                }
            }
            let gone = old.iter().filter(|item| new.iter().all(|it| it[key] != item[key]));
            listed.into_iter().chain(gone.map(|item| json!({ key: item[key], "$patch": "delete" }))).collect()
        }
        _ => new.clone(),
    }
}
