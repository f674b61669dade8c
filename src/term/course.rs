//! Takes a term through its phases: runs its hooks, and tells the machine when its work has ended.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{runtime::Handle, task::JoinHandle, time::sleep};

use super::{
    Hook, HookStage, TermState,
    progress::{Closure, HooksLeft, TermPhase},
    watchdog,
};
use crate::{
    Error, HookError, Reason,
    proto::{Input, Outcome},
};

/// A hook is cancelled this long before the process would be ended for it.
const TIME_TO_CANCEL: Duration = Duration::from_millis(100);

impl TermState {
    /// Call it on the driver's runtime, which the work cannot block. The hooks run on `application`, `first` before
    /// the application's own.
    ///
    /// The task ends with the last hook. If the election ends with this term, it says how that went.
    pub fn begin(
        self: &Arc<Self>,
        first: Option<Hook>,
        application: &Handle,
    ) -> JoinHandle<Result<(), Error>> {
        // Without such hooks, neither the work nor the release waits for a turn on the application's runtime.
        if first.is_none() && self.hooks(HookStage::BeforeWork).next().is_none() {
            self.open();
        }
        if self.hooks(HookStage::BeforeRelease).next().is_none() {
            self.change(|progress| progress.hooks_left = HooksLeft::AfterRelease);
        }
        tokio::spawn(self.clone().report_end_of_work());
        if let Some(limit) = self.candidate.settings.watchdog {
            tokio::spawn(watchdog::watch(self.clone(), limit, application.clone()));
        }
        application.spawn(HookRunner(self.clone()).run(first))
    }

    fn open(&self) {
        let reports_health = self.candidate.settings.reports_health;
        self.advance(if reports_health { TermPhase::Starting } else { TermPhase::Working });
    }

    fn hooks(&self, stage: HookStage) -> impl Iterator<Item = &Hook> {
        self.candidate.settings.hooks.iter().filter(move |hook| hook.stage == stage)
    }

    async fn report_end_of_work(self: Arc<Self>) {
        self.reaches(TermPhase::Releasing).await;
        let doubt = self.clock().until(self.read(|progress| progress.doubt_until));
        // Once somebody else has the Lease, or the elector has died, there is no release to hold back.
        if !doubt.is_zero()
            && self.ending() != Some(Reason::LeaseTaken)
            && self.read(|it| it.closure.is_none())
        {
            let text = format!("a write may yet be applied: holding the release back for {doubt:.1?}");
            self.telemetry().warn(Reason::WriteInDoubt, text);
            tokio::select! {
                () = sleep(doubt) => {}
                () = self.candidate.commons.shutdown.forced.cancelled() => self.abandon(),
                // After the loss of a last term there is no release either, and the process has to go.
                () = self.until(|progress| progress.lost && progress.last) => self.abandon(),
            }
        }
        let abandoned = self.change(|progress| {
            progress.invalidated = true;
            progress.drain =
                progress.ending.map_or(Duration::ZERO, |(_, asked)| self.clock().instant().since(asked));
            progress.abandoned
        });
        self.inbox.tell(if abandoned { Input::WorkAbandoned } else { Input::WorkStopped });
    }
}

/// Runs the hooks of a term. Dropping it, as the application's runtime does when it ends, skips those that are left.
struct HookRunner(Arc<TermState>);

impl HookRunner {
    async fn run(self, first: Option<Hook>) -> Result<(), Error> {
        let term = &self.0;
        self.prepare(first).await;
        term.reaches(TermPhase::Drained).await;
        let before = self.wind_up(HookStage::BeforeRelease).await;
        term.change(|progress| progress.hooks_left = HooksLeft::AfterRelease);
        term.reaches(TermPhase::Closed).await;
        let after = self.wind_up(HookStage::AfterRelease).await;
        match term.read(|progress| (progress.closure, progress.forced)) {
            _ if !term.candidate.commons.shutdown.begun.is_cancelled() => Ok(()),
            (None | Some(Closure::ElectorDied), _) => Err(Error::ElectorDied),
            (_, true) => Err(Error::Forced),
            (Some(Closure::Outcome(Outcome::Lost)), _) => Err(Error::Lost),
            (Some(Closure::Outcome(Outcome::LeftToExpire)), _) => Err(Error::NotReleased),
            (Some(Closure::Outcome(Outcome::Released)), _) => Ok(before.and(after)?),
        }
    }

    /// Runs the hooks before the work, and opens the term if they all succeed.
    async fn prepare(&self, first: Option<Hook>) {
        let state = &self.0;
        for hook in first.iter().chain(state.hooks(HookStage::BeforeWork)) {
            let Some(term) = state.enter_to_prepare() else { return };
            match hook.run(state, state.reaches(TermPhase::Draining)).await {
                _ if term.end_reason().is_some() => return,
                Err(error) => return term.fail(error.into()),
                Ok(()) => {}
            }
        }
        state.open();
    }

    /// Runs all hooks of a stage at the end of the term, and returns the first error.
    async fn wind_up(&self, stage: HookStage) -> Result<(), HookError> {
        let (term, mut first) = (&self.0, Ok(()));
        let must_exit = stage == HookStage::AfterRelease && term.read(|it| it.last && !it.is_released());
        let mut out_of_time = pin!(sleep(term.time_to_exit()));
        for hook in term.hooks(stage) {
            let cut_off = async {
                tokio::select! {
                    () = term.candidate.commons.shutdown.forced.cancelled() => {}
                    () = abort_is_near(term), if stage == HookStage::BeforeRelease => {}
                    () = out_of_time.as_mut(), if must_exit => {}
                }
            };
            let result = hook.run(term, cut_off).await;
            first = first.and(result.inspect_err(|error| term.telemetry().warn(error.reason(), error)));
        }
        first
    }
}

impl Drop for HookRunner {
    fn drop(&mut self) {
        // A skipped hook before the release forbids the release.
        if self.0.read(|progress| progress.hooks_left == HooksLeft::All) {
            self.0.abandon();
        }
        self.0.change(|progress| progress.hooks_left = HooksLeft::None);
        self.0.inbox.tell(Input::Settled);
    }
}

async fn abort_is_near(term: &TermState) {
    loop {
        let abort_at = term.read(|progress| progress.abort_at);
        let left = abort_at.map_or(Duration::MAX, |at| term.clock().until(at));
        let moved = term.until(move |progress| progress.abort_at != abort_at);
        if tokio::time::timeout(left.saturating_sub(TIME_TO_CANCEL), moved).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        candidate::{Backend, Candidate, Commons, Inbox, Settings},
        proto::{Instant, Version},
    };

    /// It never yields, so the task that reports the end of the work is as late as on a congested thread.
    #[tokio::test]
    async fn the_work_counts_as_stopped_before_any_task_has_said_so() {
        let (inbox, mut inputs) = Inbox::new();
        let (commons, settings) =
            (Commons::new(Backend::Disabled), Settings::new("default".into(), "a".into()));
        let candidate = Arc::new(Candidate { commons, settings, identity: "me".into(), link: None });
        let term = TermState::new(candidate, inbox, Version(1), Instant(Duration::MAX), Duration::ZERO);
        term.begin(None, &Handle::current());
        let (work, _tick) = (term.enter(), inputs.try_recv());

        term.stop(Reason::Shutdown);
        assert_eq!(term.phase(), TermPhase::Draining);
        drop(work);
        assert_eq!((term.phase(), inputs.is_empty()), (TermPhase::Releasing, true));
        assert_eq!(inputs.recv().await, Some((Inbox::FIRST, Input::WorkStopped).into()));
    }
}
