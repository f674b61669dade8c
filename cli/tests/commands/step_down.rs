//! `step-down`.

use std::time::Duration;

use kube_handover_lab::{
    Fault, Judge, Namespace, Process, Proxy, Requests, Signal, Work,
    commands::*,
    sharded::{SHARDS, Shards},
};

#[tokio::test]
async fn the_leader_drains_and_another_wins_or_it_leads_again() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Drains(Duration::from_millis(500)), "").await;
    let alone = exits(0, &mut handover(namespace.admin(), "step-down app")).await;
    assert_contains(&alone.stdout(), &["first_", "leads again"]);
    assert_eq!(judge.started(2).await.name, "first");

    let _second = standby(namespace.admin(), &judge, "").await;
    let moved = exits(0, &mut handover(namespace.admin(), "step-down app")).await;
    assert_contains(&moved.stdout(), &[&namespace.held_by(LEASE, "second_").await, "new leader"]);
    assert_eq!(judge.started(3).await.name, "second");
    assert!(first.is_running() && judge.stops().len() == 2);
    judge.assert_safe();
}

#[tokio::test]
async fn it_refuses_a_holder_that_is_not_ours_and_writes_nothing() {
    let namespace = Namespace::new().await;
    let before = namespace.create_lease(LEASE, held_by("go-operator", 180)).await;
    fails_with(&mut handover(namespace.admin(), "step-down app"), &["go-operator", "--force"]).await;
    assert_eq!(namespace.lease(LEASE).await.unwrap(), before);
}

#[tokio::test]
async fn a_dead_holder_takes_force() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    drop(leader(namespace.admin(), &judge, Work::Prompt, "").await);
    let _second = standby(namespace.admin(), &judge, "").await;
    fails_with(&mut handover(namespace.admin(), "step-down app --timeout=9s"), &["no new leader", "--force"])
        .await;
    let forced = exits(0, &mut handover(namespace.admin(), "step-down app --force")).await;
    assert_contains(&forced.stderr(), &["warning", "first_"]);
    assert_contains(&forced.stdout(), &["second_"]);
    judge.started(2).await;
    judge.assert_safe();
}

#[tokio::test]
async fn force_ends_the_term_of_a_deleted_lease() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("dead", 180)).await;
    let second = standby(namespace.admin(), &judge, "").await;
    namespace.delete_lease(LEASE).await;
    second.line("holder_may_be_working").await;
    exits(0, &mut handover(namespace.admin(), "step-down app --force")).await;
    judge.started(1).await;
}

#[tokio::test]
async fn force_succeeds_without_a_candidate() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("dead", 180)).await;
    let forced = exits(0, &mut handover(namespace.admin(), "step-down app --force --timeout=1s")).await;
    assert_contains(&forced.stdout(), &["no candidate"]);
    assert_eq!(status(&namespace).await["verdict"], "released");
}

#[tokio::test]
async fn a_request_that_is_delayed_while_leadership_moves_away_and_back_says_so() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    let proxy = Proxy::start_plain(namespace.admin());
    let held = proxy.inject(Requests::writes(), Fault::Hang);
    let mut late = Process::spawn(&mut handover(proxy.access(), "step-down app"));
    held.struck(1).await;
    late.signal(Signal::STOP);
    for _ in 0..2 {
        exits(0, &mut handover(namespace.admin(), "step-down app")).await;
    }
    late.signal(Signal::CONT);
    assert!(late.exited().await.success());
    assert_contains(&late.stdout(), &["first_", "after the Lease had changed hands"]);
}

#[tokio::test]
async fn it_refuses_a_divided_lease_and_moves_one_shard() {
    let shards = Shards::new().await;
    let _first = Process::spawn(&mut shards.replica("first"));
    shards.workers(SHARDS).await;
    let _second = Process::spawn(&mut shards.replica("second"));
    shards.has_member("second").await;
    let admin = shards.namespace.admin();
    fails_with(
        &mut handover(admin, "step-down app"),
        &["divided into 4 shards", "name the Lease of a shard"],
    )
    .await;

    let moved = exits(0, &mut handover(admin, "step-down app-shard-1")).await;
    assert_contains(&moved.stdout(), &["second_", "new leader"]);
    assert_eq!(
        shards.workers(SHARDS + 1).await,
        [&["first"][..], &["first", "second"], &["first"], &["first"]]
    );
}
