//! kube-leader-election as its README advises: one attempt every third of the lease, and `step_down` at the end.

use kube_leader_election::{LeaseLock, LeaseLockParams, LeaseLockResult};
use peer_protocol::{Result, Settings, Work};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let Settings { namespace, lease, identity, lease_duration } = Settings::from_env()?;
    let mut sigterm = peer_protocol::sigterm()?;
    let params = LeaseLockParams { holder_id: identity, lease_name: lease, lease_ttl: lease_duration };
    let lock = LeaseLock::new(kube::Client::try_default().await?, &namespace, params);
    let mut work = Work::default();
    peer_protocol::ready();
    loop {
        match lock.try_acquire_or_renew().await {
            Ok(outcome) => work.set_running(matches!(outcome, LeaseLockResult::Acquired(_))),
            Err(error) => eprintln!("{error}"),
        }
        if tokio::time::timeout(lease_duration / 3, sigterm.recv()).await.is_ok() {
            break;
        }
    }
    if work.is_running() {
        work.set_running(false);
        lock.step_down().await?;
    }
    Ok(())
}
