//! What there is one of in a replica. Each of its Leases and terms is handed the same.

mod settings;
mod sharding;

use std::{
    io,
    sync::{Arc, OnceLock},
};

use tokio::{runtime::Handle, sync::mpsc};

pub use self::sharding::Shard;
pub(crate) use self::{
    settings::Settings,
    sharding::{Sharding, Undividable},
};
use crate::{
    api::{Connector, Link, Upstream},
    proto::{Identity, Input, Part, ShardIndex},
    runtime::{Clock, Shutdown, Thread},
    telemetry::Telemetry,
};

/// A replica that has started. From then on its settings are fixed, and it has a name.
///
/// Only its drivers and terms hold it. The application's closures are in it, and must not live as long as a handle does.
pub(crate) struct Candidate {
    pub commons: Arc<Commons>,
    pub settings: Settings,
    pub identity: Identity,
    /// The elector's connections. `None` if the election is disabled.
    pub link: Option<Arc<Link>>,
}

/// What a replica has before it starts, so that its handles work from the beginning.
pub(crate) struct Commons {
    /// The way to the Leases. `None` without a cluster.
    pub connector: Option<Connector>,
    /// The work's connections.
    pub upstream: Arc<Upstream>,
    pub clock: Clock,
    pub telemetry: Telemetry,
    pub shutdown: Shutdown,
    /// Set by the builder, if at all.
    pub sharding: OnceLock<Sharding>,
}

/// Where the Leases are.
pub(crate) enum Backend {
    Cluster(Box<kube::Config>),
    Disabled,
    /// Runs on the caller's runtime and on tokio's clock.
    #[cfg(feature = "testing")]
    InProcess {
        leases: kube::Client,
        objects: Option<kube::Client>,
    },
}

impl Commons {
    pub fn new(backend: Backend) -> Arc<Self> {
        let (connector, upstream, clock) = match backend {
            Backend::Cluster(config) => {
                let connector = Connector::new(*config);
                (Some(connector.clone()), Upstream::over(&connector), Clock::System)
            }
            Backend::Disabled => (None, Upstream::none(), Clock::System),
            #[cfg(feature = "testing")]
            Backend::InProcess { leases, objects } => (
                Some(Connector::Fixed(leases.clone())),
                objects.map_or_else(|| Upstream::of_leases_only(leases), Upstream::through),
                Clock::Tokio(tokio::time::Instant::now()),
            ),
        };
        let (telemetry, shutdown, sharding) = Default::default();
        Arc::new(Self { connector, upstream: Arc::new(upstream), clock, telemetry, shutdown, sharding })
    }

    /// `None` unless the Leases are in a cluster.
    pub fn config(&self) -> Option<&kube::Config> {
        self.connector.as_ref()?.config()
    }

    /// The runtime for what belongs on `thread`.
    pub fn runtime(&self, thread: Thread) -> io::Result<Handle> {
        match self.clock {
            Clock::System => thread.runtime(),
            #[cfg(feature = "testing")]
            Clock::Tokio(_) => Ok(Handle::current()),
        }
    }
}

/// The way to the machine of one Lease.
#[derive(Clone)]
pub(crate) struct Inbox {
    pub part: Part,
    sender: mpsc::UnboundedSender<Box<(Part, Input)>>,
}

/// The inputs are boxed, since the channel keeps room for dozens of them.
pub(crate) type Inputs = mpsc::UnboundedReceiver<Box<(Part, Input)>>;

impl Inbox {
    /// An election without shards is the case of one.
    pub const FIRST: Part = Part::Shard(ShardIndex(0));

    pub fn new() -> (Self, Inputs) {
        let (sender, inputs) = mpsc::unbounded_channel();
        (Self { part: Self::FIRST, sender }, inputs)
    }

    /// That of another Lease of the same replica.
    pub fn of(&self, part: Part) -> Self {
        Self { part, sender: self.sender.clone() }
    }

    /// What is said before the elector starts is the first that the machine hears. After its end it does nothing.
    pub fn tell(&self, input: Input) {
        let _ = self.sender.send(Box::new((self.part, input)));
    }
}
