//! How objects, and the states of one object, are told apart.

use std::{
    fmt::{self, Debug},
    hash::Hash,
    sync::Arc,
};

use kube::{Resource, core::ObjectMeta, runtime::reflector::ObjectRef};
use serde::de::DeserializeOwned;

/// What kube's `Controller` asks of the kind that it reconciles.
pub(super) trait Kind:
    Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
    + Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync>
{
}

impl<K> Kind for K where
    K: Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
        + Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync>
{
}

pub(super) type Key<K> = Arc<ObjectRef<K>>;

/// An object's namespace and name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name(Option<String>, String);

impl Name {
    pub fn of(object: &impl Resource) -> Self {
        Self::in_meta(object.meta())
    }

    pub fn in_meta(meta: &ObjectMeta) -> Self {
        Self(meta.namespace.clone(), meta.name.clone().unwrap_or_default())
    }

    pub fn in_ref<K: Resource>(object: &ObjectRef<K>) -> Self {
        Self(object.namespace.clone(), object.name.clone())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|namespace| write!(formatter, "{namespace}/"))?;
        formatter.write_str(&self.1)
    }
}

/// A `resourceVersion`. They compare only within one kind of one cluster. One that is no number counts as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectVersion(pub u64);

impl ObjectVersion {
    pub fn of(object: &impl Resource) -> Self {
        Self::parse(object.meta().resource_version.as_deref())
    }

    pub fn parse(text: Option<&str>) -> Self {
        Self(text.and_then(|text| text.parse().ok()).unwrap_or_default())
    }
}

/// One state of one object.
pub(super) struct Stamp {
    uid: Option<String>,
    version: ObjectVersion,
}

impl Stamp {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self { uid: meta.uid.clone(), version: ObjectVersion::parse(meta.resource_version.as_deref()) }
    }

    pub fn is_of(&self, copy: &impl Resource) -> bool {
        self.uid == copy.meta().uid
    }

    /// Whether `copy` is this state or a later one.
    pub fn is_in(&self, copy: &impl Resource) -> bool {
        self.is_of(copy) && ObjectVersion::of(copy) >= self.version
    }
}
