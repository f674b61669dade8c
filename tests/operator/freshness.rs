//! A successor never acts on a copy from before its term.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::Role};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch},
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use kube_handover::{Election, Reason, Warm};
use kube_handover_lab::{
    Cluster, Fault, Logged, Proxy, Requests, eventually, in_time,
    scene::{Candidate, LONG, Scene, enter},
    seconds, throughout,
};
use serde_json::json;

use crate::{
    maps::{Form, Replica, map, map_reads, maps, nothing, put, value},
    warm::fill,
};

/// A standby whose controller watches through a proxy of its own, so that its Lease is not held up with it.
async fn standby(scene: &Scene, config: watcher::Config, optional: bool) -> (Replica, Proxy) {
    let watched = Proxy::start_plain(scene.namespace.admin());
    let controller = Controller::new(maps(watched.access().client()), config);
    let (store, warm) = (controller.store(), Warm::new(controller, 4).optional(optional));
    let replica = Replica::of(scene.candidate("b"), store, warm, Form::PerTerm, nothing);
    replica.candidate.reaches(Reason::HeldByOther).await;
    watched.succeeded(Requests::watches()).await;
    (replica, watched)
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

fn reads_in_term(replica: &Replica) -> usize {
    let proxy = &replica.candidate.proxy;
    proxy.log(map_reads().since(proxy.log(Requests::claims("b"))[0].at)).len()
}

#[tokio::test]
async fn behind_a_silent_watch_only_what_is_current_is_reconciled_until_the_cache_has_the_rest() {
    let scene = Scene::new(LONG).await;
    let (client, names) =
        (scene.namespace.client(), ["changed", "deleted", "recreated", "same", "unlabelled"]);
    for name in names {
        put(client.clone(), name, "old").await.unwrap();
    }
    let mut a = scene.candidate("a").lead().await;
    let (b, watched) = standby(&scene, watcher::Config::default().labels("!ignored"), false).await;
    watched.silence_watches();
    put(client.clone(), "changed", "first").await.unwrap();
    put(client.clone(), "changed", "last").await.unwrap();
    for name in ["deleted", "recreated"] {
        maps(client.clone()).delete(name, &Default::default()).await.unwrap();
    }
    put(client.clone(), "recreated", "first").await.unwrap();
    put(client.clone(), "recreated", "last").await.unwrap();
    let label = Patch::Merge(json!({ "metadata": { "labels": { "ignored": "" } } }));
    maps(client).patch("unlabelled", &Default::default(), &label).await.unwrap();

    a.stop().await.unwrap();
    assert_eq!(b.begins(1).await, ["same=old"]);
    eventually("each is read", async || (reads_in_term(&b) == names.len()).then_some(())).await;
    // The old events now arrive one by one, as triggers in the term.
    watched.delay_events(seconds(1) / 10);
    watched.close_connections();
    b.begins(3).await;
    throughout(seconds(2), "there is no other reconcile", async || b.begun().len() == 3).await;
    assert_eq!(sorted(b.begun()), ["changed=last", "recreated=last", "same=old"]);
    assert_eq!(reads_in_term(&b), names.len());
}

#[tokio::test]
async fn a_cache_that_stays_behind_ends_the_term_and_another_candidate_leads() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "old").await.unwrap();
    let mut a = scene.candidate("a").lead().await;
    let (b, watched) = standby(&scene, Default::default(), false).await;
    watched.silence_watches();
    put(scene.namespace.client(), "map", "new").await.unwrap();
    a.stop().await.unwrap();
    b.candidate.reaches(Reason::Leading).await;

    let c = Replica::start(scene.candidate("c"), 1, nothing);
    assert_eq!(c.begins(1).await, ["map=new"]);
    let line = b.candidate.log.line("cache_stale").await;
    assert!(line["message"].as_str().unwrap().contains("/map is not reconciled"), "{line}");
    b.candidate.reaches(Reason::HeldByOther).await;
    assert_eq!(b.candidate.leadership.stats().ended_terms().next().unwrap().0, Reason::CacheStale);
    assert!(b.begun().is_empty());
}

