//! What says that an object needs a reconcile: the application's `Controller`, and the requeues of a term.
//!
//! kube tells why only in the span of a reconcile, and lets only its own scheduler read an `Action`. So both run
//! with a reconciler that does nothing but keep its span.

use std::{
    collections::HashMap,
    convert::Infallible,
    fmt::Debug,
    future::ready,
    hash::Hash,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, future::lazy, stream, task::AtomicWaker};
use kube::{
    Resource,
    runtime::{
        Controller, applier,
        controller::{self, Action},
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tokio::task::coop::{consume_budget, unconstrained};
use tracing::Span;

use crate::sync::lock;

/// What kube's `Controller` asks of the kind that it reconciles.
pub(super) trait Kind:
    Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
    + Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync>
{
}

impl<K> Kind for K where
    K: Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
        + Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync>
{
}

pub(super) struct Trigger<K: Kind> {
    pub object: ObjectRef<K>,
    pub version: u64,
    pub span: Span,
}

/// An object's namespace and name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name(Option<String>, String);

impl Name {
    pub fn of(object: &impl Resource) -> Self {
        Self(object.meta().namespace.clone(), object.meta().name.clone().unwrap_or_default())
    }

    pub fn in_ref<K: Resource>(object: &ObjectRef<K>) -> Self {
        Self(object.namespace.clone(), object.name.clone())
    }
}

/// The way from such a reconciler to its result, which alone has the `ObjectRef`.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<HashMap<Name, (u64, Span)>>>);

impl Spans {
    fn keep(&self, object: &impl Resource) -> Action {
        let version = object.meta().resource_version.as_ref().and_then(|version| version.parse().ok());
        lock(&self.0).insert(Name::of(object), (version.unwrap_or(0), Span::current()));
        Action::await_change()
    }

    fn take<K: Kind>(&self, mut object: ObjectRef<K>) -> Option<Trigger<K>> {
        let mut spans = lock(&self.0);
        let (version, span) = spans.remove(&Name::in_ref(&object)).or_else(|| {
            // An owner without a namespace is named with that of what it owns.
            object.namespace = None;
            spans.remove(&Name::in_ref(&object))
        })?;
        // The first list passes through all at once.
        if spans.is_empty() {
            spans.shrink_to(16);
        }
        object.extra = Default::default();
        Some(Trigger { object, version, span })
    }
}

/// kube spawns a task for each trigger, and for each result polls every unfinished one that it comes across. With a
/// long list that takes quadratic time, unless it is not asked for results until all the tasks have run.
#[derive(Default)]
struct Spawned {
    unfinished: AtomicUsize,
    reader: AtomicWaker,
}

impl Spawned {
    fn task<T>(self: Arc<Self>, output: T) -> impl Future<Output = T> {
        self.unfinished.fetch_add(1, SeqCst);
        lazy(move |_| {
            if self.unfinished.fetch_sub(1, SeqCst) == 1 {
                self.reader.wake();
            }
            output
        })
    }

    fn read<T>(self: Arc<Self>, results: impl Stream<Item = T>) -> impl Stream<Item = T> {
        let mut results = Box::pin(results);
        let results = stream::poll_fn(move |context| {
            self.reader.register(context.waker());
            match self.unfinished.load(SeqCst) {
                // Once tokio's budget is spent, every task would seem unfinished.
                0 => unconstrained(results.next()).poll_unpin(context),
                _ => Poll::Pending,
            }
        });
        results.then(|result| consume_budget().map(|()| result))
    }
}

pub(super) fn changes<K: Kind>(
    controller: Controller<K>,
) -> impl Stream<Item = Result<Trigger<K>, watcher::Error>> + Send {
    let (spans, spawned) = (Spans::default(), Arc::<Spawned>::default());
    let kept = spans.clone();
    let keep =
        move |object: Arc<K>, spawned: Arc<Spawned>| spawned.task(Ok::<_, Infallible>(kept.keep(&*object)));
    let results = controller.run(keep, |_, never, _| match *never {}, spawned.clone());
    spawned.read(results).filter_map(move |result| {
        ready(match result {
            Ok((object, _)) => spans.take(object).map(Ok),
            Err(controller::Error::QueueError(error)) => Some(Err(error)),
            Err(_) => None,
        })
    })
}

/// What the error policy has made of a failed reconcile.
#[derive(Debug, thiserror::Error)]
#[error("the reconcile has failed")]
pub(super) struct Retry(pub Action);

/// An outcome that the scheduler has yet to take, or `None` for one whose requeue it has scheduled.
type Outcomes = Arc<Mutex<HashMap<Name, Option<Result<Action, Retry>>>>>;

/// Takes the outcome of each reconcile. That replaces the object's last requeue.
pub(super) struct Requeues<K: Kind> {
    outcomes: Outcomes,
    to_scheduler: mpsc::UnboundedSender<ObjectRef<K>>,
}

impl<K: Kind> Requeues<K> {
    /// The stream gives the requeues as they fall due.
    pub fn new(store: Store<K>) -> (Self, impl Stream<Item = Trigger<K>> + Send) {
        let (to_scheduler, queue) = mpsc::unbounded();
        let requeues = Self { outcomes: Arc::default(), to_scheduler };
        let (spans, outcomes) = (Spans::default(), requeues.outcomes.clone());
        let context = Arc::new((spans.clone(), outcomes.clone()));
        let schedule = |object: Arc<K>, context: Arc<(Spans, Outcomes)>| {
            let (name, mut outcomes) = (Name::of(&*object), lock(&context.1));
            let outcome = outcomes.remove(&name).flatten().unwrap_or_else(|| Ok(context.0.keep(&*object)));
            if !awaits_change(&outcome) {
                outcomes.insert(name, None);
            }
            ready(outcome)
        };
        let retry = |_, Retry(action): &Retry, _| action.clone();
        let results =
            applier(schedule, retry, context, store, queue.map(Ok::<_, Infallible>), Default::default());
        let due = results.filter_map(move |result| {
            if let Err(controller::Error::ObjectNotFound(object)) = &result {
                lock(&outcomes).remove(&Name::in_ref(object));
            }
            ready(result.ok().and_then(|(object, _)| spans.take(object)))
        });
        (requeues, due)
    }

    pub fn set(&self, object: &ObjectRef<K>, outcome: Result<Action, Retry>) {
        let (name, mut outcomes) = (Name::in_ref(object), lock(&self.outcomes));
        if !awaits_change(&outcome) || outcomes.contains_key(&name) {
            outcomes.insert(name, Some(outcome));
            let _ = self.to_scheduler.unbounded_send(object.clone());
        }
    }
}

fn awaits_change(outcome: &Result<Action, Retry>) -> bool {
    let (Ok(action) | Err(Retry(action))) = outcome;
    *action == Action::await_change()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_result_is_asked_for_while_a_task_has_yet_to_run() {
        let spawned = Arc::<Spawned>::default();
        let tasks = Vec::from_iter((0..1000).map(|_| tokio::spawn(spawned.clone().task(()))));
        let finished = stream::iter(&tasks).map(|_| tasks.iter().all(|task| task.is_finished()));
        assert_eq!(spawned.read(finished).collect::<Vec<_>>().await, [true; 1000]);
    }
}
