//! Warm standby for kube's `Controller`.
//!
//! The application's `Controller` runs for the life of the election, but only to fill its cache and to say
//! which objects need attention. Each term gets a queue of its own, which runs the real reconciler.

mod barrier;
mod reconciler;
mod standby;
mod sweep;

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use futures::{FutureExt, TryFuture, TryFutureExt, future::BoxFuture};
use kube::{
    Resource,
    runtime::{
        Controller,
        controller::Action,
        reflector::{ObjectRef, Store},
    },
};
use serde::{Serialize, de::DeserializeOwned};

use self::reconciler::Reconciler;
pub(crate) use self::standby::Crew;
use crate::{
    Check, ConfigError, Hook, Reason, Term,
    error::{Invalid, with_causes},
};

/// Turns a kube `Controller` into one that watches all the time, and reconciles only while it leads.
///
/// A standby's cache is full and current, so on winning it reconciles every object at once, without a new
/// list. The objects that changed last come first, and a new change does not wait for the rest.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::{Api, runtime::{Controller, controller::Action}};
/// use kube_handover::{Election, Term, Warm};
///
/// async fn reconcile(map: Arc<ConfigMap>, _: Arc<()>, term: Term) -> Result<Action, kube::Error> {
///     let maps = Api::<ConfigMap>::default_namespaced(term.client());
///     // Write through `maps`.
///     Ok(Action::await_change())
/// }
///
/// # fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<()>) -> Action { Action::await_change() }
/// # async fn example(config: kube::Config, maps: Api<ConfigMap>) -> Result<(), kube_handover::Error> {
/// let controller = Controller::new(maps, Default::default());
/// Election::new(config, "map-controller")
///     .controller(Warm::new(controller, 8).run(reconcile, error_policy, Arc::new(())))
///     .serve()
///     .await
/// # }
/// ```
#[must_use]
pub struct Warm<K>
where
    K: Clone + Resource<DynamicType: Eq + Hash> + fmt::Debug + 'static,
{
    controller: Controller<K>,
    workers: u16,
    barrier: Option<(ObjectRef<K>, Hook)>,
}

/// A [`Warm`] controller with its reconciler, for [`Election::controller`](crate::Election::controller).
#[must_use = "it does nothing until it is given to an election"]
pub struct WarmController {
    pub(crate) synced: Check,
    pub(crate) barrier: Option<Hook>,
    pub(crate) runner: Runner,
}

pub(crate) struct Runner {
    name: &'static str,
    workers: u16,
    pub start: Box<dyn FnOnce(Crew) -> BoxFuture<'static, ()> + Send>,
}

impl<K> Warm<K>
where
    K: Clone + Resource + DeserializeOwned + fmt::Debug + Send + Sync + 'static,
    K::DynamicType: Clone + fmt::Debug + Eq + Hash + Unpin + Send + Sync,
{
    /// At most `workers` objects are reconciled at once. That replaces the controller's own `concurrency`.
    ///
    /// The election stops the controller, so it needs no `shutdown_on_signal`. If it ends, so does the election.
    pub fn new(controller: Controller<K>, workers: u16) -> Self {
        Self { controller, workers, barrier: None }
    }

    /// Begins each term with a [`Hook::barrier`] on this controller's cache. `sentinel` is never reconciled.
    pub fn barrier(self, sentinel: K, budget: Duration) -> Self
    where
        K: Serialize,
        K::DynamicType: Default,
    {
        let key = ObjectRef::from_obj(&sentinel);
        Self { barrier: Some((key, Hook::barrier(self.controller.store(), sentinel, budget))), ..self }
    }

    /// Takes what `Controller::run` takes, but `reconcile` also gets a [`Term`].
    ///
    /// The release waits for every reconcile in flight, and a loss cancels them. An error is logged, and goes
    /// to `error_policy`. A panic counts as failed work, and ends the term.
    pub fn run<Fut, Context>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<Context>, Term) -> Fut + Send + Sync + 'static,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Context>) -> Action + Send + Sync + 'static,
        context: Arc<Context>,
    ) -> WarmController
    where
        Fut: TryFuture<Ok = Action, Error: std::error::Error + 'static> + Send + 'static,
        Context: Send + Sync + 'static,
    {
        let (Self { controller, workers, barrier }, name) = (self, short_name::<K>());
        let error_policy = Arc::new(error_policy);
        let attempt = move |object: Arc<K>, term: Term| {
            let (error_policy, context) = (error_policy.clone(), context.clone());
            let tally = term.gate().supplies.tally.clone();
            let reconciling = reconcile(object.clone(), context.clone(), term);
            let recover = move |error| {
                tally.update(|stats| stats.count_problem(Reason::ReconcileFailed));
                // Not through the journal: there it would lose its span, and could crowd out the election's lines.
                let (reason, cause) = (Reason::ReconcileFailed.as_str(), with_causes(&error));
                tracing::warn!(target: "kube_handover", reason, error = cause, "a reconcile has failed");
                error_policy(object, &error, context)
            };
            reconciling.unwrap_or_else(recover).boxed()
        };
        let (sentinel, barrier) = barrier.unzip();
        let reconciler =
            Reconciler { name, workers, sentinel, store: controller.store(), attempt: Box::new(attempt) };
        WarmController {
            synced: Check::synced(name, controller.store()),
            barrier,
            runner: Runner {
                name,
                workers,
                start: Box::new(move |crew| standby::run(controller, reconciler, crew).boxed()),
            },
        }
    }
}

impl Runner {
    pub fn validate(&self) -> Result<(), ConfigError> {
        match self.workers {
            0 => Err(ConfigError(Invalid::Zero(format!("number of workers for {}", self.name)))),
            _ => Ok(()),
        }
    }
}

impl Check {
    /// Passes once `store` has its first full list. It gates the election.
    ///
    /// A [`Warm`] controller has one already. Add one for each other cache that the work reads.
    pub fn synced<K>(name: impl Into<String>, store: Store<K>) -> Self
    where
        K: Clone + Resource + Send + Sync + 'static,
        K::DynamicType: Clone + Eq + Hash + Send + Sync,
    {
        let test = |store: Store<K>| async move { Ok(store.wait_until_ready().await?) };
        Self::ready_made(name, Ok(store), test).reason("the cache is not synced").gates_election(true)
    }
}

/// `Widget` for `my_operator::Widget`. A dynamic type has no kind to ask for.
fn short_name<K>() -> &'static str {
    std::any::type_name::<K>().rsplit("::").next().unwrap_or_default().trim_end_matches('>')
}

impl<K> fmt::Debug for Warm<K>
where
    K: Clone + Resource<DynamicType: Eq + Hash> + fmt::Debug + 'static,
{
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Warm").field("workers", &self.workers).finish_non_exhaustive()
    }
}

impl fmt::Debug for WarmController {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("WarmController").field(&self.runner.name).finish()
    }
}
