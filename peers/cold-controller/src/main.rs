//! A `Controller` that starts once kube-leader-election has the Lease, for `cargo bench --bench controller`.
//!
//! On SIGTERM it shuts down gracefully while it goes on renewing, and then steps down.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    runtime::controller::{Action, Config, Controller},
};
use kube_handover_workload::{STANDING_BY, WORKERS, Workload};
use kube_leader_election::{LeaseLock, LeaseLockParams, LeaseLockResult};
use peer_protocol::{Result, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let Settings { namespace, lease, identity, lease_duration } = Settings::from_env()?;
    let workload: Workload = serde_json::from_str(&std::env::args().nth(1).ok_or("name a workload")?)?;
    let (client, period) = (Client::try_default().await?, lease_duration / 3);
    let params = LeaseLockParams { holder_id: identity, lease_name: lease, lease_ttl: lease_duration };
    let lock = LeaseLock::new(client.clone(), &namespace, params);
    while !holds(&lock).await? {
        println!("{STANDING_BY}");
        tokio::time::sleep(period).await;
    }

    let controller = Controller::new(Api::<ConfigMap>::namespaced(client, &namespace), Default::default())
        .with_config(Config::default().concurrency(WORKERS))
        .shutdown_on_signal()
        .run(reconcile, |_, never, _| match *never {}, Arc::new(workload));
    tokio::select! {
        () = controller.for_each(async |_| ()) => Ok(lock.step_down().await?),
        lost = renew(&lock, period) => lost,
    }
}

async fn holds(lock: &LeaseLock) -> Result<bool> {
    Ok(matches!(lock.try_acquire_or_renew().await?, LeaseLockResult::Acquired(_)))
}

async fn renew(lock: &LeaseLock, period: Duration) -> Result {
    loop {
        tokio::time::sleep(period).await;
        if !holds(lock).await? {
            return Err("the Lease is lost".into());
        }
    }
}

async fn reconcile(map: Arc<ConfigMap>, workload: Arc<Workload>) -> std::result::Result<Action, Infallible> {
    workload.reconcile(&map.name_any(), &map.resource_version().unwrap_or_default()).await;
    Ok(Action::await_change())
}
