//! Records as others leave them: no panic, no early takeover, and what is theirs is kept.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kube_handover_lab::{
    seconds,
    stage::{LEASE, LONG, SHORT, Stage, assert_under, assert_waited},
};
use serde_json::{Value, json};

const MARK: &str = "kube-handover/term";

fn days_from_now(days: i64) -> String {
    format!("{:.6}", Timestamp::now() + SignedDuration::from_hours(24 * days))
}

/// Checks that a candidate takes this record after `wait`, and can renew and release it. Returns what is left.
async fn is_taken_after(wait: Duration, record: Value) -> Value {
    let stage = Stage::new(if wait.is_zero() { LONG } else { SHORT }).await;
    stage.namespace.create_lease(LEASE, record).await;
    let began = SystemTime::now();
    let mut a = stage.candidate("a").lead().await;
    assert_waited(wait, began, stage.judge.started(1).await.at);
    a.renews().await;
    a.stop().await;
    assert_eq!(stage.holder().await, None);
    stage.lease().await
}

#[tokio::test]
async fn a_record_without_a_holder_is_taken_at_once_and_gets_all_five_fields() {
    let released =
        json!({ "holderIdentity": "", "leaseDurationSeconds": 3600, "renewTime": days_from_now(365) });
    let records = [json!({}), json!({ "spec": {} }), json!({ "spec": released })];
    for left in join_all(records.map(|record| is_taken_after(Duration::ZERO, record))).await {
        let fields: Vec<&String> = left["spec"].as_object().unwrap().keys().collect();
        assert_eq!(fields.len(), 5, "{fields:?}");
    }
}

#[tokio::test]
async fn timestamps_a_year_off_are_not_believed() {
    let records = [-365, 365].map(days_from_now).map(|time| {
        json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": 7, "acquireTime": time, "renewTime": time } })
    });
    join_all(records.map(|record| is_taken_after(seconds(7), record))).await;
}

#[tokio::test]
async fn shortening_a_held_records_duration_does_not_shorten_the_wait() {
    let stage = Stage::new(SHORT).await;
    let spec = json!({ "holderIdentity": "other", "leaseDurationSeconds": 12 });
    stage.namespace.create_lease(LEASE, json!({ "spec": spec })).await;
    let began = SystemTime::now();
    let a = stage.candidate("a").start();
    a.logs("held_by_other").await;
    stage.patch(json!({ "spec": { "leaseDurationSeconds": 1 } })).await;
    assert_waited(seconds(12), began, stage.judge.started(1).await.at);
}

#[tokio::test]
async fn a_duration_at_the_int32_limit_is_flagged_and_never_overflows() {
    let stage = Stage::new(SHORT).await;
    let spec = json!({ "holderIdentity": "other", "leaseDurationSeconds": i32::MAX });
    stage.namespace.create_lease(LEASE, json!({ "spec": spec })).await;
    let mut a = stage.candidate("a").start();
    a.logs("implausible_duration").await;
    stage.nothing_starts_for(SHORT.lease + SHORT.retry * 2).await;
    a.stop().await;
    assert!(stage.judge.starts().is_empty());
    assert_eq!(stage.lease().await["spec"], spec);
}

#[tokio::test]
async fn transitions_wrap_before_client_go_could_no_longer_add_one() {
    let records = [i32::MAX - 1, i32::MAX].map(|count| json!({ "spec": { "leaseTransitions": count } }));
    for left in join_all(records.map(|record| is_taken_after(Duration::ZERO, record))).await {
        assert_eq!(left["spec"]["leaseTransitions"], 0);
    }
}

#[tokio::test]
async fn foreign_labels_annotations_owners_and_finalizers_are_kept() {
    let metadata = json!({
        "labels": { "team": "blue" },
        "annotations": { "example.com/note": "line one\nzwölf", "kube-handover/from-a-later-version": "x" },
        "finalizers": ["example.com/keep"],
        "ownerReferences": [{ "apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "1234" }],
    });
    let mut left = is_taken_after(Duration::ZERO, json!({ "metadata": metadata })).await;
    left["metadata"]["annotations"].as_object_mut().unwrap().remove(MARK);
    for (field, value) in metadata.as_object().unwrap() {
        assert_eq!(&left["metadata"][field], value);
    }
}

/// An empty holder under a mark that cannot be read may be a clearing, so it is waited out.
#[tokio::test]
async fn garbled_or_later_annotations_never_count_as_a_release() {
    let later = json!({
        "v": 2, "holder": "other", "term": 1, "transitions": 0, "state": "released", "durationSeconds": 1, "retryMillis": 1,
    });
    let texts = [String::new(), "{\"v\":1".to_owned(), "[".repeat(20_000), later.to_string()];
    let records = texts.iter().flat_map(|text| {
        let annotations = json!({ MARK: text, "kube-handover/next": text, "kube-handover/step-down": text });
        ["", "other"]
            .map(|holder| json!({ "metadata": { "annotations": annotations }, "spec": { "holderIdentity": holder } }))
    });
    join_all(records.map(|record| is_taken_after(SHORT.lease, record))).await;
}

#[tokio::test]
async fn a_marks_extreme_numbers_overflow_nothing() {
    let mark = json!({
        "v": 1, "holder": "other", "term": u64::MAX, "transitions": i32::MAX, "state": "leading",
        "durationSeconds": i32::MIN, "retryMillis": u64::MAX, "restores": u32::MAX, "crashes": u32::MAX, "unknown": [],
    });
    let metadata = json!({ "annotations": { MARK: mark.to_string() } });
    is_taken_after(SHORT.lease, json!({ "metadata": metadata, "spec": { "holderIdentity": "other" } })).await;
}

#[tokio::test]
async fn label_churn_never_keeps_a_dead_holder_alive() {
    let stage = Stage::new(SHORT).await;
    let (mut a, _b) = stage.pair().await;
    a.crash().await;
    let start = tokio::select! {
        start = stage.judge.started(2) => start,
        _ = stage.churn_labels() => unreachable!(),
    };
    assert_waited(SHORT.lease, a.last_renewal(), start.at);
    assert_under(SHORT.lease * 2, a.last_renewal(), start.at);
    stage.judge.assert_safe();
}
