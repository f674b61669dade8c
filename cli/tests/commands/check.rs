//! `check`, and the RBAC and FlowSchema in deploy/.

use std::{process::Command, process::Stdio};

use k8s_openapi::api::flowcontrol::v1::FlowSchema;
use kube::Api;
use kube_handover::Election;
use kube_handover_lab::{
    Access, Binary, Namespace, Process, binary, command, commands::*, eventually, in_time, seconds,
    throughout,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

fn kubectl(namespace: &Namespace, args: &str) -> Command {
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.env("KUBECONFIG", namespace.admin().kubeconfig()).env("HOME", namespace.directory());
    kubectl.current_dir(DEPLOY).args(args.split(' '));
    kubectl
}

async fn create(namespace: &Namespace, manifest: &str) {
    let mut create = Process::spawn(kubectl(namespace, "create --validate=false -f -").stdin(Stdio::piped()));
    create.feed(manifest.as_bytes());
    assert!(create.exited().await.success());
}

async fn apply(namespace: &Namespace, manifest: &str) {
    let mut apply = Process::spawn(kubectl(namespace, "apply --validate=false -f -").stdin(Stdio::piped()));
    apply.feed(manifest.as_bytes());
    assert!(apply.exited().await.success());
}

async fn passes_check(access: &Access, args: &str) {
    let passes = async || Process::spawn(&mut handover(access, args)).exited().await.success().then_some(());
    eventually("the Role takes effect", passes).await;
}

#[tokio::test]
async fn it_names_what_is_missing_and_its_role_grants_that() {
    let namespace = Namespace::new().await;
    let user = namespace.user(&["get", "update"]).await;
    let (name, account) = (namespace.name(), user.name());
    let own = exits(1, &mut handover(user.access(), "check 123")).await;
    assert_contains(&own.stderr(), &["missing on leases: watch, create;"]);
    let as_user = format!("check 123 --as=system:serviceaccount:{name}:{account}");
    let printed = exits(1, &mut handover(namespace.admin(), &as_user)).await.stdout();
    assert!(printed.starts_with(&own.stdout()));

    apply(&namespace, &printed).await;
    passes_check(user.access(), "check 123").await;
    exits(0, &mut handover(user.access(), "run --lease=123 -- true")).await;
}

#[tokio::test]
async fn for_release_after_it_asks_only_for_get_and_update_which_are_enough() {
    let namespace = Namespace::new().await;
    let user = namespace.user(&["get"]).await;
    let args =
        format!("check app --release-after --as=system:serviceaccount:{}:{}", namespace.name(), user.name());
    let printed = exits(1, &mut handover(namespace.admin(), &args)).await;
    assert_contains(&printed.stderr(), &["missing on leases: update;"]);
    apply(&namespace, &printed.stdout()).await;
    passes_check(user.access(), "check app --release-after").await;
    fails_with(&mut handover(user.access(), "check app"), &["missing on leases: watch, create;"]).await;

    let mut wrapper = handover(user.access(), "release-after --lease=app --identity=pod-1 -- sh -c");
    let mut wrapper = Process::spawn(wrapper.arg("echo ready; exec sleep 600"));
    reported(&wrapper, "ready").await;
    namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
    wrapper.terminate().await;
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn applying_its_output_once_mends_a_partial_role_and_takes_nothing_from_others() {
    let namespace = Namespace::new().await;
    for args in [
        "role app-elector --verb=get,update --resource=leases",
        "rolebinding b --role=app-elector --user=ann",
    ] {
        exits(0, &mut kubectl(&namespace, &format!("create {args}"))).await;
    }
    let check = |user: &str| format!("check app --as={user}");
    let users = ["ann", r#"https://idp/#o'b,"e":%{x}"#, "system:serviceaccount:elsewhere:123"];
    let partial = async || {
        Some(exits(1, &mut handover(namespace.admin(), &check("ann"))).await)
            .filter(|it| it.count("MISSING") == 2)
    };
    eventually("the partial Role takes effect", partial).await;
    for user in users {
        apply(&namespace, &exits(1, &mut handover(namespace.admin(), &check(user))).await.stdout()).await;
    }
    for user in users {
        passes_check(namespace.admin(), &check(user)).await;
    }
    assert_eq!(exits(0, &mut handover(namespace.admin(), &check("ann"))).await.count("not granted"), 0);
}

#[tokio::test]
async fn the_shipped_role_is_enough_and_the_flow_schema_takes_its_lease_requests() {
    let namespace = Namespace::new().await;
    exits(0, &mut kubectl(&namespace, "create -f role.yaml")).await;
    let token = exits(0, &mut kubectl(&namespace, "create token elector")).await.stdout();
    let elector = namespace.admin().with_token(token.trim());
    passes_check(&elector, "check worker").await;
    exits(1, &mut handover(&elector, "check another")).await;
    let run = exits(0, &mut handover(&elector, "run --lease=worker -- sleep 1")).await;
    assert_eq!(run.count("forbidden"), 0);

    let manifest = std::fs::read_to_string(format!("{DEPLOY}/flowschema.yaml")).unwrap();
    create(&namespace, &manifest.replace("default", namespace.name())).await;
    let schema =
        Api::<FlowSchema>::all(namespace.client()).get("kube-handover").await.unwrap().metadata.uid.unwrap();
    let matches = async |path: &str| {
        let request =
            http::Request::get(path.replace("NS", namespace.name())).body(Vec::new().into()).unwrap();
        elector.client().send(request).await.unwrap().headers()["x-kubernetes-pf-flowschema-uid"] == schema
    };
    let lease = "/apis/coordination.k8s.io/v1/namespaces/NS/leases/worker";
    eventually("the FlowSchema takes effect", async || matches(lease).await.then_some(())).await;
    assert!(!matches("/api/v1/namespaces/NS/pods").await);
}

#[tokio::test]
async fn a_sharded_replica_is_unready_and_leaves_the_lease_alone_until_it_has_the_role_for_shards() {
    let namespace = Namespace::new().await;
    exits(0, &mut kubectl(&namespace, "apply -f role.yaml")).await;
    let token = exits(0, &mut kubectl(&namespace, "create token elector")).await.stdout();
    let elector = namespace.admin().with_token(token.trim());
    passes_check(&elector, "check worker").await;
    let free = namespace.create_lease("worker", serde_json::json!({ "spec": {} })).await;

    let election =
        Election::new(elector.config(), "worker").shards(4).shutdown_on(std::future::pending::<()>());
    let (probes, leadership) = (election.probes(), election.leadership());
    let _election = tokio::spawn(election.serve());
    let is_refused = async || probes.readiness().to_string().contains("forbidden").then_some(());
    eventually("readiness names the refusal", is_refused).await;
    throughout(seconds(5), "it is unready, and the Lease untouched", async || {
        !probes.readiness().is_ok() && namespace.lease("worker").await.as_ref() == Some(&free)
    })
    .await;

    exits(0, &mut kubectl(&namespace, "apply -f shards.yaml")).await;
    for shard in leadership.shards() {
        assert!(in_time("each shard has a term", shard.term()).await.is_some());
    }
    eventually("it is ready", async || probes.readiness().is_ok().then_some(())).await;
}

#[tokio::test]
async fn the_shipped_deployments_fit_the_restricted_profile() {
    let namespace = Namespace::new().await;
    exits(
        0,
        &mut kubectl(
            &namespace,
            &format!("label namespace {} pod-security.kubernetes.io/warn=restricted", namespace.name()),
        ),
    )
    .await;
    let created = exits(
        0,
        &mut kubectl(
            &namespace,
            "create --warnings-as-errors -f library.yaml -f run.yaml -f run-shards.yaml -f warm.yaml -f release-after.yaml",
        ),
    )
    .await;
    assert_eq!(created.count("deployment.apps"), 5);
    exits(1, &mut kubectl(&namespace, "create deployment unrestricted --image=i --warnings-as-errors")).await;
}
