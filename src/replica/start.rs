//! A replica's settings, starting it with its Leases, and waiting for their end.

use std::{io, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{Leadership, Replica, probes::CheckId, signals};
use crate::{
    Check, ConfigError, Error, Reason,
    lease::{Backend, LeaseBuilder},
    names::{check_text, unique_identity},
    runtime::{Shutdown, Thread, crash},
    sync::lock,
    telemetry::Telemetry,
};

pub(crate) struct ReplicaBuilder {
    pub identity: Option<String>,
    pub shutdown_on: Option<BoxFuture<'static, ()>>,
    pub force_on: Option<BoxFuture<'static, ()>>,
    pub crash_takeover: bool,
    pub enabled: bool,
    pub replica: Arc<Replica>,
    backend: Backend,
    checks: Vec<(CheckId, Check)>,
}

/// A replica under way. Dropping it shuts it down in the background.
pub(crate) struct Running {
    shutdown: Arc<Shutdown>,
    drivers: Vec<JoinHandle<Result<(), Error>>>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl ReplicaBuilder {
    pub fn new(backend: Backend) -> Self {
        Self {
            identity: None,
            shutdown_on: None,
            force_on: None,
            crash_takeover: false,
            enabled: true,
            replica: Arc::default(),
            backend,
            checks: Vec::new(),
        }
    }

    pub fn add_lease(&self, namespace: String, name: String) -> LeaseBuilder {
        let builder = LeaseBuilder::new(namespace, name, &self.backend, self.replica.shutdown.clone());
        lock(&self.replica.leases).push(builder.lease().clone());
        builder
    }

    pub fn add_check(&mut self, check: Check) {
        self.checks.push((self.replica.checklist.add(&check), check));
    }

    pub fn leadership(&self, of: &LeaseBuilder) -> Leadership {
        Leadership::new(self.replica.clone(), of.lease().clone())
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        self.identity.iter().try_for_each(|name| check_text("identity", name))?;
        self.checks.iter().try_for_each(|(_, check)| check.validate())
    }

    /// What concerns the whole replica is logged with its first Lease.
    pub async fn start(mut self, leases: Vec<LeaseBuilder>) -> Result<Running, Error> {
        let names = leases.iter().map(LeaseBuilder::validate).collect::<Result<Vec<_>, _>>()?;
        self.validate()?;
        let identity =
            unique_identity(self.identity.as_deref(), self.backend.config()).map_err(Error::Start)?;
        for (builder, name) in leases.iter().zip(&names) {
            builder.lease().telemetry.start(name, identity.clone());
        }
        let telemetry = leases.first().map(|first| first.lease().telemetry.clone()).unwrap_or_default();
        if !self.enabled {
            self.backend = Backend::Disabled;
        }
        let _tasks = self.start_tasks(&telemetry).map_err(Error::Start)?;
        let mut running = Running { shutdown: self.replica.shutdown.clone(), drivers: Vec::new(), _tasks };
        let off = |error| telemetry.warn(Reason::ProofUnavailable, format!("crash takeover is off: {error}"));
        let role = leases.first().map(|first| first.role).unwrap_or_default();
        let proof =
            self.crash_takeover.then(|| crash::own_proof(role)).and_then(|proof| proof.map_err(off).ok());
        for (builder, _name) in leases.into_iter().zip(names) {
            #[cfg(target_os = "linux")]
            if let Err(error) = super::prestop::register(_name, builder.lease()) {
                telemetry.warn(Reason::PreStopUnavailable, format!("cannot listen for prestop: {error}"));
            }
            let ready = self.replica.checklist.may_stand();
            running
                .drivers
                .extend(builder.start(self.backend.clone(), identity.clone(), proof.clone(), ready).await?);
        }
        Ok(running)
    }

    fn start_tasks(&mut self, telemetry: &Telemetry) -> io::Result<Vec<AbortOnDropHandle<()>>> {
        let (mut tasks, shutdown) = (Vec::new(), &self.replica.shutdown);
        tasks.extend(match self.shutdown_on.take() {
            Some(trigger) => once_resolved(trigger, shutdown, |shutdown| shutdown.begin(Reason::Shutdown)),
            None => {
                let elector = Thread::Elector.runtime()?;
                let _inside = elector.enter();
                Some(AbortOnDropHandle::new(tokio::spawn(signals::listen(shutdown.clone())?)))
            }
        });
        tasks.extend(
            self.force_on.take().and_then(|trigger| once_resolved(trigger, shutdown, Shutdown::force)),
        );
        for (id, check) in self.checks.drain(..) {
            let repeating = self.replica.clone().repeat(id, check, telemetry.clone(), Handle::current());
            tasks.push(AbortOnDropHandle::new(self.backend.runtime(Thread::Probes)?.spawn(repeating)));
        }
        Ok(tasks)
    }
}

/// Acts at once if `trigger` has resolved already, so that such an election never acquires.
fn once_resolved(
    trigger: BoxFuture<'static, ()>,
    shutdown: &Arc<Shutdown>,
    act: fn(&Shutdown),
) -> Option<AbortOnDropHandle<()>> {
    let shutdown = shutdown.clone();
    let mut acting = trigger.map(move |()| act(&shutdown));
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
        self.shutdown.take_error().map_or(result, Err)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shutdown.begin(Reason::Shutdown);
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use std::time::Duration;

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
        let leases = ["a", "b"].map(|name| replica.add_lease("default".into(), name.into()));
        let [a, b] = leases.each_ref().map(|lease| replica.leadership(lease));
        let probes = Probes::new(replica.replica.clone());
        let leader = || probes.respond(&http::Method::GET, "/leader").status().as_u16();
        let running = replica.start(leases.into()).await.unwrap();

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
