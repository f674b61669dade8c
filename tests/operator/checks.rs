//! Readiness checks, and how they gate the election.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, extract::RawQuery, http::StatusCode, routing::get};
use kube_handover::{Check, Election, Probes, Reason, testing::TestCluster};
use kube_handover_lab::{
    Proxy, eventually, free_port,
    scene::{LONG, Scene, work},
    seconds, throughout,
};
use tokio::{net::TcpListener, time::sleep};

/// A check that passes while its switch is on.
fn switched(name: &str) -> (Arc<AtomicBool>, Check) {
    let switch = Arc::new(AtomicBool::new(false));
    let on = switch.clone();
    let test = move || std::future::ready(on.load(Ordering::SeqCst).then_some(()).ok_or("it is off".into()));
    (switch, Check::new(name, test))
}

async fn reports(probes: &Probes, line: &str) {
    let found = async || probes.readiness().to_string().contains(line).then_some(());
    eventually(&format!("readiness reports {line:?}"), found).await;
}

#[tokio::test(start_paused = true)]
async fn the_body_lists_the_checks_in_order_each_with_its_reason() {
    let election = TestCluster::new().election("a");
    let probes = election.probes();
    let election = election
        .check(Check::new("fine", async || Ok(())))
        .check(Check::new("slow", pending).timeout(seconds(2)).reason("the disk doesn't answer"))
        .check(Check::new("rude", async || Err("one\n[+] two\u{1b}[2J".into())))
        .check(Check::new("broken", async || std::panic::resume_unwind(Box::new("no disk"))));
    assert!(probes.readiness().to_string().starts_with("[-] fine: it has not run yet\n"));
    tokio::spawn(election.serve());
    sleep(seconds(3)).await;
    let body = "[+] fine\n\
                [-] slow: the disk doesn't answer: timed out after 2s\n\
                [-] rude: one\\n[+] two\\u{1b}[2J\n\
                [-] broken: panicked: no disk\n\
                not ready\n";
    assert_eq!(probes.readiness().to_string(), body);
    assert!(!probes.readiness().is_ok() && probes.liveness().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_check_needs_its_streak_and_one_failure_starts_it_anew() {
    let (switch, check) = switched("flaky");
    let election = TestCluster::new().election("a").check(check.streak(3).period(seconds(10)));
    let probes = election.probes();
    tokio::spawn(election.serve());
    sleep(seconds(5)).await;
    let mut seen = String::new();
    for on in [true, true, false, true, true, true, true, false, true] {
        switch.store(on, Ordering::SeqCst);
        sleep(seconds(10)).await;
        seen.push(if probes.readiness().is_ok() { '+' } else { '-' });
    }
    assert_eq!(seen, "-----++--");
    assert!(probes.readiness().to_string().contains("1 of 3 successes in a row"));
}

#[tokio::test]
async fn only_a_gating_check_keeps_a_candidate_out_and_a_long_wait_is_a_warning() {
    let scene = Scene::new(LONG).await;
    let ((_, webhook), (switch, cache)) = (switched("webhook"), switched("cache"));
    let plan =
        scene.candidate("a").with(|election| election.check(webhook).check(cache.gates_election(true)));
    let probes = plan.election.probes();
    let a = plan.run(work);
    let is_warning = |line: &serde_json::Value| {
        line["level"] == "WARN"
            && line["message"].as_str().unwrap().contains("not standing for election: the check \"cache\"")
    };
    eventually("the wait is a warning", async || a.log.lines().into_iter().find(is_warning)).await;
    assert_eq!((a.leadership.status().reason(), scene.holder().await), (Reason::NotReady, None));

    switch.store(true, Ordering::SeqCst);
    scene.judge.started(1).await;
    assert_eq!(probes.readiness().to_string(), "[-] webhook: it is off\n[+] cache\nnot ready\n");
    switch.store(false, Ordering::SeqCst);
    reports(&probes, "[-] cache").await;
    throughout(seconds(2), "the term goes on", async || a.leadership.try_term().is_some()).await;
}

#[tokio::test]
async fn the_endpoint_checks_tell_what_answers() {
    let scene = Scene::new(LONG).await;
    let (tls, plain) = (Proxy::start(scene.namespace.admin()), Proxy::start_plain(scene.namespace.admin()));
    let address = format!("127.0.0.1:{}", free_port());
    let checks = [
        Check::tcp("tcp", &address),
        Check::http("http", format!("http://{address}/ready?full=1")),
        Check::http("sick", format!("http://{address}")),
        Check::tls("tls", tls.access().address()),
        Check::http("https", format!("{}/livez", tls.access().url())),
        Check::tls("plain", plain.access().address()),
    ];
    let patient = checks.map(|check| check.timeout(seconds(20)));
    let plan = scene.candidate("a").with(|election| patient.into_iter().fold(election, Election::check));
    let probes = plan.election.probes();
    let _a = plan.lead().await;
    for line in ["[-] tcp: Connection refused", "[-] http: Connection refused", "[+] tls", "[+] https"] {
        reports(&probes, line).await;
    }
    reports(&probes, "[-] plain: received corrupt message").await;

    let with_query = async |RawQuery(query)| {
        if query == Some("full=1".into()) { StatusCode::OK } else { StatusCode::GONE }
    };
    let app = Router::new().route("/ready", get(with_query)).route("/", get(StatusCode::SERVICE_UNAVAILABLE));
    let server = tokio::spawn(axum::serve(TcpListener::bind(&address).await.unwrap(), app).into_future());
    reports(&probes, "[+] tcp\n[+] http\n[-] sick: status 503").await;
    // This closes the listener, and leaves open connections alone.
    server.abort();
    tls.go_down();
    for line in ["[-] tcp", "[-] http: Connection refused", "[-] tls", "[-] https"] {
        reports(&probes, line).await;
    }
}

#[test]
fn a_bad_check_is_refused_with_its_rule() {
    let good = || Check::tcp("a", "[::1]:80");
    let refusal =
        |check| Election::without_cluster().check(check).validate().err().map(|error| error.to_string());
    assert_eq!(refusal(good()), None);
    for url in ["", "localhost:80", "ftp://localhost", "http://", "http://:80", "http://localhost:99999"] {
        assert!(
            refusal(Check::http("a", url)).unwrap().starts_with(&format!("the URL {url:?} is not valid"))
        );
    }
    let with_secrets = refusal(Check::http("a", "http://me:hunter2@localhost/ready?token=hunter2")).unwrap();
    assert!(
        with_secrets.starts_with(r#"the URL "http://***@localhost/ready" is not valid"#),
        "{with_secrets}"
    );
    for address in ["", "localhost", ":80", "localhost:0", "localhost:http", "https://localhost:1"] {
        assert!(
            refusal(Check::tls("a", address))
                .unwrap()
                .starts_with(&format!("the address {address:?} is not"))
        );
    }
    for (check, rule) in [
        (good().streak(0), "the streak of the check \"a\" must be at least 1"),
        (good().timeout(Duration::ZERO), "the timeout of the check \"a\" must be above 0s"),
        (good().period(Duration::ZERO), "the period of the check \"a\" must be above 0s"),
        (Check::tcp("a\n", "localhost:1"), "the check name \"a\\n\" is not valid"),
    ] {
        assert!(refusal(check).unwrap().starts_with(rule), "{rule}");
    }
}
