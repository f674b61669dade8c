//! A graceful handover: the work stops, then the Lease is released, then a standby leads.

use std::time::Instant;

use kube_handover::{Error, Reason};
use kube_handover_lab::{
    Requests, Timings, eventually,
    scene::{Candidate, LEASE, LONG, SHORT, Scene, enter, work},
    seconds, throughout,
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

async fn is_held_and_renewed(scene: &Scene, leader: &Candidate) {
    leader.renews().await;
    leader.renews().await;
    assert!(leader.proxy.log(Requests::releases()).is_empty() && !leader.has_returned());
    assert_eq!(scene.workers(), ["a"]);
}

#[tokio::test]
async fn it_costs_one_write_on_each_side_and_no_new_connection() {
    let scene = Scene::new(Timings { retry: seconds(8), ..LONG }).await;
    let mut a = scene.candidate("a").lead().await;
    let b = scene.candidate("b").stand_by().await;
    b.proxy.succeeded(Requests::lease_writes()).await;
    // After a renewal the leader knows of the standby's entry, and has nothing to send for a while.
    let renewals = || a.leadership.stats().renewals().count();
    let earlier = renewals();
    eventually("it renews", async || (renewals() > earlier).then_some(())).await;

    let began = Instant::now();
    a.stop().await.unwrap();
    scene.judge.started(2).await;
    for side in [&a, &b] {
        let requests = side.proxy.log(Requests::all().path("/leases").since(began));
        let (write, later) = requests.split_first().unwrap();
        assert!(write.method == "PUT" && write.was_applied(), "{write:?}");
        // Only a second without an answer is a reason for more.
        assert!(later.iter().all(|request| request.at >= began + seconds(1)), "{later:?}");
        let earlier = side.proxy.log(Requests::all().filter(move |request| request.at < began));
        assert!(earlier.iter().any(|request| request.connection == write.connection));
    }
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_release_has_client_gos_form_and_the_next_holder_counts_a_transition() {
    let scene = Scene::new(LONG).await;
    scene.namespace.create_lease(LEASE, json!({ "spec": { "leaseTransitions": 6 } })).await;
    scene.candidate("a").lead().await.stop().await.unwrap();
    let spec = scene.namespace.lease(LEASE).await.unwrap().spec.unwrap();
    assert_eq!(spec.holder_identity.as_deref(), Some(""));
    assert_eq!((spec.lease_duration_seconds, spec.lease_transitions), (Some(1), Some(7)));
    assert!(spec.renew_time.is_some() && spec.renew_time == spec.acquire_time);

    let _b = scene.candidate("b").lead().await;
    let spec = scene.namespace.lease(LEASE).await.unwrap().spec.unwrap();
    assert_eq!((spec.lease_duration_seconds, spec.lease_transitions), (Some(180), Some(8)));
}

#[tokio::test]
async fn a_drain_longer_than_the_lease_is_renewed_to_its_end() {
    let scene = Scene::new(SHORT).await;
    let mut a = scene.candidate("a").run(async |judge, term| {
        let _shift = enter(&judge, &term);
        term.stopping().await;
        tokio::time::sleep(SHORT.lease + SHORT.retry).await;
        assert!(term.is_valid());
        assert_eq!(term.end_reason(), Some(Reason::Shutdown));
    });
    scene.judge.started(1).await;
    let _b = scene.candidate("b").stand_by().await;
    a.stop().await.unwrap();
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn the_release_waits_for_every_clone_of_the_term() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let first = a.leadership.try_term().unwrap();
    let second = first.clone();
    let _b = scene.candidate("b").stand_by().await;

    a.shutdown.cancel();
    scene.judge.idle().await;
    drop(first);
    is_held_and_renewed(&scene, &a).await;
    assert!(second.is_valid());

    std::thread::spawn(move || drop(second));
    a.returned().await.unwrap();
    assert_eq!(scene.judge.started(2).await.name, "b");
}

#[tokio::test]
async fn work_that_ignores_the_request_is_dropped_at_the_drain_timeout_before_the_release() {
    let scene = Scene::new(LONG).await;
    let mut a =
        scene.candidate("a").with(|election| election.drain_timeout(seconds(2))).run(async |judge, term| {
            let _shift = enter(&judge, &term);
            std::future::pending::<()>().await;
        });
    scene.judge.started(1).await;
    let _b = scene.candidate("b").stand_by().await;
    let began = Instant::now();
    assert!(matches!(a.stop().await, Err(Error::Forced)));
    assert!(began.elapsed() >= seconds(2));
    a.log.line("forced").await;
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn the_applications_own_force_cuts_a_drain_short() {
    let scene = Scene::new(LONG).await;
    let force = CancellationToken::new();
    let plan = scene
        .candidate("a")
        .with(|a| a.drain_timeout(seconds(600)).force_on(force.clone().cancelled_owned()));
    let mut a = plan.run(async |judge, term| {
        let _shift = enter(&judge, &term);
        std::future::pending::<()>().await;
    });
    scene.judge.started(1).await;
    a.shutdown.cancel();
    is_held_and_renewed(&scene, &a).await;
    force.cancel();
    assert!(matches!(a.returned().await, Err(Error::Forced)));
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn work_that_returns_by_itself_ends_the_election_after_the_release() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").run(async |judge, term| drop(enter(&judge, &term)));
    a.returned().await.unwrap();
    assert_eq!(scene.holder().await, None);
    assert_eq!(a.log.line("released").await["ended"], "work_finished");
    assert_eq!(scene.workers(), ["a"]);
}

#[tokio::test]
async fn dropping_the_election_drops_the_work_and_releases() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    let _b = scene.candidate("b").stand_by().await;
    a.abandon();
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_candidate_that_is_already_shut_down_never_acquires() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").with(|election| election.shutdown_on(async {})).run(work);
    a.returned().await.unwrap();
    assert!(a.proxy.log(Requests::writes()).is_empty() && scene.judge.starts().is_empty());
}

#[tokio::test]
async fn a_standby_that_stops_leaves_the_leader_alone() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    scene.candidate("b").stand_by().await.stop().await.unwrap();
    is_held_and_renewed(&scene, &a).await;
}

#[tokio::test]
async fn stepping_down_moves_leadership_and_stands_again() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    let mut b = scene.candidate("b").stand_by().await;
    a.leadership.step_down();
    scene.judge.started(2).await;
    throughout(seconds(3), "b leads", async || b.leadership.status().is_leader()).await;
    b.stop().await.unwrap();
    scene.judge.started(3).await;
    assert_eq!(scene.workers(), ["a", "b", "a"]);
}

#[tokio::test]
async fn the_log_tells_the_story_in_stable_reasons_and_without_a_warning() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let mut b = scene.candidate("b").stand_by().await;
    let waiting = b.log.line("held_by_other").await;
    assert_eq!(waiting["holder"].as_str(), scene.holder().await.as_deref());
    let until: jiff::Timestamp = waiting["until"].as_str().unwrap().parse().unwrap();
    assert!((100..=181).contains(&until.duration_since(jiff::Timestamp::now()).as_secs()), "{waiting}");

    b.stop().await.unwrap();
    a.stop().await.unwrap();
    for (candidate, story) in [
        (&a, &["starting", "leading", "shutdown", "released", "stopped"][..]),
        (&b, &["starting", "held_by_other", "stopped"]),
    ] {
        candidate.log.line("stopped").await;
        // A busy machine can make the API server slow.
        let mut lines = candidate.log.lines();
        lines.retain(|line| !line["reason"].as_str().unwrap().starts_with("api_"));
        assert_eq!(lines.iter().map(|line| &line["reason"]).collect::<Vec<_>>(), story);
        assert!(lines.iter().all(|line| line["level"] == "INFO"));
    }
    assert_eq!(a.log.line("leading").await["token"], scene.judge.starts()[0].token);
}
