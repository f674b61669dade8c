//! One of our replicas in a process of its own, and reading what any replica has reported.

use std::{convert::Infallible, future::ready, io, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::{Controller, controller::Action, reflector, watcher},
};
use kube_handover::{BoxError, Election, Probes, Reason, Term, Warm};
use kube_handover_lab::Process;
use kube_handover_workload::{Reconcile, STANDING_BY, WORKERS, Workload};
use serde::{Deserialize, Serialize};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

use super::buckets;

pub const SYNCED: &str = "synced";
pub const READY: &str = "is ready";
pub const TERM_BEGINS: &str = "a term begins";
pub const TERM_ENDS: &str = "a term ends";
/// It is in the line of every reconcile.
pub const RECONCILED: &str = "\"object\"";
const BETWEEN_PROBES: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub lease: String,
    pub workload: Workload,
    pub division: Division,
    /// A replica that has one says when it is [`READY`].
    pub revision: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Division {
    None,
    Shards(u16),
    Buckets(u16),
}

impl Settings {
    pub fn undivided(lease: String, workload: Workload) -> Self {
        Self { lease, workload, division: Division::None, revision: None }
    }
}

impl Division {
    pub fn parts(self) -> usize {
        match self {
            Self::None => 1,
            Self::Shards(count) | Self::Buckets(count) => count.into(),
        }
    }
}

/// The workload of the moment.
#[derive(Clone)]
pub struct Load(watch::Receiver<Workload>);

impl Load {
    /// SIGUSR2 switches between `usual` and the heavy workload. The stream has an item whenever that begins.
    pub fn switched(usual: Workload) -> io::Result<(Self, impl Stream<Item = ()>)> {
        let ((switch, load), mut requests) = (watch::channel(usual), signal(SignalKind::user_defined2())?);
        let turns = stream::poll_fn(move |context| requests.poll_recv(context))
            .zip(stream::iter([Workload::Heavy, usual]).cycle());
        let heavy = turns.filter_map(move |((), workload)| {
            switch.send_replace(workload);
            ready((workload == Workload::Heavy).then_some(()))
        });
        Ok((Self(load), heavy))
    }

    pub async fn reconcile(&self, map: &ConfigMap) {
        let workload = *self.0.borrow();
        workload.reconcile(&map.name_any(), &map.resource_version().unwrap_or_default()).await;
    }
}

/// It steps down on SIGUSR1, and reconciles every object when the [`Load`] turns heavy.
pub async fn run(settings: Settings) -> Result<(), BoxError> {
    let (config, (load, triggers)) = (kube::Config::infer().await?, Load::switched(settings.workload)?);
    let mut election = match settings.division {
        Division::None => election(config, settings.lease),
        Division::Shards(count) => election(config, settings.lease).shards(count),
        Division::Buckets(count) => {
            return buckets::run(config, &settings.lease, count, load, triggers).await;
        }
    };
    if let Some(revision) = settings.revision {
        election = election.revision(revision.to_string());
        tokio::spawn(report_ready(vec![election.probes()]));
    }
    let (mut leadership, mut requests) = (election.leadership(), signal(SignalKind::user_defined1())?);
    let controller = Controller::new(Api::default_namespaced(leadership.client()), Default::default());
    let warm = Warm::new(controller.reconcile_all_on(triggers), WORKERS);
    let context = |_| Arc::new(load.clone());
    let results = warm.stream_per_term(leadership.clone(), reconcile, |_, never, _| match *never {}, context);
    tokio::spawn(async move {
        let is_settled = |reason| matches!(reason, Reason::HeldByOther | Reason::Leading);
        while leadership.changed().await.is_some_and(|status| !is_settled(status.reason())) {}
        println!("{STANDING_BY}");
        while requests.recv().await.is_some() {
            leadership.step_down();
        }
    });
    Ok(tokio::join!(election.run(report_term), results.for_each(async |_| ())).0?)
}

async fn reconcile(map: Arc<ConfigMap>, load: Arc<Load>) -> Result<Action, Infallible> {
    load.reconcile(&map).await;
    Ok(Action::await_change())
}

pub fn election(config: kube::Config, lease: String) -> Election {
    Election::new(config, lease).identity(format!("replica-{}", std::process::id()))
}

pub async fn report_ready(probes: Vec<Probes>) {
    while !probes.iter().all(|it| it.readiness().is_ok()) {
        sleep(BETWEEN_PROBES).await;
    }
    println!("{READY}");
}

pub async fn report_term(term: Term) {
    println!("{TERM_BEGINS}");
    term.stopping().await;
    println!("{TERM_ENDS}");
}

/// kube's reflector and nothing else, as the measure for memory.
pub async fn cache_alone() -> Result<(), BoxError> {
    let maps = Api::<ConfigMap>::default_namespaced(kube::Client::try_default().await?);
    let mut events = reflector(reflector::store().1, watcher(maps, Default::default())).boxed();
    while let Some(event) = events.try_next().await? {
        if matches!(event, watcher::Event::InitDone) {
            println!("{SYNCED}");
        }
    }
    Ok(())
}

pub fn reconciles(replica: &Process) -> Vec<Reconcile> {
    replica.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub async fn ends_well(replica: &mut Process) -> Result<(), BoxError> {
    match replica.exited().await {
        status if status.success() => Ok(()),
        status => Err(format!("a replica has ended with {status}: {}", replica.stderr()).into()),
    }
}
