//! One Lease of a replica: its driver, and what the rest of the process can see of it and say to it.

mod builder;
mod driver;
mod events;
mod failed_terms;
mod fenced;
mod metadata;
mod requests;
mod route;
mod status;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

pub(crate) use self::builder::{Backend, LeaseBuilder};
pub use self::status::Status;
use crate::{
    Reason,
    api::Upstream,
    proto::{Identity, Input, Standing, Version},
    runtime::Shutdown,
    telemetry::Telemetry,
    term::TermState,
};

pub(crate) struct Lease {
    /// Only a change of reason, holder, term or shutdown wakes the receivers.
    pub snapshot: watch::Sender<Snapshot>,
    pub telemetry: Telemetry,
    pub upstream: Arc<Upstream>,
    pub shutdown: Arc<Shutdown>,
    machine: mpsc::UnboundedSender<Input>,
}

/// The driver's state when it last ran.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub reason: Reason,
    pub holder: Option<Identity>,
    pub version: Option<Version>,
    /// When another's Lease expires, if nobody renews it.
    pub expiry: Option<tokio::time::Instant>,
    /// The newest term, also once it is over.
    last_term: Option<Arc<TermState>>,
    /// A shutdown or a preStop hook has begun.
    pub shutting_down: bool,
    pub can_elect: bool,
    /// `None` if the revision needs no trial.
    pub standing: Option<Standing>,
}

impl Snapshot {
    fn idle(reason: Reason) -> Self {
        Self {
            reason,
            holder: None,
            version: None,
            expiry: None,
            last_term: None,
            shutting_down: reason == Reason::Stopped,
            can_elect: false,
            standing: None,
        }
    }

    pub fn term(&self) -> Option<&Arc<TermState>> {
        self.last_term.as_ref().filter(|term| !term.closed.is_cancelled())
    }
}

impl Lease {
    /// What is said before the driver starts is the first that the machine hears. After its end it does nothing.
    pub fn tell(&self, input: Input) {
        let _ = self.machine.send(input);
    }

    pub fn term(&self) -> Option<Arc<TermState>> {
        self.snapshot.borrow().term().cloned()
    }

    /// Hands over at once, and stays out. Resolves to the term that this concerned, once it has settled.
    #[cfg(target_os = "linux")]
    pub fn prestop(&self) -> impl Future<Output = Option<Arc<TermState>>> + use<> {
        let mut snapshot = self.snapshot.subscribe();
        let unsettled = snapshot.borrow().last_term.clone().filter(|term| !term.settled.is_cancelled());
        self.tell(Input::End(Reason::PreStop));
        async move {
            // A term can begin before the machine has heard.
            let begun = snapshot.wait_for(|it| it.shutting_down).await.ok().and_then(|it| it.term().cloned());
            let term = begun.or(unsettled)?;
            term.settled.cancelled().await;
            Some(term)
        }
    }

    fn publish(&self, new: Snapshot) {
        self.snapshot.send_if_modified(|old| {
            let term = |snapshot: &Snapshot| snapshot.last_term.as_ref().map(Arc::as_ptr);
            let same = (old.reason, &old.holder, term(old), old.shutting_down)
                == (new.reason, &new.holder, term(&new), new.shutting_down);
            *old = new;
            !same
        });
    }
}

/// Wakes whoever waits for the Lease once nothing will drive it: its election is over, or was never started.
struct CloseOnDrop(Arc<Lease>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.shutdown.begin(Reason::Shutdown);
        self.0.publish(Snapshot::idle(Reason::Stopped));
    }
}
