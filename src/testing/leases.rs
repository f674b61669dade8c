//! Every Lease of a test cluster, with the recent events that watches are served from.

use std::collections::{BTreeMap, VecDeque};

use crate::proto::store::{Accepted, Refusal, Store};
use crate::proto::{Record, Version, WatchEvent};

/// A watch that starts or falls further behind than this gets 410.
const KEPT_EVENTS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LeaseKey {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub(super) struct Change {
    /// As the API server names it.
    pub kind: &'static str,
    pub record: Record,
}

impl Change {
    pub fn added(record: Record) -> Self {
        Self { kind: "ADDED", record }
    }

    pub fn version(&self) -> Version {
        self.record.version.unwrap_or_default()
    }
}

/// The events after this version are no longer kept.
pub(super) struct TooOld;

/// One Lease name. Its events are kept apart, which is why only one name can be listed or watched.
#[derive(Debug, Default)]
pub(super) struct LeaseHistory {
    store: Store,
    events: VecDeque<Change>,
    forgotten: Version,
}

impl LeaseHistory {
    pub fn get(&self) -> Option<&Record> {
        self.store.get()
    }

    pub fn version(&self) -> Version {
        self.events.back().map(Change::version).unwrap_or_default()
    }

    pub fn create(&mut self, record: Record) -> Result<Change, Refusal> {
        let accepted = self.store.create(record)?;
        Ok(self.announce("ADDED", accepted))
    }

    pub fn update(&mut self, record: Record) -> Result<Change, Refusal> {
        let kind = if self.get().is_some() { "MODIFIED" } else { "ADDED" };
        let accepted = self.store.update(record)?;
        Ok(self.announce(kind, accepted))
    }

    pub fn delete(&mut self) -> Option<Change> {
        let WatchEvent::Deleted(record) = self.store.delete()? else { return None };
        Some(self.announce("DELETED", Accepted { record, changed: true }))
    }

    pub fn event_after(&self, version: Version) -> Result<Option<&Change>, TooOld> {
        if version < self.forgotten {
            return Err(TooOld);
        }
        Ok(self.events.get(self.events.partition_point(|event| event.version() <= version)))
    }

    fn announce(&mut self, kind: &'static str, accepted: Accepted) -> Change {
        let event = Change { kind, record: accepted.record };
        if accepted.changed {
            self.events.push_back(event.clone());
        }
        if self.events.len() > KEPT_EVENTS {
            self.forgotten = self.events.pop_front().as_ref().map(Change::version).unwrap_or_default();
        }
        event
    }
}

#[derive(Debug, Default)]
pub(super) struct AllLeases {
    pub slots: BTreeMap<LeaseKey, LeaseHistory>,
    pub outage: bool,
    /// The last of the one sequence that all Leases draw from.
    version: Version,
}

impl AllLeases {
    pub fn get(&self, key: &LeaseKey) -> Option<&Record> {
        self.slots.get(key)?.get()
    }

    pub fn change<T>(&mut self, key: &LeaseKey, change: impl FnOnce(&mut LeaseHistory) -> T) -> T {
        let slot = self.slots.entry(key.clone()).or_default();
        slot.store.catch_up(self.version);
        let outcome = change(slot);
        self.version = slot.store.version();
        outcome
    }
}
