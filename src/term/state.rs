//! One term: whether it is valid, how far its end has come, and how much work is still inside.

use std::{
    fmt,
    sync::{Arc, Mutex, OnceLock},
    task::Poll,
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Supervisor, Term, watchdog::Activities};
use crate::{
    Reason,
    proto::{
        Input, Instant, Outcome, Version,
        admission::{Admission, Entrant},
    },
    runtime::{Clock, crash},
    sync::lock,
};

/// The tokens stand in the order in which they are cancelled. `lost` and `forced` need not be.
pub(crate) struct TermState {
    pub token: Version,
    pub supervisor: Arc<Supervisor>,
    pub activities: Activities,
    /// When it began, and for how long before that changes may have gone without a worker.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub unattended: (tokio::time::Instant, Duration),
    /// What its tasks live for: the futures that run inside it, and the permits that are yet to be used. It is closed once the term is stopping.
    pub foreground: TaskTracker,
    /// The hooks before the work have succeeded.
    pub opened: CancellationToken,
    /// The term is open, and is not starting. It stays cancelled while the term ends.
    pub healthy: CancellationToken,
    pub stopping: CancellationToken,
    pub lost: CancellationToken,
    pub forced: CancellationToken,
    /// The term is stopping, every permit is gone, and there will be no more.
    pub drained: CancellationToken,
    /// No hook before the release is running, or has yet to run.
    pub(super) hooks_ended: CancellationToken,
    /// The machine has no more to do for it. Unless the driver has died, there is an `outcome`.
    pub closed: CancellationToken,
    /// The hooks after the release have ended too.
    pub settled: CancellationToken,
    pub outcome: OnceLock<Outcome>,
    /// When the process will be ended if the term has not been given up.
    pub abort_at: watch::Sender<Option<Instant>>,
    /// Whether the work wants a Service's traffic, once it has said so.
    pub ready: watch::Sender<Option<bool>>,
    pub(super) client: OnceLock<kube::Client>,
    inner: Mutex<Inner>,
}

#[derive(Debug, Default)]
struct Inner {
    /// The latest that the term has been valid until.
    deadline: Instant,
    /// It has ended before its deadline, or somebody can have seen that pass.
    invalidated: bool,
    /// Why and when it was asked to stop.
    ending: Option<(Reason, Instant)>,
    drain: Duration,
    admission: Admission,
    /// Until then a write whose outcome is unknown may yet be applied.
    doubt_until: Instant,
    abandoned: bool,
    last: bool,
}

/// Work that is inside a term. The release waits for it.
#[derive(Debug)]
pub(crate) struct Permit {
    term: Arc<TermState>,
    /// `None` for one that only names its term.
    entrant: Option<Entrant>,
    /// For a latecomer, the time that it was admitted for.
    pub late_for: Option<Duration>,
    /// Once a permit has been used, a task of the term may hold a clone, and must not be waiting for itself.
    unused: Mutex<Option<TaskTrackerToken>>,
}

impl TermState {
    pub fn new(supervisor: Arc<Supervisor>, token: Version, deadline: Instant, unattended: Duration) -> Self {
        Self {
            token,
            activities: Activities::new(supervisor.clock),
            unattended: (tokio::time::Instant::now(), unattended),
            foreground: TaskTracker::new(),
            supervisor,
            opened: CancellationToken::new(),
            healthy: CancellationToken::new(),
            stopping: CancellationToken::new(),
            lost: CancellationToken::new(),
            forced: CancellationToken::new(),
            drained: CancellationToken::new(),
            hooks_ended: CancellationToken::new(),
            closed: CancellationToken::new(),
            settled: CancellationToken::new(),
            outcome: OnceLock::new(),
            abort_at: watch::Sender::new(None),
            ready: watch::Sender::new(None),
            client: OnceLock::new(),
            inner: Mutex::new(Inner { deadline, ..Inner::default() }),
        }
    }

    pub fn clock(&self) -> Clock {
        self.supervisor.clock
    }

