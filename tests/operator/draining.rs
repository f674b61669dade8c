//! Reconciles and jobs that begin while the release waits for a slow one.

use std::{io, sync::Arc, time::Duration};

use futures::FutureExt;
use kube_handover::{Election, Leadership, Reason, Term, Warm};
use kube_handover_lab::{
    Requests, eventually, in_time,
    scene::{LEASE, LONG, Plan, Scene},
    seconds,
};
use tokio::sync::Semaphore;

use crate::{
    maps::{Replica, maps, nothing, put},
    warm::{fill, paced},
};

const QUICK: Duration = Duration::from_millis(10);

/// Its reconciles are over at once, but those of objects called `slow...` need a permit.
fn replica(plan: Plan, workers: u16) -> (Replica, Arc<Semaphore>) {
    let (permits, slow) = paced();
    let reconcile = move |name: String, term| match name.starts_with("slow") {
        true => slow(name, term),
        false => nothing(name, term).boxed(),
    };
    (Replica::with(plan, |it| Warm::new(it, workers), reconcile), permits)
}

async fn begins(replica: &Replica, reconcile: &str) {
    eventually(reconcile, async || replica.begun().contains(&reconcile.into()).then_some(())).await;
}

async fn change(scene: &Scene, replica: &Replica, name: &str, value: &str) {
    put(scene.namespace.client(), name, value).await.unwrap();
    begins(replica, &format!("{name}={value}")).await;
}

async fn drains(replica: &Replica) {
    replica.candidate.shutdown.cancel();
    replica.candidate.reaches(Reason::Draining).await;
}

fn admits_a_job(leadership: &Leadership) -> bool {
    leadership.term_for(QUICK).now_or_never().flatten().is_some()
}

async fn admits_no_more(leadership: &Leadership) {
    eventually("no job is admitted", async || (!admits_a_job(leadership)).then_some(())).await;
}

#[tokio::test]
async fn quick_and_new_objects_are_reconciled_during_a_drain_and_a_slow_one_is_left_to_the_successor() {
    let scene = Scene::new(LONG).await;
    let (mut a, permits) = replica(scene.candidate("a"), 4);
    change(&scene, &a, "quick", "1").await;
    // It is slow once, between two reconciles that are not.
    for (value, takes) in [("1", Duration::ZERO), ("2", Duration::from_millis(600)), ("3", Duration::ZERO)] {
        permits.add_permits(usize::from(takes.is_zero()));
        change(&scene, &a, "slow-once", value).await;
        tokio::time::sleep(takes).await;
        permits.add_permits(usize::from(!takes.is_zero()));
    }
    change(&scene, &a, "slow", "1").await;
    let b = Replica::start(scene.candidate("b"), 1, nothing);
    b.candidate.reaches(Reason::HeldByOther).await;

    drains(&a).await;
    put(scene.namespace.client(), "slow-once", "4").await.unwrap();
    change(&scene, &a, "quick", "2").await;
    change(&scene, &a, "new", "1").await;
    assert!(b.begun().is_empty() && a.candidate.proxy.log(Requests::releases()).is_empty());
    permits.add_permits(1);
    a.candidate.returned().await.unwrap();
    begins(&b, "slow-once=4").await;
    assert!(!a.begun().contains(&"slow-once=4".into()));
}

