//! The application's reconciler and error policy, with one `Context` or with one for each term.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Weak},
};

use futures::{FutureExt, TryFuture, TryFutureExt, future::BoxFuture};
use kube::runtime::controller::Action;
use tokio_util::task::AbortOnDropHandle;

use crate::{Term, proto::ShardIndex};

/// `E` is the application's error. A `Failure` is that on its way out of the reconcile's task.
pub(super) trait Reconciler<K, E, Failure> {
    /// Whether the term in which it begins has to be the election's last.
    const IS_FOR_ONE_TERM: bool;

    /// The controller begins its part in `term`.
    fn begin(&mut self, term: &Term);

    /// `None` if the shard's term has no `Context` any more.
    fn reconcile(
        &mut self,
        shard: ShardIndex,
        object: Arc<K>,
    ) -> Option<BoxFuture<'static, Result<Action, Failure>>>;

    /// The error, and what the error policy makes of it.
    fn settle(&self, object: Arc<K>, failure: Failure) -> (E, Action);
}

pub(super) struct OneContext<Reconcile, Policy, Context> {
    pub reconcile: Reconcile,
    pub error_policy: Policy,
    pub context: Arc<Context>,
}

impl<K, E, Fut, Reconcile, Policy, Context> Reconciler<K, E, E> for OneContext<Reconcile, Policy, Context>
where
    Fut: TryFuture<Ok = Action, Error = E> + Send + 'static,
    Reconcile: FnMut(Arc<K>, Arc<Context>) -> Fut,
    Policy: Fn(Arc<K>, &E, Arc<Context>) -> Action,
{
    const IS_FOR_ONE_TERM: bool = true;

    fn begin(&mut self, term: &Term) {
        term.make_last();
    }

    fn reconcile(&mut self, _: ShardIndex, object: Arc<K>) -> Option<BoxFuture<'static, Result<Action, E>>> {
        Some(TryFutureExt::into_future((self.reconcile)(object, self.context.clone())).boxed())
    }

    fn settle(&self, object: Arc<K>, error: E) -> (E, Action) {
        let action = (self.error_policy)(object, &error, self.context.clone());
        (error, action)
    }
}

/// The `Context` can hold the term, so only tasks of the term own it. Then the release does not depend on whether
/// the application polls the results.
pub(super) struct PerTerm<Reconcile, Policy, Make, Context> {
    reconcile: Reconcile,
    error_policy: Arc<Policy>,
    make: Make,
    /// The `Context` of each shard's last term, and the task that keeps it.
    contexts: HashMap<ShardIndex, (Weak<Context>, AbortOnDropHandle<Option<()>>)>,
}

impl<Reconcile, Policy, Make, Context> PerTerm<Reconcile, Policy, Make, Context> {
    pub fn new(reconcile: Reconcile, error_policy: Policy, make: Make) -> Self {
        Self { reconcile, error_policy: Arc::new(error_policy), make, contexts: HashMap::new() }
    }
}

impl<K, E, Fut, Reconcile, Policy, Make, Context> Reconciler<K, E, (E, Action)>
    for PerTerm<Reconcile, Policy, Make, Context>
where
    K: Send + Sync + 'static,
    Fut: TryFuture<Ok = Action, Error = E> + Send + 'static,
    Reconcile: FnMut(Arc<K>, Arc<Context>) -> Fut,
    Policy: Fn(Arc<K>, &E, Arc<Context>) -> Action + Send + Sync + 'static,
    Make: FnMut(Term) -> Arc<Context>,
    Context: Send + Sync + 'static,
{
    const IS_FOR_ONE_TERM: bool = false;

    fn begin(&mut self, term: &Term) {
        let context = (self.make)(term.without_hold());
        let weak = Arc::downgrade(&context);
        let keep = async move {
            let _kept = context;
            pending().await
        };
        self.contexts.insert(term.state().shard_index(), (weak, AbortOnDropHandle::new(term.spawn(keep))));
    }

    fn reconcile(
        &mut self,
        shard: ShardIndex,
        object: Arc<K>,
    ) -> Option<BoxFuture<'static, Result<Action, (E, Action)>>> {
        let (context, error_policy) = (self.contexts.get(&shard)?.0.upgrade()?, self.error_policy.clone());
        let reconciling = (self.reconcile)(object.clone(), context.clone());
        let with_action = move |error| {
            let action = error_policy(object, &error, context);
            (error, action)
        };
        Some(reconciling.map_err(with_action).boxed())
    }

    fn settle(&self, _: Arc<K>, settled: (E, Action)) -> (E, Action) {
        settled
    }
}