    /// It asks the clock, so it is right straight after a pause.
    pub fn is_valid(&self) -> bool {
        lock(&self.inner).is_valid(self.clock())
    }

    pub fn ending(&self) -> Option<Reason> {
        let inner = lock(&self.inner);
        let passed = (!inner.is_valid(self.clock())).then_some(Reason::DeadlinePassed);
        inner.ending.map(|(reason, _)| reason).or(passed)
    }

    /// How long the term is valid without another renewal.
    pub fn time_left(&self) -> Duration {
        let inner = lock(&self.inner);
        if inner.invalidated { Duration::ZERO } else { self.clock().until(inner.deadline) }
    }

    /// Whether the time for stopping has passed too, as after a freeze. A successor may be working then.
    pub fn has_expired(&self) -> bool {
        self.clock().instant() >= lock(&self.inner).deadline + self.supervisor.timings.stop_window()
    }

    /// How long a process may stay, if it is to be gone a second before an unreleased Lease expires.
    pub(super) fn time_to_exit(&self) -> Duration {
        let window = self.supervisor.timings.stop_window();
        self.clock().until(lock(&self.inner).deadline + window + window).min(window)
    }

    /// Whether any work, or a hook before the release, may still run.
    pub fn is_working(&self) -> bool {
        !(self.drained.is_cancelled() && self.hooks_ended.is_cancelled())
    }

    /// From the request to stop to the end of the work.
    pub fn drain(&self) -> Duration {
        lock(&self.inner).drain
    }

    pub fn is_last(&self) -> bool {
        lock(&self.inner).last
    }

    /// The caller holds a permit, so the machine hears of this before it hears of the end of the work.
    pub(super) fn make_last(&self) {
        lock(&self.inner).last = true;
        self.supervisor.tell(Input::LastTerm);
    }

    pub(super) fn refuse_latecomers(&self) {
        lock(&self.inner).admission.refuse_latecomers();
    }

    /// Admits new work, once the term is open and unless it is ending.
    pub fn enter(self: &Arc<Self>) -> Option<Permit> {
        self.enter_for(None)
    }

    /// The same, and during a graceful drain a job that is `expected` to be quick.
    pub fn enter_for(self: &Arc<Self>, expected: Option<Duration>) -> Option<Permit> {
        let (open, now) = (self.opened.is_cancelled(), self.clock().instant());
        // Work that ran jobs while it waited for the end of the drain would be waiting for itself.
        let expected = expected.filter(|_| !self.is_callers());
        let mut permit = self.admit(|admission| admission.for_job(now, expected).filter(|_| open))?;
        permit.late_for = expected.filter(|_| permit.entrant == Some(Entrant::Latecomer));
        Some(permit)
    }

    /// Whether the caller is itself work of this term.
    pub fn is_callers(self: &Arc<Self>) -> bool {
        Term::current().is_some_and(|own| Arc::ptr_eq(own.state(), self))
    }

    /// Whether a job of that length could enter. Once it is `false`, it stays so.
    pub fn admits(&self, expected: Duration) -> bool {
        let inner = lock(&self.inner);
        let entrant = inner.admission.for_job(self.clock().instant(), Some(expected));
        entrant.is_some() && inner.is_valid(self.clock())
    }

    /// Takes the machine's word on latecomers.
    pub fn finish_by(&self, at: Option<Instant>) {
        lock(&self.inner).admission.finish_by = at;
    }

    /// Admits a hook before the work.
    pub fn prepare(self: &Arc<Self>) -> Option<Permit> {
        self.admit(|admission| admission.for_job(self.clock().instant(), None))
    }

    /// Admits what serves the other work, for as long as there is any.
    pub(super) fn enter_background(self: &Arc<Self>) -> Option<Permit> {
        self.admit(|admission| admission.for_write().map(|_| Entrant::Background))
    }

    pub(super) fn admit_write(self: &Arc<Self>) -> Option<Permit> {
        let forced = self.forced.is_cancelled();
        self.admit(|admission| admission.for_write().filter(|_| !forced))
    }

