//! The places of a replica's drivers.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::{Lease, Snapshot};
use crate::{
    Reason,
    candidate::{Inbox, Inputs},
    proto::Part,
};

/// The right to drive a Lease. Dropping it, used or not, tells whoever waits for the Lease that it has stopped.
pub(super) struct Seat {
    pub lease: Arc<Lease>,
}

/// The seats that no driver has taken, and what is said to any of the replica's Leases.
pub(crate) struct Seats {
    free: Vec<Seat>,
    inbox: Inbox,
    pub(super) inputs: Inputs,
}

impl Seats {
    pub fn new() -> Self {
        let (inbox, inputs) = Inbox::new();
        Self { free: Vec::new(), inbox, inputs }
    }

    /// Adds a seat, and returns the Lease that the rest of the process can follow.
    pub fn add(&mut self, part: Part) -> Arc<Lease> {
        let seat = self.make(part);
        let lease = seat.lease.clone();
        self.free.push(seat);
        lease
    }

    /// A shard of another replica's layout has none until now.
    pub(super) fn take(&mut self, part: Part) -> Seat {
        match self.free.iter().position(|seat| seat.lease.inbox.part == part) {
            Some(place) => self.free.swap_remove(place),
            None => self.make(part),
        }
    }

    fn make(&self, part: Part) -> Seat {
        let snapshot = watch::Sender::new(Snapshot::idle(Reason::Starting));
        Seat { lease: Arc::new(Lease { snapshot, inbox: self.inbox.of(part), figures: Mutex::default() }) }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lease.publish(Snapshot::idle(Reason::Stopped));
    }
}