#[tokio::test]
async fn an_optional_controller_that_stays_behind_says_so_and_ends_no_term() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "old").await.unwrap();
    let mut a = scene.candidate("a").lead().await;
    let (b, watched) = standby(&scene, Default::default(), true).await;
    watched.silence_watches();
    put(scene.namespace.client(), "map", "new").await.unwrap();
    a.stop().await.unwrap();
    b.candidate.log.line("cache_stale").await;
    watched.close_connections();
    assert_eq!(b.begins(1).await, ["map=new"]);
    assert_eq!(b.candidate.leadership.stats().ended_terms().count(), 0);
}

#[tokio::test]
async fn the_reads_end_once_the_cache_has_shown_a_later_change() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 30).await;
    let mut a = scene.candidate("a").lead().await;
    let (permits, reconcile) = crate::warm::paced();
    let b = Replica::start(scene.candidate("b"), 1, reconcile);
    b.candidate.reaches(Reason::HeldByOther).await;
    a.stop().await.unwrap();
    b.begins(1).await;
    put(scene.namespace.client(), "later", "").await.unwrap();
    b.caches("later", "").await;
    permits.add_permits(1);
    b.begins(2).await;
    throughout(seconds(1), "one worker means one reconcile", async || b.begun().len() == 2).await;
    permits.add_permits(99);
    b.begins(31).await;
    assert!((1..=2).contains(&reads_in_term(&b)), "{}", reads_in_term(&b));
}

#[tokio::test]
async fn on_a_quiet_kind_the_reads_are_of_one_version_until_that_is_compacted() {
    let (scene, cluster) = (Scene::new(LONG).await, Cluster::start().await);
    let quiet = cluster.namespace().await;
    for index in 0..10 {
        put(quiet.client(), &format!("m{index}"), "").await.unwrap();
    }
    let (mut a, watched) = (scene.candidate("a").lead().await, Proxy::start_plain(quiet.admin()));
    let controller = Controller::new(maps(watched.access().client()), Default::default());
    let (store, warm) = (controller.store(), Warm::new(controller, 1).cluster(watched.access().client()));
    let b = Replica::of(scene.candidate("b"), store, warm, Form::OneContext, nothing);
    b.candidate.reaches(Reason::HeldByOther).await;
    // etcd moves on, and the API server's cache of this kind does not.
    cluster.namespace().await;
    let handover = std::time::Instant::now();
    watched.inject(map_reads().path("resourceVersion=").times(1), Fault::Refuse(410));
    a.stop().await.unwrap();
    b.begins(10).await;
    let exact = watched.log(map_reads().since(handover).path("Exact").filter(Logged::was_applied));
    assert!(exact.len() >= 7, "{exact:?}");
    assert!(watched.log(map_reads().since(handover).filter(Logged::was_applied)).len() <= 11);
}

#[tokio::test]
async fn a_read_that_fails_is_tried_again_and_needs_only_the_rights_of_a_watcher() {
    let scene = Scene::new(LONG).await;
    // Such a name is text in a selector.
    let metadata = ObjectMeta { name: Some(r"a,b=c\d".into()), ..Default::default() };
    let roles = Api::<Role>::default_namespaced(scene.namespace.client());
    roles.create(&Default::default(), &Role { metadata, rules: None }).await.unwrap();
    let user = scene.namespace.user(&[]).await;
    user.set_rights("rbac.authorization.k8s.io", "roles", &["list", "watch"]).await;
    let (mut a, watched) = (scene.candidate("a").lead().await, Proxy::start(user.access()));

    let (plan, client) = (scene.candidate("b"), watched.access().client());
    let selected = watcher::Config::default().fields(r"metadata.name=a\,b\=c\\d");
    let warm = Warm::new(Controller::<Role>::new(Api::default_namespaced(client.clone()), selected), 1);
    let idle = async |_, _| Ok::<_, kube::Error>(Action::await_change());
    let results = warm.cluster(client).stream(
        plan.election.leadership(),
        idle,
        |_, _, _| Action::await_change(),
        Arc::new(()),
    );
    let first = tokio::spawn(results.filter_map(async |result| result.ok()).boxed().into_future());
    let _b = plan.stand_by().await;
    let failing = watched.inject(Requests::reads().times(2), Fault::Refuse(500));
    a.stop().await.unwrap();
    assert_eq!(in_time("it is reconciled", first).await.unwrap().0.unwrap().0.name, r"a,b=c\d");
    assert_eq!(failing.hits(), 2);
}

