//! `step-down --to`.

use kube_handover_lab::{Judge, Namespace, Process, Work, eventually};

use crate::support::*;

async fn next_is(namespace: &Namespace, prefix: &str) {
    let is_next = async || status(namespace).await["next"].as_str()?.starts_with(prefix).then_some(());
    eventually("it is next in line", is_next).await;
}

#[tokio::test]
async fn the_named_standby_leads_although_another_is_next() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    next_is(&namespace, "second_").await;
    let _third = Process::spawn(&mut run_work(namespace.admin(), &judge, "third", Work::Prompt, ""));
    next_is(&namespace, "third_").await;

    let operator = namespace.user(&["get", "update"]).await;
    let moved = exits(0, &mut handover(operator.access(), "step-down app --to pod/second")).await;
    assert_contains(&moved.stdout(), &["second_", "new leader"]);
    assert_eq!(judge.started(2).await.name, "second");

    let again = exits(0, &mut handover(operator.access(), "step-down app --to second")).await;
    assert_contains(&again.stdout(), &["second_", "leads already"]);
    assert_eq!(judge.stops().len(), 1);
    judge.assert_safe();
}

#[tokio::test]
async fn a_pod_that_does_not_answer_leaves_the_leader_and_the_line_as_they_were() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let mut second = standby(namespace.admin(), &judge, "").await;
    next_is(&namespace, "second_").await;
    second.terminate().await;
    let annotations = async || namespace.lease(LEASE).await.unwrap().metadata.annotations;
    let before = annotations().await;
    for pod in ["nobody", "second"] {
        let mut step_down = handover(namespace.admin(), &format!("step-down app --to {pod} --timeout=1s"));
        fails_with(&mut step_down, &[pod, "has not answered", "the leader stays"]).await;
        assert_eq!(annotations().await, before);
    }
    assert!(judge.stops().is_empty());
}

#[tokio::test]
async fn another_electors_lease_is_not_written_to() {
    let namespace = Namespace::new().await;
    let before = namespace.create_lease(LEASE, held_by("go-operator", 180)).await;
    fails_with(&mut handover(namespace.admin(), "step-down app --to b"), &["does not use kube-handover"])
        .await;
    assert_eq!(namespace.lease(LEASE).await.unwrap(), before);
}
