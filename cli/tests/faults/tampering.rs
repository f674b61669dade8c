//! Deleting or clearing a held Lease moves leadership safely, within the drain time.

use std::time::{Duration, Instant};

use kube_handover_lab::{
    Requests, Work, seconds,
    stage::{LEASE, LONG, Stage},
};
use serde_json::json;

const DRAIN: Duration = seconds(2);

async fn moves_leadership(reason: &str, tamper: impl AsyncFnOnce(&Stage)) {
    let stage = Stage::new(LONG).await;
    let a = stage.candidate("a").work(Work::Drains(DRAIN)).lead().await;
    let b = stage.candidate("b").stand_by().await;
    tamper(&stage).await;

    stage.judge.started(2).await;
    a.logs(reason).await;

    // No endless conflict follows.
    let settled = Instant::now();
    stage.nothing_starts_for(LONG.retry * 2).await;
    let writes = [&a, &b].map(|candidate| candidate.proxy.log(Requests::lease_writes().since(settled)).len());
    assert!(writes.iter().sum::<usize>() < 10, "{writes:?}");
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn deleting_it() {
    moves_leadership("lease_deleted", async |stage| stage.namespace.delete_lease(LEASE).await).await;
}

#[tokio::test]
async fn clearing_its_holder() {
    moves_leadership("lease_cleared", async |stage| {
        stage.patch(json!({ "spec": { "holderIdentity": "" } })).await
    })
    .await;
}

#[tokio::test]
async fn deleting_it_and_recreating_it_empty_before_the_holder_notices() {
    let stage = Stage::new(LONG).await;
    let a = stage.candidate("a").work(Work::Drains(DRAIN)).lead().await;
    let _b = stage.candidate("b").stand_by().await;
    let held = a.proxy.inject(Requests::lease_writes(), kube_handover_lab::Fault::Delay(seconds(1)));
    stage.namespace.delete_lease(LEASE).await;
    stage.namespace.create_lease(LEASE, json!({})).await;
    held.heal();
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn the_holder_writes_it_back_so_that_a_newcomer_keeps_off_during_the_drain() {
    let stage = Stage::new(LONG).await;
    let _a = stage.candidate("a").work(Work::DrainsUntilTold).flag("--drain-timeout=10m").lead().await;
    stage.namespace.delete_lease(LEASE).await;
    stage.namespace.held_by(LEASE, "a_").await;
    let b = stage.candidate("b").start();
    b.logs("held_by_other").await;
    assert!(stage.judge.is_working());
    stage.judge.end_drains();
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn with_a_finalizer_it_is_ordinary_until_it_is_gone() {
    moves_leadership("lease_deleted", async |stage| {
        stage.patch(json!({ "metadata": { "finalizers": ["example.com/keep"] } })).await;
        stage.namespace.delete_lease(LEASE).await;
        stage.nothing_starts_for(LONG.retry + seconds(1)).await;
        assert!(stage.judge.stop_requests().is_empty());
        stage.patch(json!({ "metadata": { "finalizers": null } })).await;
    })
    .await;
}
