//! `run` and `release-after` as PID 1, with a host name and mounts of their own.

use k8s_openapi::api::core::v1::Pod;
use kube_handover_lab::{Binary, CANDIDATE_VERBS, Namespace, binary, command, commands::*, eventually};
use serde_json::json;

use crate::container::{Container, children};

#[tokio::test]
async fn as_pid_1_it_reaps_orphans_and_obeys_sigterm() {
    let namespace = Namespace::new().await;
    let script = "for i in 1 2 3; do (true &); done; echo parent $PPID; exec sleep 600";
    let mut container = Container::start("", &run_script(namespace.admin(), "", script)).await;
    assert_eq!(reported(&container.process, "parent ").await, "1");
    eventually("only the command is left", async || (children(&container.pid).len() == 1).then_some(()))
        .await;
    assert_eq!(container.terminate().await, Some(143));
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn descendants_are_found_without_proc() {
    let namespace = Namespace::new().await;
    let run = run_script(namespace.admin(), "--drain-timeout=10m", "setsid sleep 600 & exit 5");
    let mut container = Container::start("mount -t tmpfs none /proc", &run).await;
    assert_eq!(container.process.exited().await.code(), Some(5));
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn it_finds_the_cluster_as_a_pod_does() {
    let namespace = Namespace::new().await;
    let (admin, folder) = (namespace.admin(), "/var/run/secrets/kubernetes.io/serviceaccount");
    let (authority, token, name) =
        (admin.authority_file().display().to_string(), admin.token(), namespace.name());
    let setup = format!(
        "mount -t tmpfs none /var/run; mkdir -p {folder}; cd {folder}; \
         cp {authority} ca.crt; printf {token} >token; printf {name} >namespace"
    );
    let mut run = command(executable());
    run.args(["run", "--lease=app", "--", "sleep", "600"]);
    run.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", admin.address().port().to_string());
    let _container = Container::start(&setup, &run).await;
    namespace.held_by(LEASE, "node_").await;
}

#[tokio::test]
async fn kube_controller_managers_successor_leads_without_waiting_for_expiry() {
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
    assert_eq!(old.process.count("reason=\"released\""), 1);
    namespace.held_by(LEASE, "pod-2_").await;
}

#[tokio::test]
async fn on_the_hosts_network_release_after_refuses_the_host_name() {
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
        let mut wrapper = handover(user.access(), &format!("release-after --lease={LEASE} {flags} -- sh -c"));
        let mut container = Container::start("", wrapper.arg("echo ready; exec sleep 600")).await;
        reported(&container.process, "ready").await;
        namespace.create_lease(LEASE, held_by(holder, 180)).await;
        assert_eq!(container.terminate().await, Some(143));
        assert_eq!(namespace.holder(LEASE).await.is_none(), releases);
        assert_eq!(container.process.count("shared_host_name"), usize::from(!releases));
        namespace.delete_lease(LEASE).await;
    }
}
