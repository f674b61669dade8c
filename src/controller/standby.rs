//! A warm controller's life: it follows the changes all the time, and acts on them in each term.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    channel::mpsc,
    future::{self, BoxFuture},
    stream::{self, BoxStream, Fuse, FusedStream},
};
use kube::{
    ResourceExt,
    runtime::{
        controller::{self, Action, ReconcileReason},
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use tokio::{runtime::Handle, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{
    Warm,
    queue::{Queue, Started},
    triggers::{self, Kind, Name, Requeues, Retry, Trigger},
};
use crate::{
    Check, Error, Hook, Leadership, Reason, Term,
    error::{panic_message, with_causes},
    proto::admission::LONGEST_LATECOMER,
    replica::{
        Replica,
        probes::{CheckId, Gates},
    },
    term::TermState,
};

/// By then the first list has been announced, also in a term that began with it.
const LOOK_FOR_UNANNOUNCED_AFTER: Duration = Duration::from_secs(1);
/// So many objects take about a tenth of a millisecond, and then changes get a turn.
const LOOKED_AT_ONCE: usize = 128;
const BETWEEN_BARRIERS: Duration = Duration::from_secs(1);

pub(super) type Outcome<K, E> = Result<(ObjectRef<K>, Action), controller::Error<E, watcher::Error>>;

/// A reconcile that has ended. It has no result if it was cancelled, or has panicked.
struct Ended<K: Kind, E> {
    key: Arc<ObjectRef<K>>,
    object: Arc<K>,
    span: Span,
    took: Duration,
    result: Option<Result<Action, E>>,
}

struct Standby<K: Kind, E: 'static, Reconcile, Policy> {
    name: Arc<str>,
    workers: usize,
    while_draining: bool,
    sentinel: Option<Name>,
    leadership: Leadership,
    store: Store<K>,
    changes: Fuse<BoxStream<'static, Result<Trigger<K>, watcher::Error>>>,
    queue: Queue<Arc<ObjectRef<K>>>,
    reconcile: Reconcile,
    error_policy: Policy,
    results: mpsc::UnboundedSender<Outcome<K, E>>,
}

/// A controller's line in `/readyz`, for as long as it is there.
struct Listed(Arc<Replica>, CheckId);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.checklist.remove(self.1);
    }
}

/// Adds the controller's check at once. All else happens as the stream is polled, until the election is over.
pub(super) fn run<K: Kind, E: Send + 'static>(
    warm: Warm<K>,
    leadership: Leadership,
    reconcile: impl FnMut(Arc<K>, Term, &Arc<str>) -> BoxFuture<'static, Result<Action, E>>,
    error_policy: impl Fn(Arc<K>, &E) -> Action,
) -> impl Stream<Item = Outcome<K, E>> {
    let Warm { controller, workers, while_draining, name, gates, sentinel, barrier } = warm;
    let (replica, lease) = (leadership.replica.clone(), leadership.lease.clone());
    let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
    let name: Arc<str> = names.find(|name| !replica.checklist.has(name)).unwrap_or_default().into();
    let synced = CancellationToken::new();
    let check = Check::ready_made(&*name, Ok(synced.clone()), |synced| synced.cancelled_owned().map(Ok));
    let check = check.reason("the cache is not synced").once(gates);
    let listed = Listed(replica.clone(), replica.checklist.add(&check));
    lease.telemetry.stats().reconciles.entry(name.clone()).or_default();

    let (results, received) = mpsc::unbounded();
    let mut standby = Standby {
        name,
        workers: if workers == 0 { usize::MAX } else { workers.into() },
        while_draining,
        sentinel,
        leadership: leadership.clone(),
        store: controller.store(),
        changes: triggers::changes(controller).boxed().fuse(),
        queue: Queue::new(),
        reconcile,
        error_policy,
        results,
    };
    let life = async move {
        let (listed, store) = (listed, standby.store.clone());
        let syncing = store.wait_until_ready().map(|ready| ready.map(|()| synced.cancel()));
        let checking = replica.repeat(listed.1, check, lease.telemetry.clone(), Handle::current());
        let upkeep = future::join3(syncing, checking, lease.upstream.clone().keep_warm());
        let terms = async {
            while let Some(term) =
                standby.stand_by(next_term(&leadership, &synced, barrier.as_ref(), gates)).await
            {
                standby.lead(term).await;
            }
        };
        let ended = tokio::select! {
            ended = AssertUnwindSafe(terms).catch_unwind() => ended,
            never = upkeep.then(|_| future::pending()) => never,
        };
        // A candidate without its controller would hold the Lease and do nothing.
        match ended {
            Ok(()) if gates == Gates::Nothing => {}
            Ok(()) => lease.shutdown.begin(Reason::WorkFinished),
            Err(payload) => {
                let error = Error::Panicked(panic_message(payload.as_ref()));
                lease.telemetry.warn(Reason::WorkFailed, error.to_string().escape_debug());
                lease.shutdown.fail(error);
            }
        }
    };
    stream::select(received, life.into_stream().filter_map(|()| future::ready(None)))
}

