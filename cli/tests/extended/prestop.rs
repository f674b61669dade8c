//! `prestop`. Each test has a node of its own, so that the command sees no other test's sockets.

use std::time::Duration;

use kube_handover_lab::{
    Judge, Namespace, Process, Work, become_relay_if_asked, command,
    commands::*,
    sharded::{SHARDS, Shards},
    throughout,
};

use crate::container::{Container, Node};

async fn set_up() -> (Namespace, Node, Judge) {
    become_relay_if_asked();
    let namespace = Namespace::new().await;
    let node = Node::start(namespace.admin()).await;
    (namespace, node, Judge::new())
}

async fn leading(namespace: &Namespace, node: &Node, judge: &Judge, work: Work, flags: &str) -> Container {
    let container = node.run(&run_work(namespace.admin(), judge, "first", work, flags)).await;
    judge.started(1).await;
    container
}

#[tokio::test]
async fn it_returns_after_the_release_and_the_process_stays_out_until_sigterm() {
    let (namespace, node, judge) = set_up().await;
    let mut pod = leading(&namespace, &node, &judge, Work::Drains(Duration::from_secs(1)), "").await;
    for _twice in 0..2 {
        exits(0, &mut pod.exec("prestop")).await;
        assert_eq!((judge.stops().len(), namespace.holder(LEASE).await), (1, None));
    }
    throughout(Duration::from_secs(4), "it stays out", async || namespace.holder(LEASE).await.is_none())
        .await;
    assert_eq!(pod.terminate().await, Some(143));
    assert_eq!(pod.process.count("ERROR"), 0);
}

#[tokio::test]
async fn it_reaches_only_its_own_container_on_a_shared_network() {
    let (namespace, node, judge) = set_up().await;
    let mut first = leading(&namespace, &node, &judge, Work::Prompt, "").await;
    let second = node.run(&run_work(namespace.admin(), &judge, "second", Work::Prompt, "")).await;
    second.process.line("held_by_other").await;
    let bystander = node.run(command("sh").args(["-c", "echo up; exec sleep 600"])).await;
    reported(&bystander.process, "up").await;

    for args in ["prestop", "prestop --lease=app"] {
        fails_with(&mut bystander.exec(args), &["no elector"]).await;
        exits(0, &mut second.exec(args)).await;
    }
    assert!(judge.stop_requests().is_empty() && judge.is_working());

    // The standby has left the race as well.
    assert_eq!(first.terminate().await, Some(143));
    throughout(Duration::from_secs(2), "nobody leads", async || namespace.holder(LEASE).await.is_none())
        .await;
}

#[tokio::test]
async fn it_finds_every_elector_and_lease_narrows_it() {
    let (namespace, node, _) = set_up().await;
    let script = r#"for lease in a b c; do "$0" run --lease=$lease -- sleep 600 & done; wait"#;
    let mut three = command("sh");
    three.args(["-c", script, &executable()]).env("KUBECONFIG", namespace.admin().kubeconfig());
    let pod = node.run(&three).await;
    pod.process.nth_line(3, "command_started").await;
    let held = async || {
        futures::future::join_all(["a", "b", "c"].map(async |lease| namespace.holder(lease).await.is_some()))
            .await
    };

    fails_with(&mut pod.exec("prestop --lease=d"), &["no elector", "\"d\""]).await;
    exits(0, &mut pod.exec("prestop --lease=b")).await;
    assert_eq!(held().await, [true, false, true]);
    exits(0, &mut pod.exec("prestop")).await;
    assert_eq!(held().await, [false; 3]);
}

#[tokio::test]
async fn its_timeout_ends_the_wait_and_not_the_drain() {
    let (namespace, node, judge) = set_up().await;
    let pod = leading(&namespace, &node, &judge, Work::Stubborn, "--drain-timeout=10m").await;
    fails_with(&mut pod.exec("prestop --timeout=2s"), &["timed out after 2s"]).await;
    assert!(judge.is_working() && namespace.holder(LEASE).await.is_some());
    assert_eq!(status(&namespace).await["verdict"], "draining");
}

#[tokio::test]
async fn a_stop_that_it_had_to_force_shows_in_the_exit_code() {
    let (namespace, node, judge) = set_up().await;
    let mut pod = leading(&namespace, &node, &judge, Work::Stubborn, "--drain-timeout=1s").await;
    exits(0, &mut pod.exec("prestop")).await;
    throughout(Duration::from_secs(1), "it stays up", async || pod.process.is_running()).await;
    assert_eq!(pod.terminate().await, Some(137));
}

#[tokio::test]
async fn after_sigterm_it_still_reports_the_release() {
    let (namespace, node, judge) = set_up().await;
    let work = run_work(namespace.admin(), &judge, "first", Work::DrainsUntilTold, "--drain-timeout=10m");
    // The container outlives `run`, or its end would take `prestop` along.
    let script = r#""$@" & read -r _ <"$0"; kill $!; exec sleep 600"#;
    let go = namespace.directory().join("go");
    exits(0, command("mkfifo").arg(&go)).await;
    let pod = node.run(&through(&["sh", "-c", script, go.to_str().unwrap()], &work)).await;
    judge.started(1).await;
    std::fs::write(&go, "\n").unwrap();
    pod.process.line("shutdown").await;
    let mut prestop = Process::spawn(&mut pod.exec("prestop"));
    node.connection_to_an_elector().await;
    judge.end_drains();
    assert!(prestop.exited().await.success());
    assert_contains(&prestop.stdout(), &["released"]);
}

#[tokio::test]
async fn it_hands_over_all_shards_and_reports_once() {
    become_relay_if_asked();
    let shards = Shards::new().await;
    let node = Node::start(shards.namespace.admin()).await;
    let mut pod = node.run(&shards.replica("first")).await;
    shards.workers(SHARDS).await;
    let _second = Process::spawn(&mut shards.replica("second"));
    shards.has_member("second").await;

    let report = exits(0, &mut pod.exec("prestop")).await.stdout();
    assert_eq!(report, format!("{}/{LEASE}: released\n", shards.namespace.name()));
    assert_eq!(shards.workers(2 * SHARDS).await, [["first", "second"]; SHARDS]);
    assert_eq!(pod.terminate().await, Some(0));
}
