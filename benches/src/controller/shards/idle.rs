//! What five idle replicas ask of the API server, as a proxy counts it. That adds latency, so nothing is timed here.

use std::time::{Duration, Instant};

use kube_handover::BoxError;
use kube_handover_lab::{Cluster, Proxy, Requests};
use tokio::time::sleep;

use super::fleet::{Fleet, REPLICAS};
use crate::controller::replica::Division;

/// For the last requests of the last move.
const TO_SETTLE: Duration = Duration::from_secs(2);

pub struct Idle {
    pub requests_a_second: f64,
    /// Every watch of Leases since the start, so no more than these are open.
    pub watches: usize,
}

pub async fn measure(cluster: &Cluster, division: Division, time: Duration) -> Result<Idle, BoxError> {
    let proxy = Proxy::start_plain(cluster.namespace().await.admin());
    let fleet = Fleet::start(proxy.access(), division, REPLICAS).await?;
    fleet.settled().await;
    sleep(TO_SETTLE).await;
    let since = Instant::now();
    sleep(time).await;
    let count = |requests: Requests| proxy.log(requests.path("/leases")).len();
    Ok(Idle {
        requests_a_second: count(Requests::all().since(since)) as f64 / since.elapsed().as_secs_f64(),
        watches: count(Requests::watches()),
    })
}