/// Waits until the cache is synced, a term has begun, and its barrier is passed. `None` once the election is over.
async fn next_term(
    leadership: &Leadership,
    synced: &CancellationToken,
    barrier: Option<&Hook>,
    gates: Gates,
) -> Option<Arc<TermState>> {
    leadership.lease.shutdown.begun.run_until_cancelled(synced.cancelled()).await;
    while let Some(term) = leadership.term().await {
        let state = term.state().clone();
        let Some(barrier) = barrier else { return Some(state) };
        match barrier.run(&state, state.stopping.cancelled()).await {
            _ if term.end_reason().is_some() => {}
            Ok(()) => return Some(state),
            Err(error) if gates == Gates::Nothing => {
                drop(term);
                leadership.lease.telemetry.warn(error.reason(), error);
                tokio::time::sleep(BETWEEN_BARRIERS).await;
            }
            Err(error) => term.fail(error.into()),
        }
    }
    // The cache stays current for whatever is still draining.
    let _ = leadership.lease.snapshot.subscribe().wait_for(|it| it.reason == Reason::Stopped).await;
    None
}

/// The cache as it is a moment into a term. Going through a large one at once would hold up fresh changes.
fn cached_in_parts<K: Kind>(store: Store<K>) -> impl Stream<Item = Vec<Arc<K>>> + Send {
    let cached = tokio::time::sleep(LOOK_FOR_UNANNOUNCED_AFTER).map(move |()| stream::iter(store.state()));
    cached.flatten_stream().chunks(LOOKED_AT_ONCE).then(|part| tokio::task::yield_now().map(|()| part))
}

