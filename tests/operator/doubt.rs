//! Writes that fail with an unknown outcome, and may be applied even so.

use std::time::Instant;

use kube_handover::{Error, Reason};
use kube_handover_lab::{
    Fault, Requests,
    scene::{Candidate, LONG, Scene},
    seconds, throughout,
};

use crate::maps::{map_writes, put};

async fn fail_a_write(candidate: &Candidate, fault: Fault) {
    candidate.proxy.inject(map_writes().times(1), fault);
    let client = candidate.leadership.term().await.unwrap().client();
    put(client, "map", "in doubt").await.unwrap_err();
}

#[tokio::test]
async fn a_write_in_doubt_holds_the_release_back_for_five_seconds_while_the_lease_is_renewed() {
    let held_back = async |fault| {
        let scene = Scene::new(LONG).await;
        let mut a = scene.candidate("a").lead().await;
        fail_a_write(&a, fault).await;
        let failed = Instant::now();
        a.stop().await.unwrap();
        let (write, release) = (&a.proxy.log(map_writes())[0], &a.proxy.log(Requests::releases())[0]);
        assert!(release.at >= write.at + seconds(5), "{fault:?}");
        assert!(!a.proxy.log(Requests::claims("a").since(failed)).is_empty());
    };
    futures::future::join_all([Fault::ResetReply, Fault::BadGateway, Fault::Refuse(500)].map(held_back))
        .await;
}

#[tokio::test]
async fn a_refusal_and_older_doubt_cost_nothing() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    fail_a_write(&a, Fault::ResetReply).await;
    throughout(seconds(5), "doubt ends no term", async || a.leadership.try_term().is_some()).await;
    fail_a_write(&a, Fault::Refuse(409)).await;
    a.stop().await.unwrap();
    assert!(a.leadership.stats().problems().all(|(reason, _)| reason != Reason::WriteInDoubt));
}

#[tokio::test]
async fn a_second_signal_leaves_the_lease_to_expire_rather_than_release_it_under_a_write() {
    let (scene, force) = (Scene::new(LONG).await, tokio_util::sync::CancellationToken::new());
    let mut a = scene.candidate("a").with(|it| it.force_on(force.clone().cancelled_owned())).lead().await;
    fail_a_write(&a, Fault::ResetReply).await;
    a.shutdown.cancel();
    a.log.line("write_in_doubt").await;
    force.cancel();
    assert!(matches!(a.returned().await, Err(Error::NotReleased)));
    assert!(a.proxy.log(Requests::releases()).is_empty());
}

#[tokio::test]
async fn so_does_a_write_that_is_dropped_with_its_runtime() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let (hung, leadership) = (a.proxy.inject(map_writes(), Fault::Hang), a.leadership.clone());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move { put(leadership.client(), "map", "in flight").await });
    hung.struck(1).await;
    runtime.shutdown_background();
    a.stop().await.unwrap();
    assert!(a.proxy.log(Requests::releases())[0].at >= a.proxy.log(map_writes())[0].at + seconds(5));
}
