//! A control plane that restarts. Each test starts one of its own several times.

use std::time::SystemTime;

use kube_handover_lab::{
    Cluster, alone, eventually,
    stage::{LONG, SHORT, Stage},
};
use serde_json::json;

/// How long a restart takes is up to the machine, so the deadline is one that outlasts it.
#[tokio::test]
async fn a_term_survives_an_api_server_restart() {
    let _alone = alone().await;
    let cluster = Cluster::start().await;
    let stage = Stage::on(cluster.namespace().await, LONG).over_tls();
    let (mut a, _b) = stage.pair().await;
    a.renews().await;
    cluster.restart_api_server().await;
    a.renews().await;
    assert!(stage.judge.stop_requests().is_empty() && stage.judge.is_working());
    a.stop().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn after_etcd_is_restored_the_candidates_settle_on_one_leader() {
    let _alone = alone().await;
    let cluster = Cluster::start().await;
    let stage = Stage::on(cluster.namespace().await, SHORT);
    let (mut a, b) = stage.pair().await;
    cluster.back_up();
    a.stop().await;
    stage.judge.started(2).await;
    let c = stage.candidate("c").stand_by().await;
    // The restored versions stay below those that the candidates have seen.
    for count in 0..100 {
        stage.patch(json!({ "metadata": { "labels": { "count": count.to_string() } } })).await;
    }

    let restoring = SystemTime::now();
    cluster.restore().await;
    let holder = eventually("a live candidate holds the Lease and works", async || {
        let newest = stage.judge.starts().pop().filter(|start| start.at > restoring)?;
        stage.holder().await.filter(|holder| holder.starts_with(&format!("{}_", newest.name)))
    })
    .await;
    stage.nothing_starts_for(SHORT.lease + SHORT.retry).await;
    assert_eq!(stage.holder().await.as_ref(), Some(&holder));

    let (mut leader, _standby) = if holder.starts_with("b_") { (b, c) } else { (c, b) };
    let starts = stage.judge.starts().len();
    leader.stop().await;
    stage.judge.started(starts + 1).await;
    stage.judge.assert_no_overlap();
}
