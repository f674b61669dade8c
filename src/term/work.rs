//! Running a piece of the application's work inside a term.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Term;
use crate::{BoxError, Error, Reason, error::with_causes, proto::Input, sync::lock};

/// What leader work can return: `()`, or a `Result<(), E>`.
pub trait WorkResult: sealed::Sealed {}

impl WorkResult for () {}

impl<E: Into<BoxError>> WorkResult for Result<(), E> {}

mod sealed {
    use crate::BoxError;

    pub trait Sealed {
        fn into_result(self) -> Result<(), BoxError>;
    }

    impl Sealed for () {
        fn into_result(self) -> Result<(), BoxError> {
            Ok(())
        }
    }

    impl<E: Into<BoxError>> Sealed for Result<(), E> {
        fn into_result(self) -> Result<(), BoxError> {
            self.map_err(Into::into)
        }
    }
}

impl Term {
    /// Runs `task` on a task of its own, inside this term, and drops it when the term ends.
    ///
    /// That is at once on a loss. Otherwise it is once the term is stopping, and the reconciles, the work and whatever
    /// is under [`cancel_on_loss`](Self::cancel_on_loss) have returned, so those can rely on it to their end. The
    /// release waits until it is gone. The result is `None` if it was dropped, or has panicked, which is failed work.
    ///
    /// So work that awaits a task which never ends is waiting for itself. Await [`stopping`](Self::stopping) instead.
    ///
    /// ```
    /// # async fn sweep() {}
    /// fn start_sweeping(term: &kube_handover::Term) {
    ///     term.spawn(async {
    ///         loop {
    ///             sweep().await;
    ///             tokio::time::sleep(std::time::Duration::from_secs(30)).await;
    ///         }
    ///     });
    /// }
    /// ```
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (term, task) = (self.state().enter_background(), Box::pin(task));
        drop(self.0.put_to_use());
        let running = async move {
            let term = term?;
            let caught = tokio::select! {
                biased;
                () = term.state().foreground.wait() => {
                    term.state().refuse_latecomers();
                    Ok(None)
                }
                caught = AssertUnwindSafe(term.inside(task)).catch_unwind() => caught,
            };
            caught.map_err(|payload| term.fail(Error::of_panic(payload))).ok().flatten()
        };
        tokio::spawn(running.in_current_span())
    }

    /// Calls the application's code inside this term. A panic is failed work.
    #[cfg(feature = "controller")]
    pub(crate) fn call<T>(&self, code: impl FnOnce() -> T) -> Option<T> {
        let inside = || super::CURRENT.sync_scope(self.clone(), code);
        let caught = std::panic::catch_unwind(AssertUnwindSafe(inside));
        caught.map_err(|payload| self.clone().fail(Error::of_panic(payload))).ok()
    }

    /// As [`cancel_on_loss`](Self::cancel_on_loss), and a panic is an error.
    pub(crate) async fn catching<F: Future + Unpin>(&self, work: F) -> Result<Option<F::Output>, Error> {
        AssertUnwindSafe(self.run_boxed(work)).catch_unwind().await.map_err(Error::of_panic)
    }

    /// Runs the work of the whole term. If that returns unasked, the election ends.
    pub(crate) async fn run_work(self, work: impl Future<Output: WorkResult> + Unpin) {
        match self.catching(work.map(sealed::Sealed::into_result)).await {
            Ok(Some(Ok(()))) if self.end_reason().is_none() => {
                self.state().candidate.commons.shutdown.begin(Reason::WorkFinished);
                self.state().stop(Reason::WorkFinished);
            }
            Ok(None | Some(Ok(()))) => {}
            Ok(Some(Err(error))) => self.fail(Error::Work(error)),
            Err(panicked) => self.fail(panicked),
        }
    }

    /// Ends the term as failed or stalled, and not the election: the candidate backs off, and stands again.
    #[cfg(any(feature = "controller", feature = "unstable-internals"))]
    pub(crate) fn give_up(&self, reason: Reason, why: &str) {
        let state = self.state();
        state.telemetry().warn(reason, format!("{why}: ending the term"));
        state.inbox.tell(Input::End(reason));
        state.stop(reason);
    }

    /// Ends the term, and the election too unless the application has asked to stand again.
    ///
    /// It takes a `Term`, so that it is this term which ends and not the next.
    pub(crate) fn fail(self, error: Error) {
        let state = self.state().clone();
        state.telemetry().warn(Reason::WorkFailed, with_causes(&error).escape_debug());
        let Some(report) = &state.candidate.settings.on_failure else {
            state.candidate.commons.shutdown.fail(error);
            return state.stop(Reason::WorkFailed);
        };
        state.inbox.tell(Input::End(Reason::WorkFailed));
        // The driver will say the same in a moment. Until then, nothing new may enter.
        state.stop(Reason::WorkFailed);
        drop(self);
        lock(report)(&error);
    }
}
