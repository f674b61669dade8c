//! Running the application's reconciler inside one term.

use std::{convert::Infallible, fmt::Debug, hash::Hash, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use kube::{
    Resource, ResourceExt,
    runtime::{
        applier,
        controller::{self, Action},
        reflector::{ObjectRef, Store},
    },
};
use tracing::Instrument;

use super::sweep::Key;
use crate::{Error, Term, driver::Gate, error::panic_message, setbacks::Setbacks};

type Attempt<K> = Box<dyn Fn(Arc<K>, Term) -> BoxFuture<'static, Action> + Send + Sync>;

pub(super) struct Reconciler<K: Resource<DynamicType: Eq + Hash> + 'static> {
    pub name: &'static str,
    pub workers: u16,
    pub sentinel: Option<ObjectRef<K>>,
    pub store: Store<K>,
    /// The reconciler, followed by the error policy.
    pub attempt: Attempt<K>,
}

impl<K> Reconciler<K>
where
    K: Clone + Resource + Send + Sync + 'static,
    K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
{
    /// Reconciles what `queue` names, and what asks to be requeued. Yields each object that is done with.
    ///
    /// Dropping the stream leaves the reconciles in flight to finish.
    pub fn work_on(
        self: Arc<Self>,
        queue: impl Stream<Item = ObjectRef<K>> + Send,
        gate: Arc<Gate>,
        setbacks: Arc<Setbacks>,
    ) -> impl Stream<Item = Key> + Send {
        let (store, config) = (self.store.clone(), controller::Config::default().concurrency(self.workers));
        let start = move |object: Arc<K>, _| {
            let term = gate.enter().filter(|_| !self.is_sentinel(&object)).map(Term::new);
            let task = term.map(|term| {
                tokio::spawn(self.clone().reconcile(object, term, setbacks.clone()).in_current_span())
            });
            let action = async move { task?.await.ok()? };
            action.map(|action| Ok::<_, Infallible>(action.unwrap_or(Action::await_change()))).boxed()
        };
        let never_fails = |_, never: &Infallible, _| match *never {};
        let results =
            applier(start, never_fails, Arc::new(()), store, queue.map(Ok::<_, Infallible>), config);
        results.filter_map(|result| {
            std::future::ready(match result {
                Ok((object, _)) => Some(Key::of(&object)),
                Err(controller::Error::ObjectNotFound(object)) => Some(Key::of(&object)),
                Err(_) => None,
            })
        })
    }

    fn is_sentinel(&self, object: &K) -> bool {
        let meta = object.meta();
        self.sentinel
            .as_ref()
            .is_some_and(|it| Some(&it.name) == meta.name.as_ref() && it.namespace == meta.namespace)
    }

    async fn reconcile(
        self: Arc<Self>,
        object: Arc<K>,
        term: Term,
        setbacks: Arc<Setbacks>,
    ) -> Option<Action> {
        let namespace = object.namespace().map(|namespace| namespace + "/").unwrap_or_default();
        let _activity =
            term.track(format!("the reconcile of {} {namespace}{}", self.name, object.name_any()));
        let attempt = async { (self.attempt)(object, term.clone()).await };
        match AssertUnwindSafe(term.cancel_on_loss(attempt)).catch_unwind().await {
            Ok(action) => action,
            Err(payload) => {
                setbacks.fail(term, Error::Panicked(panic_message(payload.as_ref())));
                None
            }
        }
    }
}
