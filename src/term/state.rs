//! One term as its work, its hooks and its driver share it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use tokio::{sync::watch, task::coop::unconstrained};
use tokio_util::task::TaskTracker;

use super::{
    progress::{Closure, Progress, TermPhase},
    watchdog::Activities,
};
use crate::{
    ConfigError, Reason, Shard,
    candidate::{Candidate, Inbox, Undividable},
    proto::{Input, Instant, ShardIndex, Summary, Version},
    runtime::{Clock, crash},
    telemetry::Telemetry,
};

pub(crate) struct TermState {
    pub token: Version,
    pub candidate: Arc<Candidate>,
    /// That of its Lease's machine.
    pub inbox: Inbox,
    /// `None` without shards.
    pub shard: Option<Shard>,
    telemetry: Telemetry,
    pub activities: Activities,
    /// When it began, and for how long before that changes may have gone without a worker.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub unattended: (tokio::time::Instant, Duration),
    /// What keeps the tasks of [`Term::spawn`](super::Term::spawn) alive: the futures that run inside the term, and
    /// the permits that are yet to be used. It is closed once the term is stopping.
    pub(super) foreground: TaskTracker,
    pub(super) client: OnceLock<kube::Client>,
    progress: watch::Sender<Progress>,
}

impl TermState {
    pub fn new(
        candidate: Arc<Candidate>,
        inbox: Inbox,
        token: Version,
        deadline: Instant,
        unattended: Duration,
    ) -> Arc<Self> {
        let (count, telemetry) =
            (candidate.commons.sharding.get().map(|it| it.layout.count), &candidate.commons.telemetry);
        let shard = count.zip(inbox.part.shard()).map(|(count, index)| Shard { index, count });
        Arc::new(Self {
            token,
            shard,
            telemetry: shard.map_or_else(|| telemetry.clone(), |shard| telemetry.of_shard(shard.index)),
            inbox,
            activities: Activities::new(candidate.commons.clock),
            candidate,
            unattended: (tokio::time::Instant::now(), unattended),
            foreground: TaskTracker::new(),
            client: OnceLock::new(),
            progress: watch::Sender::new(Progress { deadline, ..Progress::default() }),
        })
    }

    pub fn clock(&self) -> Clock {
        self.candidate.commons.clock
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.telemetry
    }

    pub fn covers(&self, namespace: Option<&str>, name: &str) -> bool {
        let sharding = self.candidate.commons.sharding.get();
        sharding.is_none_or(|sharding| sharding.shard_of(namespace, name) == self.shard_index())
    }

    /// Without shards it is the first.
    pub fn shard_index(&self) -> ShardIndex {
        self.inbox.part.shard().unwrap_or_default()
    }

    /// Reads under the lock, so `read` must not call the term.
    pub fn read<T>(&self, read: impl FnOnce(&Progress) -> T) -> T {
        read(&self.progress.borrow())
    }

