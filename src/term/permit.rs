//! Entering a term, and being inside it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Term, TermState, progress::Progress};
use crate::{
    proto::{Instant, admission::Entrant},
    sync::lock,
};

/// Work that is inside a term. The release waits for it.
#[derive(Debug)]
pub(crate) struct Permit {
    term: Arc<TermState>,
    /// `None` for one that only names its term.
    entrant: Option<Entrant>,
    /// For a latecomer, the time that it was admitted for.
    pub late_for: Option<Duration>,
    /// Keeps the term's tasks alive until the permit is first used. Later a task may hold a clone of it, and would
    /// keep itself alive.
    unused: Mutex<Option<TaskTrackerToken>>,
}

impl TermState {
    /// Admits new work, once the term is open and unless it is ending.
    pub fn enter(self: &Arc<Self>) -> Option<Term> {
        self.enter_for(None)
    }

    /// The same, and during a graceful drain a job that is `expected` to be quick.
    pub fn enter_for(self: &Arc<Self>, expected: Option<Duration>) -> Option<Term> {
        // Work that ran jobs while it waited for the end of the drain would be waiting for itself.
        let expected = expected.filter(|_| !self.is_callers());
        let mut permit =
            self.admit(|it, now| it.admission.for_job(now, expected).filter(|_| it.has_opened()))?;
        permit.late_for = expected.filter(|_| permit.entrant == Some(Entrant::Latecomer));
        Some(Term::new(permit))
    }

    /// Admits a hook before the work.
    pub fn enter_to_prepare(self: &Arc<Self>) -> Option<Term> {
        self.admit(|it, now| it.admission.for_job(now, None)).map(Term::new)
    }

    /// Admits what serves the other work, for as long as there is any.
    pub(super) fn enter_background(self: &Arc<Self>) -> Option<Term> {
        self.admit(|it, _| it.admission.for_write().map(|_| Entrant::Background)).map(Term::new)
    }

    pub(super) fn admit_write(self: &Arc<Self>) -> Option<Permit> {
        self.admit(|it, _| it.admission.for_write().filter(|_| !it.forced))
    }

    /// Whether a job of that length could enter. Once it is `false`, it stays so.
    pub(super) fn admits(&self, expected: Duration) -> bool {
        self.read(|progress| {
            let now = self.clock().instant();
            progress.is_valid(now) && progress.admission.for_job(now, Some(expected)).is_some()
        })
    }

    pub(super) fn refuse_latecomers(&self) {
        self.change(|progress| progress.admission.refuse_latecomers());
    }

    /// Whether the caller is itself work of this term.
    pub fn is_callers(&self) -> bool {
        Term::current().is_some_and(|own| own.state().id() == self.id())
    }

    fn id(&self) -> impl Eq {
        (self.token, self.shard_index(), &self.candidate.identity)
    }

    fn admit(self: &Arc<Self>, decide: impl FnOnce(&Progress, Instant) -> Option<Entrant>) -> Option<Permit> {
        let is_callers = self.is_callers();
        self.change(|progress| {
            let now = self.clock().instant();
            let entrant = decide(progress, now).filter(|_| progress.is_valid(now))?;
            progress.admission.enter(entrant);
            let is_job = matches!(entrant, Entrant::Work | Entrant::Latecomer) && !is_callers;
            let unused = Mutex::new(is_job.then(|| self.foreground.token()));
            Some(Permit { term: self.clone(), entrant: Some(entrant), late_for: None, unused })
        })
    }
}

impl Permit {
    pub fn term(&self) -> &Arc<TermState> {
        &self.term
    }

    #[cfg(feature = "controller")]
    pub fn without_hold(&self) -> Self {
        Self { term: self.term.clone(), entrant: None, late_for: None, unused: Mutex::default() }
    }

    pub fn holds(&self) -> bool {
        self.entrant.is_some()
    }

    /// Keeps the term's tasks alive for as long as the result is held. A caller inside the term does that already.
    pub fn put_to_use(&self) -> Option<TaskTrackerToken> {
        let token = || lock(&self.unused).take().unwrap_or_else(|| self.term.foreground.token());
        (!self.term.is_callers()).then(token)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(entrant) = self.entrant {
            self.term.change(|progress| progress.admission.leave(entrant));
        }
    }
}
