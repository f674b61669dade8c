//! Warm standby for kube's `Controller`.
//!
//! The application's `Controller` runs for the life of the election, but only to fill its cache and to say
//! which objects need attention. The real reconciler runs from a queue of our own.

mod barrier;
mod queue;
mod standby;
mod triggers;

use std::{fmt, future::ready, hash::Hash, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryFuture, TryFutureExt, future::BoxFuture};
use kube::{
    Resource,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use self::triggers::{Name, Retry};
use crate::{
    Check, Hook, Leadership, Reason, Term, error::with_causes, replica::probes::Gates, telemetry::Entry,
};

/// Turns a kube `Controller` into one that watches all the time, and reconciles only while it leads.
///
/// A standby's cache is full and current, so on winning it reconciles every object at once, without a new
/// list. The objects that changed last come first, and a new change does not wait for the rest.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use futures::StreamExt;
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::{Api, Client, runtime::{Controller, controller::Action}};
/// use kube_handover::{Election, Warm};
///
/// # async fn reconcile(_: Arc<ConfigMap>, _: Arc<Client>) -> kube::Result<Action> { Ok(Action::await_change()) }
/// # fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<Client>) -> Action { Action::await_change() }
/// # async fn example(config: kube::Config) -> Result<(), kube_handover::Error> {
/// let election = Election::new(config, "map-controller");
/// let client = election.leadership().client();
/// let controller = Controller::new(Api::<ConfigMap>::all(client.clone()), Default::default());
/// let warm = Warm::new(controller, 8).reconcile_while_draining(true);
/// let results = warm.stream(election.leadership(), reconcile, error_policy, Arc::new(client));
/// tokio::join!(election.serve(), results.for_each(async |result| println!("{result:?}"))).0
/// # }
/// ```
#[must_use]
pub struct Warm<K>
where
    K: Clone + Resource<DynamicType: Eq + Hash> + fmt::Debug + 'static,
{
    controller: Controller<K>,
    workers: u16,
    while_draining: bool,
    name: String,
    gates: Gates,
    sentinel: Option<Name>,
    barrier: Option<Hook>,
}

/// A [`Warm`] controller with its reconciler, for [`Election::controller`](crate::Election::controller).
#[must_use = "it does nothing until it is given to an election"]
pub struct WarmController {
    name: String,
    pub(crate) barrier: Option<Hook>,
    pub(crate) attach: Box<dyn FnOnce(Leadership) -> BoxFuture<'static, ()> + Send>,
}

impl<K> Warm<K>
where
    K: Clone + Resource + DeserializeOwned + fmt::Debug + Send + Sync + 'static,
    K::DynamicType: Clone + fmt::Debug + Eq + Hash + Unpin + Send + Sync,
{
    /// At most `workers` objects are reconciled at once, or any number with 0, as in kube. That replaces the
    /// controller's own `concurrency`. The election stops the controller, so it needs no `shutdown_on_signal`.
    pub fn new(controller: Controller<K>, workers: u16) -> Self {
        let name = short_name::<K>().into();
        Self {
            controller,
            workers,
            while_draining: false,
            name,
            gates: Gates::Election,
            sentinel: None,
            barrier: None,
        }
    }

    /// With `true`, a slow reconcile does not stall the other objects during a rollout.
    ///
    /// While a graceful stop waits for work in flight, changes are still reconciled. An object that has ever taken
    /// over 500 ms is left to the successor. These reconciles have a term as from [`Leadership::term_for`], which is
    /// stopping already. And the first pass of a term takes only half of the workers, so that its slow objects leave
    /// room for changes.
    pub fn reconcile_while_draining(self, on: bool) -> Self {
        Self { while_draining: on, ..self }
    }

    /// Its name in `/readyz`, the log and the metrics: by default that of its type. One that is taken gets a number.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// With `true`, neither readiness nor the election waits for its cache, as for a kind whose CRD may be missing.
    /// It begins to reconcile once the cache is synced.
    pub fn optional(self, optional: bool) -> Self {
        Self { gates: if optional { Gates::Nothing } else { Gates::Election }, ..self }
    }

    /// Begins each term with a [`Hook::barrier`] on this controller's cache. `sentinel` is never reconciled.
    pub fn barrier(self, sentinel: K, budget: Duration) -> Self
    where
        K: Serialize,
        K::DynamicType: Default,
    {
        self.barrier_with(sentinel, Default::default(), budget)
    }

    /// As [`barrier`](Self::barrier), for `DynamicObject`, whose `dyntype` is an `ApiResource`, and for a watch of
    /// metadata only, whose sentinel can be a whole object.
    pub fn barrier_with(
        self,
        sentinel: impl Resource + Serialize,
        dyntype: K::DynamicType,
        budget: Duration,
    ) -> Self {
        let hook = barrier::hook(self.controller.store(), &sentinel, dyntype, budget);
        Self { sentinel: Some(Name::of(&sentinel)), barrier: Some(hook), ..self }
    }

    /// In place of `Controller::run`: it takes the same reconciler, and gives the result of each reconcile.
    ///
    /// Poll the stream beside the election, with which it ends. It can be made while the election runs, and dropping
    /// it removes the controller and cancels its reconciles. Until its cache is synced the replica is not ready,
    /// and does not stand, and if the controller ends, so does the election. Neither applies to an
    /// [`optional`](Self::optional) one.
    ///
    /// The release waits for every reconcile in flight, and a loss cancels them. Their writes through
    /// [`Leadership::client`] belong to their term. A panic counts as failed work, and ends the term.
    pub fn stream<Fut, Context>(
        self,
        leadership: Leadership,
        mut reconcile: impl FnMut(Arc<K>, Arc<Context>) -> Fut,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Context>) -> Action,
        context: Arc<Context>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), controller::Error<Fut::Error, watcher::Error>>>
    where
        Fut: TryFuture<Ok = Action, Error: std::error::Error + Send + 'static> + Send + 'static,
    {
        let for_policy = context.clone();
        let attempt = move |object, _, name: &Arc<str>| {
            let name = name.clone();
            reconcile(object, context.clone()).inspect_err(move |error| log_failure(&name, error)).boxed()
        };
        standby::run(self, leadership, attempt, move |object, error| {
            error_policy(object, error, for_policy.clone())
        })
    }

    /// For a reconciler that also takes its [`Term`]. Give the result to [`Election::controller`](crate::Election::controller).
    ///
    /// It runs as with [`stream`](Self::stream), on a task of the election's. Unless it is optional, its barrier
    /// holds back all work of a term.
    pub fn run<Fut, Context>(
        mut self,
        reconcile: impl Fn(Arc<K>, Arc<Context>, Term) -> Fut + Send + Sync + 'static,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Context>) -> Action + Send + Sync + 'static,
        context: Arc<Context>,
    ) -> WarmController
    where
        Fut: TryFuture<Ok = Action, Error: std::error::Error + 'static> + Send + 'static,
        Context: Send + Sync + 'static,
    {
        let (name, required) = (self.name.clone(), self.gates == Gates::Election);
        let (barrier, shared) =
            (self.barrier.take_if(|_| required), Arc::new((reconcile, error_policy, context)));
        // The error need not be `Send`, so its policy runs in the reconcile's own task.
        let attempt = move |object: Arc<K>, term, name: &Arc<str>| {
            let (shared, name) = (shared.clone(), name.clone());
            let attempt = async move {
                let (reconcile, error_policy, context) = &*shared;
                let retry = |error| {
                    log_failure(&name, &error);
                    Retry(error_policy(object.clone(), &error, context.clone()))
                };
                reconcile(object.clone(), context.clone(), term).map_err(retry).await
            };
            attempt.boxed()
        };
        let attach = move |leadership: Leadership| {
            let (telemetry, mut told) = (leadership.lease.telemetry.clone(), false);
            let results = standby::run(self, leadership, attempt, |_, Retry(action)| action.clone());
            // Nobody sees these results, and the error policy may be a silent one.
            let tell_once = move |result| {
                if let (Err(controller::Error::ReconcilerFailed(_, object)), false) = (result, told) {
                    let text = format!(
                        "the reconcile of {object} has failed: errors go to the error policy, and to the log at debug"
                    );
                    telemetry.record(Entry::Note(Reason::ReconcileFailed, text.escape_debug().to_string()));
                    told = true;
                }
                ready(())
            };
            results.for_each(tell_once).boxed()
        };
        WarmController { name, barrier, attach: Box::new(attach) }
    }
}

/// As in kube, to report it is up to the error policy. This line is not queued, since it would lose its span.
fn log_failure(controller: &str, error: &(dyn std::error::Error + 'static)) {
    let reason = Reason::ReconcileFailed.as_str();
    tracing::debug!(target: "kube_handover", reason, controller, error = with_causes(error), "a reconcile has failed");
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
        formatter
            .debug_struct("Warm")
            .field("name", &self.name)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for WarmController {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("WarmController").field(&self.name).finish()
    }
}
