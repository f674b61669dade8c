//! Steps at the end of a term, and at its beginning.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use super::TermState;
use crate::{
    BoxError, ConfigError, HookError, Reason, Term, Token,
    error::{HookProblem, Invalid, panic_message},
    names::check_text,
    telemetry::Entry,
};

/// Something to do at the end of every term, also of one that was lost with no API server to be reached.
///
/// Hooks run one after another, in the order in which they were added, once the work has stopped. Their
/// budgets come out of the drain timeout. After a loss, hooks before the release get only the time that
/// is left on the Lease. One that fails, panics or runs out of time is reported, and the next one runs.
/// A hook [before the work](Self::before_work) runs at the beginning of a term instead.
///
/// ```
/// use std::time::Duration;
/// use kube_handover::Hook;
///
/// let hook = Hook::before_release("checkpoint", Duration::from_secs(2), |ending| async move {
///     tokio::fs::write("/data/last-term", ending.reason().as_str()).await?;
///     Ok(())
/// });
/// ```
#[must_use]
pub struct Hook {
    pub(crate) name: Arc<str>,
    pub(crate) budget: Duration,
    pub(crate) stage: HookStage,
    action: HookBody,
}

/// What a hook is told about the term that is ending.
#[derive(Clone, Debug)]
pub struct Ending {
    pub(crate) reason: Reason,
    pub(crate) token: Token,
}

impl Ending {
    fn of(state: &TermState) -> Self {
        Self { reason: state.ending().unwrap_or(Reason::WorkFinished), token: Token::of(state) }
    }

    /// Why the term began to end.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The term's token, for a last write to a store that is fenced with it.
    pub fn token(&self) -> Token {
        self.token
    }
}

type HookBody = Arc<dyn Fn(&Arc<TermState>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookStage {
    BeforeWork,
    BeforeRelease,
    AfterRelease,
}

impl Hook {
    /// A hook between winning and working. No [`Term`] is handed out until all of these have succeeded.
    ///
    /// One that fails, panics or runs out of time counts as failed work. If the term begins to end first, it
    /// is cancelled, and the work never starts. Its budget is not part of the drain timeout.
    pub fn before_work<F, Fut>(name: impl Into<String>, budget: Duration, action: F) -> Self
    where
        F: Fn(Term) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let action = Arc::new(move |state: &Arc<TermState>| {
            let started = state.enter_to_prepare().map(|term| (action(term.clone()), term));
            let running = async move {
                let (work, term) = started?;
                term.cancel_on_loss(work).await
            };
            running.map(|result| result.unwrap_or(Ok(()))).boxed()
        });
        Self { name: name.into().into(), budget, stage: HookStage::BeforeWork, action }
    }

    /// A hook that counts as leader work: no successor starts until it has ended.
    ///
    /// If it blocks its thread and cannot be cancelled, the Lease is not released, and the process ends.
    /// It is skipped if the process was frozen until a successor may be working. So whatever must be undone
    /// even then also needs a hook [after the release](Self::after_release), which always runs.
    pub fn before_release<F, Fut>(name: impl Into<String>, budget: Duration, action: F) -> Self
    where
        F: Fn(Ending) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let action = Arc::new(move |state: &Arc<TermState>| action(Ending::of(state)).boxed());
        Self { name: name.into().into(), budget, stage: HookStage::BeforeRelease, action }
    }

    /// A hook that runs while the successor may be working already, and so adds nothing to the gap.
    pub fn after_release<F, Fut>(name: impl Into<String>, budget: Duration, action: F) -> Self
    where
        F: Fn(Ending) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self { stage: HookStage::AfterRelease, ..Self::before_release(name, budget, action) }
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        check_text("hook name", &self.name)?;
        match self.budget {
            Duration::ZERO => {
                Err(ConfigError(Invalid::NoTime(format!("budget of the hook {:?}", self.name))))
            }
            _ => Ok(()),
        }
    }

    /// Runs the hook as a task of its own, until it ends, its budget does, or `cut_off` resolves.
    pub(crate) async fn run(
        &self,
        term: &Arc<TermState>,
        cut_off: impl Future<Output = ()>,
    ) -> Result<(), HookError> {
        let started = tokio::time::Instant::now();
        let problem = match self.stage {
            HookStage::BeforeRelease if term.has_expired() => Some(HookProblem::TooLate),
            _ => self.attempt(term.clone(), cut_off).await,
        };
        let during = if self.stage == HookStage::BeforeWork { Reason::Leading } else { Reason::Draining };
        term.telemetry().record(Entry::Hook { name: self.name.clone(), took: started.elapsed(), during });
        problem.map_or(Ok(()), |problem| Err(HookError { name: self.name.to_string(), problem }))
    }

    async fn attempt(&self, term: Arc<TermState>, cut_off: impl Future<Output = ()>) -> Option<HookProblem> {
        let (action, started) = (self.action.clone(), tokio::time::Instant::now());
        let mut task = AbortOnDropHandle::new(tokio::spawn(async move { action(&term).await }));
        let ended = tokio::select! {
            biased;
            ended = &mut task => Some(ended),
            () = tokio::time::sleep(self.budget) => None,
            () = cut_off => None,
        };
        match ended {
            Some(Ok(result)) => result.err().map(HookProblem::Failed),
            Some(Err(error)) => Some(match error.try_into_panic() {
                Ok(payload) => HookProblem::Panicked(panic_message(payload.as_ref())),
                Err(error) => HookProblem::Failed(error.into()),
            }),
            None => {
                task.abort();
                if self.stage == HookStage::BeforeRelease {
                    // An abort is only a request, and the release needs the fact.
                    let _ = task.await;
                }
                Some(HookProblem::TimedOut(started.elapsed()))
            }
        }
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hook = formatter.debug_struct("Hook");
        hook.field("name", &self.name).field("budget", &self.budget).field("stage", &self.stage).finish()
    }
}
