//! `--crash-takeover` beside candidates in other network namespaces, which stand for other pods.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams};
use kube_handover_lab::{
    CANDIDATE_VERBS, Work, seconds,
    stage::{LONG, SHORT, Stage, opted_in, waits_for_expiry},
};
use serde_json::json;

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