#[tokio::test]
async fn a_controller_of_another_cluster_is_not_ready_until_it_says_where_to_read() {
    let (scene, other) = (Scene::new(LONG).await, Cluster::start().await);
    let client = other.admin().client();
    maps(client.clone()).create(&Default::default(), &map("far", "away")).await.unwrap();
    let start = |name, tell: fn(Warm<ConfigMap>, kube::Client) -> Warm<ConfigMap>| {
        let only = watcher::Config::default().fields("metadata.name=far");
        let (plan, controller) = (scene.candidate(name), Controller::new(maps(client.clone()), only));
        let (probes, store) = (plan.election.probes(), controller.store());
        (
            Replica::of(
                plan,
                store,
                tell(Warm::new(controller, 1), client.clone()),
                Form::OneContext,
                nothing,
            ),
            probes,
        )
    };
    let (a, probes) = start("a", |warm, _| warm);
    let says =
        async || probes.readiness().to_string().contains("give its client to Warm::cluster").then_some(());
    eventually("readiness names the remedy", says).await;
    assert!(!probes.readiness().is_ok() && a.begun().is_empty());
    assert_eq!(scene.holder().await, None);

    let (b, _) = start("b", Warm::cluster);
    assert_eq!(b.begins(1).await, ["far=away"]);
}

/// Its work begins with what a second cache has, which watches through the proxy.
async fn reader_of_another_cache(
    scene: &Scene,
) -> (Candidate, Proxy, tokio::sync::mpsc::UnboundedReceiver<Vec<String>>) {
    let watched = Proxy::start_plain(scene.namespace.admin());
    let (api, config) =
        (maps(watched.access().client()), watcher::Config::default().labels("!ignored").page_size(1));
    let (store, writer) = reflector::store();
    tokio::spawn(
        watcher(api.clone(), config.clone()).default_backoff().reflect(writer).for_each(async |_| ()),
    );
    let (seen, first_sights) = tokio::sync::mpsc::unbounded_channel();
    let plan =
        scene.candidate("b").with(|election: Election| election.cache("maps", store.clone(), api, config));
    let b = plan.run(move |judge, term| {
        let state = store.state().iter().map(|map| format!("{}={}", map.name_any(), value(map))).collect();
        seen.send(sorted(state)).unwrap();
        async move {
            let _shift = enter(&judge, &term);
            term.stopping().await;
        }
    });
    b.reaches(Reason::HeldByOther).await;
    watched.succeeded(Requests::watches()).await;
    (b, watched, first_sights)
}

#[tokio::test]
async fn the_work_waits_until_another_cache_has_every_change_and_deletion() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 3).await;
    let mut a = scene.candidate("a").lead().await;
    let (_b, watched, mut first_sights) = reader_of_another_cache(&scene).await;
    watched.delay_events(seconds(1));
    put(scene.namespace.client(), "m1", "new").await.unwrap();
    put(scene.namespace.client(), "m3", "new").await.unwrap();
    maps(scene.namespace.client()).delete("m0", &Default::default()).await.unwrap();
    a.stop().await.unwrap();
    assert_eq!(
        in_time("the work begins", first_sights.recv()).await.unwrap(),
        ["m1=new", "m2=old", "m3=new"]
    );
}

#[tokio::test]
async fn another_cache_that_stays_behind_ends_the_term_before_any_work() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let mut a = scene.candidate("a").lead().await;
    let (b, watched, mut first_sights) = reader_of_another_cache(&scene).await;
    watched.silence_watches();
    put(scene.namespace.client(), "unseen", "").await.unwrap();
    a.stop().await.unwrap();
    let line = b.log.line("cache_stale").await;
    assert!(line["message"].as_str().unwrap().contains("/unseen"), "{line}");
    b.proxy.succeeded(Requests::releases()).await;
    assert!(first_sights.try_recv().is_err() && !b.has_returned());
}