    pub(super) fn change<T: Default>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut output = T::default();
        self.progress.send_if_modified(|progress| {
            let before = progress.awaited();
            output = change(progress);
            progress.awaited() != before
        });
        output
    }

    /// Resolves once `condition` holds, and never if the term goes without. It does not keep the term.
    pub fn until<Condition>(
        &self,
        condition: Condition,
    ) -> impl Future<Output = ()> + Send + Sync + use<Condition>
    where
        Condition: FnMut(&Progress) -> bool + Send + Sync,
    {
        let mut progress = self.progress.subscribe();
        // Busy work, whose share of the runtime is spent, must see the end of its term too.
        unconstrained(async move {
            if progress.wait_for(condition).await.is_err() {
                std::future::pending().await
            }
        })
    }

    pub fn phase(&self) -> TermPhase {
        self.read(Progress::phase)
    }

    pub fn reaches(&self, phase: TermPhase) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.until(move |progress| progress.phase() >= phase)
    }

    /// Runs `future` until the term has reached `phase`.
    pub async fn before<F: Future>(&self, phase: TermPhase, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.reaches(phase) => None,
            output = future => Some(output),
        }
    }

    /// It asks the clock, so it is right straight after a pause.
    pub fn is_valid(&self) -> bool {
        self.read(|progress| progress.is_valid(self.clock().instant()))
    }

    pub fn ending(&self) -> Option<Reason> {
        self.read(|progress| {
            let passed = (!progress.is_valid(self.clock().instant())).then_some(Reason::DeadlinePassed);
            progress.ending.map(|(reason, _)| reason).or(passed)
        })
    }

    /// How long the term is valid without another renewal.
    pub fn time_left(&self) -> Duration {
        self.read(|it| if it.invalidated { Duration::ZERO } else { self.clock().until(it.deadline) })
    }

    /// When the last renewal that has succeeded was sent.
    pub fn renewed(&self) -> Instant {
        Instant(self.read(|it| it.deadline).0.saturating_sub(self.candidate.settings.timings.validity()))
    }

    /// Whether the time for stopping has passed too, as after a freeze. A successor may be working then.
    pub(super) fn has_expired(&self) -> bool {
        self.clock().instant() >= self.read(|it| it.deadline) + self.candidate.settings.timings.stop_window()
    }

    /// How long a process may stay, if it is to be gone a second before an unreleased Lease expires.
    pub(super) fn time_to_exit(&self) -> Duration {
        let window = self.candidate.settings.timings.stop_window();
        self.clock().until(self.read(|it| it.deadline) + window + window).min(window)
    }

    /// Runs `work` until the term is lost. The clock is checked before every poll.
    pub(super) async fn while_valid<F: Future>(&self, work: F) -> Option<F::Output> {
        let mut work = std::pin::pin!(work);
        let checked = std::future::poll_fn(|context| match self.is_valid() {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        });
        tokio::select! {
            biased;
            () = self.until(|progress| progress.lost) => None,
            output = checked => output,
        }
    }

    /// Moves a term that is not ending on to `Starting` or `Working`.
    pub fn advance(&self, phase: TermPhase) {
        self.change(|progress| {
            if progress.ending.is_none() {
                progress.reached = progress.reached.max(phase);
            }
        });
        // The driver counts the time from here.
        self.inbox.tell(Input::Tick);
    }

    #[cfg(feature = "unstable-internals")]
    pub fn set_ready(&self, is_ready: bool) {
        self.change(|progress| progress.ready = Some(is_ready));
    }

    /// The caller holds a permit, so the machine hears of this before it hears of the end of the work.
    pub(super) fn make_last(&self) {
        if self.shard.is_some() {
            self.candidate.commons.shutdown.fail(ConfigError::from(Undividable::LastTerm).into());
            return self.stop(Reason::WorkFailed);
        }
        self.change(|progress| progress.last = true);
        self.inbox.tell(Input::LastTerm);
    }

    /// Something of the work may take effect for this much longer, and the release has to wait for that.
    pub(super) fn doubt_for(&self, time: Duration) {
        self.change(|progress| progress.doubt_until = self.clock().instant() + time);
    }

    /// Something of the work may take effect at any time, so the Lease must not be released.
    pub(super) fn abandon(&self) {
        self.change(|progress| progress.abandoned = true);
        // At once, since the process may end before the machine hears of it.
        crash::dismiss_witnesses();
    }

    /// Takes the machine's word on latecomers, and on the last resort.
    pub fn follow(&self, summary: &Summary) {
        self.change(|it| (it.admission.finish_by, it.abort_at) = (summary.finish_by, summary.abort_at));
    }

    /// Returns `false` if somebody can have seen the term as over. Then it stays over.
    pub fn extend(&self, until: Instant) -> bool {
        self.change(|progress| {
            progress.invalidated = !progress.is_valid(self.clock().instant());
            if !progress.invalidated {
                progress.deadline = until;
            }
            !progress.invalidated
        })
    }

    pub fn stop(&self, reason: Reason) {
        self.change(|progress| progress.stop(reason, self.clock().instant()));
        self.foreground.close();
    }

    pub fn lose(&self, reason: Reason) {
        self.change(|progress| {
            progress.stop(reason, self.clock().instant());
            (progress.invalidated, progress.lost) = (true, true);
        });
        self.foreground.close();
    }

    /// Returns whether there was any work left to force.
    pub fn force(&self) -> bool {
        self.change(|progress| {
            progress.forced |= !progress.admission.is_empty();
            !progress.admission.is_empty()
        })
    }

    pub fn close(&self, closure: Closure) {
        self.change(|progress| _ = progress.closure.get_or_insert(closure));
    }
}

impl fmt::Debug for TermState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TermState").field(&self.token).field(&self.phase()).finish()
    }
}
