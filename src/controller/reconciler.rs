//! The application's reconciler and error policy, with one `Context` or with one for each term.

use std::{
    future::pending,
    sync::{Arc, Weak},
};

use futures::{FutureExt, TryFuture, TryFutureExt, future::BoxFuture};
use kube::runtime::controller::Action;
use tokio_util::task::AbortOnDropHandle;

use crate::Term;

/// `E` is the application's error. A `Failure` is that on its way out of the reconcile's task.
pub(super) trait Reconciler<K, E, Failure> {
    /// The controller begins its part in `term`.
    fn begin(&mut self, term: &Term);

    /// `None` if the term has no `Context` any more.
    fn reconcile(&mut self, object: Arc<K>) -> Option<BoxFuture<'static, Result<Action, Failure>>>;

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
    fn begin(&mut self, term: &Term) {
        term.make_last();
    }

    fn reconcile(&mut self, object: Arc<K>) -> Option<BoxFuture<'static, Result<Action, E>>> {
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
    context: Weak<Context>,
    keeper: Option<AbortOnDropHandle<Option<()>>>,
}

impl<Reconcile, Policy, Make, Context> PerTerm<Reconcile, Policy, Make, Context> {
    pub fn new(reconcile: Reconcile, error_policy: Policy, make: Make) -> Self {
        Self { reconcile, error_policy: Arc::new(error_policy), make, context: Weak::new(), keeper: None }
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
    fn begin(&mut self, term: &Term) {
        let context = (self.make)(term.without_hold());
        self.context = Arc::downgrade(&context);
        let keep = async move {
            let _kept = context;
            pending().await
        };
        self.keeper = Some(AbortOnDropHandle::new(term.spawn(keep)));
    }

    fn reconcile(&mut self, object: Arc<K>) -> Option<BoxFuture<'static, Result<Action, (E, Action)>>> {
        let (context, error_policy) = (self.context.upgrade()?, self.error_policy.clone());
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