    fn admit(self: &Arc<Self>, decide: impl FnOnce(&Admission) -> Option<Entrant>) -> Option<Permit> {
        let mut inner = lock(&self.inner);
        let entrant = decide(&inner.admission).filter(|_| inner.is_valid(self.clock()))?;
        inner.admission.enter(entrant);
        let is_job = matches!(entrant, Entrant::Work | Entrant::Latecomer) && !self.is_callers();
        let unused = Mutex::new(is_job.then(|| self.foreground.token()));
        Some(Permit { term: self.clone(), entrant: Some(entrant), late_for: None, unused })
    }

    /// Runs `work` until the term is lost. The clock is checked before every poll.
    pub async fn while_valid<F: Future>(&self, work: F) -> Option<F::Output> {
        let mut work = std::pin::pin!(work);
        let checked = std::future::poll_fn(|context| match self.is_valid() {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        });
        tokio::select! {
            biased;
            () = self.lost.cancelled() => None,
            output = checked => output,
        }
    }

    /// Something of the work may take effect for this much longer, and the release has to wait for that.
    pub(super) fn doubt_for(&self, time: Duration) {
        lock(&self.inner).doubt_until = self.clock().instant() + time;
    }

    pub(super) fn doubt_left(&self) -> Duration {
        self.clock().until(lock(&self.inner).doubt_until)
    }

    /// Something of the work may take effect at any time, so the Lease must not be released.
    pub(super) fn abandon(&self) {
        lock(&self.inner).abandoned = true;
        // At once, since the process may end before the machine hears of it.
        crash::dismiss_witnesses();
    }

    /// Marks the end of the work. Returns whether it was orderly.
    pub(super) fn end_work(&self) -> bool {
        let mut inner = lock(&self.inner);
        inner.invalidated = true;
        inner.drain = inner.ending.map_or(Duration::ZERO, |(_, asked)| self.clock().instant().since(asked));
        !inner.abandoned
    }

    /// Returns `false` if somebody can have seen the term as over. Then it stays over.
    pub fn extend(&self, until: Instant) -> bool {
        let mut inner = lock(&self.inner);
        inner.invalidated = !inner.is_valid(self.clock());
        if !inner.invalidated {
            inner.deadline = until;
        }
        !inner.invalidated
    }

    pub fn stop(&self, reason: Reason) {
        let empty = {
            let mut inner = lock(&self.inner);
            // Work that wakes on the request must not find a lost term still valid.
            inner.invalidated |= matches!(reason, Reason::DeadlinePassed | Reason::LeaseTaken);
            inner.ending.get_or_insert((reason, self.clock().instant()));
            inner.admission.stop(reason);
            inner.admission.is_empty()
        };
        self.stopping.cancel();
        self.foreground.close();
        if empty {
            self.drained.cancel();
        }
    }

    pub fn lose(&self, reason: Reason) {
        lock(&self.inner).invalidated = true;
        self.lost.cancel();
        self.stop(reason);
    }

    /// Returns whether there was any work left to force.
    pub fn force(&self) -> bool {
        let working = !lock(&self.inner).admission.is_empty();
        if working {
            self.forced.cancel();
        }
        working
    }
}

impl fmt::Debug for TermState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TermState").field(&self.token).field(&self.inner).finish()
    }
}

impl Inner {
    fn is_valid(&self, clock: Clock) -> bool {
        !self.invalidated && clock.instant() < self.deadline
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

    /// Keeps the term's tasks alive for as long as the result is held. Inside the term that is seen to already.
    pub fn put_to_use(&self) -> Option<TaskTrackerToken> {
        let token = || lock(&self.unused).take().unwrap_or_else(|| self.term.foreground.token());
        (!self.term.is_callers()).then(token)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(entrant) = self.entrant else { return };
        let mut inner = lock(&self.term.inner);
        inner.admission.leave(entrant);
        if inner.admission.is_empty() && inner.ending.is_some() {
            drop(inner);
            self.term.drained.cancel();
        }
    }
}
