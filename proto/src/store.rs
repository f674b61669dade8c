//! One Lease as an API server keeps it, without I/O. The contract test holds it to the real server.

use crate::{Record, Uid, Version, WatchEvent};

/// Why a write was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A create found the Lease there: 409.
    AlreadyExists,
    /// The `resourceVersion` or the `uid` is not the stored one: 409.
    Conflict,
    /// This field has a value that is not allowed: 422.
    Invalid(&'static str),
}

/// A write that was accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// The Lease as it is now stored.
    pub record: Record,
    /// Whether watchers are told. A write that changes nothing is not an event.
    pub changed: bool,
}

/// The place of one Lease name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Store {
    record: Option<Record>,
    version: Version,
}

impl Store {
    /// The stored Lease.
    pub fn get(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// The last version that it has issued, or has been told of.
    pub fn version(&self) -> Version {
        self.version
    }

    /// All Leases of a cluster draw their versions from one sequence, which has come this far.
    pub fn catch_up(&mut self, version: Version) {
        self.version = self.version.max(version);
    }

    /// A POST.
    pub fn create(&mut self, record: Record) -> Result<Accepted, Refusal> {
        validate(&record)?;
        if self.record.is_some() {
            return Err(Refusal::AlreadyExists);
        }
        let uid = Uid(format!("00000000-0000-4000-8000-{:012x}", self.version.0 + 1).into());
        Ok(self.store(Record { uid: Some(uid), ..record }))
    }

    /// A PUT. Without a `uid` it creates a Lease that is not there, whatever its `resourceVersion`.
    pub fn update(&mut self, record: Record) -> Result<Accepted, Refusal> {
        let Some(stored) = &self.record else {
            return if record.uid.is_some() { Err(Refusal::Conflict) } else { self.create(record) };
        };
        if record.uid.is_some() && record.uid != stored.uid {
            return Err(Refusal::Conflict);
        }
        if Some(record.version.ok_or(Refusal::Invalid("metadata.resourceVersion"))?) != stored.version {
            return Err(Refusal::Conflict);
        }
        validate(&record)?;
        let record = Record { uid: stored.uid.clone(), ..record };
        Ok(if record == *stored { Accepted { record, changed: false } } else { self.store(record) })
    }

    /// A DELETE. Returns the event for watchers, if there was a Lease.
    pub fn delete(&mut self) -> Option<WatchEvent> {
        let last = self.record.take()?;
        self.version.0 += 1;
        Some(WatchEvent::Deleted(Record { version: Some(self.version), ..last }))
    }

    fn store(&mut self, mut record: Record) -> Accepted {
        self.version.0 += 1;
        record.version = Some(self.version);
        self.record = Some(record.clone());
        Accepted { record, changed: true }
    }
}

fn validate(record: &Record) -> Result<(), Refusal> {
    if record.spec.duration_seconds.is_some_and(|seconds| seconds <= 0) {
        Err(Refusal::Invalid("spec.leaseDurationSeconds"))
    } else if record.spec.transitions.is_some_and(|transitions| transitions < 0) {
        Err(Refusal::Invalid("spec.leaseTransitions"))
    } else {
        Ok(())
    }
}
