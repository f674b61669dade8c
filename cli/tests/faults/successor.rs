//! The newest standby goes first, and one that is gone costs little.

use std::time::Instant;

use kube_handover_lab::{
    Requests, Timings, seconds,
    stage::{LEASE, LONG, SHORT, Stage},
};
use serde_json::json;

#[tokio::test]
async fn the_newest_standby_succeeds_and_pre_empts_nobody() {
    let stage = Stage::new(LONG).await;
    let (mut a, _b) = stage.pair().await;
    let _c = stage.candidate("c").stand_by().await;
    let _d = stage.candidate("d").stand_by().await;
    stage.nothing_starts_for(LONG.retry).await;
    assert!(stage.judge.stop_requests().is_empty());
    a.stop().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "d"]);
}

/// The simulation bounds the cost. This shows that it has nothing to do with the lease or retry period.
#[tokio::test]
async fn a_preferred_successor_that_has_died_costs_little() {
    let stage = Stage::new(Timings::new(600, 400, 200)).await;
    let (mut a, _b) = stage.pair().await;
    let mut preferred = stage.candidate("c").stand_by().await;
    preferred.crash().await;
    a.stop().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn another_electors_term_is_never_annotated() {
    let stage = Stage::new(SHORT).await;
    // It follows a term of ours, whose mark stays behind.
    stage.candidate("a").lead().await.stop().await;
    stage.patch(json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": 60, "leaseTransitions": 1 } })).await;
    let standbys = ["b", "c"].map(|name| stage.candidate(name).start());
    for standby in &standbys {
        standby.logs("held_by_other").await;
    }

    let began = Instant::now();
    while began.elapsed() < seconds(5) {
        stage.patch(json!({ "spec": { "renewTime": format!("{:.6}", jiff::Timestamp::now()) } })).await;
        tokio::time::sleep(SHORT.retry / 2).await;
    }
    assert!(standbys.iter().all(|standby| standby.proxy.log(Requests::lease_writes()).is_empty()));
    assert_eq!(stage.namespace.holder(LEASE).await.as_deref(), Some("other"));
}
