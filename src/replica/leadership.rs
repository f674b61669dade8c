//! Following an election from anywhere in the process.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::sync::watch;

use super::Replica;
use crate::{
    FenceLayer, Reason, Stats, Status, Term,
    lease::{Lease, Snapshot},
    proto::Input,
    sync::lock,
    term::{Progress, TermState},
};

/// A handle on an election, for reading its state and for taking [`Term`]s. It does not hold back a release.
///
/// With [shards](crate::Election::shards), the election's own handle has the terms and the status of shard 0. So work
/// that is to run in one replica at a time still does. [`shards`](Self::shards) gives a handle for each.
///
/// ```
/// # async fn next_job() {}
/// # async fn perform(_: ()) {}
/// async fn worker(leadership: kube_handover::Leadership) {
///     loop {
///         let job = next_job().await;
///         let Some(term) = leadership.term().await else { break };
///         term.cancel_on_loss(perform(job)).await;
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Leadership {
    pub(crate) replica: Arc<Replica>,
    pub(crate) lease: Arc<Lease>,
    seen: watch::Receiver<Snapshot>,
    scope: Scope,
}

/// What a handle's client may write for, and what it steps down from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Replica,
    Shard,
}

impl Leadership {
    pub(crate) fn of(replica: Arc<Replica>) -> Self {
        let lease = replica.first.clone();
        Self { seen: lease.snapshot.subscribe(), replica, lease, scope: Scope::Replica }
    }

    fn of_shard(&self, lease: &Arc<Lease>) -> Self {
        Self {
            seen: lease.snapshot.subscribe(),
            replica: self.replica.clone(),
            lease: lease.clone(),
            scope: Scope::Shard,
        }
    }

    /// A handle for each shard, by its index. Without shards there is one. Call it after the shards are set.
    pub fn shards(&self) -> Vec<Self> {
        self.replica.leases().iter().map(|lease| self.of_shard(lease)).collect()
    }

    /// The handle for the shard of the object with this namespace and name. Call it after the shards are set.
    ///
    /// ```
    /// # async fn flush(_: &str) {}
    /// async fn on_request(leadership: kube_handover::Leadership, name: &str) {
    ///     if let Some(term) = leadership.shard_of(Some("default"), name).try_term() {
    ///         term.cancel_on_loss(flush(name)).await;
    ///     }
    /// }
    /// ```
    pub fn shard_of(&self, namespace: Option<&str>, name: &str) -> Self {
        let shard = self.replica.commons.sharding.get().map(|sharding| sharding.shard_of(namespace, name));
        let lease = shard.and_then(|shard| self.replica.leases().get(usize::from(shard)));
        self.of_shard(lease.unwrap_or(&self.replica.first))
    }

    /// The state now.
    pub fn status(&self) -> Status {
        Status::of(&self.seen.borrow())
    }

    /// What has been counted and timed so far.
    pub fn stats(&self) -> Stats {
        let mut stats = self.replica.commons.telemetry.stats().clone();
        stats.continuity = *lock(&self.lease.figures);
        if let Some(sharded) = self.replica.shards.get().filter(|_| self.scope == Scope::Replica) {
            // Under one name, a shard's count would seem to jump against that of the Lease `NAME` in a rollback.
            stats.continuity.transitions = None;
            for figures in sharded.shards.iter().skip(1).map(|lease| *lock(&lease.figures)) {
                stats.continuity.expiries += figures.expiries;
                stats.continuity.late_renewals += figures.late_renewals;
            }
        }
        stats.time_to_deadline = self.lease.term().map(|term| term.time_left());
        stats.working_for = self.lease.working_for();
        stats
    }

    /// Waits until the reason, the holder or the term differs from when this handle last asked.
    ///
    /// States that follow each other quickly can be skipped. Returns `None` after [`Reason::Stopped`].
    pub async fn changed(&mut self) -> Option<Status> {
        let over = {
            let snapshot = self.seen.borrow();
            snapshot.reason == Reason::Stopped && !snapshot.has_changed()
        };
        if over {
            return None;
        }
        self.seen.changed().await.ok()?;
        Some(Status::of(&self.seen.borrow_and_update()))
    }

    /// A guard on the current term, if there is one that is not ending. The check and the guard are one step.
    pub fn try_term(&self) -> Option<Term> {
        self.lease.term()?.enter()
    }

