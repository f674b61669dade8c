//! Losing the Lease, and standing again in the same process.

use futures::FutureExt;
use kube_handover::{Election, Error, Reason, internals::work_dies_when_forced};
use kube_handover_lab::{
    Fault, Proxy, Requests, in_time,
    scene::{LEASE, LONG, SHORT, Scene, enter, work},
    seconds, throughout,
};
use serde_json::json;

#[tokio::test]
async fn a_loss_cancels_the_work_and_a_new_term_follows() {
    let scene = Scene::new(SHORT).await;
    let mut a = scene.candidate("a").run(async |judge, term| {
        let _shift = enter(&judge, &term);
        term.stopping().await;
        if term.end_reason() != Some(Reason::Shutdown) {
            std::future::pending::<()>().await;
        }
    });
    scene.judge.started(1).await;
    let mut b = scene.candidate("b").stand_by().await;
    let term = a.leadership.try_term().unwrap();

    a.proxy.cut_off();
    in_time("the term is lost", term.lost()).await;
    assert!(!term.is_valid() && term.stopping().now_or_never().is_some());
    assert_eq!(term.end_reason(), Some(Reason::DeadlinePassed));
    assert!(!a.leadership.status().is_leader() && a.leadership.try_term().is_none());
    drop(term);
    scene.judge.started(2).await;

    a.proxy.heal();
    b.stop().await.unwrap();
    scene.judge.started(3).await;
    a.stop().await.unwrap();
    assert_eq!(scene.workers(), ["a", "b", "a"]);
}

#[tokio::test]
async fn a_new_term_waits_for_the_guards_of_the_lost_one() {
    let scene = Scene::new(LONG).await;
    // The test keeps a guard for longer than the last resort would wait.
    let a = scene.candidate("a").with(work_dies_when_forced).lead().await;
    let old = a.leadership.try_term().unwrap();
    scene
        .namespace
        .patch_lease(LEASE, json!({ "spec": { "holderIdentity": "other", "leaseTransitions": 1 } }))
        .await;
    scene.namespace.patch_lease(LEASE, json!({ "spec": { "holderIdentity": "" } })).await;
    in_time("the term is lost", old.lost()).await;
    assert_eq!(old.end_reason(), Some(Reason::LeaseTaken));

    throughout(seconds(2), "no new term begins", async || scene.workers() == ["a"]).await;
    drop(old);
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "a"]);
}

#[tokio::test]
async fn tokens_grow_across_deletions_of_the_lease() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    scene.namespace.delete_lease(LEASE).await;
    scene.judge.started(2).await;
    a.log.line("lease_deleted").await;
    a.stop().await.unwrap();

    scene.namespace.delete_lease(LEASE).await;
    let _b = scene.candidate("b").lead().await;
    assert_eq!(scene.workers(), ["a", "a", "b"]);
}

#[tokio::test]
async fn without_an_api_server_it_gives_up_releasing_within_five_seconds() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    a.proxy.inject(Requests::all(), Fault::Hang);
    assert!(matches!(a.stop().await, Err(Error::NotReleased)));
    let attempts = a.proxy.log(Requests::releases()).len();
    assert!((1..=5).contains(&attempts), "{attempts} attempts, which are a second apart");
    assert_eq!(a.log.line("not_released").await["level"], "WARN");
}

#[tokio::test]
async fn a_candidate_that_never_reached_the_api_server_says_so_and_stops_well() {
    let scene = Scene::new(LONG).await;
    // Over TLS, a connection that is closed at once is one that could not be made.
    let proxy = Proxy::start(scene.namespace.admin());
    proxy.go_down();
    let election = Election::new(proxy.access().config(), LEASE);
    let plan = scene.candidate("a").instead(election);
    let mut a = plan.run(work);
    a.reaches(Reason::ApiUnreachable).await;
    a.log.line("api_unreachable").await;
    a.stop().await.unwrap();
}
