//! One replica: what all its Leases share. That is its name, signals, checks, probes and the preStop socket.

mod leadership;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
#[cfg(target_os = "linux")]
pub(crate) mod prestop;
pub(crate) mod probes;
pub(crate) mod signals;
mod start;

use std::sync::{Arc, Mutex};

pub use self::leadership::Leadership;
use self::probes::Checklist;
pub(crate) use self::start::ReplicaBuilder;
use crate::{lease::Lease, runtime::Shutdown};

#[derive(Default)]
pub(crate) struct Replica {
    pub shutdown: Arc<Shutdown>,
    pub checklist: Checklist,
    leases: Mutex<Vec<Arc<Lease>>>,
}
