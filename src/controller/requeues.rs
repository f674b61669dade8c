//! The requeues of a term. Only kube's own scheduler can read an `Action`, so each outcome is passed through one.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::ready,
    sync::{Arc, Mutex},
};

use futures::{Stream, StreamExt, channel::mpsc};
use kube::runtime::{
    applier,
    controller::{self, Action},
    reflector::{ObjectRef, Store},
};

use super::{
    object::{Kind, Name},
    triggers::{Spans, Trigger},
};
use crate::sync::lock;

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
            ready(match result {
                Ok((object, _)) => spans.take(object),
                Err(controller::Error::ObjectNotFound(object)) => {
                    let outcome = lock(&outcomes).remove(&Name::in_ref(&object)).flatten();
                    Trigger::of_missing(*object).filter(|_| !outcome.as_ref().is_some_and(awaits_change))
                }
                Err(_) => None,
            })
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
