//! Begins the terms of one Lease, and sees each to its end: its hooks, its watchdog and its failures.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle};

use super::{Hook, Stage, Term, TermState, watchdog};
use crate::{
    Error, HookError, Reason,
    api::Upstream,
    error::with_causes,
    proto::{Identity, Input, Instant, Outcome, Timings, Version},
    runtime::{Clock, Shutdown},
    sync::lock,
    telemetry::Telemetry,
};

/// A hook is cancelled this long before the process would be ended for it.
const TIME_TO_CANCEL: Duration = Duration::from_millis(100);

type OnFailure = Box<dyn FnMut(&Error) + Send>;

pub(crate) struct Supervisor {
    pub hooks: Vec<Hook>,
    pub watchdog: Option<Duration>,
    /// Whether a term is starting until its work says that it is healthy.
    pub reports_health: bool,
    pub on_failure: Option<Mutex<OnFailure>>,
    pub timings: Timings,
    pub identity: Identity,
    pub clock: Clock,
    pub upstream: Arc<Upstream>,
    pub telemetry: Telemetry,
    pub shutdown: Arc<Shutdown>,
    pub machine: mpsc::UnboundedSender<Input>,
}

impl Supervisor {
    /// One without hooks, which reports to `machine`. The identity and the clock are set when the election starts.
    pub fn new(upstream: Upstream, shutdown: Arc<Shutdown>, machine: mpsc::UnboundedSender<Input>) -> Self {
        Self {
            hooks: Vec::new(),
            watchdog: None,
            reports_health: false,
            on_failure: None,
            timings: Timings::default(),
            identity: "".into(),
            clock: Clock::System,
            upstream: Arc::new(upstream),
            telemetry: Telemetry::default(),
            shutdown,
            machine,
        }
    }

    /// Call it on the driver's runtime, which the work cannot block. The hooks run on `application`.
    ///
    /// The task ends with the last hook. If the election ends with this term, it says how that went.
    pub fn begin(
        self: &Arc<Self>,
        token: Version,
        valid_until: Instant,
        unattended: Duration,
        application: &Handle,
    ) -> (Arc<TermState>, JoinHandle<Result<(), Error>>) {
        let term = Arc::new(TermState::new(self.clone(), token, valid_until, unattended));
        // Without such hooks, neither the work nor the release waits for a turn on the application's runtime.
        if self.hooks_of(Stage::BeforeWork).next().is_none() {
            self.open(&term);
        }
        if self.hooks_of(Stage::BeforeRelease).next().is_none() {
            term.hooks_ended.cancel();
        }
        tokio::spawn(self.clone().report_end_of_work(term.clone()));
        if let Some(limit) = self.watchdog {
            tokio::spawn(watchdog::watch(term.clone(), limit, application.clone()));
        }
        (term.clone(), application.spawn(self.clone().see_out(Unsettled(term))))
    }

    pub fn tell(&self, input: Input) {
        let _ = self.machine.send(input);
    }

    /// Ends the term, and the election too unless the application has asked to stand again.
    ///
    /// Holding `term` ensures that it is that term which ends.
    pub fn fail(&self, term: Term, error: Error) {
        self.telemetry.warn(Reason::WorkFailed, with_causes(&error).escape_debug());
        let Some(report) = &self.on_failure else {
            self.shutdown.fail(error);
            return term.state().stop(Reason::WorkFailed);
        };
        self.tell(Input::End(Reason::WorkFailed));
        // The driver will say the same in a moment. Until then, nothing new may enter.
        term.state().stop(Reason::WorkFailed);
        drop(term);
        lock(report)(&error);
    }

    async fn report_end_of_work(self: Arc<Self>, term: Arc<TermState>) {
        let stopped = async {
            term.drained.cancelled().await;
            term.hooks_ended.cancelled().await;
            let doubt = term.doubt_left();
            // Once somebody else has the Lease, there is no release to hold back.
            if !doubt.is_zero() && term.ending() != Some(Reason::LeaseTaken) {
                let text = format!("a write may yet be applied: holding the release back for {doubt:.1?}");
                self.telemetry.warn(Reason::WriteInDoubt, text);
                tokio::select! {
                    () = tokio::time::sleep(doubt) => {}
                    () = self.shutdown.forced.cancelled() => term.abandon(),
                    // Nor is there after the loss of a last term, and the process has to go.
                    () = term.lost.cancelled(), if term.is_last() => term.abandon(),
                }
            }
            self.tell(if term.end_work() { Input::WorkStopped } else { Input::WorkAbandoned });
        };
        term.closed.run_until_cancelled(stopped).await;
    }

