//! `--release-timeout`: a release that has to outlast an outage.

use std::time::Duration;

use kube_handover_lab::{Namespace, Process, Proxy, Signal, commands::*};

/// A wrapper whose term of 180 s has ended in an outage, and that is still trying after the default of 4.5 s.
async fn still_trying(wrapper: &str) -> (Namespace, Proxy, Process) {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start(namespace.admin());
    let timings = if wrapper == "run" { LONG_LEASE } else { "" };
    let flags =
        format!("{wrapper} --lease={LEASE} --identity=pod-1 {timings} --release-timeout=10m -- sh -c");
    let script = "trap 'echo stopped; exit 0' TERM; echo ready; while :; do sleep 0.1; done";
    let mut process = Process::spawn(handover(proxy.access(), &flags).arg(script));
    reported(&process, "ready").await;
    if wrapper == "release-after" {
        namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
    }
    proxy.go_down();
    process.signal(Signal::TERM);
    reported(&process, "stopped").await;
    tokio::time::sleep(Duration::from_millis(5500)).await;
    assert!(process.is_running(), "{wrapper}");
    (namespace, proxy, process)
}

#[tokio::test]
async fn it_releases_once_the_outage_is_over() {
    let both = ["run", "release-after"].map(async |wrapper| {
        let (namespace, proxy, mut process) = still_trying(wrapper).await;
        proxy.heal();
        assert_eq!(process.exited().await.code(), Some(if wrapper == "run" { 143 } else { 0 }), "{wrapper}");
        assert_eq!(namespace.holder(LEASE).await, None, "{wrapper}");
    });
    futures::future::join_all(both).await;
}

#[tokio::test]
async fn a_second_signal_ends_the_attempts() {
    let both = ["run", "release-after"].map(async |wrapper| {
        let (_namespace, _proxy, mut process) = still_trying(wrapper).await;
        process.terminate().await;
        assert_contains(&process.stderr(), &["not_released"]);
    });
    futures::future::join_all(both).await;
}

#[tokio::test]
async fn release_after_tries_no_longer_than_the_lease_lasts() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("pod-2_x", 2)).await;
    let proxy = Proxy::start(namespace.admin());
    let mut wrapper = handover(proxy.access(), "release-after --lease=app --release-timeout=10m -- sh -c");
    let mut process = Process::spawn(wrapper.arg("echo ready; exec sleep 600"));
    reported(&process, "ready").await;
    proxy.succeeded(kube_handover_lab::Requests::reads()).await;
    proxy.go_down();
    process.terminate().await;
    assert_contains(&process.stderr(), &["not_released"]);
}

#[tokio::test]
async fn no_time_at_all_is_refused() {
    let namespace = Namespace::new().await;
    for wrapper in ["run", "release-after"] {
        let args = format!("{wrapper} --lease=app --release-timeout=0s -- true");
        fails_with(&mut handover(namespace.admin(), &args), &["release timeout", "above 0s"]).await;
    }
}
