//! One replica: its Leases, and what it has only once. That is its signals, checks, probes and metrics.

mod leadership;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
#[cfg(target_os = "linux")]
pub(crate) mod prestop;
pub(crate) mod probes;
pub(crate) mod signals;
mod start;

use std::sync::{Arc, Mutex, OnceLock};

pub use self::leadership::Leadership;
use self::probes::Checklist;
pub(crate) use self::start::ReplicaBuilder;
use crate::{
    Error, Reason,
    candidate::Commons,
    lease::{Lease, LeaseEnd},
    names::LeaseName,
    proto::Identity,
};

pub(crate) struct Replica {
    pub commons: Arc<Commons>,
    pub checklist: Checklist,
    /// Set when the election starts.
    names: OnceLock<(LeaseName, Identity)>,
    leases: Mutex<Vec<Arc<Lease>>>,
}

impl Replica {
    /// A replica that goes on without one of its Leases would look healthy, and leave work undone.
    fn on_lease_end(&self, end: LeaseEnd) {
        let shutdown = &self.commons.shutdown;
        match end {
            LeaseEnd::GaveUp => shutdown.begin(Reason::GaveUp),
            LeaseEnd::LastTermOver(reason) => shutdown.fail(Error::LastTerm(reason)),
            LeaseEnd::DriverDied => {
                shutdown.ended_with(&Error::ElectorDied);
                shutdown.begin(Reason::Shutdown);
            }
        }
    }
}
