//! One term: the guard that its work holds, its hooks, its watchdog and its fence.

mod course;
mod fence;
mod hook;
mod last_resort;
mod permit;
mod progress;
mod state;
mod watchdog;
mod work;

use std::{fmt, sync::Arc};

pub use self::{
    fence::{Fence, FenceError, FenceLayer},
    hook::{Ending, Hook},
    work::WorkResult,
};
pub(crate) use self::{
    hook::HookStage,
    last_resort::LastResort,
    progress::{Closure, Progress, TermPhase},
    state::TermState,
};
use self::{permit::Permit, watchdog::Ticket};
use crate::{Reason, Shard};

tokio::task_local! {
    static CURRENT: Term;
}

/// One term of leadership, and a guard on it: the Lease is not released until every clone is dropped.
///
/// Start a task that does leader work with [`spawn`](Self::spawn). Or move a clone into it, and let it end when
/// [`stopping`](Self::stopping) resolves. A clone that is kept for good ends the process at the drain timeout, so a long-lived task
/// keeps a [`Leadership`](crate::Leadership) instead, and takes a `Term` for each piece of work. The one
/// that `Warm::stream_per_term` gives to a `Context` is the exception, and may be kept.
///
/// ```
/// # async fn sweep(_: kube_handover::Token) {}
/// async fn work(term: kube_handover::Term) {
///     let mut ticks = tokio::time::interval(std::time::Duration::from_secs(30));
///     loop {
///         tokio::select! {
///             () = term.stopping() => break,
///             _ = ticks.tick() => sweep(term.token()).await,
///         }
///     }
/// }
/// ```
#[derive(Clone)]
#[must_use = "work is covered only while it holds the Term"]
pub struct Term(Arc<Permit>);

impl Term {
    fn new(permit: Permit) -> Self {
        Self(Arc::new(permit))
    }

    pub(crate) fn state(&self) -> &Arc<TermState> {
        self.0.term()
    }

    /// The term of the reconcile, work or [`cancel_on_loss`](Self::cancel_on_loss) that calls this.
    ///
    /// A task that is started from there with `tokio::spawn` has none. One from [`spawn`](Self::spawn) has.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The shard that this term is for. `None` without [shards](crate::Election::shards).
    pub fn shard(&self) -> Option<Shard> {
        self.state().shard
    }

    /// Whether the object of this namespace and name is this term's to work on. Without shards, all are.
    pub fn covers(&self, namespace: Option<&str>, name: &str) -> bool {
        self.state().covers(namespace, name)
    }

    /// The fencing token, which is greater than that of every earlier term. With shards, that is of every earlier
    /// term that covered any of the same objects, so compare tokens for each object apart.
    pub fn token(&self) -> Token {
        Token::of(self.state())
    }

    /// This candidate's name on the Lease.
    pub fn identity(&self) -> &str {
        self.state().candidate.identity.as_str()
    }

    /// Whether the Lease is still ours. It stays so during a drain.
    ///
    /// It compares with the clock, so it is right straight after a pause. Once `false`, it stays `false`.
    pub fn is_valid(&self) -> bool {
        self.state().is_valid()
    }

    /// Why the term is ending, once it is.
    pub fn end_reason(&self) -> Option<Reason> {
        self.state().ending()
    }

