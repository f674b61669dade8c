//! A Lease's settings, and starting its driver.

use std::{io, sync::Arc, time::Duration};

use kube::core::ObjectMeta;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CloseOnDrop, Lease, Snapshot,
    driver::Driver,
    events::Events,
    failed_terms, fenced, metadata,
    requests::Requests,
    route::{Destination, Route},
};
use crate::{
    ConfigError, Error, Reason,
    api::{LeaseApi, Link, Upstream},
    error::Invalid,
    names::{LeaseName, check_text},
    proto::{Identity, Input, Machine, Proof, Role, Settings, Trial},
    runtime::{Shutdown, Thread},
    term::{LastResort, Supervisor},
};

/// A disabled election has no rival, and its term must survive a breakpoint.
const UNOPPOSED_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Where the Leases are.
#[derive(Clone)]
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

impl Backend {
    pub fn config(&self) -> Option<&kube::Config> {
        if let Self::Cluster(config) = self { Some(config) } else { None }
    }

    /// The runtime for what belongs on `thread`.
    pub fn runtime(&self, thread: Thread) -> io::Result<Handle> {
        match self {
            Self::Cluster(_) | Self::Disabled => thread.runtime(),
            #[cfg(feature = "testing")]
            Self::InProcess { .. } => Ok(Handle::current()),
        }
    }
}

pub(crate) struct LeaseBuilder {
    pub namespace: String,
    pub name: String,
    pub revision: Option<String>,
    pub metadata: ObjectMeta,
    pub events: bool,
    pub fenced: bool,
    pub service: Option<String>,
    pub offers_to_succeed: bool,
    pub trial: Option<Trial>,
    pub once: bool,
    pub role: Role,
    pub last_resort: LastResort,
    pub supervisor: Supervisor,
    lease: CloseOnDrop,
    inputs: mpsc::UnboundedReceiver<Input>,
}

impl LeaseBuilder {
    pub fn new(namespace: String, name: String, backend: &Backend, shutdown: Arc<Shutdown>) -> Self {
        let upstream = match backend {
            Backend::Cluster(config) => Upstream::new(kube::Config::clone(config)),
            Backend::Disabled => Upstream::none(),
            #[cfg(feature = "testing")]
            Backend::InProcess { leases, objects } => {
                objects.clone().map_or_else(|| Upstream::of_leases_only(leases.clone()), Upstream::through)
            }
        };
        let (machine, inputs) = mpsc::unbounded_channel();
        let supervisor = Supervisor::new(upstream, shutdown.clone(), machine.clone());
        let lease = Lease {
            snapshot: watch::Sender::new(Snapshot::idle(Reason::Starting)),
            telemetry: supervisor.telemetry.clone(),
            upstream: supervisor.upstream.clone(),
            shutdown,
            machine,
        };
        Self {
            namespace,
            name,
            revision: None,
            metadata: ObjectMeta::default(),
            events: true,
            fenced: false,
            service: None,
            offers_to_succeed: true,
            trial: None,
            once: false,
            role: Role::Candidate,
            last_resort: LastResort::default(),
            supervisor,
            lease: CloseOnDrop(Arc::new(lease)),
            inputs,
        }
    }

    pub fn lease(&self) -> &Arc<Lease> {
        &self.lease.0
    }

    pub fn validate(&self) -> Result<LeaseName, ConfigError> {
        let name = LeaseName::new(&self.namespace, &self.name)?;
        self.supervisor.timings.validate().map_err(|error| ConfigError(Invalid::Timings(error)))?;
        self.revision.iter().try_for_each(|revision| check_text("revision", revision))?;
        self.trial.iter().try_for_each(|trial| check_text("template hash", &trial.revision))?;
        self.supervisor.hooks.iter().try_for_each(|hook| hook.validate())?;
        if self.supervisor.watchdog.is_some_and(|limit| limit.is_zero()) {
            return Err(ConfigError(Invalid::NoTime("watchdog's limit".into())));
        }
        metadata::validate(&self.metadata)?;
        self.destination(None)?;
        Ok(name)
    }

    fn destination(&self, config: Option<&kube::Config>) -> Result<Option<Destination>, ConfigError> {
        self.service.as_deref().map(|service| Destination::new(service, &self.namespace, config)).transpose()
    }

    /// Starts the driver, whose task ends with the last hook. `None` if the replica is shut down before it has
    /// a client: a credential plugin can take any time.
    pub async fn start(
        self,
        backend: Backend,
        identity: Identity,
        proof: Option<Proof>,
        ready: watch::Receiver<bool>,
    ) -> Result<Option<JoinHandle<Result<(), Error>>>, Error> {
        let (name, runtime) = (self.validate()?, backend.runtime(Thread::Elector).map_err(Error::Start)?);
        let destination = self.destination(backend.config())?;
        let Self { mut supervisor, lease, .. } = self;
        let (link, place) = match backend {
            Backend::Cluster(config) => {
                let place = (config.cluster_url.to_string(), name.clone());
                (Some(Link::shared(*config)), Some(place))
            }
            Backend::Disabled => {
                let timings = &mut supervisor.timings;
                (timings.lease_duration, timings.renew_deadline) =
                    (UNOPPOSED_DEADLINE * 2, UNOPPOSED_DEADLINE);
                timings.retry_period = crate::proto::Timings::default().retry_period;
                (None, None)
            }
            #[cfg(feature = "testing")]
            Backend::InProcess { leases, .. } => {
                supervisor.clock = crate::runtime::Clock::Tokio(tokio::time::Instant::now());
                (Some(Arc::new(Link::through(leases))), None)
            }
        };
        let mut api = None;
        if let Some(link) = link {
            let connecting = AbortOnDropHandle::new(runtime.spawn(LeaseApi::over(link, name)));
            let Some(joined) = supervisor.shutdown.begun.run_until_cancelled(connecting).await else {
                return Ok(None);
            };
            api = Some(joined.unwrap_or_else(|panic| Err(panic.into())).map_err(Error::Client)?);
        }
        if let Some(api) = api.clone().filter(|_| self.role == Role::Candidate && place.is_some()) {
            let hook = match self.fenced {
                true => fenced::declared(api, runtime.clone()),
                false => fenced::once_found(api, runtime.clone(), lease.0.snapshot.subscribe()),
            };
            supervisor.hooks.insert(0, hook);
        }
        let route = destination.zip(api.clone()).filter(|_| place.is_some());
        let reports_route = route.is_some();
        if let Some((destination, api)) = route {
            let (lease, clock, timings) = (lease.0.clone(), supervisor.clock, supervisor.timings);
            runtime.spawn(Route { destination, api, lease, clock, timings }.keep(identity.clone()));
        }
        let events = api.clone().filter(|_| self.events && place.is_some());
        let events =
            events.map(|api| Events::start(&runtime, api, identity.clone(), lease.0.telemetry.clone()));
        let settings = Settings {
            revision: self.revision.as_deref().map(Into::into),
            offers_to_succeed: self.offers_to_succeed,
            reports_health: supervisor.reports_health,
            trial: self.trial,
            reports_route,
            once: self.once,
            role: self.role,
            proof,
            ..Settings::new(identity.clone(), supervisor.timings, fastrand::u64(..))
        };
        let machine =
            Machine::after_failures(settings, place.as_ref().map(failed_terms::recall).unwrap_or_default());
        supervisor.identity = identity;
        let requests = Requests::new(api, lease.0.clone(), self.metadata);
        let driver = Driver::new(machine, lease, supervisor, requests, events, self.last_resort);
        Ok(Some(runtime.spawn(driver.run(self.inputs, ready, place))))
    }
}
