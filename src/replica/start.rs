//! Putting a replica together, starting it with its Leases, and waiting for their end.

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{Leadership, Replica, probes::CheckId, signals};
use crate::{
    Check, ConfigError, Error, Reason,
    api::Link,
    candidate::{Backend, Candidate, Commons, Settings},
    lease::{Destination, Seat},
    names::{LeaseName, unique_identity},
    proto::Timings,
    runtime::{Shutdown, Thread, crash},
    sync::lock,
    telemetry::Telemetry,
};

/// A disabled election has no rival, and its term must survive a breakpoint.
const UNOPPOSED_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) struct ReplicaBuilder {
    pub shutdown_on: Option<BoxFuture<'static, ()>>,
    pub force_on: Option<BoxFuture<'static, ()>>,
    replica: ShutDownOnDrop,
    seats: Vec<Seat>,
    checks: Vec<(CheckId, Check)>,
}

/// A replica under way. Dropping it shuts it down in the background.
pub(crate) struct Running {
    replica: ShutDownOnDrop,
    drivers: Vec<JoinHandle<Result<(), Error>>>,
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
        let (checklist, names, leases) = Default::default();
        let replica =
            ShutDownOnDrop(Arc::new(Replica { commons: Commons::new(backend), checklist, names, leases }));
        Self { shutdown_on: None, force_on: None, replica, seats: Vec::new(), checks: Vec::new() }
    }

    pub fn add_lease(&mut self, name: &str) -> Leadership {
        let seat = Seat::new(name);
        lock(&self.replica.0.leases).push(seat.lease.clone());
        let leadership = Leadership::new(self.replica.0.clone(), seat.lease.clone());
        self.seats.push(seat);
        leadership
    }

    pub fn add_check(&mut self, check: Check) {
        self.checks.push((self.replica.0.checklist.add(&check), check));
    }

    pub fn validate(&self, settings: &Settings) -> Result<LeaseName, ConfigError> {
        let name = settings.validate()?;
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
        if let Err(error) = super::prestop::register(&replica) {
            telemetry.warn(Reason::PreStopUnavailable, format!("cannot listen for prestop: {error}"));
        }
        let mut running = Running { replica: self.replica, drivers: Vec::new(), _tasks };
        for seat in self.seats {
            let (may_stand, replica) = (replica.checklist.may_stand(), replica.clone());
            let report_end = move |end| replica.on_lease_end(end);
            running
                .drivers
                .extend(seat.start(candidate.clone(), proof.clone(), may_stand, report_end).await?);
        }
        Ok(running)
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
        let mut result = Ok(());
        for driver in &mut self.drivers {
            result = result.and(driver.await.unwrap_or(Err(Error::ElectorDied)));
        }
        Telemetry::flush().await;
        self.replica.0.commons.shutdown.take_error().map_or(result, Err)
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::{Probes, testing::TestCluster};

    #[tokio::test(start_paused = true)]
    async fn one_check_one_probe_and_one_shutdown_serve_all_leases_of_a_replica() {
        let (cluster, mounted, stop) =
            (TestCluster::new(), CancellationToken::new(), CancellationToken::new());
        let mut replica = ReplicaBuilder::new(Backend::InProcess { leases: cluster.client(), objects: None });
        let volume = mounted.clone();
        let check = Check::new("volume", move || volume.clone().cancelled_owned().map(Ok));
        replica.add_check(check.gates_election(true));
        replica.shutdown_on = Some(stop.clone().cancelled_owned().boxed());
        let [a, b] = ["a", "b"].map(|name| replica.add_lease(name));
        let probes = Probes::new(a.replica.clone());
        let leader = || probes.respond(&http::Method::GET, "/leader").status().as_u16();
        let running = replica.start(Settings::new("default".into(), "a".into())).await.unwrap();

        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!([a.status().reason(), b.status().reason()], [Reason::NotReady; 2]);
        assert_eq!(leader(), 503);
        mounted.cancel();
        let lost = a.term().await.unwrap().lost();
        let kept = b.term().await.unwrap();
        assert_eq!(cluster.holder("a"), cluster.holder("b"));

        cluster.seize("a");
        lost.await;
        assert_eq!((kept.end_reason(), leader()), (None, 200));
        stop.cancel();
        kept.stopping().await;
        drop(kept);
        let _ = running.finish().await;
        assert_eq!([a.status().reason(), b.status().reason()], [Reason::Stopped; 2]);
        assert_eq!(cluster.holder("b"), None);
    }
}