    /// Resolves when the work should finish what it has begun, and return. It does not hold the term.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.state().reaches(TermPhase::Draining)
    }

    /// Resolves if the term is lost: the Lease was taken or not renewed, and the work has to stop where it is.
    ///
    /// It never resolves for a term that ends in a release. [`stopping`](Self::stopping) resolves for every term.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.state().until(|progress| progress.lost)
    }

    /// Resolves when the time to stop has run out: at the drain timeout, on a second signal, or shortly
    /// before a lost Lease can be taken. Work that goes on after this ends the process.
    pub fn forced(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.state().until(|progress| progress.forced)
    }

    /// Runs `work` inside this term. It is dropped, and the result is `None`, if the term is lost or forced.
    ///
    /// The clock is checked before every poll, so the work does not go on after a pause. Its writes through
    /// [`Leadership::client`](crate::Leadership::client) belong to this term.
    pub async fn cancel_on_loss<F: Future>(&self, work: F) -> Option<F::Output> {
        self.run_boxed(Box::pin(work)).await
    }

    /// Each future around `work` holds a copy of it, and a large one would overflow the stack. Hence the box.
    async fn run_boxed<F: Future + Unpin>(&self, work: F) -> Option<F::Output> {
        let held = self.held()?;
        let _foreground = held.0.put_to_use();
        held.inside(work).await
    }

    /// A `Term` for a `Context`, which any task may keep for any time. It holds the release back only while it is in use.
    #[cfg(feature = "controller")]
    pub(crate) fn without_hold(&self) -> Self {
        Self::new(self.0.without_hold())
    }

    fn held(&self) -> Option<Self> {
        if self.0.holds() { Some(self.clone()) } else { self.state().enter_background() }
    }

    async fn inside<F: Future>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.forced() => None,
            output = self.state().while_valid(CURRENT.scope(self.clone(), work)) => output,
        }
    }

    /// Makes `work` a piece of this term, for a task of its own such as a reconcile.
    ///
    /// The release waits for it. The result is `otherwise` if the term is ending already, and then it never begins,
    /// or if it is [cancelled](Self::cancel_on_loss). With a term that was [taken during the drain](crate::Leadership::term_for),
    /// it begins for as long as such a term would be given out.
    pub fn guard<F: Future>(
        &self,
        work: F,
        otherwise: F::Output,
    ) -> impl Future<Output = F::Output> + use<F> {
        let begins = match self.0.late_for {
            Some(expected) => self.state().admits(expected),
            None => self.end_reason().is_none(),
        };
        let (term, work) = (begins.then(|| self.clone()), Box::pin(work));
        async move { async { term?.run_boxed(work).await }.await.unwrap_or(otherwise) }
    }

    /// Makes this term the last of the election, for work that was written for a process that exits when it loses.
    ///
    /// Such work may leave tasks running, and may remember what a later term must not believe. So the election
    /// returns as soon as this term is over: with [`Error::LastTerm`](crate::Error::LastTerm), unless it was shut down.
    /// After a loss that is before the Lease expires. After preStop it waits for the SIGTERM. Exit when it returns.
    ///
    /// With [shards](crate::Election::shards) it is refused, and the election returns that error.
    pub fn make_last(&self) {
        self.held().inspect(|held| held.state().make_last());
    }

    /// A client, from the election's configuration, that refuses writes once this term is over.
    ///
    /// The clock is checked before each attempt, so nothing is sent after a pause or from inside a retry.
    /// A write in flight runs to its reply even if its caller is dropped, and the release waits for it.
    /// Reads always work. The client does not hold the term, and is cheap to ask for again.
    /// [`FenceError`](crate::FenceError) tells its refusals from other errors.
    ///
    /// # Panics
    /// Outside a tokio runtime, as any kube client does.
    pub fn client(&self) -> kube::Client {
        let build = || {
            let (commons, term) = (&self.state().candidate.commons, Arc::downgrade(self.state()));
            FenceLayer::new(commons.telemetry.clone(), move || term.upgrade()).client(&commons.upstream)
        };
        self.state().client.get_or_init(build).clone()
    }

    /// Shows a piece of work to the [watchdog](crate::Election::watchdog), until the result is dropped.
    ///
    /// ```
    /// # async fn copy(_: u32) {}
    /// async fn back_up(term: kube_handover::Term) {
    ///     let activity = term.track("the backup");
    ///     for part in 0..1000 {
    ///         copy(part).await;
    ///         activity.progress();
    ///     }
    /// }
    /// ```
    pub fn track(&self, name: impl Into<String>) -> Activity {
        Activity { ticket: self.state().activities.begin(name.into()), _term: self.held() }
    }
}

/// Work in progress, from [`Term::track`]. Like a `Term`, it holds back the release.
#[derive(Debug)]
#[must_use = "the work is watched only until this is dropped"]
pub struct Activity {
    ticket: Ticket,
    _term: Option<Term>,
}

impl Activity {
    /// Restarts the watchdog's timer for this work.
    pub fn progress(&self) {
        self.ticket.progress();
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Term")
            .field("token", &self.token())
            .field("end_reason", &self.end_reason())
            .finish()
    }
}

/// A term's number. Give it to a store that can refuse a writer whose number is lower than one it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub(crate) u64);

impl Token {
    pub(crate) fn of(term: &TermState) -> Self {
        Self(term.token.0)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
