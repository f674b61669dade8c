//! A change during the first pass, however the term came about, and the span that it is reconciled in.

use std::{io, sync::Arc};

use futures::StreamExt;
use kube::runtime::{Controller, controller::Action};
use kube_handover::Warm;
use kube_handover_lab::{
    Requests, eventually,
    scene::{LONG, Log, Plan, Scene},
    seconds,
};

use crate::{
    maps::{Replica, maps, put},
    warm::{fill, paced},
};

const OBJECTS: usize = 40;

async fn a_change_passes_the_rest(scene: &Scene, plan: Plan<'_>) {
    fill(scene, OBJECTS).await;
    let (permits, reconcile) = paced();
    let mut a = Replica::start(plan, 1, reconcile);
    a.begins(1).await;
    // The oldest object, which the pass would come to last.
    put(scene.namespace.client(), "m0", "new").await.unwrap();
    a.caches("m0", "new").await;
    // Each round trip gives the controller a turn.
    let mut begun = 1;
    while !a.begun().contains(&"m0=new".into()) {
        a.candidate.leadership.term().await.unwrap().client().apiserver_version().await.unwrap();
        permits.add_permits(1);
        begun += 1;
        a.begins(begun).await;
    }
    assert!(begun <= 3, "{:?}", a.begun());
    permits.add_permits(2 * OBJECTS);
    a.begins(OBJECTS).await;
    a.candidate.stop().await.unwrap();
}

#[tokio::test]
async fn on_a_free_lease() {
    let scene = Scene::new(LONG).await;
    a_change_passes_the_rest(&scene, scene.candidate("a")).await;
}

#[tokio::test]
async fn with_the_election_switched_off() {
    let scene = Scene::new(LONG).await;
    a_change_passes_the_rest(&scene, scene.candidate("a").with(|it| it.enabled(false))).await;
}

#[tokio::test]
async fn a_reconcile_has_kubes_span_and_only_its_error_policy_reports_it() {
    let (scene, log) = (Scene::new(LONG).await, Log::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().json().flatten_event(true).with_writer(move || writer.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let plan = scene.candidate("a");
    let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
    let policy = |_, error: &io::Error, _| {
        tracing::warn!(%error);
        Action::requeue(seconds(1))
    };
    let fails = async |_, _| Err(io::Error::other("no disk"));
    let results = Warm::new(controller, 1).stream(plan.election.leadership(), fails, policy, Arc::new(()));
    tokio::spawn(results.for_each(async |_| ()));
    let mut a = plan.lead().await;
    put(scene.namespace.client(), "map", "new").await.unwrap();

    let reports = async || {
        let lines: Vec<_> =
            log.lines().into_iter().filter(|line| line.to_string().contains("no disk")).collect();
        (lines.len() >= 2).then_some(lines)
    };
    let lines = eventually("it has failed twice", reports).await;
    let reasons = lines[..2].iter().map(|line| line["span"]["object.reason"].as_str().unwrap());
    assert_eq!(reasons.collect::<Vec<_>>(), ["object updated", "error policy requested retry"]);
    assert!(lines[0]["span"]["object.ref"].as_str().unwrap().contains("/map."), "{}", lines[0]);
    a.stop().await.unwrap();
}

#[tokio::test]
async fn one_connection_is_kept_warm_for_all_controllers() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    for _ in 0..3 {
        let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
        let idle = async |_, _| Ok::<_, io::Error>(Action::await_change());
        let policy = |_, _: &_, _| Action::await_change();
        let results = Warm::new(controller, 1).stream(plan.election.leadership(), idle, policy, Arc::new(()));
        tokio::spawn(results.for_each(async |_| ()));
    }
    let mut a = plan.lead().await;
    a.proxy.succeeded(Requests::all().path("/version")).await;
    assert_eq!(a.proxy.log(Requests::all().path("/version")).len(), 1);
    a.stop().await.unwrap();
}
