//! kube's `Controller` on warm standby.

use std::{
    collections::BTreeSet,
    future::pending,
    io,
    sync::{Arc, mpsc},
};

use kube_handover::{Error, Reason, Term, Warm};
use kube_handover_lab::{
    Fault, Requests, eventually,
    scene::{LEASE, LONG, Scene, enter},
    seconds, throughout,
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::maps::{Replica, map_lists, maps, nothing, put};

pub async fn fill(scene: &Scene, count: usize) {
    for index in 0..count {
        put(scene.namespace.client(), &format!("m{index}"), "old").await.unwrap();
    }
}

/// A reconciler that ends once for each permit.
pub fn paced()
-> (Arc<Semaphore>, impl Fn(String, Term) -> futures::future::BoxFuture<'static, io::Result<()>>) {
    let permits = Arc::new(Semaphore::new(0));
    (permits.clone(), move |_, _| {
        let permit = permits.clone().acquire_owned();
        Box::pin(async move { permit.await.map(|permit| permit.forget()).map_err(io::Error::other) })
    })
}

/// It skips the panic hook, whose backtrace would block the test's one thread for seconds.
pub async fn panics(_: String, _: Term) -> io::Result<()> {
    std::panic::resume_unwind(Box::new("no disk"))
}

/// A standby's controller says nothing about what it has seen, so this gives it time after its cache.
async fn stays_idle(replica: &Replica) {
    replica.candidate.reaches(Reason::HeldByOther).await;
    throughout(seconds(1), "the standby reconciles nothing", async || replica.begun().is_empty()).await;
}

#[tokio::test]
async fn a_standby_keeps_its_cache_current_and_on_winning_reconciles_everything_without_a_list() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 3).await;
    let mut a = scene.candidate("a").lead().await;
    let b = Replica::start(scene.candidate("b"), 2, nothing);
    b.caches("m2", "old").await;
    maps(scene.namespace.client()).delete("m0", &Default::default()).await.unwrap();
    put(scene.namespace.client(), "m1", "new").await.unwrap();
    put(scene.namespace.client(), "m3", "new").await.unwrap();
    b.caches("m3", "new").await;
    stays_idle(&b).await;

    a.stop().await.unwrap();
    b.begins(3).await;
    throughout(seconds(1), "each is reconciled once", async || b.begun().len() == 3).await;
    assert_eq!(BTreeSet::from_iter(b.begun()), ["m1=new", "m2=old", "m3=new"].map(String::from).into());
    assert_eq!(b.candidate.proxy.log(map_lists()).len(), 1);
    assert_eq!(b.candidate.proxy.log(Requests::watches().path("/configmaps")).len(), 1);
}

#[tokio::test]
async fn the_release_waits_for_every_reconcile_in_flight_and_no_other_begins() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 6).await;
    let (permits, reconcile) = paced();
    let mut a =
        Replica::with(scene.candidate("a"), |it| Warm::new(it, 2).reconcile_while_draining(false), reconcile);
    a.begins(2).await;
    let b = Replica::start(scene.candidate("b"), 2, nothing);
    stays_idle(&b).await;

    a.candidate.shutdown.cancel();
    a.candidate.reaches(Reason::Draining).await;
    permits.add_permits(1);
    stays_idle(&b).await;
    assert!(a.candidate.proxy.log(Requests::releases()).is_empty());
    permits.add_permits(1);
    a.candidate.returned().await.unwrap();
    b.begins(6).await;
    assert_eq!(a.begun().len(), 2);
}

#[tokio::test]
async fn a_loss_cancels_the_reconciles_and_a_second_term_reconciles_everything_again() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let judge = scene.judge.clone();
    let a = Replica::start(scene.candidate("a"), 1, move |_, term| {
        let shift = enter(&judge, &term);
        async move {
            let _shift = shift;
            pending().await
        }
    });
    scene.judge.started(1).await;
    let taken = serde_json::json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": 2 } });
    scene.namespace.patch_lease(LEASE, taken).await;
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "a"]);
    assert_eq!(a.candidate.leadership.stats().ended_terms().collect::<Vec<_>>(), [(Reason::LeaseTaken, 1)]);
    assert_eq!(a.candidate.proxy.log(map_lists()).len(), 1);
    // The term is lost, so that the test can end without waiting for a drain.
    scene.namespace.patch_lease(LEASE, serde_json::json!({ "spec": { "holderIdentity": "other" } })).await;
    scene.judge.idle().await;
}

