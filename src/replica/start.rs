//! Putting a replica together, starting it with its Leases, and waiting for their end.

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{Leadership, Replica, ShardLeases, probes::CheckId, signals};
use crate::{
    Check, ConfigError, Error, Reason,
    api::Link,
    candidate::{Backend, Candidate, Commons, Inbox, Settings, Sharding, Undividable},
    error::Invalid,
    lease::{Destination, Elector, Seats},
    names::{LeaseName, unique_identity},
    proto::{Part, Timings},
    runtime::{Shutdown, Thread, crash},
    telemetry::Telemetry,
};

/// A disabled election has no rival, and its term must survive a breakpoint.
const UNOPPOSED_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) struct ReplicaBuilder {
    pub shutdown_on: Option<BoxFuture<'static, ()>>,
    pub force_on: Option<BoxFuture<'static, ()>>,
    replica: ShutDownOnDrop,
    seats: Seats,
    has_shards_twice: bool,
    checks: Vec<(CheckId, Check)>,
}

/// A replica under way. Dropping it shuts it down in the background.
pub(crate) struct Running {
    replica: ShutDownOnDrop,
    elector: Option<JoinHandle<Result<(), Error>>>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

struct ShutDownOnDrop(Arc<Replica>);

impl Drop for ShutDownOnDrop {
    fn drop(&mut self) {
        self.0.commons.shutdown.begin(Reason::Shutdown);
    }
}

impl ReplicaBuilder {
    pub fn new(backend: Backend) -> Self {
        let ((checklist, names, started, shards, undividable), mut seats) =
            (Default::default(), Seats::new());
        let (commons, first) = (Commons::new(backend), seats.add(Inbox::FIRST));
        let replica = Replica { commons, checklist, names, started, first, shards, undividable };
        let replica = ShutDownOnDrop(Arc::new(replica));
        Self {
            shutdown_on: None,
            force_on: None,
            replica,
            seats,
            has_shards_twice: false,
            checks: Vec::new(),
        }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership::of(self.replica.0.clone())
    }

    pub fn divide(&mut self, sharding: Sharding) {
        let (replica, layout) = (&self.replica.0, sharding.layout.clone());
        if replica.commons.sharding.get().is_some() {
            return self.has_shards_twice = true;
        }
        if layout.is_supported() {
            let others = layout.shards().skip(1).map(|shard| self.seats.add(Part::Shard(shard)));
            let shards = std::iter::once(replica.first.clone()).chain(others).collect();
            replica.shards.get_or_init(|| ShardLeases { whole: self.seats.add(Part::Whole), shards });
        }
        replica.commons.sharding.get_or_init(|| sharding);
    }

    pub fn add_check(&mut self, check: Check) {
        self.checks.push((self.replica.0.checklist.add(&check), check));
    }

    pub fn validate(&self, settings: &Settings) -> Result<LeaseName, ConfigError> {
        let name = settings.validate()?;
        if self.has_shards_twice {
            return Err(ConfigError(Invalid::ShardsTwice));
        }
        if let Some(sharding) = self.replica.0.commons.sharding.get() {
            sharding.validate(&name)?;
            let service = settings.service.as_ref().map(|_| Undividable::Service);
            let undividable = service.or(settings.fenced.then_some(Undividable::Fence));
            undividable.or(self.replica.0.undividable.get().copied()).map_or(Ok(()), Err)?;
        }
        Destination::of(settings, None)?;
        self.checks.iter().try_for_each(|(_, check)| check.validate())?;
        Ok(name)
    }

    pub async fn start(mut self, mut settings: Settings) -> Result<Running, Error> {
        let (name, replica) = (self.validate(&settings)?, self.replica.0.clone());
        let (commons, telemetry) = (replica.commons.clone(), &replica.commons.telemetry);
        if !settings.enabled {
            let timings = &mut settings.timings;
            (timings.lease_duration, timings.renew_deadline) = (UNOPPOSED_DEADLINE * 2, UNOPPOSED_DEADLINE);
            timings.retry_period = Timings::default().retry_period;
        }
        let identity =
            unique_identity(settings.identity.as_deref(), commons.config()).map_err(Error::Start)?;
        telemetry.start(&name, identity.clone());
        let _tasks = self.start_tasks().map_err(Error::Start)?;
        let off = |error| telemetry.warn(Reason::ProofUnavailable, format!("crash takeover is off: {error}"));
        let proof =
            settings.crash_takeover.then(|| crash::own_proof(settings.role).map_err(off).ok()).flatten();
        replica.names.get_or_init(|| (name, identity.clone()));
        let link = commons.connector.as_ref().filter(|_| settings.enabled).map(Link::over);
        let candidate = Arc::new(Candidate { commons, settings, identity, link });
        #[cfg(target_os = "linux")]
        if candidate.settings.role == crate::proto::Role::Candidate
            && let Err(error) = super::prestop::register(&replica)
        {
            telemetry.warn(Reason::PreStopUnavailable, format!("cannot listen for prestop: {error}"));
        }
        replica.started.cancel();
        let (may_stand, owner) = (replica.checklist.may_stand(), replica.clone());
        let report_end = move |end| owner.on_lease_end(end);
        let elector = Elector::start(self.seats, candidate, proof, may_stand, report_end).await?;
        Ok(Running { replica: self.replica, elector, _tasks })
    }

    fn start_tasks(&mut self) -> io::Result<Vec<AbortOnDropHandle<()>>> {
        let (mut tasks, replica) = (Vec::new(), &self.replica.0);
        let commons = &replica.commons;
        tasks.extend(match self.shutdown_on.take() {
            Some(trigger) => once_resolved(trigger, commons, |shutdown| shutdown.begin(Reason::Shutdown)),
            None => {
                let elector = Thread::Elector.runtime()?;
                let _inside = elector.enter();
                Some(AbortOnDropHandle::new(tokio::spawn(signals::listen(commons.clone())?)))
            }
        });
        tasks.extend(
            self.force_on.take().and_then(|trigger| once_resolved(trigger, commons, Shutdown::force)),
        );
        for (id, check) in self.checks.drain(..) {
            let repeating = replica.clone().repeat(id, check, Handle::current());
            tasks.push(AbortOnDropHandle::new(commons.runtime(Thread::Probes)?.spawn(repeating)));
        }
        Ok(tasks)
    }
}

/// Acts at once if `trigger` has resolved already, so that such an election never acquires.
fn once_resolved(
    trigger: BoxFuture<'static, ()>,
    commons: &Arc<Commons>,
    act: fn(&Shutdown),
) -> Option<AbortOnDropHandle<()>> {
    let commons = commons.clone();
    let mut acting = trigger.map(move |()| act(&commons.shutdown));
    (&mut acting).now_or_never().is_none().then(|| AbortOnDropHandle::new(tokio::spawn(acting)))
}

impl Running {
    /// Waits until the last term of each Lease is closed, and its hooks have ended.
    pub async fn finish(mut self) -> Result<(), Error> {
        let result = match self.elector.take() {
            Some(elector) => elector.await.unwrap_or(Err(Error::ElectorDied)),
            None => Ok(()),
        };
        Telemetry::flush().await;
        self.replica.0.commons.shutdown.take_error().map_or(result, Err)
    }
}
