//! A service account to fence, and its pods. Policies are cluster-wide, so never use the shared cluster for this.

use std::process::Stdio;

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use crate::{
    Access, Binary, CANDIDATE_VERBS, Cluster, Namespace, Process, Requests, User, binary, command,
    commands::{LEASE, exits, handover, held_by},
    eventually,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Warned,
    Refused,
}

/// It has a candidate's rights, and those on ConfigMaps.
pub struct Account {
    pub namespace: Namespace,
    pub user: User,
}

impl Account {
    pub async fn new(cluster: &Cluster) -> Self {
        let namespace = cluster.namespace().await;
        let user = namespace.user(CANDIDATE_VERBS).await;
        user.set_rights("", "configmaps", &["*"]).await;
        Self { namespace, user }
    }

    pub fn user_name(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace.name(), self.user.name())
    }

    /// Creates a pod, and gives the access that the kubelet would mount into it.
    pub async fn pod(&self, name: &str) -> Access {
        self.create_pod(name, "nobody").await;
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "name": name });
        self.namespace.admin().with_token(&self.user.issue_token(json!({ "boundObjectRef": pod })).await)
    }

    pub async fn create_pod(&self, name: &str, scheduler: &str) {
        let containers = json!([{ "name": "main", "image": "none" }]);
        let spec = json!({ "serviceAccountName": self.user.name(), "schedulerName": scheduler, "containers": containers });
        let pod: Pod = serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
        Api::default_namespaced(self.namespace.client()).create(&PostParams::default(), &pod).await.unwrap();
    }

    /// What `fence` prints for this account.
    pub async fn fence(&self, flags: &str) -> String {
        let args = format!("fence {LEASE} --service-account={} {flags}", self.user.name());
        exits(0, &mut handover(self.namespace.admin(), &args)).await.stdout()
    }

    /// Applies the fence, and waits for its effect. That shows only on a Lease, so it creates an empty one.
    pub async fn install(&self, flags: &str) {
        if self.namespace.lease(LEASE).await.is_none() {
            self.namespace.create_lease(LEASE, json!({ "spec": {} })).await;
        }
        self.kubectl("apply --validate=false -f -", &self.fence(flags).await).await;
        let expected = if flags.contains("--enforce") { Verdict::Refused } else { Verdict::Warned };
        becomes(&self.user.access().client(), expected).await;
    }

    pub async fn kubectl(&self, args: &str, input: &str) {
        let admin = self.namespace.admin();
        let mut kubectl = command(binary(Binary::Kubectl));
        kubectl.env("KUBECONFIG", admin.kubeconfig()).env("HOME", admin.authority_file().parent().unwrap());
        let mut kubectl = Process::spawn(kubectl.args(args.split(' ')).stdin(Stdio::piped()));
        kubectl.feed(input.as_bytes());
        assert!(kubectl.exited().await.success());
    }

    pub async fn set_holder(&self, holder: &str) {
        self.namespace.patch_lease(LEASE, held_by(holder, 180)).await;
    }
}

/// What admission makes of a request that RBAC allows. `path` is below the namespace, in the core group.
pub async fn verdict(client: &Client, method: &str, path: &str, body: Value) -> Verdict {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder()
        .method(method)
        .uri(format!("/api/v1/namespaces/{}/{path}", client.default_namespace()))
        .header("content-type", kind);
    let request = request.body(body.to_string().into_bytes().into()).unwrap();
    let (head, body) = client.send(request).await.unwrap().into_parts();
    let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    match head.status.is_success() {
        true if head.headers.contains_key("warning") => Verdict::Warned,
        true => Verdict::Admitted,
        false if text.contains("ValidatingAdmissionPolicy") => Verdict::Refused,
        false => panic!("{method} {path}: {text}"),
    }
}

pub async fn create(client: &Client) -> Verdict {
    verdict(client, "POST", "configmaps", json!({ "metadata": { "generateName": "work-" } })).await
}

pub async fn becomes(client: &Client, expected: Verdict) {
    let reached = async || (create(client).await == expected).then_some(());
    eventually(&format!("a write is {expected:?}"), reached).await;
}

/// A write as a controller makes it. The API server's audit log shows `tag`.
pub async fn write(client: &Client, tag: &str) -> kube::Result<()> {
    let map: ConfigMap = serde_json::from_value(json!({ "metadata": { "generateName": "work-" } })).unwrap();
    let tagged = PostParams { field_manager: Some(tag.into()), ..PostParams::default() };
    Api::default_namespaced(client.clone()).create(&tagged, &map).await.map(drop)
}

pub fn dry_runs() -> Requests {
    Requests::all().path("dryRun")
}
