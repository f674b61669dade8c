//! At the default settings, leadership survives each of these faults.

use std::time::Instant;

use kube_handover_lab::{
    CANDIDATE_VERBS, Fault, Requests, seconds,
    stage::{Candidate, DEFAULT, Stage},
};
use tokio::time::{sleep, sleep_until};

/// Checks that the term that was running when `fault` began is still the only one after its deadline.
async fn survives(stage: &Stage, leader: &Candidate, fault: impl Future<Output = ()>) {
    tokio::join!(fault, sleep(DEFAULT.deadline + DEFAULT.retry));
    leader.renews().await;
    assert!(stage.judge.stop_requests().is_empty() && stage.judge.is_working());
    assert_eq!(stage.workers(), ["a"]);
}

#[tokio::test]
async fn a_six_second_outage() {
    let stage = Stage::new(DEFAULT).await.over_tls();
    let (a, _b) = stage.pair().await;
    // The worst moment for it to begin is when a renewal is due.
    a.proxy.inject(a.claims(), Fault::Reset).struck(1).await;
    let began = a.proxy.log(Requests::all().filter(|request| request.fault.is_some()))[0].at;
    survives(&stage, &a, async {
        a.proxy.go_down();
        sleep_until((began + seconds(6)).into()).await;
        a.proxy.heal();
    })
    .await;
    a.logs("api_recovered").await;
}

#[tokio::test]
async fn an_html_502() {
    let stage = Stage::new(DEFAULT).await;
    let (a, b) = stage.pair().await;
    let faults =
        [&a, &b].map(|candidate| candidate.proxy.inject(Requests::all().times(3), Fault::BadGateway));
    b.proxy.close_connections();
    survives(&stage, &a, faults[0].struck(3)).await;
    assert!(a.logs("api_error").await.contains("502"));
    faults[1].struck(1).await;
}

#[tokio::test]
async fn one_hung_renewal_is_retried_on_a_new_connection() {
    let stage = Stage::new(DEFAULT).await.over_tls();
    let (a, _b) = stage.pair().await;
    let began = Instant::now();
    survives(&stage, &a, a.proxy.inject(a.claims().times(1), Fault::Hang).struck(1)).await;

    let log = a.proxy.log(Requests::all());
    let hung = log.iter().find(|request| request.fault.is_some()).unwrap();
    let retry = a.proxy.succeeded(a.claims().since(hung.at)).await;
    let known = |request: &&kube_handover_lab::Logged| request.at < began;
    assert!(log.iter().filter(known).all(|earlier| earlier.connection != retry.connection));
}

#[tokio::test]
async fn a_429_that_asks_for_thirty_seconds() {
    let stage = Stage::new(DEFAULT).await;
    let (a, _b) = stage.pair().await;
    survives(&stage, &a, a.proxy.inject(a.claims().times(1), Fault::TooManyRequests(30)).struck(1)).await;
    a.logs("throttled").await;
}

/// The proxy drops a write whose client hangs up, as an admission webhook does.
#[tokio::test]
async fn every_write_held_for_three_seconds_from_the_start() {
    let timings = DEFAULT;
    let stage = Stage::new(timings).await;
    let [a, b] = ["a", "b"].map(|name| stage.candidate(name));
    for plan in [&a, &b] {
        plan.proxy.inject(Requests::writes(), Fault::Delay(seconds(3)));
    }
    let a = a.lead().await;
    let _b = b.start();
    survives(&stage, &a, sleep(timings.lease + timings.retry)).await;
    a.logs("api_slow").await;
}

#[tokio::test]
async fn a_rotated_token_file_whose_old_token_is_refused_at_once() {
    let stage = Stage::new(DEFAULT).await.over_tls();
    let user = stage.namespace.user(CANDIDATE_VERBS).await;
    let mut a = stage.candidate_as("a", user.access()).lead().await;
    let b = stage.candidate_as("b", user.access()).stand_by().await;
    survives(&stage, &a, async {
        let old = user.access().token();
        let new = user.rotate_token().await;
        for candidate in [&a, &b] {
            candidate.proxy.inject(Requests::all().token(&old), Fault::Refuse(401));
            candidate.proxy.close_connections();
        }
        b.proxy.succeeded(Requests::watches().token(&new)).await;
    })
    .await;
    a.stop().await;
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn labels_patched_ten_times_a_second() {
    let stage = Stage::new(DEFAULT).await;
    let (a, _b) = stage.pair().await;
    tokio::select! {
        () = survives(&stage, &a, sleep(DEFAULT.lease + DEFAULT.retry)) => {}
        _ = stage.churn_labels() => {}
    }
}

#[tokio::test]
async fn every_write_is_accepted_in_a_zone_other_than_utc() {
    let stage = Stage::new(DEFAULT).await;
    let mut a = stage.candidate("a").env("TZ", "IST-5:30").lead().await;
    a.renews().await;
    let renewed: jiff::Timestamp =
        stage.lease().await["spec"]["renewTime"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(renewed).unsigned_abs() < seconds(600));
    a.stop().await;
    let refused = Requests::lease_writes().filter(|write| matches!(write.status, Some(400 | 422)));
    assert!(a.proxy.log(refused).is_empty());
    assert_eq!(stage.holder().await, None);
}
