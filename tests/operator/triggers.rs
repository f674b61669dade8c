//! Each change gets its reconcile, and no more than that.

use std::{io, sync::Arc};

use futures::{StreamExt, TryStreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::runtime::{
    Controller, WatchStreamExt,
    controller::{Action, Config},
    reflector, watcher,
};
use kube_handover::{Reason, Warm};
use kube_handover_lab::{
    Fault, Injected, Proxy, Requests, eventually, in_time,
    scene::{LONG, Log, Scene},
    seconds, throughout,
};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{
    maps::{Form, Replica, maps, nothing, put, value},
    warm::paced,
};

/// Keeps the watches down. Once it is healed, the next finds its version expired, and lists with a pause between pages.
pub fn force_relist(proxy: &Proxy) -> Injected {
    let watches = || Requests::watches().path("/configmaps");
    let expired =
        r#"{"type":"ERROR","object":{"status":"Failure","message":"","reason":"Expired","code":410}}"#;
    let down = proxy.inject(watches(), Fault::Refuse(500));
    proxy.inject(watches().times(1), Fault::Impostor(200, expired));
    down
}

fn in_pages(scene: &Scene, name: &'static str) -> (Replica, Injected) {
    let plan = scene.candidate(name);
    let down = force_relist(&plan.proxy);
    plan.proxy.inject(Requests::reads().path("continue="), Fault::Delay(seconds(1) / 2));
    let controller =
        Controller::new(maps(plan.proxy.access().client()), watcher::Config::default().page_size(1));
    (Replica::of(plan, controller.store(), Warm::new(controller, 1), Form::OneContext, nothing), down)
}

#[tokio::test]
async fn after_a_relist_of_several_pages_a_leader_reconciles_the_new_and_the_changed_object() {
    let scene = Scene::new(LONG).await;
    for name in ["changed", "zzz"] {
        put(scene.namespace.client(), name, "old").await.unwrap();
    }
    let (a, down) = in_pages(&scene, "a");
    a.begins(2).await;
    for name in ["added", "changed"] {
        put(scene.namespace.client(), name, "new").await.unwrap();
    }
    down.heal();
    a.begins(5).await;
    throughout(seconds(2), "each is reconciled once", async || a.begun().len() == 5).await;
    let mut again = a.begun().split_off(2);
    again.sort();
    assert_eq!(again, ["added=new", "changed=new", "zzz=old"]);
}

#[tokio::test]
async fn a_standby_notes_them_too_even_if_its_cache_was_empty() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let (b, down) = in_pages(&scene, "b");
    down.struck(1).await;
    for name in ["added", "zzz"] {
        put(scene.namespace.client(), name, "new").await.unwrap();
    }
    down.heal();
    b.caches("added", "new").await;
    a.stop().await.unwrap();
    assert!(b.begins(2).await.contains(&"added=new".into()));
}

#[tokio::test]
async fn a_trigger_that_is_on_its_way_does_not_repeat_the_first_pass_and_a_later_one_is_kept() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "old").await.unwrap();
    let mut a = scene.candidate("a").lead().await;
    let ((permits, reconcile), (all, on)) = (paced(), mpsc::unbounded());
    let slow = |it: Controller<ConfigMap>| {
        Warm::new(it.with_config(Config::default().debounce(seconds(2))).reconcile_all_on(on), 1)
    };
    let b = Replica::with(scene.candidate("b"), slow, reconcile);
    b.candidate.reaches(Reason::HeldByOther).await;
    tokio::time::sleep(seconds(3)).await;
    put(scene.namespace.client(), "map", "new").await.unwrap();
    b.caches("map", "new").await;
    a.stop().await.unwrap();

    b.begins(1).await;
    permits.add_permits(1);
    throughout(seconds(3), "it is reconciled once", async || b.begun() == ["map=new"]).await;
    // This trigger names the very copy that has been reconciled.
    all.unbounded_send(()).unwrap();
    assert_eq!(b.begins(2).await, ["map=new"; 2]);
    permits.add_permits(1);
}

