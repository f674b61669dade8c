//! How a replica divides its objects.

use std::fmt;

use crate::{
    ConfigError,
    error::Invalid,
    names::{LeaseName, is_service_name},
    proto::{Layout, MOST_SHARDS, ShardIndex},
};

#[derive(Clone)]
pub(crate) struct Sharding {
    pub layout: Layout,
    /// From an object's namespace and name to its key.
    pub key: fn(Option<&str>, &str) -> String,
}

impl Sharding {
    pub fn shard_of(&self, namespace: Option<&str>, name: &str) -> ShardIndex {
        self.layout.shard_of(&(self.key)(namespace.filter(|namespace| !namespace.is_empty()), name))
    }

    pub fn validate(&self, lease: &LeaseName) -> Result<(), ConfigError> {
        if !self.layout.is_supported() {
            return Err(ConfigError(Invalid::ShardCount(self.layout.count)));
        }
        if let Some(key) = self.layout.key.as_deref().filter(|key| !is_service_name(key)) {
            return Err(ConfigError(Invalid::KeyName(key.into())));
        }
        // A replica may have to close a layout with more shards than its own.
        LeaseName::new(lease.namespace(), &ShardIndex(MOST_SHARDS - 1).lease(lease.name())).map(drop)
    }
}

/// One of the parts into which [`Election::shards`](crate::Election::shards) divides the objects.
///
/// It displays as its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    pub(crate) index: ShardIndex,
    pub(crate) count: u16,
}

impl Shard {
    /// Its number, from 0.
    pub const fn index(self) -> u16 {
        self.index.0
    }

    /// How many shards there are.
    pub const fn count(self) -> u16 {
        self.count
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.index.fmt(formatter)
    }
}

/// What needs one leader for all the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Undividable {
    #[error("Warm::stream: its one Context would outlive the term of a shard; use stream_per_term")]
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    Stream,
    #[error("Term::make_last or Warm::stream: the process goes on when one of its shards moves")]
    LastTerm,
    #[error("Election::lead: its work cannot run for several shards at once; use run")]
    Lead,
    #[error("Election::service: there is no one leader for the Service to reach")]
    Service,
    #[error("the policy of `kube-handover fence`: it admits the writes of one pod only")]
    Fence,
}

impl From<Undividable> for ConfigError {
    fn from(what: Undividable) -> Self {
        Self(Invalid::Undividable(what))
    }
}
