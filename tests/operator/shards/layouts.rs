//! The balance, and changes of the layout. With the long lease, each change of a worker proves a release.

use kube_handover::Reason;
use kube_handover_lab::{
    Requests, eventually,
    neighbour::{self, Neighbour},
    scene::{LEASE, LONG, SHORT, Scene, timed},
    seconds, throughout,
};
use serde_json::json;

use super::{Judges, each_holds, held, is_listed, sharded};

/// Who wins a free shard rests on a head start, which a busy machine can miss. The simulation counts the moves.
#[tokio::test]
async fn replicas_come_to_equal_shares_and_a_rollout_moves_only_each_leavers_shards() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let start = |name, revision| judges.start(sharded(&scene, name, 6).with(|it| it.revision(revision)));
    let mut old = ["a", "b", "c"].map(|name| start(name, "1"));
    each_holds(2, &old.each_ref()).await;

    let mut new = Vec::new();
    for (leaver, (old_name, name)) in old.iter_mut().zip([("a", "x"), ("b", "y"), ("c", "z")]) {
        let before = judges.once_all_work().await;
        new.push(start(name, "2"));
        is_listed(&scene, name).await;
        leaver.stop().await.unwrap();
        judges.assert_only_moved_from(old_name, before).await;
    }
    each_holds(2, &Vec::from_iter(&new)).await;
    let watches = new[0].proxy.log(Requests::watches());
    assert!(!watches.is_empty() && watches.iter().all(|watch| !watch.path.contains("fieldSelector")));
}

#[tokio::test]
async fn one_leader_a_count_another_count_and_another_key_follow_each_other_in_rollouts() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let by_namespace =
        |it: kube_handover::Election| it.shards_by(4, "namespace", |namespace, _| namespace.unwrap().into());
    let plans = [
        ("four", sharded(&scene, "four", 4)),
        ("six", sharded(&scene, "six", 6)),
        ("fewer", sharded(&scene, "fewer", 4)),
        ("keyed", scene.candidate("keyed").with(by_namespace)),
        ("back", scene.candidate("back")),
    ];
    let mut old = judges.start(scene.candidate("one"));
    judges.all_go_to("one").await;
    for (name, plan) in plans {
        let probes = plan.election.probes();
        let new = judges.start(plan);
        eventually("the new replica is ready", async || probes.readiness().is_ok().then_some(())).await;
        assert_eq!(held(&new), [0; 0], "{name} works beside another layout");
        old.stop().await.unwrap();
        judges.all_go_to(name).await;
        old = new;
    }
    let expected = ["one", "four", "six", "fewer", "keyed", "back"];
    assert_eq!(judges.workers(), vec![expected; 24]);
    let annotations = scene.namespace.lease(LEASE).await.unwrap().metadata.annotations.unwrap();
    assert!(!annotations.contains_key("kube-handover/shards"));
}

#[tokio::test]
async fn in_a_rollout_that_is_stuck_the_last_old_replica_works_on_everything() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let [mut a, b] = ["a", "b"].map(|name| judges.start(sharded(&scene, name, 4)));
    each_holds(2, &[&a, &b]).await;
    let new = judges.start(sharded(&scene, "new", 6));
    new.reaches(Reason::OtherLayout).await;
    a.stop().await.unwrap();
    judges.all_go_to("b").await;
    assert!(judges.workers().concat().iter().all(|worker| worker != "new"));
}

#[tokio::test]
async fn a_replica_that_is_cut_off_costs_only_its_own_shards() {
    let (scene, judges) = (Scene::new(SHORT).await, Judges::new());
    let [a, b, c] = ["a", "b", "c"].map(|name| judges.start(sharded(&scene, name, 6)));
    each_holds(2, &[&a, &b, &c]).await;
    let before = judges.once_all_work().await;
    c.proxy.cut_off();
    each_holds(3, &[&a, &b]).await;
    judges.assert_only_moved_from("c", before).await;
}

#[tokio::test]
async fn another_layout_closes_the_shards_of_a_last_replica_that_is_cut_off() {
    let (scene, judges) = (Scene::new(SHORT).await, Judges::new());
    let old = judges.start(sharded(&scene, "old", 6));
    judges.all_go_to("old").await;
    let new = judges.start(sharded(&scene, "new", 4));
    new.reaches(Reason::OtherLayout).await;
    old.proxy.cut_off();
    judges.all_go_to("new").await;
    new.log.line("layout_change").await;
    assert_eq!(judges.workers(), vec![["old", "new"]; 24]);
}

/// As in a rollback that takes the rights away first.
#[tokio::test]
async fn shards_stop_before_one_leader_can_follow_a_division_that_is_not_renewed() {
    let (scene, judges) = (Scene::new(SHORT).await, Judges::new());
    let old = judges.start(sharded(&scene, "old", 4));
    judges.all_go_to("old").await;
    let _one = judges.start(scene.candidate("one"));
    let of_the_whole = Requests::all().filter(|request| request.path.ends_with(LEASE));
    old.proxy.inject(of_the_whole, kube_handover_lab::Fault::Refuse(403));
    judges.all_go_to("one").await;
    assert_eq!(judges.workers(), vec![["old", "one"]; 24]);
}

#[tokio::test]
async fn client_go_hands_over_to_shards_waits_for_them_and_follows_them() {
    let (scene, judges, go) = (Scene::new(LONG).await, Judges::new(), Neighbour::Scheduler);
    let mut first = go.start(&scene.namespace, "").await;
    go.leads(&first).await;
    let plan = scene.candidate("a");
    let election = timed(kube_handover::Election::new(plan.proxy.access().config(), neighbour::LEASE), LONG);
    let mut a = judges.start(plan.instead(election.identity("a").shards(4)));
    a.reaches(Reason::OtherLayout).await;
    first.terminate().await;
    judges.all_go_to("a").await;

    // The division is not renewed in that time, so this is the recorded duration at work.
    let second = go.start(&scene.namespace, "").await;
    throughout(neighbour::LEASE_DURATION + seconds(6), "client-go waits", async || !go.has_led(&second))
        .await;
    a.stop().await.unwrap();
    go.leads(&second).await;
}

#[tokio::test]
async fn a_deleted_division_is_written_back_and_one_that_is_taken_cancels_the_work() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let a = judges.start(sharded(&scene, "a", 4));
    judges.all_go_to("a").await;
    let one = judges.start(scene.candidate("one"));
    is_listed(&scene, "one").await;
    scene.namespace.delete_lease(LEASE).await;
    let has_restarted = async || judges.workers().iter().all(|workers| workers.len() == 2).then_some(());
    eventually("each shard has a new term", has_restarted).await;
    assert_eq!(judges.workers(), vec![["a", "a"]; 24]);
    drop(one);

    let lost = a.leadership.term().await.unwrap().lost();
    scene.namespace.patch_lease(LEASE, json!({ "spec": { "holderIdentity": "stranger" } })).await;
    kube_handover_lab::in_time("the term is lost", lost).await;
    each_holds(0, &[&a]).await;
    a.reaches(Reason::OtherLayout).await;
}