#[tokio::test]
async fn nor_does_a_debounced_trigger_repeat_a_change_that_had_to_wait_for_a_worker() {
    let (scene, (permits, reconcile)) = (Scene::new(LONG).await, paced());
    put(scene.namespace.client(), "map", "1").await.unwrap();
    let slow =
        |it: Controller<ConfigMap>| Warm::new(it.with_config(Config::default().debounce(seconds(2))), 1);
    let a = Replica::with(scene.candidate("a"), slow, reconcile);
    a.begins(1).await;
    put(scene.namespace.client(), "map", "2").await.unwrap();
    tokio::time::sleep(seconds(3)).await;
    put(scene.namespace.client(), "map", "3").await.unwrap();
    a.caches("map", "3").await;
    permits.add_permits(9);
    a.begins(2).await;
    throughout(seconds(3), "the last copy is reconciled once", async || a.begun() == ["map=1", "map=3"])
        .await;
}

#[tokio::test]
async fn what_the_applications_stream_filters_out_is_not_reconciled_after_a_relist_and_is_not_waited_for() {
    let scene = Scene::new(LONG).await;
    for name in ["mine", "other", "zzz"] {
        put(scene.namespace.client(), name, "old").await.unwrap();
    }
    let (mut a, plan) = (scene.candidate("a").lead().await, scene.candidate("b"));
    let (down, (store, writer)) = (force_relist(&plan.proxy), reflector::store());
    let events =
        watcher(maps(plan.proxy.access().client()), Default::default()).reflect(writer).applied_objects();
    let wanted = events.try_filter(|map| std::future::ready(map.name_any() == "mine" && value(map) == "old"));
    let b = Replica::of(
        plan,
        store.clone(),
        Warm::new(Controller::for_stream(wanted, store), 1),
        Form::OneContext,
        nothing,
    );
    down.struck(1).await;
    put(scene.namespace.client(), "other", "new").await.unwrap();
    down.heal();
    b.caches("other", "new").await;
    tokio::time::sleep(seconds(3)).await;
    put(scene.namespace.client(), "mine", "filtered").await.unwrap();
    a.stop().await.unwrap();
    b.begins(1).await;
    throughout(seconds(2), "nothing else is reconciled", async || b.begun() == ["mine=filtered"]).await;
}

#[tokio::test]
async fn a_deleted_object_is_reported_when_it_is_due() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "").await.unwrap();
    let a = Replica::start(scene.candidate("a"), 1, async |_, _| Err(io::Error::other("again")));
    a.begins(1).await;
    maps(scene.namespace.client()).delete("map", &Default::default()).await.unwrap();
    a.misses("map").await;
}

#[tokio::test]
async fn a_standby_has_no_span_of_a_reconcile_and_keeps_its_other_logs() {
    let (scene, log) = (Scene::new(LONG).await, Log::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().json().with_span_events(FmtSpan::NEW);
    let _logging = tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());
    let count = |text| log.lines().iter().filter(|line| line.to_string().contains(text)).count();
    let (mut a, plan) = (scene.candidate("a").lead().await, scene.candidate("b"));
    let api = maps(plan.proxy.access().client());
    let mapper = |_| {
        tracing::info!("mapped");
        None
    };
    let warm = Warm::new(
        Controller::new(api.clone(), Default::default()).watches(api, Default::default(), mapper),
        1,
    );
    let idle = async |_, _| Ok::<_, io::Error>(Action::await_change());
    let results =
        warm.stream(plan.election.leadership(), idle, |_, _, _| Action::await_change(), Arc::new(()));
    let first = tokio::spawn(results.boxed().into_future());
    let _b = plan.stand_by().await;
    put(scene.namespace.client(), "map", "").await.unwrap();
    eventually("the mapper logs", async || (count("mapped") > 0).then_some(())).await;
    throughout(seconds(1), "there is no such span", async || count("reconciling object") == 0).await;

    a.stop().await.unwrap();
    in_time("it is reconciled", first).await.unwrap().0.unwrap().unwrap();
    assert!(count("reconciling object") > 0);
}
