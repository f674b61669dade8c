//! `release-after`.

use std::{process::Command, time::Duration};

use kube_handover_lab::{
    Access, Namespace, Process, Proxy, Requests, Signal, commands::*, eventually, throughout,
};
use serde_json::json;

const IDLE: &str = "echo ready; exec sleep 600";

fn wrap(access: &Access, flags: &str, script: &str) -> Command {
    let mut wrapper = handover(access, &format!("release-after --lease={LEASE} {flags} -- sh -c"));
    wrapper.arg(script);
    wrapper
}

/// Starts the wrapper. The test then plays the program's part on the Lease.
async fn started(access: &Access, script: &str) -> Process {
    let wrapper = Process::spawn(&mut wrap(access, "--identity=pod-1", script));
    reported(&wrapper, "ready").await;
    wrapper
}

#[tokio::test]
async fn it_passes_signals_and_the_exit_code_on_and_releases_after_a_crash_too() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, json!({ "metadata": { "labels": { "team": "a" } } })).await;
    let script = "trap 'exit 0' TERM; trap 'exit 3' INT; trap 'kill -KILL $$' USR1; echo ready; while :; do sleep 0.1; done";
    for (signal, code, holder) in
        [(Signal::TERM, 0, "pod-1_x"), (Signal::INT, 3, "pod-1"), (Signal::USR1, 137, "pod-1_y")]
    {
        let mut wrapper = started(namespace.admin(), script).await;
        namespace.patch_lease(LEASE, held_by(holder, 180)).await;
        wrapper.signal(signal);
        assert_eq!(wrapper.exited().await.code(), Some(code));
        let lease = namespace.lease(LEASE).await.unwrap();
        let spec = lease.spec.unwrap();
        assert_eq!((spec.holder_identity.as_deref(), spec.lease_duration_seconds), (Some(""), Some(1)));
        assert!(lease.metadata.labels.is_some() && lease.metadata.annotations.is_none());
    }
}

#[tokio::test]
async fn it_waits_for_descendants() {
    let namespace = Namespace::new().await;
    let script = "(trap '' TERM; setsid sleep 600 & echo ready $!); exec sleep 600";
    let mut wrapper =
        Process::spawn(&mut wrap(namespace.admin(), "--identity=pod-1 --drain-timeout=2s", script));
    let descendant = reported(&wrapper, "ready ").await;
    namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
    wrapper.signal(Signal::TERM);
    let in_order = async || namespace.holder(LEASE).await.is_some() || !is_alive(&descendant);
    throughout(Duration::from_secs(3), "the release follows the descendant", in_order).await;
    assert_eq!(wrapper.exited().await.code(), Some(143));
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn it_says_why_it_leaves_a_holder_that_could_be_another() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("pod-1_earlier", 180)).await;
    let cases = [
        ("pod-1_earlier", 0, "held_before_start"),
        ("pod-10_x", 0, "held_by_other"),
        ("pod-1_twin", 600, "holder_still_renews"),
    ];
    for (holder, renewed, reason) in cases {
        let mut wrapper = started(namespace.admin(), IDLE).await;
        namespace
            .patch_lease(LEASE, json!({ "spec": { "holderIdentity": holder, "renewTime": stamp(renewed) } }))
            .await;
        wrapper.terminate().await;
        assert_contains(&wrapper.stderr(), &[reason, holder]);
        assert_eq!(namespace.holder(LEASE).await.unwrap(), holder);
    }
}

#[tokio::test]
async fn an_unreachable_api_server_stops_neither_the_start_nor_the_exit() {
    let proxy = Proxy::start(Namespace::new().await.admin());
    proxy.cut_off();
    let wrapper = exits(9, &mut wrap(proxy.access(), "", "exit 9")).await;
    assert_contains(&wrapper.stderr(), &["not_released"]);
}

#[tokio::test]
async fn it_releases_a_term_that_began_after_an_outage() {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start(namespace.admin());
    proxy.go_down();
    let mut wrapper = started(proxy.access(), IDLE).await;
    proxy.heal();
    let answered = async || proxy.log(Requests::all()).into_iter().find(|request| request.status.is_some());
    eventually("it reads the Lease", answered).await;
    namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
    wrapper.terminate().await;
    assert_eq!(namespace.holder(LEASE).await, None);
}
