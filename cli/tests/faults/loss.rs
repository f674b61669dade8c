//! A leader that cannot renew stops in time, and stands again when it can.

use std::time::{Instant, SystemTime};

use kube_handover_lab::{
    Fault, Process, Requests, Signal, Work, eventually, seconds,
    stage::{DEFAULT, LONG, SHORT, Stage, assert_under, assert_waited, signal_work},
    throughout,
};
use serde_json::json;
use tokio::time::sleep;

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_in_time_and_stands_again() {
    let stage = Stage::new(DEFAULT).await;
    let a = stage.candidate("a").work(Work::Stubborn).lead().await;
    let mut b = stage.candidate("b").stand_by().await;
    a.proxy.cut_off();

    let gone = stage.judge.idle().await;
    assert_under(DEFAULT.deadline + seconds(1), a.last_renewal(), stage.judge.stop_requests()[0].at);
    // client-go's timer can start a second early.
    assert_under(DEFAULT.lease - seconds(1), a.last_renewal(), gone);
    assert_waited(DEFAULT.lease, a.last_renewal(), stage.judge.started(2).await.at);
    a.logs("deadline_passed").await;

    a.proxy.heal();
    stage.next_in_line("a").await;
    b.stop().await;
    stage.judge.started(3).await;
    assert_eq!(stage.workers(), ["a", "b", "a"]);
}

#[tokio::test]
async fn a_full_stderr_pipe_delays_no_deadline() {
    let stage = Stage::new(SHORT).await;
    let plan = stage.candidate("a").work(Work::Stubborn).flag("--log-level=trace");
    let a = plan.start_with(Process::spawn_with_full_stderr);
    stage.judge.started(1).await;
    let _b = stage.candidate("b").stand_by().await;
    a.proxy.go_down();
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_frozen_leader_stops_on_waking_without_the_api_server_and_stands_again() {
    let stage = Stage::new(SHORT).await;
    let (mut a, mut b) = stage.pair().await;
    let work = stage.judge.started(1).await;
    a.process.signal(Signal::STOP);
    signal_work(&work, Signal::STOP);
    // Frozen work keeps its lock, so the judge reports this start. It is one of the stated limits.
    assert_waited(SHORT.lease, a.last_renewal(), stage.judge.started(2).await.at);

    a.proxy.cut_off();
    let woken = SystemTime::now();
    signal_work(&work, Signal::CONT);
    a.process.signal(Signal::CONT);
    a.logs("deadline_passed").await;
    let process = format!("/proc/{}", work.pid);
    eventually("the old work is gone", async || (!std::fs::exists(&process).unwrap()).then_some(())).await;
    // A deadline that began anew on waking would be later.
    assert_under(SHORT.deadline, woken, SystemTime::now());

    a.proxy.heal();
    stage.next_in_line("a").await;
    b.stop().await;
    assert_eq!(stage.judge.started(3).await.name, "a");
    assert_eq!(stage.judge.overlaps().iter().map(|entry| &entry.name).collect::<Vec<_>>(), ["b"]);
}

#[tokio::test]
async fn a_leader_stops_on_seeing_the_lease_taken() {
    // Neither the deadline nor the drain timeout comes while the test waits.
    let stage = Stage::new(LONG).await;
    let a = stage.candidate("a").work(Work::Stubborn).flag("--drain-timeout=10m").lead().await;
    stage.patch(json!({ "spec": { "holderIdentity": "blind-writer" } })).await;
    stage.judge.idle().await;
    a.logs("lease_taken").await;
    throughout(LONG.retry * 2, "the other holder is left alone", async || {
        stage.holder().await.as_deref() == Some("blind-writer")
    })
    .await;
}

#[tokio::test]
async fn a_credential_plugin_that_hangs_delays_no_deadline_or_exit() {
    let stage = Stage::new(SHORT).await.over_tls();
    let (plan, directory) = (stage.candidate("a").work(Work::Stubborn), stage.namespace.directory());
    let version = "client.authentication.k8s.io/v1";
    let status = json!({ "token": plan.proxy.access().token() });
    let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": status });
    let script = r#"[ -e "$0" ] && exec sleep 600; echo "$1""#;
    let args = json!(["-c", script, directory.join("hang"), credential.to_string()]);
    let mut kubeconfig = plan.proxy.access().kubeconfig_json();
    kubeconfig["users"][0]["user"] = json!({ "exec": { "apiVersion": version, "command": "sh", "args": args, "interactiveMode": "Never" } });
    std::fs::write(directory.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let mut a = plan.env("KUBECONFIG", directory.join("kubeconfig").to_str().unwrap()).lead().await;
    let _b = stage.candidate("b").stand_by().await;

    std::fs::write(directory.join("hang"), "").unwrap();
    a.proxy.inject(Requests::all(), Fault::Refuse(401));
    stage.judge.started(2).await;
    assert_eq!(stage.workers(), ["a", "b"]);
    a.process.signal(Signal::TERM);
    a.process.exited().await;
}

/// As when a mesh proxy exits at SIGTERM, while the drain has 20 s to go.
#[tokio::test]
async fn a_drain_without_the_api_server_is_cut_short_by_the_deadline() {
    let stage = Stage::new(SHORT).await;
    let mut a = stage.candidate("a").work(Work::Drains(seconds(19))).lead().await;
    let _b = stage.candidate("b").stand_by().await;
    a.proxy.go_down();
    a.process.signal(Signal::TERM);
    let gone = stage.judge.idle().await;
    assert_under(SHORT.lease, a.last_renewal(), gone);
    assert_eq!(a.process.exited().await.code(), Some(137));
    assert_waited(SHORT.lease, a.last_renewal(), stage.judge.started(2).await.at);
    assert_eq!(stage.workers(), ["a", "b"]);
}

#[tokio::test]
async fn an_api_server_that_is_down_gets_fewer_than_five_requests_a_second() {
    let stage = Stage::new(DEFAULT).await;
    let (leader, standby) = stage.pair().await;
    let newcomers = ["c", "d", "e"].map(|name| stage.candidate(name));
    newcomers[0].proxy.go_down();
    newcomers[1].proxy.inject(Requests::all(), Fault::Refuse(503));
    newcomers[2].proxy.cut_off();
    leader.proxy.inject(Requests::all(), Fault::Refuse(503));
    leader.proxy.close_connections();
    standby.proxy.go_down();

    let began = Instant::now();
    let newcomers = newcomers.map(|plan| plan.start());
    sleep(DEFAULT.deadline + DEFAULT.retry).await;
    for candidate in newcomers.iter().chain([&leader, &standby]) {
        let requests = candidate.proxy.log(Requests::all().since(began)).len();
        let attempts = requests.max(candidate.proxy.connections_since(began));
        let period = began.elapsed().as_secs() as usize;
        assert!((2..5 * period).contains(&attempts), "{attempts} attempts in {period} s");
    }
}
