//! What a sharded replica shows and refuses: its handles, probes, rights and settings.

use std::sync::Arc;

use futures::StreamExt;
use http::Method;
use kube::runtime::{Controller, controller::Action};
use kube_handover::{Election, Error, FenceError, Reason, Term, Warm, testing::TestCluster};
use kube_handover_lab::{
    Fault, Requests, eventually, in_time,
    scene::{LEASE, LONG, Scene},
};
use serde_json::{Value, json};

use super::{Judges, each_holds, sharded};
use crate::maps::{maps, put};

#[tokio::test]
async fn a_write_needs_the_term_of_a_shard() {
    let scene = Scene::new(LONG).await;
    let a = sharded(&scene, "a", 4).spawn(Election::serve);
    each_holds(4, &[&a]).await;
    let (client, shard) = (a.leadership.client(), a.leadership.shard_of(None, "m"));
    assert_eq!(FenceError::of(&put(client.clone(), "m", "").await.unwrap_err()), Some(FenceError::Refused));
    put(shard.client(), "m", "by its handle").await.unwrap();
    let term = shard.term().await.unwrap();
    assert!(term.covers(None, "m"));
    term.cancel_on_loss(put(client, "m", "in its term")).await.unwrap().unwrap();

    let index = (term.shard().unwrap().index() + 1) % 4;
    let other = a.leadership.shards().swap_remove(index.into());
    a.proxy.inject(Requests::claims("a").path(&format!("-shard-{index}")), Fault::Refuse(500));
    other.step_down();
    eventually("the other shard has no term", async || (!other.status().is_leader()).then_some(())).await;
    let stray = term.cancel_on_loss(put(other.client(), "m", "in another's term")).await.unwrap();
    assert_eq!(FenceError::of(&stray.unwrap_err()), Some(FenceError::Refused));
}

#[tokio::test]
async fn the_probes_and_metrics_say_which_shards_it_holds_and_work_for_one_leader_has_the_first() {
    let scene = Scene::new(LONG).await;
    let plan = sharded(&scene, "a", 4);
    let (probes, metrics) = (plan.election.probes(), plan.election.metrics());
    let a = plan.spawn(Election::serve);
    each_holds(4, &[&a]).await;
    let other = sharded(&scene, "b", 4).with(|it| it.revision("2")).spawn(Election::serve);
    super::is_listed(&scene, "b").await;
    a.leadership.shards()[0].step_down();
    each_holds(1, &[&other]).await;

    assert!(a.leadership.try_term().is_none() && probes.readiness().is_ok());
    assert_eq!(
        other.leadership.term().await.unwrap().shard().map(|it| (it.index(), it.count())),
        Some((0, 4))
    );
    let leader = probes.respond(&Method::GET, "/leader");
    let body: Value = serde_json::from_str(leader.body()).unwrap();
    assert_eq!(
        (leader.status().as_u16(), &body["shards"], &body["shardCount"]),
        (503, &json!([1, 2, 3]), &json!(4))
    );
    let text = metrics.to_string();
    let series = text.lines().filter(|line| line.contains("shard=\""));
    assert_eq!(
        Vec::from_iter(series.map(|line| line.ends_with(" 0.0"))),
        [true, false, false, false],
        "{text}"
    );
    assert!(text.contains("leader_election_master_status{name=\"worker\"} 0"), "{text}");
    let released = a.log.line("released").await;
    assert_eq!(released["lease"], format!("{}/worker-shard-0", scene.namespace.name()));
}

#[tokio::test]
async fn without_rights_on_its_shards_a_replica_is_not_ready_and_leaves_the_lease_alone() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let plan = sharded(&scene, "new", 4);
    let refusal = plan.proxy.inject(Requests::method("PUT").path("-shard-3"), Fault::Refuse(403));
    let probes = plan.election.probes();
    let new = judges.start(plan);
    refusal.struck(3).await;
    assert!(probes.readiness().to_string().contains("the Leases of the shards"), "{}", probes.readiness());
    assert!(!probes.readiness().is_ok() && scene.namespace.lease(LEASE).await.is_none());

    refusal.heal();
    judges.all_go_to("new").await;
    eventually("it is ready", async || probes.readiness().is_ok().then_some(())).await;
    drop(new);
}

#[tokio::test]
async fn a_replica_that_waits_for_one_leader_shows_no_shard_as_idle_even_if_it_is_not_ready() {
    let scene = Scene::new(LONG).await;
    let _one = scene.candidate("one").lead().await;
    let failing = kube_handover::Check::new("cache", async || Err("empty".into())).gates_election(true);
    let plan = sharded(&scene, "new", 4).with(|it| it.check(failing));
    let metrics = plan.election.metrics();
    let new = plan.spawn(Election::serve);
    new.proxy.succeeded(Requests::reads().filter(|request| request.path.ends_with(LEASE))).await;
    eventually("it shows no shard", async || (!metrics.to_string().contains("shard=\"")).then_some(())).await;
}

#[tokio::test]
async fn the_verbs_of_a_candidate_are_enough() {
    let (scene, judges) = (Scene::new(LONG).await, Judges::new());
    let user = scene.namespace.user(kube_handover_lab::CANDIDATE_VERBS).await;
    let election = Election::new(user.access().config(), LEASE).identity("a").shards(4).events(false);
    let mut a = judges.start(scene.candidate("a").instead(election));
    judges.all_go_to("a").await;
    a.stop().await.unwrap();
    assert_eq!((scene.holder().await, a.leadership.stats().problems().count()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn what_needs_one_leader_is_refused_at_the_start() {
    let cluster = TestCluster::new();
    let election = || cluster.election("widgets");
    let with_stream = election();
    let warm = Warm::new(Controller::new(maps(cluster.client()), Default::default()), 1);
    let idle = async |_, _| Ok::<_, kube::Error>(Action::await_change());
    let _results =
        warm.stream(with_stream.leadership(), idle, |_, _, _| Action::await_change(), Arc::new(())).boxed();
    for (election, cause) in [
        (election().shards(0), "(0) must be from 1 to 120"),
        (election().shards(121), "(121) must be from 1 to 120"),
        (election().shards(2).shards(2), "set twice"),
        (election().shards_by(2, "By Name", |_, name| name.into()), "\"By Name\" of the shards' key"),
        (cluster.election("a".repeat(250)).shards(2), "-shard-119\" is not valid"),
        (election().shards(2).service("web"), "Election::service"),
        (election().fenced(true).shards(2), "kube-handover fence"),
        (with_stream.shards(2), "use stream_per_term"),
    ] {
        let error = election.serve().await.unwrap_err();
        assert!(matches!(error, Error::Config(_)) && error.to_string().contains(cause), "{error}");
    }
    let lead = election().shards(2).lead(async |term| term.stopping().await).await.unwrap_err();
    assert!(lead.to_string().contains("use run"), "{lead}");
    assert_eq!(cluster.holder("widgets"), None);

    let last = election().shards(2).run(async |term: Term| term.make_last()).await.unwrap_err();
    assert!(last.to_string().contains("Term::make_last"), "{last}");
}

#[tokio::test]
async fn a_disabled_election_has_a_term_for_each_shard() {
    let election = Election::without_cluster().shards(3).shutdown_on(std::future::pending::<()>());
    let leadership = election.leadership();
    let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(election.serve()));
    for shard in leadership.shards() {
        assert!(in_time("it has a term", shard.term()).await.is_some());
        assert_eq!(shard.status().reason(), Reason::Leading);
    }
}
