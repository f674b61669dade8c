//! The right to do leader work.

use std::{fmt, sync::Arc};

use crate::{
    Reason,
    driver::{Gate, Pass},
};

/// One term of leadership, and a guard on it: the Lease is not released until every clone is dropped.
///
/// Move a clone into each task that does leader work, and let the task end when [`stopping`](Self::stopping)
/// resolves. A clone that is kept for good ends the process at the drain timeout, so a long-lived task
/// keeps a [`Leadership`](crate::Leadership) instead, and takes a `Term` for each piece of work.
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
pub struct Term(Arc<Pass>);

impl Term {
    pub(crate) fn new(pass: Pass) -> Self {
        Self(Arc::new(pass))
    }

    pub(crate) fn gate(&self) -> &Arc<Gate> {
        self.0.gate()
    }

    /// The fencing token, which is greater than that of every earlier term.
    pub fn token(&self) -> Token {
        Token::of(self.gate())
    }

    /// This candidate's name on the Lease.
    pub fn identity(&self) -> &str {
        self.gate().identity.as_str()
    }

    /// Whether the Lease is still ours. It stays so during a drain.
    ///
    /// It compares with the clock, so it is right straight after a pause. Once `false`, it stays `false`.
    pub fn is_valid(&self) -> bool {
        self.gate().is_valid()
    }

    /// Why the term is ending, once it is.
    pub fn end_reason(&self) -> Option<Reason> {
        self.gate().ending()
    }

    /// Resolves when the work should finish what it has begun, and return. It does not hold the term.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.gate().stopping.clone().cancelled_owned()
    }

    /// Resolves when the Lease is no longer ours, and the work has to stop where it is.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.gate().lost.clone().cancelled_owned()
    }

    /// Resolves when the time to stop has run out: at the drain timeout, on a second signal, or shortly
    /// before a lost Lease can be taken. Work that goes on after this ends the process.
    pub fn forced(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.gate().forced.clone().cancelled_owned()
    }

    /// Runs `work` inside this term. It is dropped, and the result is `None`, if the term is lost or forced.
    ///
    /// The clock is checked before every poll, so the work does not go on after a pause.
    pub async fn cancel_on_loss<F: Future>(&self, work: F) -> Option<F::Output> {
        let (gate, mut work) = (self.gate(), std::pin::pin!(work));
        let checked = std::future::poll_fn(|context| match gate.is_valid() {
            true => work.as_mut().poll(context).map(Some),
            false => std::task::Poll::Ready(None),
        });
        tokio::select! {
            biased;
            () = gate.lost.cancelled() => None,
            () = gate.forced.cancelled() => None,
            output = checked => output,
        }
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
pub struct Token(u64);

impl Token {
    pub(crate) fn of(gate: &Gate) -> Self {
        Self(gate.token.0)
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
