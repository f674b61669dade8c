//! One of our replicas in a process of its own, and reading what any replica has reported.

use std::{convert::Infallible, sync::Arc};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::{Controller, controller::Action, reflector, watcher},
};
use kube_handover::{BoxError, Election, Reason, Warm};
use kube_handover_lab::Process;
use kube_handover_workload::{Reconcile, STANDING_BY, WORKERS, Workload};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

pub const SYNCED: &str = "synced";
/// It is in the line of every reconcile.
pub const RECONCILED: &str = "\"object\"";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub lease: String,
    pub workload: Workload,
}

/// It steps down on SIGUSR1.
pub async fn run(settings: Settings) -> Result<(), BoxError> {
    let config = kube::Config::infer().await?;
    let election = Election::new(config, settings.lease).identity(format!("replica-{}", std::process::id()));
    let (mut leadership, mut requests) = (election.leadership(), signal(SignalKind::user_defined1())?);
    let controller = Controller::new(Api::default_namespaced(leadership.client()), Default::default());
    let warm = Warm::new(controller, WORKERS);
    let context = |_| Arc::new(settings.workload);
    let results = warm.stream_per_term(leadership.clone(), reconcile, |_, never, _| match *never {}, context);
    tokio::spawn(async move {
        let is_settled = |reason| matches!(reason, Reason::HeldByOther | Reason::Leading);
        while leadership.changed().await.is_some_and(|status| !is_settled(status.reason())) {}
        println!("{STANDING_BY}");
        while requests.recv().await.is_some() {
            leadership.step_down();
        }
    });
    Ok(tokio::join!(election.serve(), results.for_each(async |_| ())).0?)
}

async fn reconcile(map: Arc<ConfigMap>, workload: Arc<Workload>) -> Result<Action, Infallible> {
    workload.reconcile(&map.name_any(), &map.resource_version().unwrap_or_default()).await;
    Ok(Action::await_change())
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