impl<K: Kind, E: Send + 'static, Reconcile, Policy> Standby<K, E, Reconcile, Policy>
where
    Reconcile: FnMut(Arc<K>, Term, &Arc<str>) -> BoxFuture<'static, Result<Action, E>>,
    Policy: Fn(Arc<K>, &E) -> Action,
{
    /// `None` also once the changes have ended.
    async fn stand_by(
        &mut self,
        winning: impl Future<Output = Option<Arc<TermState>>>,
    ) -> Option<Arc<TermState>> {
        let mut winning = pin!(winning);
        while !self.changes.is_terminated() {
            tokio::select! {
                biased;
                term = &mut winning => return term,
                change = self.changes.next() => self.note(change?, None),
            }
        }
        None
    }

    async fn lead(&mut self, term: Arc<TermState>) {
        let (requeues, due) = Requeues::new(self.store.clone());
        let (mut due, mut running) = (due.boxed(), JoinSet::new());
        let mut cached = cached_in_parts(self.store.clone()).boxed().fuse();
        // The drain can be that of other work, so having none of its own does not end this controller's part.
        let end = if self.while_draining { &term.closed } else { &term.stopping };
        loop {
            let over = end.is_cancelled() || self.changes.is_terminated();
            while !over
                && running.len() < self.workers
                && self.start_next(&term, &mut running, &requeues).is_some()
            {}
            if over && running.is_empty() {
                return self.queue.end_term();
            }
            tokio::select! {
                () = end.cancelled(), if !over => {}
                Some(ended) = running.join_next() => ended.into_iter().for_each(|it| self.finish(it, &requeues)),
                Some(part) = cached.next(), if !over => self.add_unannounced(&part),
                Some(requeue) = due.next() => self.note(Ok(requeue), Some(&term)),
                change = self.changes.next(), if !self.changes.is_terminated() => {
                    change.into_iter().for_each(|change| self.note(change, Some(&term)));
                }
            }
        }
    }

    fn note(&mut self, change: Result<Trigger<K>, watcher::Error>, term: Option<&TermState>) {
        match change {
            Ok(Trigger { object, .. })
                if self.sentinel.as_ref().is_some_and(|it| *it == Name::in_ref(&object)) => {}
            Ok(Trigger { object, version, span }) => {
                self.queue.trigger(Arc::new(object), version, term.and(Some(span)), self.store.len());
                self.queue.prune(|object| self.store.get(object).is_some());
            }
            Err(error) => {
                let (name, cause) = (self.name.escape_debug(), with_causes(&error));
                let text = format!("a watch of the {name} controller has failed: {}", cause.escape_debug());
                self.leadership.lease.telemetry.warn(Reason::WatchFailed, text);
                let _ = self.results.unbounded_send(Err(controller::Error::QueueError(error)));
            }
        }
    }

    /// kube drops the trigger of a new object in a relist, if it comes to it before the cache has the whole list.
    fn add_unannounced(&mut self, cached: &[Arc<K>]) {
        let Some(kind) = self.queue.any_key().map(|known| known.dyntype.clone()) else { return };
        for object in cached {
            let object = ObjectRef::from_obj_with(&**object, kind.clone());
            if !self.queue.knows(&object) {
                self.note(Ok(Trigger { object, version: 0, span: Span::none() }), None);
            }
        }
    }

    /// Starts the next object, or passes it over. `None` if there is none.
    fn start_next(
        &mut self,
        term: &Arc<TermState>,
        running: &mut JoinSet<Ended<K, E>>,
        requeues: &Requeues<K>,
    ) -> Option<()> {
        let pass_workers = match (term.ending(), self.while_draining) {
            (None, false) => self.workers,
            (None, true) => self.workers.div_ceil(2),
            // The successor makes a pass of its own.
            (Some(_), true) => 0,
            (Some(_), false) => return None,
        };
        let Started { key, span, expected } = self.queue.start_next(pass_workers)?;
        let permit = term.enter_for(expected.filter(|_| self.while_draining));
        // What this term refuses is owed by the next, as everything is.
        let (Some(term), Some(object)) = (permit.map(Term::new), self.store.get(&key)) else {
            self.queue.finish(&key, None);
            return Some(());
        };
        let began = Instant::now();
        requeues.set(&key, Ok(Action::await_change()));
        let span = span.unwrap_or_else(|| {
            let reason = ReconcileReason::BulkReconcile;
            tracing::info_span!(target: "kube_runtime::controller", "reconciling object", "object.ref" = %key, object.reason = %reason)
        });
        let namespace = object.namespace().map(|namespace| namespace + "/").unwrap_or_default();
        let activity = term.track(format!("the reconcile of {} {namespace}{}", self.name, key.name));
        let reconciling = span.in_scope(|| (self.reconcile)(object.clone(), term.clone(), &self.name));
        running.spawn(async move {
            let caught = term.catching(reconciling.instrument(span.clone())).await;
            drop(activity);
            let result = caught.map_err(|panic| term.fail(panic)).ok().flatten();
            Ended { key, object, span, took: began.elapsed(), result }
        });
        Some(())
    }

    fn finish(&mut self, Ended { key, object, span, took, result }: Ended<K, E>, requeues: &Requeues<K>) {
        // One that was cancelled would have taken longer, so it can only show that its object is slow.
        self.queue.finish(&key, (result.is_some() || took > LONGEST_LATECOMER).then_some(took));
        let Some(result) = result else { return };
        self.leadership.lease.telemetry.stats().count_reconcile(&self.name, result.is_ok());
        let reference = ObjectRef::from_obj_with(&*object, key.dyntype.clone());
        let (next, outcome) = match result {
            Ok(action) => (Ok(action.clone()), Ok((reference, action))),
            Err(error) => {
                let retry = Retry(span.in_scope(|| (self.error_policy)(object, &error)));
                (Err(retry), Err(controller::Error::ReconcilerFailed(error, reference.erase().into())))
            }
        };
        requeues.set(&key, next);
        let _ = self.results.unbounded_send(outcome);
    }
}