#[tokio::test]
async fn a_latecomer_can_write_and_holds_the_release_back_but_lets_no_other_in() {
    let (scene, (permits, wait)) = (Scene::new(LONG).await, paced());
    let (plan, (wrote, written)) = (scene.candidate("a"), std::sync::mpsc::channel());
    let client = plan.election.leadership().client();
    let reconcile = move |name: String, term: Term| {
        let (late, waiting) = (term.end_reason().is_some(), wait(name.clone(), term));
        let (client, wrote) = (client.clone(), wrote.clone());
        async move {
            if late {
                waiting.await?;
                maps(client).delete(&name, &Default::default()).await.map_err(io::Error::other)?;
                wrote.send(name).unwrap();
            }
            Ok(())
        }
    };
    let mut a = Replica::with(plan, |it| Warm::new(it, 4), reconcile);
    change(&scene, &a, "first", "1").await;
    change(&scene, &a, "second", "1").await;
    // The drain is not the controller's own.
    let job = a.candidate.leadership.term().await.unwrap();
    drains(&a).await;
    change(&scene, &a, "first", "2").await;
    drop(job);

    assert!(!admits_a_job(&a.candidate.leadership));
    put(scene.namespace.client(), "second", "2").await.unwrap();
    a.caches("second", "2").await;
    a.candidate.renews().await;
    assert!(a.candidate.proxy.log(Requests::releases()).is_empty());
    permits.add_permits(9);
    a.candidate.returned().await.unwrap();
    assert_eq!(Vec::from_iter(written.try_iter()), ["first"]);
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn a_lease_that_is_deleted_during_the_drain_starts_nothing_new() {
    let scene = Scene::new(LONG).await;
    let (mut a, permits) = replica(scene.candidate("a"), 4);
    change(&scene, &a, "quick", "1").await;
    change(&scene, &a, "slow", "1").await;
    drains(&a).await;
    change(&scene, &a, "quick", "2").await;

    scene.namespace.delete_lease(LEASE).await;
    admits_no_more(&a.candidate.leadership).await;
    put(scene.namespace.client(), "quick", "3").await.unwrap();
    a.caches("quick", "3").await;
    a.candidate.renews().await;
    permits.add_permits(1);
    a.candidate.returned().await.unwrap();
    assert_eq!(a.begun(), ["quick=1", "slow=1", "quick=2"]);
}

#[tokio::test]
async fn slow_objects_in_the_first_pass_leave_workers_for_changes() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    for name in ["slow-1", "slow-2", "slow-3", "slow-4"] {
        put(scene.namespace.client(), name, "").await.unwrap();
    }
    let (mut a, permits) = replica(scene.candidate("a"), 4);
    let slow = || a.begun().iter().filter(|it| it.starts_with("slow")).count();
    eventually("the pass is stuck", async || (slow() >= 2).then_some(())).await;
    change(&scene, &a, "m0", "new").await;
    change(&scene, &a, "m1", "new").await;
    assert_eq!(slow(), 2);
    permits.add_permits(4);
    eventually("the pass is complete", async || (slow() == 4).then_some(())).await;
    a.candidate.stop().await.unwrap();
}

#[tokio::test]
async fn what_a_drain_has_left_is_reconciled_in_the_same_replicas_next_term() {
    let scene = Scene::new(LONG).await;
    let (mut a, permits) = replica(scene.candidate("a"), 4);
    change(&scene, &a, "slow", "1").await;
    a.candidate.leadership.step_down();
    a.candidate.reaches(Reason::Draining).await;
    put(scene.namespace.client(), "slow", "2").await.unwrap();
    a.caches("slow", "2").await;
    permits.add_permits(9);
    begins(&a, "slow=2").await;
    assert_eq!(a.candidate.leadership.stats().gaps().count(), 2);
    a.candidate.stop().await.unwrap();
}

#[tokio::test]
async fn a_job_gets_a_draining_term_only_if_it_is_quick_and_asks_from_outside() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").spawn(Election::serve);
    let leadership = a.leadership.clone();
    let slow = in_time("a term begins", leadership.term_for(seconds(60))).await.unwrap();
    a.shutdown.cancel();
    slow.stopping().await;

    assert!(leadership.try_term().is_none() && leadership.term().await.is_none());
    for expected in [seconds(1), Duration::MAX] {
        assert!(leadership.term_for(expected).await.is_none());
    }
    assert!(slow.cancel_on_loss(leadership.term_for(QUICK)).await.unwrap().is_none());
    let late = leadership.term_for(QUICK).await.unwrap();
    assert!(late.guard(async { true }, false).await && !slow.guard(async { true }, false).await);
    drop(slow);
    assert!(leadership.term_for(QUICK).await.is_none() && !late.guard(async { true }, false).await);
    drop(late);
    a.returned().await.unwrap();
}

#[tokio::test]
async fn a_job_that_asks_from_inside_does_not_wait_for_the_next_term_after_a_step_down() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").spawn(Election::serve);
    let leadership = a.leadership.clone();
    let job = in_time("a term begins", leadership.term()).await.unwrap();
    leadership.step_down();
    job.stopping().await;
    assert!(job.cancel_on_loss(leadership.term_for(QUICK)).await.unwrap().is_none());
    drop(job);
    a.stop().await.unwrap();
}
