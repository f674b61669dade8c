//! What the application's `Controller` says about which objects need a reconcile.
//!
//! kube tells why only in the span of a reconcile. So the `Controller` runs with a reconciler that does nothing but
//! keep its span.

use std::{
    any::Any,
    collections::HashMap,
    convert::Infallible,
    future::ready,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
};

use futures::{FutureExt, Stream, StreamExt, future::lazy, stream, task::AtomicWaker};
use kube::{
    Resource,
    api::DynamicObject,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
        watcher,
    },
};
use tokio::task::coop::{consume_budget, unconstrained};
use tracing::Span;

use super::object::{Kind, Name, ObjectVersion};
use crate::sync::lock;

pub(super) struct Trigger<K: Kind> {
    /// Its `extra` is that of whatever has raised the trigger.
    pub object: ObjectRef<K>,
    /// That of the copy on which kube would have run the reconciler. `None` if the cache had none.
    pub version: Option<ObjectVersion>,
    pub span: Span,
}

impl<K: Kind> Trigger<K> {
    /// kube erases the type of an object that it does not find, and a `Controller` does not give its own back.
    pub fn of_missing(object: ObjectRef<DynamicObject>) -> Option<Self> {
        let dyntype = as_dyntype::<K>(()).or_else(|| as_dyntype::<K>(object.dyntype.clone()))?;
        Some(Self { object: object.into_kind_unchecked(dyntype), version: None, span: Span::none() })
    }
}

/// `value`, if it has the kind's `DynamicType`. In kube that is `()` or an `ApiResource`.
pub(super) fn as_dyntype<K: Kind>(value: impl Any) -> Option<K::DynamicType> {
    (&value as &dyn Any).downcast_ref().cloned()
}

/// Carries the span and the version from a call of the idle reconciler to its result, which has the `ObjectRef`.
#[derive(Clone, Default)]
pub(super) struct Spans(Arc<Mutex<HashMap<Name, (ObjectVersion, Span)>>>);

impl Spans {
    pub fn keep(&self, object: &impl Resource) -> Action {
        lock(&self.0).insert(Name::of(object), (ObjectVersion::of(object), Span::current()));
        Action::await_change()
    }

    pub fn take<K: Kind>(&self, mut object: ObjectRef<K>) -> Option<Trigger<K>> {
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
        Some(Trigger { object, version: Some(version), span })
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
            Err(controller::Error::ObjectNotFound(object)) => Trigger::of_missing(*object).map(Ok),
            Err(controller::Error::QueueError(error)) => Some(Err(error)),
            Err(_) => None,
        })
    })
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
