//! `release-after`.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube_handover_lab::{
    Access, Binary, CANDIDATE_VERBS, Namespace, Process, Proxy, Requests, Signal, binary, eventually,
    throughout,
};
use serde_json::json;

use crate::{container::Container, support::*};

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
async fn kube_controller_managers_successor_leads_within_its_next_poll() {
    let namespace = Namespace::new().await;
    let manager = |name: &str| {
        // It calls itself after its host.
        let mut wrapper = handover(namespace.admin(), "release-after --lease=app --");
        wrapper
            .arg(binary(Binary::ControllerManager))
            .arg("--kubeconfig")
            .arg(namespace.admin().kubeconfig());
        wrapper.args(["--secure-port=0", "--controllers=ttl", "--leader-elect-resource-name=app"]);
        wrapper.args(["--leader-elect-resource-namespace", namespace.name()]);
        wrapper.args(LONG_LEASE.replace("--", "--leader-elect-").split(' '));
        let setup = format!("hostname {name}");
        async move { Container::start(&setup, &wrapper).await }
    };
    let mut old = manager("pod-1").await;
    namespace.held_by(LEASE, "pod-1_").await;
    let new = manager("pod-2").await;
    new.process.line("ttempting to acquire leader lease").await;

    old.terminate().await.unwrap();
    let released = Instant::now();
    assert_eq!(old.process.count("reason=\"released\""), 1);
    namespace.held_by(LEASE, "pod-2_").await;
    assert!(released.elapsed() < Duration::from_secs(10), "it polls at most 6.6 s apart");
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
async fn on_the_hosts_network_it_refuses_the_host_name() {
    let namespace = Namespace::new().await;
    let user = namespace.user(CANDIDATE_VERBS).await;
    let spec = json!({ "serviceAccountName": user.name(), "containers": [{ "name": "c", "image": "i" }] });
    let pod: Pod = serde_json::from_value(json!({ "metadata": { "name": "pod-1" }, "spec": spec })).unwrap();
    kube::Api::default_namespaced(namespace.client()).create(&Default::default(), &pod).await.unwrap();
    let token = user
        .issue_token(json!({ "boundObjectRef": { "apiVersion": "v1", "kind": "Pod", "name": "pod-1" } }))
        .await;
    std::fs::write(user.token_file(), token).unwrap();

    for (flags, holder, releases) in
        [("", "node_x", false), ("--identity=node", "node_x", false), ("--identity=pod-1", "pod-1_x", true)]
    {
        let mut container = Container::start("", &wrap(user.access(), flags, IDLE)).await;
        reported(&container.process, "ready").await;
        namespace.create_lease(LEASE, held_by(holder, 180)).await;
        assert_eq!(container.terminate().await, Some(143));
        assert_eq!(namespace.holder(LEASE).await.is_none(), releases);
        assert_eq!(container.process.count("shared_host_name"), usize::from(!releases));
        namespace.delete_lease(LEASE).await;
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
