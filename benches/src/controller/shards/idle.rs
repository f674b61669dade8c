//! What five idle replicas ask of the API server, as a proxy counts it. That adds latency, so nothing is timed here.

use std::time::{Duration, Instant};

use kube::Client;
use kube_handover::BoxError;
use kube_handover_lab::{Cluster, Proxy, Requests};
use tokio::{sync::Mutex, time::sleep};

use super::fleet::{Fleet, REPLICAS};
use crate::controller::replica::Division;

/// For the last requests of a move, and for watches to close.
const TO_SETTLE: Duration = Duration::from_secs(2);

/// The fleets start one at a time, or their handshakes would swamp the server. They end so too, since the gauge of
/// watches is the whole server's.
static TURN: Mutex<()> = Mutex::const_new(());

pub struct Idle {
    pub requests_a_second: f64,
    pub watches: usize,
}

pub async fn measure(cluster: &Cluster, division: Division, time: Duration) -> Result<Idle, BoxError> {
    let namespace = cluster.namespace().await;
    let proxy = Proxy::start_plain(namespace.admin());
    let turn = TURN.lock().await;
    let mut fleet = Fleet::start(proxy.access(), division, 1).await?;
    for _ in 1..REPLICAS {
        fleet.add(1).await?;
    }
    drop(turn);
    fleet.settled().await;
    sleep(TO_SETTLE).await;
    let since = Instant::now();
    sleep(time).await;
    let requests = proxy.log(Requests::all().path("/leases").since(since)).len();
    let requests_a_second = requests as f64 / since.elapsed().as_secs_f64();

    let _turn = TURN.lock().await;
    let before = open_watches(namespace.client()).await?;
    drop(fleet);
    drop(proxy);
    sleep(TO_SETTLE).await;
    let closed = before.checked_sub(open_watches(namespace.client()).await?).filter(|closed| *closed > 0);
    Ok(Idle { requests_a_second, watches: closed.ok_or("no watch has closed with the replicas")? })
}

/// Of Leases, by the API server's own gauge. The proxy's log does not tell which have closed.
async fn open_watches(client: Client) -> Result<usize, BoxError> {
    let metrics = client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let marks = ["apiserver_longrunning_requests{", "resource=\"leases\"", "verb=\"WATCH\""];
    let series = metrics.lines().filter(|line| marks.iter().all(|mark| line.contains(mark)));
    Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum())
}
