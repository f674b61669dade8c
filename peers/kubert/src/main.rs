//! kubert's `LeaseManager::spawn` with its default grace period. Dropping the receiver vacates the Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, Client, api::ObjectMeta};
use kubert::lease::{ClaimParams, LeaseManager};
use peer_protocol::{Result, Settings, Work};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let Settings { namespace, lease, identity, lease_duration } = Settings::from_env()?;
    let mut sigterm = peer_protocol::sigterm()?;
    let api = Api::<Lease>::namespaced(Client::try_default().await?, &namespace);
    // kubert leaves creating the Lease to its user.
    if api.get_opt(&lease).await?.is_none() {
        let metadata = ObjectMeta { name: Some(lease.clone()), ..Default::default() };
        api.create(&Default::default(), &Lease { metadata, spec: Some(Default::default()) }).await?;
    }
    let params = ClaimParams { lease_duration, ..Default::default() };
    let (mut claims, task) = LeaseManager::init(api, lease).await?.spawn(&identity, params).await?;
    let mut work = Work::default();
    peer_protocol::ready();
    loop {
        work.set_running(claims.borrow_and_update().is_current_for(&identity));
        tokio::select! {
            changed = claims.changed() => changed?,
            _ = sigterm.recv() => break,
        }
    }
    work.set_running(false);
    drop(claims);
    Ok(task.await??)
}
