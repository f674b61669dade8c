//! Warm standby for kube's `Controller`.
//!
//! The application's `Controller` runs for the life of the election, but only to fill its cache and to say
//! which objects need attention. The real reconciler runs from a queue of our own.

mod backlog;
mod freshness;
mod intake;
mod joining;
mod object;
mod other_caches;
mod pace;
mod posts;
mod quiet;
mod reads;
mod reconciler;
mod relists;
mod requeues;
mod roster;
mod runner;
mod shift;
mod triggers;
mod workers;

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use futures::{Stream, TryFuture};
use kube::{
    Client, Resource,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
        watcher,
    },
};
use serde::de::DeserializeOwned;

use self::reconciler::{OneContext, PerTerm};
use crate::{Leadership, Term, replica::probes::Gates};

/// Turns a kube `Controller` into one that watches all the time, and reconciles only while it leads.
///
/// On winning it reconciles every object without a new list, and none from a copy that lacks a change made before
/// the term. The objects that changed last come first, and a new change does not wait for the rest.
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
/// let results = Warm::new(controller, 8).stream(election.leadership(), reconcile, error_policy, Arc::new(client));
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
    first_pass: Duration,
    name: String,
    gates: Gates,
    cluster: Option<Client>,
}

impl<K> Warm<K>
where
    K: Clone + Resource + DeserializeOwned + fmt::Debug + Send + Sync + 'static,
    K::DynamicType: Clone + fmt::Debug + Eq + Hash + Unpin + Send + Sync,
{
    /// At most `workers` objects are reconciled at once, or any number with 0, as in kube. That replaces the
    /// controller's own `concurrency`. The election stops the controller, so it needs no `shutdown_on_signal`.
    pub fn new(controller: Controller<K>, workers: u16) -> Self {
        Self {
            controller,
            workers,
            while_draining: true,
            first_pass: Duration::ZERO,
            name: short_name::<K>().into(),
            gates: Gates::Election,
            cluster: None,
        }
    }

    /// With `true`, the default, a slow reconcile does not stall the other objects during a rollout.
    ///
    /// While a graceful stop waits for work in flight, changes are still reconciled. An object that has ever taken
    /// over 500 ms is left to the successor. These reconciles have a term as from [`Leadership::term_for`], which is
    /// stopping already. And the first pass of a term takes only half of the workers, so that its slow objects leave
    /// room for changes.
    pub fn reconcile_while_draining(self, on: bool) -> Self {
        Self { while_draining: on, ..self }
    }

    /// Spreads the first pass of each term evenly over `window`, for a reconciler that calls a limited service.
    ///
    /// Changes do not wait for it. Nor do those made since the last leader began to stop, or last renewed the Lease.
    pub fn spread_first_pass(self, window: Duration) -> Self {
        Self { first_pass: window, ..self }
    }

    /// Its name in `/readyz`, the log and the metrics: by default that of its type. One that is taken gets a number.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// With `true`, neither readiness nor the election waits for its cache, as for a kind whose CRD may be missing.
    /// It begins to reconcile once the cache is synced, and a cache that stays behind ends no term.
    pub fn optional(self, optional: bool) -> Self {
        Self { gates: if optional { Gates::Nothing } else { Gates::Election }, ..self }
    }

    /// The client that the controller watches with, if that has another cluster or account than the election.
    ///
    /// Each term reads there, to learn whether the cache is current.
    pub fn cluster(self, client: Client) -> Self {
        Self { cluster: Some(client), ..self }
    }

    /// In place of `Controller::run`: it takes the same reconciler, and gives the result of each reconcile.
    ///
    /// **The first term in which it runs is [the last](Term::make_last) of the election,** since what `context`
    /// remembers, and the tasks that a reconcile has spawned, must not reach another. To lead again in the same
    /// process, use [`stream_per_term`](Self::stream_per_term).
    ///
    /// Poll the stream beside the election, with which it ends. It can be made while the election runs, and dropping
    /// it removes the controller and cancels its reconciles. Until its cache is synced the replica is not ready,
    /// and does not stand, and if the controller ends, so does the election. Neither applies to an
    /// [`optional`](Self::optional) one. A panic in the task that polls the stream ends the election.
    ///
    /// The release waits for every reconcile in flight, and a loss cancels them. Their writes through
    /// [`Leadership::client`] belong to their term. A panic counts as failed work, and ends the term.
    pub fn stream<Fut, Context>(
        self,
        leadership: Leadership,
        reconcile: impl FnMut(Arc<K>, Arc<Context>) -> Fut,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Context>) -> Action,
        context: Arc<Context>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), controller::Error<Fut::Error, watcher::Error>>>
    where
        Fut: TryFuture<Ok = Action, Error: std::error::Error + Send + 'static> + Send + 'static,
    {
        joining::join(self, leadership, OneContext { reconcile, error_policy, context })
    }

    /// As [`stream`](Self::stream), with a new `Context` in each term, so that the replica can lead again.
    ///
    /// `context` is called when the controller begins its part in a term. Its result may keep that `Term`, which
    /// holds the release back only for what runs under it. The controller drops it before the release. Give it [`Term::client`], and start every task with [`Term::spawn`]: one from
    /// `tokio::spawn` would go on beside the next leader.
    ///
    /// With [`Election::shards`](crate::Election::shards), each shard has terms of its own, and so a `Context` of its own.
    ///
    /// ```no_run
    /// # use std::sync::{Arc, atomic::AtomicU64};
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube::runtime::controller::Action;
    /// use kube_handover::{Leadership, Term, Warm};
    ///
    /// struct Context {
    ///     client: kube::Client,
    ///     term: Term,
    /// }
    ///
    /// # async fn reconcile(_: Arc<ConfigMap>, _: Arc<Context>) -> kube::Result<Action> { Ok(Action::await_change()) }
    /// # fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<Context>) -> Action { Action::await_change() }
    /// # fn example(warm: Warm<ConfigMap>, leadership: Leadership) {
    /// let context = |term: Term| Arc::new(Context { client: term.client(), term });
    /// let results = warm.stream_per_term(leadership, reconcile, error_policy, context);
    /// # }
    /// ```
    pub fn stream_per_term<Fut, Context>(
        self,
        leadership: Leadership,
        reconcile: impl FnMut(Arc<K>, Arc<Context>) -> Fut,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Context>) -> Action + Send + Sync + 'static,
        context: impl FnMut(Term) -> Arc<Context>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), controller::Error<Fut::Error, watcher::Error>>>
    where
        Fut: TryFuture<Ok = Action, Error: std::error::Error + Send + 'static> + Send + 'static,
        Context: Send + Sync + 'static,
    {
        joining::join(self, leadership, PerTerm::new(reconcile, error_policy, context))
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
