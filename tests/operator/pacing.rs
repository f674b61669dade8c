//! A first pass that is spread over a window.

use std::{collections::BTreeSet, time::Instant};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Resource, api::ObjectMeta};
use kube_handover::{Reason, Warm};
use kube_handover_lab::{
    Fault, Requests, eventually,
    scene::{LONG, Plan, Scene},
    seconds, throughout,
};

use crate::{
    maps::{Replica, maps, nothing, put},
    warm::fill,
};

/// One object has its turn at once, and the next in an hour.
fn glacial(plan: Plan) -> Replica {
    Replica::with(plan, |it| Warm::new(it, 4).spread_first_pass(seconds(3600 * 20)), nothing)
}

/// Objects that the last leader has had its chance at.
async fn settled(scene: &Scene) {
    fill(scene, 20).await;
    tokio::time::sleep(seconds(3)).await;
}

async fn reconciles_only(replica: &Replica, changes: &[&str]) {
    let has_all = async || changes.iter().all(|it| replica.begun().contains(&(*it).into())).then_some(());
    eventually("the changes are reconciled", has_all).await;
    throughout(seconds(1), "the pass waits", async || {
        BTreeSet::from_iter(replica.begun()).len() <= changes.len() + 1
    })
    .await;
}

#[tokio::test]
async fn the_pass_takes_its_window_and_reaches_every_object() {
    let scene = Scene::new(LONG).await;
    settled(&scene).await;
    let began = Instant::now();
    let a = Replica::with(scene.candidate("a"), |it| Warm::new(it, 4).spread_first_pass(seconds(4)), nothing);
    a.begins(20).await;
    assert!(began.elapsed() >= seconds(4) * 18 / 20);
}

#[tokio::test]
async fn changes_go_first_also_those_of_the_last_leaders_drain() {
    let scene = Scene::new(LONG).await;
    settled(&scene).await;
    let mut a = scene.candidate("a").lead().await;
    let b = glacial(scene.candidate("b"));
    b.candidate.reaches(Reason::HeldByOther).await;
    let job = a.leadership.term().await.unwrap();
    a.shutdown.cancel();
    job.stopping().await;
    for name in ["m1", "m2", "m3"] {
        put(scene.namespace.client(), name, "left").await.unwrap();
    }
    tokio::time::sleep(seconds(3)).await;
    drop(job);
    a.returned().await.unwrap();
    reconciles_only(&b, &["m1=left", "m2=left", "m3=left"]).await;
    put(scene.namespace.client(), "m0", "new").await.unwrap();
    reconciles_only(&b, &["m1=left", "m2=left", "m3=left", "m0=new"]).await;
}

#[tokio::test]
async fn so_do_those_made_while_no_replica_ran() {
    let scene = Scene::new(LONG).await;
    settled(&scene).await;
    scene.candidate("a").lead().await.stop().await.unwrap();
    for name in ["m1", "m2", "m3"] {
        put(scene.namespace.client(), name, "left").await.unwrap();
    }
    tokio::time::sleep(seconds(3)).await;
    reconciles_only(&glacial(scene.candidate("b")), &["m1=left", "m2=left", "m3=left"]).await;
}

#[tokio::test]
async fn the_first_list_of_the_owned_objects_does_not_undo_it() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 20).await;
    let secrets = Api::<Secret>::default_namespaced(scene.namespace.client());
    for owner in maps(scene.namespace.client()).list(&Default::default()).await.unwrap() {
        let owner_references = Some(Vec::from_iter(owner.controller_owner_ref(&())));
        let metadata = ObjectMeta { name: owner.metadata.name, owner_references, ..Default::default() };
        secrets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.unwrap();
    }
    tokio::time::sleep(seconds(3)).await;
    let plan = scene.candidate("a");
    plan.proxy.inject(Requests::reads().path("/secrets"), Fault::Delay(seconds(1) / 2));
    let owned = Api::<Secret>::default_namespaced(plan.proxy.access().client());
    let warm = |it: kube::runtime::Controller<_>| {
        Warm::new(it.owns(owned, Default::default()), 4).spread_first_pass(seconds(3600))
    };
    let a = Replica::with(plan, warm, nothing);
    a.candidate.proxy.succeeded(Requests::watches().path("/secrets")).await;
    a.begins(1).await;
    reconciles_only(&a, &[]).await;
}
