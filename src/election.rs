//! Setting up an election, and running work under it.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::join_all};

use crate::{
    Check, ConfigError, Error, Hook, Leadership, Probes, Term, WorkResult,
    candidate::{Backend, Settings, Sharding, Undividable},
    proto::{Layout, default_key},
    replica::ReplicaBuilder,
    sync::lock,
    term::{HookStage, LastResort},
};

/// One candidate for one Lease. It is `Send` but not `Sync`: share its [`Leadership`] instead.
///
/// ```no_run
/// # async fn work(_: kube_handover::Term) {}
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let config = kube::Config::infer().await?;
/// kube_handover::Election::new(config, "widget-controller").run(work).await?;
/// # Ok(()) }
/// ```
#[must_use = "an election does nothing until it is run"]
pub struct Election {
    replica: ReplicaBuilder,
    leadership: Leadership,
    pub(crate) settings: Settings,
}

impl Election {
    /// A candidate for the Lease of this name, in the configuration's default namespace.
    ///
    /// It takes a `Config` because it builds its own connections, on its own thread. So neither a blocked
    /// runtime nor a busy client can hold up a renewal. Elections with equal configurations share them.
    pub fn new(config: kube::Config, lease: impl Into<String>) -> Self {
        let namespace = config.default_namespace.clone();
        Self::on(Backend::Cluster(Box::new(config)), namespace, lease.into())
    }

    /// An election with no Lease and no rival, for local development. It wins at once, and all else is the same.
    ///
    /// It knows no cluster, so [`Term::client`] does not work. For that, see [`enabled`](Self::enabled).
    pub fn without_cluster() -> Self {
        Self::on(Backend::Disabled, "default".into(), "disabled".into()).enabled(false)
    }