    /// Waits for a term that is not ending, and takes a guard on it. Returns `None` once the election is ending.
    pub async fn term(&self) -> Option<Term> {
        let mut changes = self.lease.snapshot.subscribe();
        while !self.replica.commons.shutdown.begun.is_cancelled() {
            let preparing =
                changes.borrow_and_update().term().filter(|term| !term.read(Progress::has_opened)).cloned();
            if let Some(term) = self.try_term() {
                return Some(term);
            }
            tokio::select! {
                () = self.replica.commons.shutdown.begun.cancelled() => {}
                _ = changes.changed() => {}
                Some(()) = OptionFuture::from(preparing.map(|term| term.until(Progress::has_opened))) => {}
            }
        }
        None
    }

    /// As [`term`](Self::term), for a job that is `expected` to take so long. A quick one also gets a term that is draining.
    ///
    /// So jobs do not stall while the release waits for a slow one. Such a term is given out while work from before a
    /// graceful stop is still running, for a job of at most 500 ms that can end well before the drain timeout. It is
    /// [`stopping`](Term::stopping) from the start. A caller that is itself [inside the term](Term::current) gets none,
    /// so run the loop beside the election, not in `lead`.
    ///
    /// ```
    /// # async fn next_job() {}
    /// # async fn perform(_: ()) {}
    /// async fn worker(leadership: kube_handover::Leadership) {
    ///     loop {
    ///         let job = next_job().await;
    ///         let Some(term) = leadership.term_for(std::time::Duration::from_millis(50)).await else { break };
    ///         term.cancel_on_loss(perform(job)).await;
    ///     }
    /// }
    /// ```
    pub async fn term_for(&self, expected: Duration) -> Option<Term> {
        let current = self.lease.term();
        match current.as_ref().and_then(|term| term.enter_for(Some(expected))) {
            // It would wait for the next term while it holds this one.
            None if current.is_some_and(|term| term.is_callers()) => None,
            None => self.term().await,
            term => term,
        }
    }

    /// A client for the life of the process, from the election's configuration, that writes only during a term.
    ///
    /// Give it to a `Context` or a `Recorder`. It is fenced like [`Term::client`], and reads always work. A write
    /// belongs to the term of the reconcile, work, [`Term::spawn`] or [`Term::cancel_on_loss`] that makes it, so a straggler
    /// cannot write in the next term. A write from any other task, as from `tokio::spawn`, joins the term that is current
    /// when it is sent. With shards it is refused, unless this is the handle of one shard, whose client writes only in
    /// that shard's terms.
    ///
    /// # Panics
    /// Outside a tokio runtime, as any kube client does.
    pub fn client(&self) -> kube::Client {
        self.fence().client(&self.replica.commons.upstream)
    }

    /// The fence of [`client`](Self::client), for a client with layers of its own, or of an older kube.
    pub fn fence(&self) -> FenceLayer {
        let Self { replica, lease, scope, .. } = self.clone();
        FenceLayer::new(replica.commons.telemetry.clone(), move || {
            let (current, (_, me)) = (Term::current().map(|term| term.state().clone()), replica.names.get()?);
            // The work of one election can use the client of another.
            let own = current.filter(|term| term.candidate.identity == *me);
            let own = own.filter(|term| scope == Scope::Replica || term.inbox.part == lease.inbox.part);
            let may_join = |term: &Arc<TermState>| scope == Scope::Shard || term.shard.is_none();
            own.or_else(|| lease.term().filter(|term| term.read(Progress::has_opened)).filter(may_join))
        })
    }

    /// Resolves when the election begins to end: on a signal, or because its work has returned.
    pub fn terminating(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.replica.commons.shutdown.begun.clone().cancelled_owned()
    }

    /// Ends the current term, if there is one, and stays out long enough for another candidate to win.
    ///
    /// The election's own handle ends those of all shards. The balance brings shards back some seconds later.
    pub fn step_down(&self) {
        let leases = match self.scope {
            Scope::Replica => self.replica.leases(),
            Scope::Shard => std::slice::from_ref(&self.lease),
        };
        leases.iter().for_each(|lease| lease.inbox.tell(Input::End(Reason::StepDown)));
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Leadership").field(&self.status()).finish()
    }
}
