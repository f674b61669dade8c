//! What the protocol relies on in the parts of an API server that the embedded one lacks.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod, rbac::v1::Role};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
};
use kube_handover_lab::{CANDIDATE_VERBS, Namespace, eventually, in_time};
use serde_json::{from_value, json};

fn code<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Ok(_) => None,
        Err(kube::Error::Api(status)) => Some(status.code),
        Err(other) => panic!("{other}"),
    }
}

/// The code with which a watch fails, in its reply or in its first event.
async fn watch_failure(leases: &Api<Lease>, params: WatchParams) -> Option<u16> {
    // With bookmarks this counts as a streamed list, which the API server refuses on an old etcd.
    let params = params.disable_bookmarks();
    let first = async { leases.watch(&params, "0").await?.boxed().try_next().await };
    match in_time("the watch answers", first).await {
        Ok(Some(WatchEvent::Error(status))) => Some(status.code),
        other => code(other),
    }
}

#[tokio::test]
async fn resource_names_allow_a_watch_by_name_and_no_create() {
    let namespace = Namespace::new().await;
    let user = namespace.user(CANDIDATE_VERBS).await;
    let roles = Api::<Role>::default_namespaced(namespace.client());
    let role = roles.list(&Default::default()).await.unwrap().items.remove(0).metadata.name.unwrap();
    let rule = json!({
        "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": CANDIDATE_VERBS, "resourceNames": ["a"],
    });
    roles.patch(&role, &PatchParams::default(), &Patch::Merge(json!({ "rules": [rule] }))).await.unwrap();
    let leases = Api::<Lease>::default_namespaced(user.access().client());
    eventually("the Role takes effect", async || (code(leases.get("b").await) == Some(403)).then_some(()))
        .await;

    let lease = from_value(json!({ "metadata": { "name": "a" } })).unwrap();
    assert_eq!(code(leases.create(&PostParams::default(), &lease).await), Some(403));
    namespace.create_lease("a", json!({})).await;
    assert_eq!(watch_failure(&leases, WatchParams::default()).await, Some(403));
    assert_eq!(watch_failure(&leases, WatchParams::default().fields("metadata.name=a")).await, None);
}

#[tokio::test]
async fn a_lease_with_a_deletion_timestamp_is_ordinary_until_it_is_gone() {
    let namespace = Namespace::new().await;
    namespace.create_lease("a", json!({ "metadata": { "finalizers": ["example.com/keep"] } })).await;
    namespace.delete_lease("a").await;
    let mut lease = namespace.lease("a").await.unwrap();
    assert!(lease.metadata.deletion_timestamp.is_some());
    lease.spec = from_value(json!({ "holderIdentity": "x" })).unwrap();
    namespace.leases().replace("a", &PostParams::default(), &lease).await.unwrap();
    assert_eq!(namespace.holder("a").await.as_deref(), Some("x"));
}

#[tokio::test]
async fn a_pods_token_stops_working_once_the_pod_is_gone() {
    let namespace = Namespace::new().await;
    let user = namespace.user(CANDIDATE_VERBS).await;
    let pods = Api::<Pod>::default_namespaced(namespace.client());
    let spec =
        json!({ "serviceAccountName": user.name(), "containers": [{ "name": "main", "image": "none" }] });
    let pod = from_value(json!({ "metadata": { "name": "leader" }, "spec": spec })).unwrap();
    pods.create(&PostParams::default(), &pod).await.unwrap();
    let bound = json!({ "boundObjectRef": { "apiVersion": "v1", "kind": "Pod", "name": "leader" } });
    let access = user.access().with_token(&user.issue_token(bound).await);
    let leases = Api::<Lease>::default_namespaced(access.client());
    assert_eq!(code(leases.get("a").await), Some(404));

    pods.delete("leader", &DeleteParams::default().grace_period(0)).await.unwrap();
    eventually("the token is refused", async || (code(leases.get("a").await) == Some(401)).then_some(()))
        .await;
}