    /// With `false` the candidate touches no Lease and wins at once, as for `--leader-elect=false`.
    ///
    /// The work, the hooks, the probes and the term's client run as they always do. Tokens follow the wall clock.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.settings.enabled = enabled && self.leadership.replica.commons.connector.is_some();
        self
    }

    pub(crate) fn on(backend: Backend, namespace: String, lease: String) -> Self {
        let replica = ReplicaBuilder::new(backend);
        Self { leadership: replica.leadership(), replica, settings: Settings::new(namespace, lease) }
    }

    /// The Lease's namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// Gives the Lease these labels and owner references, if this candidate is the one to create it.
    ///
    /// With an owner in the same namespace, such as the Deployment, uninstalling removes the Lease. Other fields of
    /// `metadata` are not used, and a Lease that exists is left as it is, but for the uid of an owner that has been made again.
    pub fn lease_metadata(mut self, metadata: kube::core::ObjectMeta) -> Self {
        self.settings.metadata = metadata;
        self
    }

    /// The candidate's name: by default `$POD_NAME`, else the pod that the service account token is bound to, else the
    /// host name. A random suffix is always added.
    pub fn identity(mut self, name: impl Into<String>) -> Self {
        self.settings.identity = Some(name.into());
        self
    }

    /// A version to publish on the Lease while leading, for `kube-handover status` and `wait --revision`.
    pub fn revision(mut self, revision: impl Into<String>) -> Self {
        self.settings.revision = Some(revision.into());
        self
    }

    /// How long the others wait for a holder that has stopped renewing: 15 s by default.
    ///
    /// It must be at least a second above the renew deadline. It has no part in a graceful handover.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.settings.timings.lease_duration = duration;
        self
    }

    /// How long a leader goes on without a successful renewal: 10 s by default.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.settings.timings.renew_deadline = deadline;
        self
    }

    /// The time from one renewal to the next: 2 s by default.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.settings.timings.retry_period = period;
        self
    }

    /// How long the work and the hooks together may take to stop: 20 s by default.
    ///
    /// Keep it a few seconds below the pod's `terminationGracePeriodSeconds`.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timings.drain_timeout = timeout;
        self
    }

    /// How long a release is tried before the Lease is left to expire: 4.5 s by default.
    ///
    /// Set it to what the grace period leaves after the drain. A second signal or the Lease's expiry ends it sooner.
    pub fn release_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timings.release_timeout = timeout;
        self
    }

    /// Divides the objects into so many shards, from 1 to 120, which the replicas share. Choose a number with many divisors.
    ///
    /// Each shard is an election of its own, on the Lease `NAME-shard-N`, so an object still has one worker. A warm
    /// controller reconciles the objects of the shards that its replica holds, and [`run`](Self::run) calls its work for
    /// each term of each shard. The Role has to allow `get`, `watch`, `create` and `update` on all Leases of the namespace.
    ///
    /// To turn this on or off, or to change the number, is an ordinary rollout. `Warm::stream`, [`lead`](Self::lead),
    /// [`Term::make_last`], [`service`](Self::service) and [`fenced`](Self::fenced) are refused with it.
    pub fn shards(mut self, count: u16) -> Self {
        self.replica.divide(Sharding { layout: Layout { count, key: None }, key: default_key });
        self
    }

    /// As [`shards`](Self::shards), where objects with equal keys stay together.
    ///
    /// `key` gets an object's namespace and name, and must depend on nothing else. Replicas take functions of one `name`
    /// to be equal, so **give it a new name whenever its results change.**
    ///
    /// ```
    /// let election = kube_handover::Election::without_cluster()
    ///     .shards_by(20, "namespace", |namespace, _| namespace.unwrap_or_default().into());
    /// ```
    pub fn shards_by(mut self, count: u16, name: &str, key: fn(Option<&str>, &str) -> String) -> Self {
        self.replica.divide(Sharding { layout: Layout { count, key: Some(name.into()) }, key });
        self
    }

    /// Adds a condition of readiness, after those that were added before.
    pub fn check(mut self, check: Check) -> Self {
        self.replica.add_check(check);
        self
    }

    /// Ends the term when a piece of work has made no progress for `limit`, and logs its name.
    ///
    /// It watches each reconcile of a warm controller, whatever is given to [`Term::track`], and the runtime that
    /// runs the election. An idle leader is healthy. Stalled work is stopped by force at once, and the candidate
    /// backs off before it stands again.
    pub fn watchdog(mut self, limit: Duration) -> Self {
        self.settings.watchdog = Some(limit);
        self
    }

    /// Whether to create Events: client-go's "ID became leader" and "ID stopped leading", and one for each
    /// handover with its cause, drain and gap. It is on by default.
    ///
    /// That needs `create` on `events`. Without it, one line in the log says so.
    pub fn events(mut self, events: bool) -> Self {
        self.settings.events = events;
        self
    }

    /// With `true`, declares that the policy of `kube-handover fence` covers this candidate's account.
    ///
    /// The policy learns of a new holder a moment late, so the work and its hooks then start once a dry-run write
    /// is admitted. That is one more request, and one in each lease duration while leading. A leader that the policy
    /// locks out logs [`Reason::FencedOut`](crate::Reason::FencedOut), and at the start of a term that is failed work.
    ///
    /// Without it, a standby asks every two minutes whether a fence covers it, and from then on waits in the same way.
    /// Being locked out is then only logged.
    pub fn fenced(mut self, fenced: bool) -> Self {
        self.settings.fenced = fenced;
        self
    }

    /// Makes the Service of this name, which has no selector and is in the Lease's namespace, reach only the leader.
    ///
    /// Once its hooks before the work have succeeded, the leader writes its address into the EndpointSlice
    /// `NAME-ipv4` or `NAME-ipv6`. That is `$POD_IP`, or else the address of the pod `$POD_NAME`, which is by default
    /// the token's. `kube-handover check --service` knows the rights that this needs. Trouble is logged as
    /// [`Reason::ServiceTrouble`](crate::Reason::ServiceTrouble), and never ends a term.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.settings.service = Some(name.into());
        self
    }

    /// Adds a hook, after those of its stage that were added before.
    pub fn hook(mut self, hook: Hook) -> Self {
        if hook.stage != HookStage::BeforeWork {
            let budgets = &mut self.settings.timings.hook_budgets;
            *budgets = budgets.saturating_add(hook.budget);
        }
        self.settings.hooks.push(hook);
        self
    }

    /// Ends the election when `shutdown` resolves, and leaves signals to the application.
    ///
    /// Without this, SIGTERM and SIGINT end it, and a second signal forces the stop. A SIGTERM that is repeated
    /// within a second counts once. Those handlers stay installed for the life of the process.
    /// For a `CancellationToken`, pass `token.cancelled_owned()`.
    pub fn shutdown_on(mut self, shutdown: impl Future + Send + 'static) -> Self {
        self.replica.shutdown_on = Some(shutdown.map(drop).boxed());
        self
    }

    /// Ends the election, and cancels the work and the hooks, when `force` resolves.
    pub fn force_on(mut self, force: impl Future + Send + 'static) -> Self {
        self.replica.force_on = Some(force.map(drop).boxed());
        self
    }

    /// Reports work that fails or panics to `report`, and stands again after a pause that grows to a minute.
    ///
    /// Without this, [`run`](Self::run) releases the Lease and returns the error. A [last](Term::make_last) term ends the
    /// election either way.
    pub fn on_failure(mut self, report: impl FnMut(&Error) + Send + 'static) -> Self {
        self.settings.on_failure = Some(Mutex::new(Box::new(report)));
        self
    }

    /// Calls `callback` before the process is aborted for work that will not stop. It gets at most 200 ms.
    pub fn on_last_resort(mut self, callback: impl FnOnce() + Send + 'static) -> Self {
        self.settings.last_resort = LastResort::abort_after(callback);
        self
    }

    /// With `true`, declares that all leader work dies with this process, so that a restarted container may release
    /// the Lease for its crashed predecessor. A `kube-handover witness` in the pod does so without waiting for the
    /// restart, if this process is its container's PID 1. Such a process becomes
    /// [not dumpable](https://man7.org/linux/man-pages/man2/PR_SET_DUMPABLE.2const.html), and leaves no core dump.
    /// It needs Linux 5.14; elsewhere it logs that it is off.
    ///
    /// Do not declare it if the work starts processes or remote jobs that can outlive this one.
    pub fn crash_takeover(mut self, crash_takeover: bool) -> Self {
        self.settings.crash_takeover = crash_takeover;
        self
    }

    /// A handle for the rest of the process. It can be taken, and used, before the election runs.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// The probe endpoints. They answer before the election runs, and cover checks that are added later.
    pub fn probes(&self) -> Probes {
        let probes = Probes::new(self.leadership.replica.clone());
        #[cfg(feature = "metrics")]
        let probes = probes.registry(self.metrics().into_registry());
        probes
    }

    /// The metrics, for the application's own registry.
    #[cfg(feature = "metrics")]
    pub fn metrics(&self) -> crate::Metrics {
        crate::Metrics::new(self.settings.name.clone(), self.leadership())
    }

    /// Checks the settings, as running does before its first request.
    ///
    /// # Errors
    /// Names the first value that is not valid, and its rule.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.replica.validate(&self.settings).map(drop)
    }

    /// Calls `work` at the beginning of each term, until the election is shut down or the work returns unasked.
    ///
    /// When a term ends, [`Term::stopping`] resolves, and the Lease is renewed until the work has returned,
    /// every [`Term`] is dropped and the hooks have run. Then it is released. If the term is lost, or the
    /// drain timeout passes, the work's future is dropped, and after a loss the candidate stands again.
    /// Work that is still there after that aborts the process, so that it cannot outlive its Lease.
    ///
    /// With [`shards`](Self::shards), each shard has terms of its own, whose works run side by side in this future.
    ///
    /// Dropping this future drops the work, and shuts the election down in the background.
    ///
    /// # Errors
    /// If the election cannot start, the work fails, or the last term does not end in an orderly release.
    pub async fn run<Fut>(self, work: impl FnMut(Term) -> Fut) -> Result<(), Error>
    where
        Fut: Future<Output: WorkResult>,
    {
        // It is kept until the election is over. With a borrow in its place, the compiler could no longer show that a caller's future is `Send`.
        let work = Arc::new(Mutex::new(work));
        let works =
            join_all(self.leadership.shards().into_iter().map(|shard| share_work(shard, work.clone())));
        self.conduct(works).await
    }

    /// As [`run`](Self::run), for an `async move` closure, whose work can borrow what the closure owns.
    ///
    /// ```no_run
    /// # async fn example(election: kube_handover::Election) -> Result<(), kube_handover::Error> {
    /// let mut tokens = Vec::new();
    /// election
    ///     .lead(async move |term| {
    ///         tokens.push(term.token());
    ///         term.stopping().await;
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub async fn lead<R: WorkResult>(self, work: impl AsyncFnMut(Term) -> R) -> Result<(), Error> {
        self.leadership.replica.refuse_with_shards(Undividable::Lead);
        let work = in_each_term(self.leadership(), work);
        self.conduct(work).await
    }

    /// Starts the replica, runs `work`, and waits for the end.
    fn conduct(self, work: impl Future) -> impl Future<Output = Result<(), Error>> {
        let Self { replica, leadership, settings } = self;
        // These are boxed, so that the future does not keep room for them, or for copies of them, while it runs.
        let (starting, work) = (Box::pin(replica.start(settings)), Box::pin(work));
        async move {
            let election = async {
                let running = starting.await?;
                // The hooks may need what the closure of the work owns.
                let _closure = work.await;
                running.finish().await
            };
            election.await.inspect_err(|error| leadership.replica.commons.shutdown.ended_with(error))
        }
    }

    /// Runs the election with no work of its own, for tasks that take their [`Term`]s from a [`Leadership`].
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub async fn serve(self) -> Result<(), Error> {
        self.run(|term| term.stopping()).await
    }
}

async fn share_work<Fut>(shard: Leadership, work: Arc<Mutex<impl FnMut(Term) -> Fut>>)
where
    Fut: Future<Output: WorkResult>,
{
    let work = async move |term| {
        let working = lock(&work)(term);
        working.await
    };
    drop(in_each_term(shard, work).await);
}

async fn in_each_term<R: WorkResult, Work: AsyncFnMut(Term) -> R>(
    leadership: Leadership,
    mut work: Work,
) -> Work {
    while let Some(term) = leadership.term().await {
        term.clone().run_work(Box::pin(async { work(term).await })).await;
    }
    work
}

impl fmt::Debug for Election {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut election = formatter.debug_struct("Election");
        election
            .field("namespace", &self.settings.namespace)
            .field("lease", &self.settings.name)
            .field("timings", &self.settings.timings);
        election.field("hooks", &self.settings.hooks).finish_non_exhaustive()
    }
}
