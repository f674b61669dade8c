//! `step-down --to`.

use kube_handover_lab::{
    Fault, Judge, Namespace, Process, Proxy, Requests, Work, commands::*, eventually, seconds,
};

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

#[tokio::test]
async fn it_succeeds_only_once_the_pod_serves() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let _second = Process::spawn(&mut run_script(
        namespace.admin(),
        "--identity=second --promote=false --demote=true",
        "exec sleep 600",
    ));
    next_is(&namespace, "second_").await;
    let mut step_down = handover(namespace.admin(), "step-down app --to second");
    // On a busy machine its short term can pass unseen.
    fails_with(&mut step_down, &["\"second\"", "first_", "leads again, after the Lease had changed hands"])
        .await;
}

#[tokio::test]
async fn a_leader_whose_writes_are_slow_is_left_alone_and_keeps_its_term_beside_a_newcomer() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let proxy = Proxy::start_plain(namespace.admin());
    proxy.inject(Requests::lease_writes(), Fault::Delay(seconds(5)));
    let mut slow = handover(proxy.access(), "run --lease=app --lease-duration=30s --renew-deadline=20s --");
    let _first = Process::spawn(slow.args(judge.work("first", Work::Prompt)));
    let annotations =
        async || format!("{:?}", namespace.lease(LEASE).await.map(|it| it.metadata.annotations));
    eventually("it says that it is slow", async || annotations().await.contains("slow").then_some(())).await;
    let _second = standby(namespace.admin(), &judge, "").await;
    fails_with(
        &mut handover(namespace.admin(), "step-down app --to second"),
        &["so slow", "the leader stays"],
    )
    .await;
    proxy.succeeded(Requests::lease_writes().since(std::time::Instant::now())).await;
    assert!(!annotations().await.contains("second") && judge.stops().is_empty());
}
