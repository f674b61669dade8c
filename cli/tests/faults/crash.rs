//! `--crash-takeover` releases for a holder that is proved dead, and for no other.
//!
//! Processes that share this machine's network namespace stand for the containers of one pod.

use std::time::{Instant, SystemTime};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams};
use kube_handover_lab::{CANDIDATE_VERBS, Requests, Signal, Work};
use serde_json::json;

use crate::stage::{Candidate, LONG, Plan, SHORT, Stage, assert_waited, seconds, signal_work};

fn opted_in<'a>(stage: &'a Stage, name: &str) -> Plan<'a> {
    stage.candidate(name).flag("--crash-takeover")
}

/// Checks that `claimant` leads only once the last sign of life is a lease duration old.
async fn waits_for_expiry(stage: &Stage, claimant: &Candidate, last_sign: impl FnOnce() -> SystemTime) {
    let start = stage.judge.started(2).await;
    assert_waited(SHORT.lease, last_sign(), start.at);
    assert_eq!(claimant.times_logged("crash_takeover") + claimant.times_logged("proof_unavailable"), 0);
    assert!(claimant.proxy.log(Requests::releases()).is_empty());
}

#[tokio::test]
async fn the_restarted_process_leads_with_a_new_token() {
    let stage = Stage::new(LONG).await;
    opted_in(&stage, "a").lead().await.crash().await;
    let restarted = opted_in(&stage, "a").lead().await;
    restarted.logs("crash_takeover").await;
    assert_eq!(stage.workers(), ["a", "a"]);
}

#[tokio::test]
async fn a_healthy_standby_leads_before_the_restarted_process() {
    let stage = Stage::new(LONG).await;
    let mut a = opted_in(&stage, "a").lead().await;
    let _b = opted_in(&stage, "b").start_in_another_pod();
    stage.next_in_line("b").await;
    a.crash().await;
    stage.nothing_starts_for(seconds(2)).await;

    let restarted = opted_in(&stage, "a").start();
    restarted.logs("crash_takeover").await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_crash_loop_is_no_write_storm_and_gives_way_to_a_healthy_standby() {
    let stage = Stage::new(LONG).await;
    let (began, mut writes) = (Instant::now(), 0);
    let mut looping = opted_in(&stage, "a").lead().await;
    while began.elapsed() < seconds(8) {
        looping.crash().await;
        writes += looping.proxy.log(Requests::lease_writes()).len();
        looping = opted_in(&stage, "a").lead().await;
    }
    assert!(stage.judge.starts().len() >= 3);
    assert!(writes <= 2 * began.elapsed().as_secs() as usize, "{writes} writes in {:?}", began.elapsed());

    let _b = stage.candidate("b").stand_by().await;
    let starts = stage.judge.starts().len();
    looping.crash().await;
    for _ in 0..3 {
        let mut restarted = opted_in(&stage, "a").start();
        stage.judge.started(starts + 1).await;
        restarted.proxy.succeeded(Requests::watches()).await;
        restarted.crash().await;
    }
    assert_eq!(stage.workers()[starts..], ["b"]);
}

#[tokio::test]
async fn a_frozen_holder_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let mut a = opted_in(&stage, "a").lead().await;
    a.process.signal(Signal::STOP);
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let a = opted_in(&stage, "a").work(Work::Stubborn).lead().await;
    a.proxy.cut_off();
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
    stage.judge.assert_safe();
}

/// There the holder's socket name is free, although the holder lives.
#[tokio::test]
async fn a_live_holder_in_another_network_namespace_is_left_alone() {
    let stage = Stage::new(SHORT).await;
    let a = opted_in(&stage, "a").work(Work::Stubborn).lead().await;
    let claimant = opted_in(&stage, "a").start_in_another_pod();
    claimant.logs("held_by_other").await;
    stage.nothing_starts_for(seconds(2)).await;
    a.proxy.cut_off();
    waits_for_expiry(&stage, &claimant, || a.last_renewal()).await;
    stage.judge.assert_safe();
}

#[tokio::test]
async fn a_pod_of_the_same_name_proves_nothing() {
    let stage = Stage::new(SHORT).await;
    let mut a = opted_in(&stage, "web-0").lead().await;
    a.crash().await;
    waits_for_expiry(&stage, &opted_in(&stage, "web-0").start_in_another_pod(), || a.last_renewal()).await;
}

#[tokio::test]
async fn a_force_deleted_pod_that_still_runs_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let user = stage.namespace.user(CANDIDATE_VERBS).await;
    let pods = Api::<Pod>::default_namespaced(stage.namespace.client());
    let spec =
        json!({ "serviceAccountName": user.name(), "containers": [{ "name": "main", "image": "none" }] });
    let pod = serde_json::from_value(json!({ "metadata": { "name": "web-0" }, "spec": spec })).unwrap();
    pods.create(&Default::default(), &pod).await.unwrap();
    let token = user
        .issue_token(json!({ "boundObjectRef": { "apiVersion": "v1", "kind": "Pod", "name": "web-0" } }))
        .await;
    let plan = stage.candidate_as("web-0", &user.access().with_token(&token));
    let old = plan.flag("--crash-takeover").work(Work::Stubborn).lead().await;

    pods.delete("web-0", &DeleteParams::default().grace_period(0)).await.unwrap();
    waits_for_expiry(&stage, &opted_in(&stage, "web-0").start_in_another_pod(), || old.last_renewal()).await;
    old.logs("unauthorized").await;
    stage.judge.assert_safe();
}

#[tokio::test]
async fn a_descendant_that_outlives_its_wrapper_keeps_the_holder_alive() {
    let stage = Stage::new(LONG).await;
    let mut plan = opted_in(&stage, "a");
    plan.work.splice(..0, ["sh", "-c", r#""$@" & wait"#, "parent"].map(str::to_owned));
    let mut a = plan.lead().await;
    a.crash().await;

    let restarted = opted_in(&stage, "a").start();
    restarted.logs("held_by_other").await;
    stage.nothing_starts_for(seconds(4)).await;
    assert!(stage.judge.is_working());

    signal_work(&stage.judge.started(1).await, Signal::KILL);
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "a"]);
}

#[tokio::test]
async fn a_holder_that_did_not_opt_in_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let mut a = stage.candidate("a").lead().await;
    a.crash().await;
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
}

#[tokio::test]
async fn a_proof_left_by_an_earlier_term_proves_nothing() {
    // client-go keeps annotations when it takes over, and some electors do not count transitions.
    let later_terms = [
        json!({ "holderIdentity": "other", "leaseTransitions": 1 }),
        json!({ "holderIdentity": "other" }),
        json!({ "leaseTransitions": 2 }),
    ];
    let cases = later_terms.map(async |spec| {
        let stage = Stage::new(SHORT).await;
        opted_in(&stage, "a").lead().await.crash().await;
        stage.judge.idle().await;
        let taken = SystemTime::now();
        stage.patch(json!({ "spec": spec })).await;
        assert!(stage.lease().await["metadata"]["annotations"].to_string().contains("netnsCookie"));
        waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || taken).await;
    });
    futures::future::join_all(cases).await;
}
