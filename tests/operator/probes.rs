//! The probe endpoints, and our server for them.

use std::{
    net::SocketAddr,
    sync::mpsc,
    time::{Duration, Instant},
};

use kube_handover::{Check, Election, ProbeServer, Reason, testing::TestCluster};
use kube_handover_lab::{
    CANDIDATE_VERBS, Requests, in_time,
    scene::{LEASE, LONG, Plan, SHORT, Scene, work},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::web::{answers, ask, get, sample, send};

const PATHS: [&str; 4] = ["/readyz", "/livez", "/leader", "/metrics"];
const GAUGE: &str = "leader_election_master_status{name=\"worker\"}";

fn listen(plan: &Plan) -> (SocketAddr, ProbeServer) {
    let server = plan.election.probes().listen("127.0.0.1:0").unwrap();
    (server.local_addr(), server)
}

async fn leader(address: SocketAddr) -> (u16, Value) {
    let (status, body) = get(address, "/leader").await;
    (status, serde_json::from_str(&body).unwrap())
}

#[tokio::test]
async fn a_standby_answers_from_its_first_moment_with_the_api_server_down() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    plan.proxy.go_down();
    let (address, _server) = listen(&plan);
    let is_a_live_standby = async || {
        assert_eq!(get(address, "/livez").await, (200, "alive\n".into()));
        let (status, body) = get(address, "/readyz").await;
        assert!(status == 503 && body.starts_with("[-] lease: "), "{body}");
        assert_eq!(leader(address).await.0, 503);
        assert_eq!(sample(&get(address, "/metrics").await.1, GAUGE), 0.0);
    };
    is_a_live_standby().await;
    let _a = plan.run(work);
    answers(address, "/metrics", 200, "kube_handover_problems_total{name=\"worker\",reason=\"api_").await;
    is_a_live_standby().await;
}

#[tokio::test]
async fn it_is_ready_once_it_has_reached_the_lease_and_stays_so_in_an_outage() {
    let scene = Scene::new(SHORT).await;
    let plan = scene.candidate("a");
    plan.proxy.go_down();
    let (address, _server) = listen(&plan);
    let a = plan.run(work);
    answers(address, "/readyz", 503, "read and write the Lease: api_").await;
    a.proxy.heal();
    scene.judge.started(1).await;
    assert_eq!(get(address, "/readyz").await, (200, "ready\n".into()));
    a.proxy.go_down();
    scene.judge.idle().await;
    assert_eq!(get(address, "/readyz").await, (200, "ready\n".into()));
}

/// Beside another elector's term a standby has nothing to write, and would learn of its Role only on winning.
#[tokio::test]
async fn a_standby_that_may_not_write_is_not_ready_and_finds_that_out_without_touching_the_lease() {
    let scene = Scene::new(LONG).await;
    let held = json!({ "spec": { "holderIdentity": "go", "leaseDurationSeconds": 600 } });
    let before = scene.namespace.create_lease(LEASE, held).await;
    for verbs in [&[][..], &["get", "watch", "create"]] {
        let user = scene.namespace.user(verbs).await;
        let plan = scene.candidate("a").instead(Election::new(user.access().config(), LEASE));
        let (address, _server) = listen(&plan);
        let _a = plan.run(work);
        answers(address, "/readyz", 503, "read and write the Lease: forbidden").await;
        user.set_verbs(CANDIDATE_VERBS).await;
        answers(address, "/readyz", 200, "").await;
        answers(address, "/leader", 503, "held_by_other").await;
    }
    assert_eq!(scene.namespace.lease(LEASE).await, Some(before));
}

#[tokio::test]
async fn both_are_ready_one_leads_and_readiness_fails_once_shutdown_begins() {
    let scene = Scene::new(LONG).await;
    let [a, b] = ["a", "b"].map(|name| scene.candidate(name));
    let [(at_a, _server_a), (at_b, _server_b)] = [&a, &b].map(listen);
    let (mut a, _b) = (a.lead().await, b.stand_by().await);
    let term = a.leadership.try_term().unwrap();
    let (holder, token) = (term.identity(), term.token().get());
    let leading = json!({ "leader": true, "holder": holder, "token": token, "reason": "leading" });
    let waiting = json!({ "leader": false, "holder": holder, "token": null, "reason": "held_by_other" });
    assert_eq!((leader(at_a).await, leader(at_b).await), ((200, leading), (503, waiting)));
    for (address, gauge) in [(at_a, 1.0), (at_b, 0.0)] {
        answers(address, "/readyz", 200, "").await;
        assert_eq!(sample(&get(address, "/metrics").await.1, GAUGE), gauge);
    }

    a.shutdown.cancel();
    a.reaches(Reason::Draining).await;
    let (status, body) = get(at_a, "/readyz").await;
    assert!(status == 503 && body.contains("shutdown"), "{body}");
    assert_eq!((get(at_a, "/livez").await.0, leader(at_a).await.0), (200, 200));
    drop(term);
    a.returned().await.unwrap();
    answers(at_b, "/leader", 200, "leading").await;
    assert_eq!((get(at_a, "/livez").await.0, leader(at_a).await.0), (200, 503));
}

