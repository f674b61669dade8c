//! Nothing that the application does to its own runtime or client holds up a renewal.

use std::time::Duration;

use kube::Api;
use kube_handover::Election;
use kube_handover_lab::{
    Fault, Requests, in_time,
    scene::{Candidate, LONG, SHORT, Scene, timed},
    seconds,
};
use tokio::task::JoinSet;

const LONGER_THAN_THE_LEASE: Duration = seconds(SHORT.lease.as_secs() + 2);

fn still_has_its_first_term(scene: &Scene, leader: &Candidate) {
    assert_eq!(
        leader.leadership.status().token().map(|token| token.get()),
        Some(scene.judge.starts()[0].token)
    );
    assert_eq!(scene.workers(), ["a"]);
}

#[tokio::test]
async fn a_blocked_runtime() {
    let scene = Scene::new(SHORT).await;
    let a = scene.candidate("a").lead().await;
    let _b = scene.candidate("b").stand_by().await;
    std::thread::sleep(LONGER_THAN_THE_LEASE);
    still_has_its_first_term(&scene, &a);
}

#[tokio::test]
async fn a_client_with_a_thousand_requests_queued() {
    let scene = Scene::new(SHORT).await;
    let a = scene.candidate("a").lead().await;
    // One request at a time, each held for 200 ms, is five a second.
    let served =
        a.proxy.inject(Requests::all().path("/configmaps"), Fault::Delay(Duration::from_millis(200)));
    let maps = Api::<k8s_openapi::api::core::v1::ConfigMap>::default_namespaced(a.proxy.access().client());
    let (maps, mut flood) = (std::sync::Arc::new(tokio::sync::Mutex::new(maps)), JoinSet::new());
    for _ in 0..1000 {
        let maps = maps.clone();
        flood.spawn(async move { maps.lock().await.get_opt("absent").await });
    }
    tokio::time::sleep(LONGER_THAN_THE_LEASE).await;
    assert!((1..100).contains(&served.hits()));
    still_has_its_first_term(&scene, &a);
}

#[tokio::test]
async fn one_process_holds_several_leases_and_each_ends_by_itself() {
    let scene = Scene::new(LONG).await;
    let (mut elections, mut handles) = (JoinSet::new(), Vec::new());
    for name in ["one", "two", "three"] {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let election =
            Election::new(scene.namespace.admin().config(), name).identity("a").shutdown_on(stopped);
        handles.push((election.leadership(), stop));
        elections.spawn(timed(election, LONG).serve());
    }
    for (leadership, _) in &handles {
        assert!(in_time("it leads", leadership.term()).await.is_some());
    }
    drop(handles.remove(1));
    in_time("one ends", elections.join_next()).await.unwrap().unwrap().unwrap();
    assert!(handles.iter().all(|(leadership, _)| leadership.status().is_leader()));
    for (name, held) in [("one", true), ("two", false), ("three", true)] {
        assert_eq!(scene.namespace.holder(name).await.is_some(), held);
    }
}
