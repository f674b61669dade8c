//! The place of a Lease's driver, and starting that.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::watch, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Destination, Lease, LeaseEnd, Snapshot, driver::Driver, events::Events, fenced::Gate, requests::Requests,
    route::Route,
};
use crate::{
    Error, Reason,
    api::LeaseApi,
    candidate::{Candidate, Inbox, Inputs},
    names::LeaseName,
    proto::{Machine, MachineSettings, Proof, Role},
    runtime::Thread,
    telemetry::Continuity,
};

/// The right to drive a Lease. Dropping it, used or not, tells whoever waits for the Lease that it has stopped.
pub(crate) struct Seat {
    pub lease: Arc<Lease>,
    pub(super) inputs: Inputs,
}

impl Seat {
    pub fn new(name: &str) -> Self {
        let (inbox, inputs) = Inbox::new(name);
        let snapshot = watch::Sender::new(Snapshot::idle(Reason::Starting));
        Self { lease: Arc::new(Lease { snapshot, inbox }), inputs }
    }

    /// Starts the driver, whose task ends with the last hook. `None` if the replica is shut down before it has
    /// a client: a credential plugin can take any time.
    pub async fn start(
        self,
        candidate: Arc<Candidate>,
        proof: Option<Proof>,
        may_stand: watch::Receiver<bool>,
        report_end: impl Fn(LeaseEnd) + Send + 'static,
    ) -> Result<Option<JoinHandle<Result<(), Error>>>, Error> {
        let Candidate { commons, settings, identity, link } = &*candidate;
        let name = LeaseName::new(&settings.namespace, &self.lease.inbox.lease)?;
        let (application, elector) =
            (Handle::current(), commons.runtime(Thread::Elector).map_err(Error::Start)?);
        let mut api = None;
        if let Some(link) = link.clone() {
            let connecting = AbortOnDropHandle::new(elector.spawn(LeaseApi::over(link, name)));
            let Some(joined) = commons.shutdown.begun.run_until_cancelled(connecting).await else {
                return Ok(None);
            };
            api = Some(joined.unwrap_or_else(|panic| Err(panic.into())).map_err(Error::Client)?);
        }
        // Leases in memory have no admission, no Services and no Events.
        let cluster = api.clone().filter(|_| commons.config().is_some());
        let route = Destination::of(settings, commons.config())?.zip(cluster.clone());
        let machine = Machine::new(MachineSettings {
            revision: settings.revision.as_deref().map(Into::into),
            reports_health: settings.reports_health,
            trial: settings.trial.clone(),
            reports_route: route.is_some(),
            once: settings.once,
            role: settings.role,
            proof,
            ..MachineSettings::new(identity.clone(), settings.timings, fastrand::u64(..))
        });

        let _inside = elector.enter();
        if let Some((destination, api)) = route {
            tokio::spawn(
                Route { destination, api, lease: self.lease.clone(), candidate: candidate.clone() }.keep(),
            );
        }
        let gate = cluster.clone().filter(|_| settings.role == Role::Candidate);
        let driver = Driver {
            gate: gate.map(|api| {
                if settings.fenced { Gate::declared(api) } else { Gate::sought(api, &self.lease) }
            }),
            events: cluster.filter(|_| settings.events).map(|api| Events::start(api, candidate.clone())),
            requests: Requests::new(api, self.lease.inbox.clone()),
            continuity: Continuity::new(identity.clone(), &settings.timings, commons.clock.instant()),
            candidate: candidate.clone(),
            seat: self,
            report_end: Box::new(report_end),
            application,
            last_hooks: None,
            logged_wait: None,
            observing: None,
        };
        Ok(Some(tokio::spawn(Box::new(driver).run(Box::new(machine), may_stand))))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lease.publish(Snapshot::idle(Reason::Stopped));
    }
}
