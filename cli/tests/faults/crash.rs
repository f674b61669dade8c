//! `--crash-takeover` releases for a holder that is proved dead, and for no other.
//!
//! Processes that share this machine's network namespace stand for the containers of one pod.

use std::time::{Instant, SystemTime};

use kube_handover_lab::{
    Process, Requests, Signal, Work, seconds,
    sharded::{SHARDS, Shards},
    stage::{LONG, SHORT, Stage, opted_in, signal_work, waits_for_expiry},
};
use serde_json::json;

#[tokio::test]
async fn the_restarted_process_leads_with_a_new_token() {
    let stage = Stage::new(LONG).await;
    opted_in(&stage, "a").lead().await.crash().await;
    let restarted = opted_in(&stage, "a").lead().await;
    restarted.logs("crash_takeover").await;
    assert_eq!(stage.workers(), ["a", "a"]);
}

#[tokio::test]
async fn the_restart_of_a_sharded_process_releases_all_its_shards() {
    let shards = Shards::new().await;
    let mut crashed = Process::spawn(&mut shards.replica("a"));
    shards.workers(SHARDS).await;
    crashed.signal(Signal::KILL);
    crashed.exited().await;
    let restarted = Process::spawn(&mut shards.replica("a"));
    assert_eq!(shards.workers(2 * SHARDS).await, [["a", "a"]; SHARDS]);
    restarted.nth_line(SHARDS, "crash_takeover").await;
}

#[tokio::test]
async fn a_crash_loop_is_no_write_storm_and_gives_way_to_a_healthy_standby() {
    let stage = Stage::new(LONG).await;
    let (began, mut writes) = (Instant::now(), 0);
    let mut looping = opted_in(&stage, "a").lead().await;
    while began.elapsed() < seconds(8) || stage.judge.starts().len() < 3 {
        looping.crash().await;
        writes += looping.proxy.log(Requests::lease_writes()).len();
        looping = opted_in(&stage, "a").lead().await;
    }
    assert!(writes <= 2 * began.elapsed().as_secs() as usize, "{writes} writes in {:?}", began.elapsed());

    let _b = stage.candidate("b").stand_by().await;
    let starts = stage.judge.starts().len();
    looping.crash().await;
    for _ in 0..3 {
        let mut restarted = opted_in(&stage, "a").start();
        stage.judge.started(starts + 1).await;
        restarted.proxy.succeeded(Requests::watches()).await;
        restarted.crash().await;
    }
    assert_eq!(stage.workers()[starts..], ["b"]);
}

#[tokio::test]
async fn a_frozen_holder_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let mut a = opted_in(&stage, "a").lead().await;
    a.process.signal(Signal::STOP);
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let a = opted_in(&stage, "a").work(Work::Stubborn).lead().await;
    a.proxy.cut_off();
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
    stage.judge.assert_safe();
}

#[tokio::test]
async fn a_descendant_that_outlives_its_wrapper_keeps_the_holder_alive() {
    let stage = Stage::new(LONG).await;
    let mut plan = opted_in(&stage, "a");
    // In a session of its own, since the command's group dies with the wrapper.
    plan.work.splice(..0, ["sh", "-c", r#"setsid "$@" & wait"#, "parent"].map(str::to_owned));
    let mut a = plan.lead().await;
    a.crash().await;

    let restarted = opted_in(&stage, "a").start();
    restarted.logs("held_by_other").await;
    stage.nothing_starts_for(seconds(4)).await;
    assert!(stage.judge.is_working());

    signal_work(&stage.judge.started(1).await, Signal::KILL);
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "a"]);
}

#[tokio::test]
async fn a_holder_that_did_not_opt_in_is_waited_for() {
    let stage = Stage::new(SHORT).await;
    let mut a = stage.candidate("a").lead().await;
    a.crash().await;
    waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || a.last_renewal()).await;
}

#[tokio::test]
async fn a_proof_left_by_an_earlier_term_proves_nothing() {
    // client-go keeps annotations when it takes over, and some electors do not count transitions.
    let later_terms = [
        json!({ "holderIdentity": "other", "leaseTransitions": 1 }),
        json!({ "holderIdentity": "other" }),
        json!({ "leaseTransitions": 2 }),
    ];
    let cases = later_terms.map(async |spec| {
        let stage = Stage::new(SHORT).await;
        opted_in(&stage, "a").lead().await.crash().await;
        stage.judge.idle().await;
        let taken = SystemTime::now();
        stage.patch(json!({ "spec": spec })).await;
        assert!(stage.lease().await["metadata"]["annotations"].to_string().contains("netnsCookie"));
        waits_for_expiry(&stage, &opted_in(&stage, "a").start(), || taken).await;
    });
    futures::future::join_all(cases).await;
}
