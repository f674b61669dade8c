//! An answer that is not the API server's says nothing about the Lease.

use std::time::Instant;

use futures::future::join_all;
use kube_handover_lab::{
    Fault, Requests, Work, seconds,
    stage::{SHORT, Stage, assert_waited},
};

#[tokio::test]
async fn a_success_that_is_not_a_lease() {
    renews_no_term_frees_no_lease_and_causes_no_flood([
        Fault::Impostor(200, "<html>\u{1b}[2JPlease sign in</html>\n"),
        Fault::Impostor(200, "{}\n"),
        Fault::Impostor(200, "{\"type\":\"DELETED\",\"object\":{\"spec\":{\"holderIdentity\":\"\"}}}\n"),
    ])
    .await;
}

#[tokio::test]
async fn a_code_that_would_mean_something_from_the_api_server() {
    renews_no_term_frees_no_lease_and_causes_no_flood([
        Fault::Impostor(404, "default backend - 404"),
        Fault::Impostor(409, "{"),
        Fault::Refuse(409),
    ])
    .await;
}

#[tokio::test]
async fn a_redirect_or_a_message_that_would_forge_a_log_line() {
    renews_no_term_frees_no_lease_and_causes_no_flood([
        Fault::Impostor(302, ""),
        Fault::Impostor(500, "{\"kind\":\"Status\",\"message\":\"one\\nINFO forged\\u001b[2J\"}"),
    ])
    .await;
}

async fn renews_no_term_frees_no_lease_and_causes_no_flood(answers: impl IntoIterator<Item = Fault>) {
    let cases = answers.into_iter().map(async |answer| {
        let stage = Stage::new(SHORT).await;
        let a = stage.candidate("a").work(Work::Stubborn).lead().await;
        let b = stage.candidate("b").stand_by().await;
        let began = Instant::now();
        for candidate in [&a, &b] {
            candidate.proxy.inject(Requests::all(), answer);
            candidate.proxy.close_connections();
        }
        stage.judge.idle().await;
        stage.nothing_starts_for(SHORT.lease - SHORT.deadline + seconds(2)).await;
        for candidate in [&a, &b] {
            let requests = candidate.proxy.log(Requests::all().since(began)).len();
            assert!(
                requests < 5 * began.elapsed().as_secs() as usize,
                "{requests} requests after {answer:?}"
            );
            let log = candidate.process.stderr();
            assert!(
                log.contains("WARN") && !log.contains('\u{1b}') && !log.contains("\nINFO forged"),
                "{answer:?}"
            );
        }

        b.proxy.heal();
        assert_waited(SHORT.lease, a.last_renewal(), stage.judge.started(2).await.at);
        assert_eq!(stage.workers(), ["a", "b"]);
    });
    join_all(cases).await;
}