#[tokio::test]
async fn no_request_changes_state_or_reaches_the_api_server() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    let (address, _server) = listen(&plan);
    let a = plan.lead().await;
    a.proxy.succeeded(Requests::watches()).await;
    let (began, token) = (Instant::now(), a.leadership.status().token());
    for path in PATHS {
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            assert_eq!(ask(address, method, path).await.unwrap().0, 405);
        }
        assert_eq!(ask(address, "HEAD", path).await, Some((200, String::new())));
        assert_eq!(get(address, &format!("{path}?verbose")).await.0, 200);
    }
    assert_eq!(get(address, "/prestop").await.0, 404);
    assert_eq!(a.leadership.status().token(), token);
    assert!(a.proxy.log(Requests::reads().since(began)).is_empty());
}

#[tokio::test]
async fn slow_huge_and_numerous_requests_are_bounded() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    let (address, _server) = listen(&plan);
    let a = plan.lead().await;
    let mut slow = Vec::new();
    for _ in 0..200 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(b"GET /livez HTTP/1.1\r\nhost").await.unwrap();
        slow.push(stream);
    }
    assert_eq!(get(address, "/livez").await.0, 200);
    let is_open = |stream: &&TcpStream| {
        let peeked = rustix::net::recv(stream, &mut [0], rustix::net::RecvFlags::PEEK);
        peeked == Err(rustix::io::Errno::AGAIN)
    };
    assert!(slow.iter().filter(is_open).count() <= 128);

    let huge = format!("GET /livez HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(100_000));
    assert!(matches!(send(address, huge.as_bytes()).await, None | Some((431, _))));
    let endless = b"POST /livez HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n";
    assert_eq!(send(address, endless).await.unwrap().0, 405);
    assert_eq!(send(address, b"\0\xff\r\n\r\n").await.unwrap().0, 400);
    a.renews().await;
    for mut stream in slow {
        let read = in_time("the server hangs up", stream.read(&mut [0])).await;
        assert_eq!(read.unwrap_or(0), 0);
    }
    assert_eq!((scene.workers(), a.leadership.stats().failed_renewals()), (vec!["a".into()], 0));
}

#[tokio::test]
async fn the_probes_and_the_checks_do_not_wait_for_a_blocked_runtime() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    let (address, _server) = listen(&plan);
    let election =
        plan.election.check(Check::tcp("ours", address)).check(Check::new("yours", async || Ok(())));
    let ((block, asked), (unblock, blocked)) = (tokio::sync::oneshot::channel::<()>(), mpsc::channel::<()>());
    let mut ends = Some((asked, blocked));
    let application = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(election.run(|_| {
            let (asked, blocked) = ends.take().unwrap();
            futures::FutureExt::map(asked, move |_| blocked.recv().unwrap_or_default())
        }))
    });
    answers(address, "/readyz", 200, "").await;
    answers(address, "/leader", 200, "").await;
    drop(block);
    answers(address, "/readyz", 503, "[+] ours\n[-] yours: timed out").await;
    for path in &PATHS[1..] {
        assert_eq!(get(address, path).await.0, 200);
    }
    drop(unblock);
    tokio::task::spawn_blocking(|| application.join()).await.unwrap().unwrap().unwrap();
}

#[test]
fn when_the_electors_task_ends_the_work_is_cancelled_and_liveness_fails() {
    // A test cluster's elector runs on the caller's runtime, so it ends with that.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (probes, term) = runtime.block_on(async {
        let election = TestCluster::new().election("a");
        let (probes, leadership) = (election.probes(), election.leadership());
        tokio::spawn(election.serve());
        (probes, leadership.term().await.unwrap())
    });
    assert!(probes.liveness().is_ok() && term.is_valid());
    runtime.shutdown_timeout(Duration::from_secs(10));
    let work = futures::FutureExt::now_or_never(term.cancel_on_loss(async { "went on" }));
    assert_eq!(work, Some(None));
    let answer = probes.respond(&http::Method::GET, "/livez");
    assert!(answer.status() == 503 && answer.body().starts_with("elector_died"), "{answer:?}");
}

#[test]
fn an_address_that_is_taken_is_an_error() {
    let probes = kube_handover::Election::without_cluster().probes();
    let first = probes.clone().listen("127.0.0.1:0").unwrap();
    assert_eq!(probes.listen(first.local_addr()).unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}
