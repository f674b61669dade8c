//! What is missing is named, and the election resumes once it is mended.

use std::time::SystemTime;

use kube_handover_lab::{
    CANDIDATE_VERBS, Requests, eventually, seconds,
    stage::{Candidate, LEASE, LONG, SHORT, Stage, assert_under},
};
use serde_json::json;

fn all_but(missing: &str) -> Vec<&'static str> {
    CANDIDATE_VERBS.iter().copied().filter(|&verb| verb != missing).collect()
}

async fn names_the_verb(candidate: &Candidate, verb: &str) {
    let line = candidate.logs("forbidden").await;
    assert!(line.contains(&format!("verb=\"{verb}\"")), "{line}");
}

#[tokio::test]
async fn without_watch_it_polls_and_says_so_once() {
    let stage = Stage::new(LONG).await;
    let user = stage.namespace.user(&all_but("watch")).await;
    let mut a = stage.candidate_as("a", user.access()).lead().await;
    let b = stage.candidate_as("b", user.access()).start();
    b.logs("polling").await;
    eventually("it has polled", async || (b.proxy.log(Requests::reads()).len() >= 3).then_some(())).await;

    a.stop().await;
    assert_under(LONG.retry * 2, SystemTime::now(), stage.judge.started(2).await.at);
    assert_eq!(stage.workers(), ["a", "b"]);
    assert_eq!(b.times_logged("polling"), 1);
}

async fn recovers_once_it_may(verb: &str) {
    let stage = Stage::new(LONG).await;
    if verb != "create" {
        stage.namespace.create_lease(LEASE, json!({})).await;
    }
    let user = stage.namespace.user(&all_but(verb)).await;
    let a = stage.candidate_as("a", user.access()).start();
    names_the_verb(&a, verb).await;
    user.set_verbs(CANDIDATE_VERBS).await;
    stage.judge.started(1).await;
    a.renews().await;
    assert_eq!(stage.workers(), ["a"]);
}

#[tokio::test]
async fn a_missing_get_is_named() {
    recovers_once_it_may("get").await;
}

#[tokio::test]
async fn a_missing_create_is_named() {
    recovers_once_it_may("create").await;
}

#[tokio::test]
async fn a_missing_update_is_named() {
    recovers_once_it_may("update").await;
}

#[tokio::test]
async fn without_create_it_takes_a_lease_that_an_administrator_creates() {
    let stage = Stage::new(LONG).await;
    let user = stage.namespace.user(&all_but("create")).await;
    let a = stage.candidate_as("a", user.access()).start();
    names_the_verb(&a, "create").await;
    stage.namespace.create_lease(LEASE, json!({ "spec": {} })).await;
    stage.judge.started(1).await;
}

#[tokio::test]
async fn a_lone_replica_that_loses_its_permissions_resumes_when_they_are_back() {
    let stage = Stage::new(SHORT).await;
    let user = stage.namespace.user(CANDIDATE_VERBS).await;
    let mut a = stage.candidate_as("a", user.access()).lead().await;
    user.set_verbs(&[]).await;
    let gone = stage.judge.idle().await;
    assert_under(SHORT.lease - seconds(1), a.last_renewal(), gone);
    stage.nothing_starts_for(SHORT.lease - SHORT.deadline + SHORT.retry).await;
    user.set_verbs(CANDIDATE_VERBS).await;
    stage.judge.started(2).await;
    a.stop().await;
    assert_eq!(stage.workers(), ["a", "a"]);
}

#[tokio::test]
async fn a_terminating_namespace_is_named_and_the_election_resumes_when_it_is_back() {
    let stage = Stage::new(SHORT).await;
    let (mut a, b) = stage.pair().await;
    stage.namespace.terminate().await;
    // Admission learns of the termination from a cache.
    eventually("creates are refused", async || {
        let name = format!("probe-{}", fastrand::u64(..));
        let lease = serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap();
        stage.namespace.leases().create(&Default::default(), &lease).await.err()
    })
    .await;
    stage.namespace.delete_lease(LEASE).await;
    stage.judge.idle().await;
    for candidate in [&a, &b] {
        assert!(candidate.logs("namespace_unavailable").await.contains(stage.namespace.name()));
    }

    a.process.signal(kube_handover_lab::Signal::TERM);
    a.process.exited().await;
    stage.namespace.recreate().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_missing_namespace_is_named() {
    let stage = Stage::new(SHORT).await;
    let a = stage.candidate_as("a", &stage.namespace.admin().in_namespace("no-such-place")).start();
    assert!(a.logs("namespace_unavailable").await.contains("no-such-place"));
}