#[tokio::test]
async fn the_last_change_comes_first_and_a_new_one_does_not_wait_for_the_sweep() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 30).await;
    let mut a = scene.candidate("a").lead().await;
    let (permits, reconcile) = paced();
    let b = Replica::start(scene.candidate("b"), 1, reconcile);
    stays_idle(&b).await;
    put(scene.namespace.client(), "m17", "in the gap").await.unwrap();
    b.caches("m17", "in the gap").await;
    stays_idle(&b).await;

    a.stop().await.unwrap();
    b.begins(1).await;
    put(scene.namespace.client(), "late", "new").await.unwrap();
    b.caches("late", "new").await;
    throughout(seconds(1), "one worker means one reconcile", async || b.begun().len() == 1).await;
    permits.add_permits(100);
    let order = b.begins(31).await;
    assert_eq!(order[..2], ["m17=in the gap", "late=new"]);
    assert_eq!(BTreeSet::from_iter(order).len(), 31);
}

#[tokio::test]
async fn an_error_goes_to_the_error_policy_and_leaves_the_term_alone() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let mut a = Replica::start(scene.candidate("a"), 1, async |_, _| Err(io::Error::other("not yet")));
    a.begins(3).await;
    let stats = a.candidate.leadership.stats();
    assert_eq!(stats.gaps().count(), 1);
    assert!(stats.problems().any(|(reason, count)| reason == Reason::ReconcileFailed && count >= 2));
    a.candidate.stop().await.unwrap();
}

#[tokio::test]
async fn a_reconcile_that_panics_reaches_the_caller_after_the_release() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let mut a = Replica::start(scene.candidate("a"), 1, panics);
    let error = a.candidate.returned().await.unwrap_err();
    assert!(matches!(&error, Error::Panicked(message) if message == "no disk"), "{error:?}");
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn candidates_whose_reconciles_all_panic_report_each_and_back_off() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let ((report, reports), began) = (mpsc::channel(), std::time::Instant::now());
    let mut replicas = ["a", "b"].map(|name| {
        let report = report.clone();
        let on_failure = move |error: &Error| report.send(error.to_string()).unwrap();
        let plan = scene.candidate(name).with(|election| election.on_failure(on_failure));
        Replica::start(plan, 1, panics)
    });
    // Each pauses for one second, and then for two.
    replicas[0].begins(3).await;
    assert!(began.elapsed() >= seconds(3));
    for replica in &mut replicas {
        replica.candidate.stop().await.unwrap();
    }
    let begun = replicas.iter().map(|replica| replica.begun().len()).sum::<usize>();
    assert_eq!(reports.try_iter().filter(|report| report.contains("no disk")).count(), begun);
}

#[tokio::test]
async fn a_candidate_that_cannot_fill_its_cache_says_why_and_does_not_stand() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let plan = scene.candidate("a");
    let (probes, refusal) =
        (plan.election.probes(), plan.proxy.inject(Requests::all().path("/configmaps"), Fault::Refuse(403)));
    let a = Replica::start(plan, 1, nothing);
    a.candidate.log.line("watch_failed").await;
    let said = async || {
        probes.readiness().to_string().contains("[-] ConfigMap: the cache is not synced").then_some(())
    };
    eventually("readiness names the cache", said).await;
    a.candidate.reaches(Reason::NotReady).await;
    assert_eq!(scene.holder().await, None);

    refusal.heal();
    a.begins(1).await;
    assert!(probes.readiness().is_ok());
}

#[tokio::test]
async fn a_leader_whose_controller_has_ended_releases() {
    let (scene, stop) = (Scene::new(LONG).await, CancellationToken::new());
    fill(&scene, 1).await;
    let stopped = stop.clone().cancelled_owned();
    let mut a =
        Replica::with(scene.candidate("a"), |it| Warm::new(it.graceful_shutdown_on(stopped), 1), nothing);
    a.begins(1).await;
    stop.cancel();
    a.candidate.returned().await.unwrap();
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn zero_workers_mean_no_limit() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 20).await;
    let (permits, reconcile) = paced();
    let mut a = Replica::start(scene.candidate("a"), 0, reconcile);
    a.begins(20).await;
    permits.add_permits(20);
    a.candidate.stop().await.unwrap();
}
