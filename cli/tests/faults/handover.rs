//! At a 180 s lease, a handover succeeds when its own requests go wrong.
//!
//! A leader that exits with 0 has released within its time limit. The simulation holds the gap to its exact bound.

use std::time::{Instant, SystemTime};

use kube_handover_lab::{
    Fault, Process, Requests, Signal, Work, seconds,
    stage::{Candidate, LONG, Stage, assert_under},
    throughout,
};

async fn hands_over(stage: &Stage, leader: &mut Candidate) {
    leader.stop().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

async fn hands_over_after_a_renewal_meets(fault: Fault) {
    let stage = Stage::new(LONG).await;
    let (mut a, _b) = stage.pair().await;
    // With a dead watch, only a read can show the leader what became of its write.
    a.renews().await;
    a.proxy.silence_watches();
    let began = Instant::now();
    a.proxy.inject(a.claims().times(1), fault).struck(1).await;
    if fault != Fault::Hang {
        a.proxy.succeeded(a.claims().since(began)).await;
    }
    hands_over(&stage, &mut a).await;
}

#[tokio::test]
async fn the_last_renewal_hangs() {
    hands_over_after_a_renewal_meets(Fault::Hang).await;
}

#[tokio::test]
async fn the_last_renewals_connection_breaks_before_the_reply() {
    hands_over_after_a_renewal_meets(Fault::ResetReply).await;
}

#[tokio::test]
async fn the_release_is_refused_twice() {
    let stage = Stage::new(LONG).await;
    let (mut a, _b) = stage.pair().await;
    let injected = a.proxy.inject(Requests::releases().times(2), Fault::Refuse(500));
    hands_over(&stage, &mut a).await;
    assert_eq!(injected.hits(), 2);
}

#[tokio::test]
async fn the_acquires_reply_is_lost() {
    let stage = Stage::new(LONG).await;
    let (mut a, b) = stage.pair().await;
    let lost = b.proxy.inject(b.claims().times(1), Fault::LoseReply);
    hands_over(&stage, &mut a).await;
    assert_eq!(lost.hits(), 1);
}

async fn sigterm_leaves_it_released_when_the_acquire_meets(fault: Fault) {
    let stage = Stage::new(LONG).await;
    let (mut a, mut b) = stage.pair().await;
    let in_flight = b.proxy.inject(b.claims(), fault);
    // The watch must not settle it before the signal comes.
    b.proxy.delay_events(seconds(1));
    a.stop().await;
    in_flight.struck(1).await;
    b.stop().await;
    throughout(seconds(4), "the Lease is released", async || stage.holder().await.is_none()).await;
    let _c = stage.candidate("c").lead().await;
    stage.judge.assert_safe();
}

#[tokio::test]
async fn sigterm_with_an_acquire_that_is_not_yet_applied() {
    sigterm_leaves_it_released_when_the_acquire_meets(Fault::Straggle(seconds(2))).await;
}

#[tokio::test]
async fn sigterm_with_an_acquire_that_is_applied_and_unanswered() {
    sigterm_leaves_it_released_when_the_acquire_meets(Fault::LoseReply).await;
}

#[tokio::test]
async fn sigterm_with_the_first_create_in_flight() {
    let stage = Stage::new(LONG).await;
    let plan = stage.candidate("a");
    let in_flight = plan.proxy.inject(Requests::claims("a_"), Fault::Straggle(seconds(2)));
    let mut a = plan.start();
    in_flight.struck(1).await;
    a.stop().await;
    throughout(seconds(4), "the Lease is not held", async || stage.holder().await.is_none()).await;
}

#[tokio::test]
async fn a_silently_dead_watch_costs_three_retry_periods_at_most() {
    let stage = Stage::new(LONG).await;
    let (mut a, b) = stage.pair().await;
    // Straight after it has heard of a renewal, the standby is furthest from missing the next.
    a.renews().await;
    b.proxy.delivered(stage.lease().await["spec"]["renewTime"].as_str().unwrap()).await;
    b.proxy.silence_watches();
    a.stop().await;
    let released = SystemTime::now();
    assert_under(LONG.retry * 3, released, stage.judge.started(2).await.at);
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_full_stderr_pipe_delays_no_kill_or_release() {
    let stage = Stage::new(LONG).await;
    let plan = stage.candidate("a").work(Work::Stubborn).flag("--drain-timeout=1s").flag("--log-level=trace");
    let mut a = plan.start_with(Process::spawn_with_full_stderr);
    stage.judge.started(1).await;
    let _b = stage.candidate("b").stand_by().await;

    a.process.signal(Signal::TERM);
    stage.judge.started(2).await;
    assert_eq!(a.process.exited().await.code(), Some(137), "the stop was forced");
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn two_candidates_of_one_name_have_different_holders_and_one_works() {
    let stage = Stage::new(LONG).await;
    let mut first = stage.candidate("Twin").lead().await;
    let holder = stage.holder().await;
    let _second = stage.candidate("Twin").stand_by().await;
    stage.nothing_starts_for(LONG.retry).await;
    first.stop().await;
    stage.judge.started(2).await;
    assert_ne!(stage.holder().await, holder);
    assert_eq!(stage.workers(), ["Twin", "Twin"]);
}