    async fn see_out(self: Arc<Self>, unsettled: Unsettled) -> Result<(), Error> {
        let term = &unsettled.0;
        self.prepare(term).await;
        if !term.hooks_ended.is_cancelled() {
            term.drained.cancelled().await;
        }
        let before = self.run_hooks(Stage::BeforeRelease, term).await;
        term.hooks_ended.cancel();
        term.closed.cancelled().await;
        let after = self.run_hooks(Stage::AfterRelease, term).await;
        match term.outcome.get() {
            _ if !self.shutdown.begun.is_cancelled() => Ok(()),
            None => Err(Error::ElectorDied),
            Some(_) if term.forced.is_cancelled() => Err(Error::Forced),
            Some(Outcome::Lost) => Err(Error::Lost),
            Some(Outcome::LeftToExpire) => Err(Error::NotReleased),
            Some(Outcome::Released) => Ok(before.and(after)?),
        }
    }

    /// Runs the hooks before the work, and opens the term if they all succeed.
    async fn prepare(&self, state: &Arc<TermState>) {
        for hook in self.hooks_of(Stage::BeforeWork) {
            let Some(term) = state.prepare().map(Term::new) else { return };
            match hook.run(state, state.stopping.cancelled()).await {
                _ if term.end_reason().is_some() => return,
                Err(error) => return self.fail(term, error.into()),
                Ok(()) => {}
            }
        }
        self.open(state);
    }

    fn open(&self, term: &TermState) {
        term.opened.cancel();
        if !self.reports_health {
            term.healthy.cancel();
        }
    }

    /// Runs them all, and returns the first error.
    async fn run_hooks(&self, stage: Stage, term: &Arc<TermState>) -> Result<(), HookError> {
        let mut first = Ok(());
        let unreleased = stage == Stage::AfterRelease && term.outcome.get() != Some(&Outcome::Released);
        let mut out_of_time = std::pin::pin!(tokio::time::sleep(term.time_to_exit()));
        for hook in self.hooks_of(stage) {
            let cut_off = async {
                tokio::select! {
                    () = self.shutdown.forced.cancelled() => {}
                    () = abort_is_near(term), if stage == Stage::BeforeRelease => {}
                    () = out_of_time.as_mut(), if unreleased && term.is_last() => {}
                }
            };
            let result = hook.run(term, cut_off).await;
            first = first.and(result.inspect_err(|error| self.telemetry.warn(error.reason(), error)));
        }
        first
    }

    fn hooks_of(&self, stage: Stage) -> impl Iterator<Item = &Hook> {
        let is_awake = |hook: &&Hook| hook.dormant_until.as_ref().is_none_or(|it| it.is_cancelled());
        self.hooks.iter().filter(move |hook| hook.stage == stage).filter(is_awake)
    }
}

/// Settles the term also if its task is dropped with the application's runtime. Skipped hooks forbid the release.
struct Unsettled(Arc<TermState>);

impl Drop for Unsettled {
    fn drop(&mut self) {
        if !self.0.hooks_ended.is_cancelled() {
            self.0.abandon();
            self.0.hooks_ended.cancel();
        }
        self.0.settled.cancel();
        self.0.supervisor.tell(Input::Settled);
    }
}

async fn abort_is_near(term: &TermState) {
    let mut abort_at = term.abort_at.subscribe();
    loop {
        let left = abort_at.borrow_and_update().map_or(Duration::MAX, |at| term.clock().until(at));
        if tokio::time::timeout(left.saturating_sub(TIME_TO_CANCEL), abort_at.changed()).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It never yields, so the task that reports the end of the work is as late as on a congested thread.
    #[tokio::test]
    async fn the_work_counts_as_stopped_before_any_task_has_said_so() {
        let (machine, mut inputs) = mpsc::unbounded_channel();
        let supervisor = Arc::new(Supervisor::new(Upstream::none(), Arc::default(), machine));
        let (term, _) =
            supervisor.begin(Version(1), Instant(Duration::MAX), Duration::ZERO, &Handle::current());
        let work = term.enter();

        term.stop(Reason::Shutdown);
        assert!(term.is_working());
        drop(work);
        assert!(!term.is_working() && inputs.is_empty());
        assert_eq!(inputs.recv().await, Some(Input::WorkStopped));
    }
}
