//! One Lease of a replica: its driver, and what the rest of the process can see of it and say to it.

mod driver;
mod elector;
mod events;
mod fenced;
mod metadata;
mod requests;
mod route;
mod seat;
mod status;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::watch;

pub use self::status::Status;
pub(crate) use self::{driver::LeaseEnd, elector::Elector, route::Destination, seat::Seats};
use crate::{
    Reason,
    candidate::Inbox,
    proto::{Identity, Standing, Version},
    sync::lock,
    telemetry::Figures,
    term::{TermPhase, TermState},
};

pub(crate) struct Lease {
    /// Only a change of reason, holder, term or shutdown wakes the receivers.
    pub snapshot: watch::Sender<Snapshot>,
    pub inbox: Inbox,
    pub figures: Mutex<Figures>,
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
        self.term_before(TermPhase::Closed)
    }

    fn term_before(&self, phase: TermPhase) -> Option<&Arc<TermState>> {
        self.last_term.as_ref().filter(|term| term.phase() < phase)
    }
}

impl Lease {
    pub fn term(&self) -> Option<Arc<TermState>> {
        self.snapshot.borrow().term().cloned()
    }

    fn last_term(&self) -> Option<Arc<TermState>> {
        self.snapshot.borrow().last_term.clone()
    }

    /// How long its term has worked, if it has a valid one.
    pub fn working_for(&self) -> Option<Duration> {
        let term = self.term().filter(|term| term.is_valid())?;
        Some(term.clock().instant().since(lock(&self.figures).working_since?))
    }

    pub fn has_stopped(&self) -> bool {
        self.snapshot.borrow().reason == Reason::Stopped
    }

    /// Hands over at once, and stays out. Resolves to the term that this concerned, once it has settled.
    #[cfg(target_os = "linux")]
    pub fn prestop(&self) -> impl Future<Output = Option<Arc<TermState>>> + use<> {
        let mut snapshot = self.snapshot.subscribe();
        let unsettled = snapshot.borrow().term_before(TermPhase::Settled).cloned();
        self.inbox.tell(crate::proto::Input::End(Reason::PreStop));
        async move {
            // A term can begin before the machine has heard.
            let begun = snapshot.wait_for(|it| it.shutting_down).await.ok().and_then(|it| it.term().cloned());
            let term = begun.or(unsettled)?;
            term.reaches(TermPhase::Settled).await;
            Some(term)
        }
    }

    fn publish(&self, new: Snapshot) {
        self.snapshot.send_if_modified(|old| {
            let token = |snapshot: &Snapshot| snapshot.last_term.as_ref().map(|term| term.token);
            let same = (old.reason, &old.holder, token(old), old.shutting_down)
                == (new.reason, &new.holder, token(&new), new.shutting_down);
            *old = new;
            !same
        });
    }
}
