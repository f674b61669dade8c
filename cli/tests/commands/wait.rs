//! `wait`.

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Requests, Work, commands::*};
use serde_json::json;

#[tokio::test]
async fn it_waits_for_the_revision_and_its_timeout_names_the_one_that_it_saw() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut for_new = Process::spawn(&mut handover(namespace.admin(), "wait app --revision=v2 --timeout=5m"));
    let mut old = leader(namespace.admin(), &judge, Work::Prompt, "--revision=v1").await;
    let _new = standby(namespace.admin(), &judge, "--revision=v2").await;

    assert_contains(
        &exits(0, &mut handover(namespace.admin(), "wait app")).await.stdout(),
        &["first_", "v1"],
    );
    fails_with(
        &mut handover(namespace.admin(), "wait app --revision=v2 --timeout=1s"),
        &["at revision \"v1\", not \"v2\""],
    )
    .await;
    assert!(for_new.is_running());
    old.terminate().await;
    assert!(for_new.exited().await.success());
    assert_contains(&for_new.stdout(), &["second_"]);
}

#[tokio::test]
async fn a_record_without_a_renewal_is_not_enough() {
    let namespace = Namespace::new().await;
    fails_with(&mut handover(namespace.admin(), "wait app --timeout=0"), &["no leader", "does not exist"])
        .await;
    namespace.create_lease(LEASE, held_by("dead", 180)).await;
    let proxy = Proxy::start(namespace.admin());
    let label = async {
        proxy.succeeded(Requests::watches()).await;
        namespace.patch_lease(LEASE, json!({ "metadata": { "labels": { "a": "b" } } })).await;
    };
    let mut wait = handover(proxy.access(), "wait app --timeout=3s");
    tokio::join!(label, fails_with(&mut wait, &["dead", "no renewal was seen"]));
}

#[tokio::test]
async fn it_outlasts_a_dead_watch_and_sees_any_electors_renewal() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("go-operator", 180)).await;
    let proxy = Proxy::start(namespace.admin());
    let mut wait = Process::spawn(&mut handover(proxy.access(), "wait app"));
    proxy.succeeded(Requests::watches()).await;
    proxy.silence_watches();
    namespace.patch_lease(LEASE, json!({ "spec": { "renewTime": stamp(0) } })).await;
    assert!(wait.exited().await.success());
}
