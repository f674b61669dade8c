//! Whether a copy in the cache has every change that was made before the term.
//!
//! A read in the term says what one object has to reach. It also gives the *horizon*, the version of the whole kind.
//! A watch keeps order, so a cache that has shown any object at the first horizon or beyond has caught up.

use std::{collections::HashMap, hash::Hash, time::Duration};

use kube::Resource;
use tokio::time::Instant;

use super::{
    object::{ObjectVersion, Stamp},
    reads::Reading,
};

/// For how long a cache may lack a change from before the term.
pub(super) const LONGEST_LAG: Duration = Duration::from_secs(10);

pub(super) enum Freshness<Key> {
    InDoubt { horizon: Option<ObjectVersion>, read: HashMap<Key, Need> },
    CaughtUp,
}

pub(super) enum Need {
    Met,
    /// It outlasts the copy: after a deletion the cache can still show an early state of the object's successor.
    State {
        found: Option<Stamp>,
        since: Instant,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Age {
    Fresh,
    Unread,
    /// For so long since its read.
    Behind(Duration),
}

impl<Key: Eq + Hash> Freshness<Key> {
    pub fn new() -> Self {
        Self::InDoubt { horizon: None, read: HashMap::new() }
    }

    pub fn awaits_horizon(&self) -> bool {
        matches!(self, Self::InDoubt { horizon: None, .. })
    }

    pub fn on_reading(&mut self, key: Key, reading: Reading) {
        if let Self::InDoubt { horizon, read } = self {
            horizon.get_or_insert(reading.horizon);
            read.insert(key, Need::State { found: reading.found, since: Instant::now() });
        }
    }

    /// The cache has shown an object of this version.
    pub fn on_version(&mut self, version: ObjectVersion) {
        if matches!(self, Self::InDoubt { horizon: Some(horizon), .. } if version >= *horizon) {
            *self = Self::CaughtUp;
        }
    }

    pub fn judge(&mut self, key: &Key, copy: &impl Resource) -> Age {
        let Self::InDoubt { read, .. } = self else { return Age::Fresh };
        let Some(need) = read.get_mut(key) else { return Age::Unread };
        if let Need::State { found, since } = need
            && !found.as_ref().is_some_and(|found| found.is_in(copy))
        {
            return Age::Behind(since.elapsed());
        }
        *need = Need::Met;
        Age::Fresh
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    const BEHIND: Age = Age::Behind(Duration::ZERO);

    fn copy(uid: &str, version: u64) -> ConfigMap {
        let mut map = ConfigMap::default();
        (map.metadata.uid, map.metadata.resource_version) = (Some(uid.into()), Some(version.to_string()));
        map
    }

    fn reading(found: Option<ConfigMap>, horizon: u64) -> Reading {
        Reading { found: found.map(|map| Stamp::of(&map.metadata)), horizon: ObjectVersion(horizon) }
    }

    #[tokio::test(start_paused = true)]
    async fn a_copy_has_to_be_of_the_same_object_and_as_new_as_its_read() {
        let mut freshness = Freshness::new();
        assert_eq!(freshness.judge(&"a", &copy("old", 9)), Age::Unread);
        freshness.on_reading("a", reading(Some(copy("new", 10)), 20));
        freshness.on_reading("deleted", reading(None, 30));
        for stale in [copy("old", 9), copy("old", 11), copy("new", 9)] {
            assert_eq!(freshness.judge(&"a", &stale), BEHIND);
        }
        assert_eq!(freshness.judge(&"a", &copy("new", 10)), Age::Fresh);
        assert_eq!(freshness.judge(&"deleted", &copy("any", 19)), BEHIND);
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_horizon_ends_all_doubt() {
        let mut freshness = Freshness::new();
        freshness.on_version(ObjectVersion(99));
        freshness.on_reading("a", reading(None, 20));
        freshness.on_reading("b", reading(None, 30));
        freshness.on_version(ObjectVersion(19));
        assert_eq!(freshness.judge(&"c", &copy("c", 1)), Age::Unread);
        freshness.on_version(ObjectVersion(20));
        assert_eq!(freshness.judge(&"c", &copy("c", 1)), Age::Fresh);
    }
}
