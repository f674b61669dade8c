//! One replica: its Leases, and what it has only once. That is its signals, checks, probes and metrics.

mod leadership;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
#[cfg(target_os = "linux")]
pub(crate) mod prestop;
pub(crate) mod probes;
pub(crate) mod signals;
mod start;

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

pub use self::leadership::Leadership;
use self::probes::Checklist;
pub(crate) use self::start::ReplicaBuilder;
use crate::{
    Error, Reason,
    candidate::{Commons, Undividable},
    lease::{Lease, LeaseEnd},
    names::LeaseName,
    proto::Identity,
};

pub(crate) struct Replica {
    pub commons: Arc<Commons>,
    pub checklist: Checklist,
    /// Set when the election starts.
    names: OnceLock<(LeaseName, Identity)>,
    pub started: CancellationToken,
    /// The Lease of the first shard, which without shards is the only one.
    first: Arc<Lease>,
    shards: OnceLock<ShardLeases>,
    undividable: OnceLock<Undividable>,
}

struct ShardLeases {
    /// The Lease `NAME`.
    whole: Arc<Lease>,
    shards: Vec<Arc<Lease>>,
}

impl Replica {
    /// Those that can have terms, by their shard.
    fn leases(&self) -> &[Arc<Lease>] {
        self.shards.get().map_or(std::slice::from_ref(&self.first), |leases| &leases.shards)
    }

    /// The same, after the Lease `NAME` of a sharded replica.
    #[cfg(target_os = "linux")]
    fn all_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.shards.get().map(|leases| &leases.whole).into_iter().chain(self.leases())
    }

    /// If the election has shards when it starts, it fails for this.
    pub fn refuse_with_shards(&self, what: Undividable) {
        self.undividable.get_or_init(|| what);
    }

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
