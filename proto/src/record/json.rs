//! A [`Record`] to and from the API server's JSON.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Annotated, Annotation, Record, Spec, Uid, Version};

type JsonObject = Map<String, Value>;

/// The JSON is not a Lease.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a Lease: its {0} is missing or unreadable")]
pub struct NotALease(pub &'static str);

impl Record {
    /// Reads a Lease that the server has stored. Writes rest on its version and uid, so both must be there.
    pub fn from_stored_json(json: Value) -> Result<Self, NotALease> {
        let record = Self::from_json(json)?;
        record.version.ok_or(NotALease("resourceVersion"))?;
        record.uid.as_ref().ok_or(NotALease("uid"))?;
        Ok(record)
    }

    pub fn from_json(json: Value) -> Result<Self, NotALease> {
        let Value::Object(mut lease) = json else { return Err(NotALease("metadata")) };
        let mut metadata = take_object(&mut lease, "metadata")?;
        let mut annotations = take_object(&mut metadata, "annotations")?;
        let mut spec = take_object(&mut lease, "spec")?;
        // A write without these leaves them to the server, and is half the size.
        metadata.remove("managedFields");
        let version = take::<String>(&mut metadata, "resourceVersion")?.filter(|text| !text.is_empty());
        let mut record = Self {
            uid: take::<Arc<str>>(&mut metadata, "uid")?.filter(|uid| !uid.is_empty()).map(Uid),
            version: version
                .map(|text| text.parse().map(Version).map_err(|_| NotALease("resourceVersion")))
                .transpose()?,
            spec: Spec {
                holder: take(&mut spec, "holderIdentity")?,
                duration_seconds: take(&mut spec, "leaseDurationSeconds")?,
                acquired: take(&mut spec, "acquireTime")?,
                renewed: take(&mut spec, "renewTime")?,
                transitions: take(&mut spec, "leaseTransitions")?,
            },
            mark: take_annotation(&mut annotations)?,
            successor: take_annotation(&mut annotations)?,
            step_down: take_annotation(&mut annotations)?,
            revisions: take_annotation(&mut annotations)?,
            shards: take_annotation(&mut annotations)?,
            foreign: None,
        };
        put_object(&mut metadata, "annotations", annotations);
        put_object(&mut lease, "metadata", metadata);
        put_object(&mut lease, "spec", spec);
        record.foreign = Some(Arc::new(lease.into()));
        Ok(record)
    }

    /// Only a record that was read from JSON has one.
    pub fn name(&self) -> Option<&str> {
        self.foreign.as_ref()?["metadata"]["name"].as_str()
    }

    /// As with [`name`](Self::name).
    pub fn namespace(&self) -> Option<&str> {
        self.foreign.as_ref()?["metadata"]["namespace"].as_str()
    }

    /// As with [`name`](Self::name).
    pub fn label(&self, key: &str) -> Option<&str> {
        self.foreign.as_ref()?["metadata"]["labels"][key].as_str()
    }

    pub fn to_json(&self, namespace: &str, name: &str) -> Value {
        let mut lease = self.foreign.as_deref().and_then(Value::as_object).cloned().unwrap_or_default();
        let mut metadata = take_object(&mut lease, "metadata").unwrap_or_default();
        let mut annotations = take_object(&mut metadata, "annotations").unwrap_or_default();
        let mut spec = take_object(&mut lease, "spec").unwrap_or_default();
        put_annotation(&mut annotations, self.mark.as_ref());
        put_annotation(&mut annotations, self.successor.as_ref());
        put_annotation(&mut annotations, self.step_down.as_ref());
        put_annotation(&mut annotations, self.revisions.as_ref());
        put_annotation(&mut annotations, self.shards.as_ref());
        put_object(&mut metadata, "annotations", annotations);
        put(&mut metadata, "namespace", json!(namespace));
        put(&mut metadata, "name", json!(name));
        put(&mut metadata, "uid", json!(self.uid.as_ref().map(|uid| &uid.0)));
        put(&mut metadata, "resourceVersion", json!(self.version.map(|version| version.0.to_string())));
        put(&mut spec, "holderIdentity", json!(self.spec.holder));
        put(&mut spec, "leaseDurationSeconds", json!(self.spec.duration_seconds));
        put(&mut spec, "acquireTime", json!(self.spec.acquired));
        put(&mut spec, "renewTime", json!(self.spec.renewed));
        put(&mut spec, "leaseTransitions", json!(self.spec.transitions));
        put(&mut lease, "apiVersion", json!("coordination.k8s.io/v1"));
        put(&mut lease, "kind", json!("Lease"));
        put(&mut lease, "metadata", metadata.into());
        put(&mut lease, "spec", spec.into());
        lease.into()
    }
}

fn take<T: DeserializeOwned>(object: &mut JsonObject, key: &'static str) -> Result<Option<T>, NotALease> {
    serde_json::from_value(object.remove(key).unwrap_or_default()).map_err(|_| NotALease(key))
}

fn take_object(object: &mut JsonObject, key: &'static str) -> Result<JsonObject, NotALease> {
    match object.remove(key) {
        None | Some(Value::Null) => Ok(JsonObject::new()),
        Some(Value::Object(found)) => Ok(found),
        Some(_) => Err(NotALease(key)),
    }
}

fn take_annotation<T: Annotated>(annotations: &mut JsonObject) -> Result<Option<Annotation<T>>, NotALease> {
    Ok(take(annotations, T::KEY)?.map(Annotation::parse))
}

fn put(object: &mut JsonObject, key: &str, value: Value) {
    if !value.is_null() {
        object.insert(key.to_owned(), value);
    }
}

fn put_object(object: &mut JsonObject, key: &str, value: JsonObject) {
    if !value.is_empty() {
        put(object, key, value.into());
    }
}

fn put_annotation<T: Annotated>(annotations: &mut JsonObject, annotation: Option<&Annotation<T>>) {
    put(annotations, T::KEY, json!(annotation.map(Annotation::text)));
}
