//! `run --startup-probe`, `--liveness-probe` and `--readiness-probe`: what each means for a term.

use std::time::{Duration, Instant};

use kube_handover_lab::{Judge, Namespace, Process, Signal, commands::*, free_port};
use rustix::process::{Pid, kill_process};
use serde_json::json;

use crate::program::*;

async fn stage() -> (Namespace, Judge) {
    play_if_asked();
    (Namespace::new().await, Judge::new())
}

/// A flag that asks `path` of the program each second, with further `fields`.
fn probe(kind: &str, program: &Program, path: &str, fields: &str) -> String {
    let get = json!({ "port": program.port(), "path": path });
    format!(r#"--{kind}-probe={{"httpGet":{get},"periodSeconds":1,{fields}}}"#)
}

fn start(is_warm: bool, namespace: &Namespace, program: &Program, flags: &str) -> Process {
    match is_warm {
        true => program.warm(namespace.admin(), flags, &program.url("promote"), &program.url("demote")),
        false => Process::spawn(&mut program.run(namespace.admin(), &format!("{LONG_LEASE} {flags}"), &[])),
    }
}

#[tokio::test]
async fn liveness_kills_a_frozen_program_and_another_replica_leads() {
    let (namespace, _) = stage().await;
    for (is_warm, by_url) in [(false, false), (true, false), (false, true), (true, true)] {
        let judge = Judge::new();
        let a = Program::new("a", &judge);
        let liveness = probe("liveness", &a, "health", r#""timeoutSeconds":2"#);
        let startup = probe("startup", &a, "health", r#""failureThreshold":600"#);
        let (flags, cause) = match by_url {
            true => (format!("--health-url={} --health-timeout=3s", a.url("health")), "not answered for 3s"),
            false => (format!("{startup} {liveness}"), "3 times in a row (timed out after 2s)"),
        };
        let mut first = start(is_warm, &namespace, &a, &format!("{flags} --drain-timeout=10m"));
        first.line("command_healthy").await;
        let mut second = standby(namespace.admin(), &judge, "").await;
        kill_process(Pid::from_raw(judge.starts()[0].pid.cast_signed()).unwrap(), Signal::STOP).unwrap();

        assert_eq!(judge.started(2).await.name, "second");
        assert!(!any_is_alive(&first).await);
        judge.assert_safe();
        first.line("cause=\"stalled\"").await;
        assert_contains(&first.stderr(), &["work_stalled", "liveness: ", cause]);
        let code = if is_warm { first.exited().await } else { first.terminate().await }.code();
        assert_eq!(code, Some(if is_warm { 137 } else { 143 }));
        second.terminate().await;
    }
}

#[tokio::test]
async fn startup_holds_the_others_back_until_it_passes() {
    let (namespace, _) = stage().await;
    for is_warm in [false, true] {
        let a = Program::new("a", &Judge::new());
        a.hold("health");
        let flags = [
            probe("startup", &a, "health", r#""failureThreshold":600"#),
            probe("liveness", &a, "alive?500", r#""failureThreshold":1,"timeoutSeconds":60"#),
            probe("readiness", &a, "serving", r#""timeoutSeconds":60"#),
        ];
        let mut run = start(is_warm, &namespace, &a, &flags.join(" "));
        run.nth_line(10, "asked /health").await;
        assert_eq!(["asked /alive", "asked /serving", "work_stalled"].map(|it| run.count(it)), [0; 3]);
        assert_eq!(status(&namespace).await["verdict"], "starting");

        a.free("health");
        assert_contains(&run.line("ending the term").await.text, &["liveness: ", "status 500"]);
        assert_eq!(run.count("command_healthy"), 0);
        run.line("\"released\"").await;
        _ = if is_warm { run.exited().await } else { run.terminate().await };
    }
}

#[tokio::test]
async fn startup_gets_its_delay_and_a_period_for_each_failure_however_often_it_is_asked() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    a.hold("health");
    let began = Instant::now();
    let flags = probe("startup", &a, "health", r#""initialDelaySeconds":2,"failureThreshold":4"#);
    let run = start(false, &namespace, &a, &flags);
    assert!(run.line("asked /health").await.at - began >= Duration::from_secs(2));
    let ended = run.line("ending the term").await;
    assert_contains(&ended.text, &["work_stalled", "startup: ", "4 times in a row"]);
    assert!(ended.at - began >= Duration::from_secs(6));
}

#[tokio::test]
async fn a_start_timeout_that_is_given_bounds_the_startup_probe() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    a.hold("health");
    let flags = probe("startup", &a, "health", r#""failureThreshold":600"#) + " --start-timeout=1s";
    start(false, &namespace, &a, &flags).line("start timeout of 1s").await;
}

#[tokio::test]
async fn readiness_keeps_a_term_starting_and_never_ends_it() {
    let (namespace, _) = stage().await;
    for is_warm in [false, true] {
        let judge = Judge::new();
        let a = Program::new("a", &judge);
        a.hold("health");
        let mut flags = probe("readiness", &a, "health", r#""failureThreshold":4,"successThreshold":3"#);
        // It would bound the promote, which a busy machine can make slow.
        flags += if is_warm { "" } else { " --start-timeout=1s" };
        let mut run = start(is_warm, &namespace, &a, &flags);
        run.line("command_unready").await;
        assert_eq!(status(&namespace).await["verdict"], "starting");

        let freed = Instant::now();
        a.free("health");
        assert!(run.line("command_ready").await.at - freed >= Duration::from_secs(1));
        exits(0, &mut handover(namespace.admin(), "wait app")).await;
        a.hold("health");
        run.nth_line(2, "command_unready").await;
        assert_eq!((run.count("ending the term"), run.count("command_healthy")), (0, 1));
        assert_eq!(
            (run.terminate().await.code(), judge.starts().len()),
            (Some(if is_warm { 0 } else { 143 }), 1)
        );
    }
}

#[tokio::test]
async fn a_success_wipes_out_the_failures_before_it() {
    let namespace = Namespace::new().await;
    let file = namespace.directory().join("attempts");
    let script = r#"echo >>"$0"; [ $(($(wc -l <"$0") % 2)) = 1 ]"#;
    let exec = json!({ "command": ["sh", "-c", script, file] });
    let probe = json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 2 });
    let mut run = run_script(namespace.admin(), "", "sleep 600");
    let run = Process::spawn(run.env("KUBE_HANDOVER_LIVENESS_PROBE", probe.to_string()));
    run.nth_line(3, "probe_failed").await;
    assert_eq!(run.count("work_stalled"), 0);
}

#[tokio::test]
async fn the_first_pass_does_not_wait_for_the_period() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    a.hold("listen");
    let tcp = json!({ "tcpSocket": { "port": a.port() }, "periodSeconds": 3600 });
    let run = start(false, &namespace, &a, &format!("--startup-probe={tcp} --readiness-probe={tcp}"));
    judge.started(1).await;
    assert_eq!(status(&namespace).await["verdict"], "starting");
    a.free("listen");
    run.line("command_healthy").await;
}

#[tokio::test]
async fn without_a_host_a_probe_dials_the_pods_first_address() {
    let namespace = Namespace::new().await;
    let port = free_port();
    let _listener = std::net::TcpListener::bind(("127.0.0.2", port)).unwrap();
    let flags = format!("--readiness-probe={}", json!({ "tcpSocket": { "port": port }, "periodSeconds": 1 }));
    for (pod, reason, address) in [
        ("127.0.0.2,::1", "command_ready", "127.0.0.2"),
        ("::1", "command_unready", "[::1]"),
        ("", "command_unready", "127.0.0.1"),
    ] {
        let mut run = Process::spawn(run_script(namespace.admin(), &flags, "sleep 600").env("POD_IP", pod));
        assert_contains(&run.line(reason).await.text, &[&format!("{address}:{port}")]);
        run.terminate().await;
    }
}

#[tokio::test]
async fn a_standby_probe_gates_standing_by_its_thresholds() {
    let namespace = Namespace::new().await;
    let file = namespace.directory().join("a file");
    let exec = json!({ "command": ["test", "-e", file] });
    let probe = json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": 60, "successThreshold": 3 });
    let mut run = run_script(namespace.admin(), "", "sleep 600");
    let run = Process::spawn(run.env("KUBE_HANDOVER_STANDBY_PROBE", format!("{probe:#}")));
    assert_contains(&run.line("check_failed").await.text, &["standby-probe-1", "exit code 1"]);
    assert_eq!(namespace.lease(LEASE).await, None);

    let made = Instant::now();
    std::fs::write(&file, "").unwrap();
    assert!(run.line("command_started").await.at - made >= Duration::from_secs(1));
    let removed = Instant::now();
    std::fs::remove_file(&file).unwrap();
    assert!(run.nth_line(2, "check_failed").await.at - removed >= Duration::from_secs(1));
    assert!(namespace.holder(LEASE).await.is_some());
}

#[tokio::test]
async fn a_bad_probe_is_named_before_the_program_starts() {
    let namespace = Namespace::new().await;
    for (probe, cause) in [
        ("", "not a Kubernetes probe in JSON"),
        ("{}", "exactly one of"),
        (r#"{"tcpSocket":{"port":1},"exec":{"command":["true"]}}"#, "exactly one of"),
        (r#"{"grpc":{"port":1}}"#, "grpc is not supported"),
        (r#"{"tcpSocket":{"port":1},"terminationGracePeriodSeconds":1}"#, "Seconds is not supported"),
        (r#"{"tcpSocket":{"port":1},"period":1}"#, "unknown field `period`"),
        (r#"{"httpGet":{"port":1,"url":"/"}}"#, "unknown field `url`"),
        (r#"{"httpGet":{"port":"web"}}"#, r#"the port "web" is a name"#),
        (r#"{"httpGet":{}}"#, "missing field `port`"),
        (r#"{"tcpSocket":{"port":0}}"#, "from 1 to 65535"),
        (r#"{"tcpSocket":{"port":65536}}"#, "from 1 to 65535"),
        (r#"{"tcpSocket":{"port":1,"host":"localhost/a"}}"#, "neither a name nor an IP address"),
        (r#"{"httpGet":{"port":1,"scheme":"http"}}"#, "neither HTTP nor HTTPS"),
        (r#"{"httpGet":{"port":1,"httpHeaders":[{"name":"a:"}]}}"#, "the header name"),
        (r#"{"httpGet":{"port":1,"httpHeaders":[{"name":"a","value":"\n"}]}}"#, "control character"),
        (r#"{"httpGet":{"port":1,"httpHeaders":[{"name":"Host","value":"bücher"}]}}"#, "Host is not ASCII"),
        (r#"{"exec":{"command":[]}}"#, "command is empty"),
        (r#"{"tcpSocket":{"port":1},"periodSeconds":-1}"#, "periodSeconds must be a whole number"),
        (r#"{"tcpSocket":{"port":1},"successThreshold":2}"#, "successThreshold must be 1"),
    ] {
        let flags = format!("--liveness-probe={probe}");
        let run = exits(2, &mut run_script(namespace.admin(), &flags, "echo started")).await;
        assert_contains(&run.stderr(), &["--liveness-probe", cause]);
        assert_eq!(run.stdout(), "");
    }
    let most = json!({ "exec": { "command": ["true"] }, "grpc": null, "initialDelaySeconds": i32::MAX,
        "periodSeconds": i32::MAX, "timeoutSeconds": i32::MAX, "failureThreshold": i32::MAX, "successThreshold": 0 });
    let flags = format!("--startup-probe={most} --liveness-probe={most}");
    exits(0, &mut run_script(namespace.admin(), &flags, "sleep 0.2")).await;
}
