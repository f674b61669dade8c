//! kube-lease-manager's automated mode with its default grace period. Dropping the receiver releases the Lease.

use kube_lease_manager::LeaseManagerBuilder;
use peer_protocol::{Result, Settings, Work};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let Settings { namespace, lease, identity, lease_duration } = Settings::from_env()?;
    let mut sigterm = peer_protocol::sigterm()?;
    let manager = LeaseManagerBuilder::new(kube::Client::try_default().await?, lease)
        .with_namespace(namespace)
        .with_identity(identity)
        .with_duration(lease_duration.as_secs())
        .build()
        .await?;
    let (mut leads, task) = manager.watch().await;
    let mut work = Work::default();
    peer_protocol::ready();
    loop {
        work.set_running(*leads.borrow_and_update());
        tokio::select! {
            changed = leads.changed() => changed?,
            _ = sigterm.recv() => break,
        }
    }
    work.set_running(false);
    drop(leads);
    task.await??;
    Ok(())
}
