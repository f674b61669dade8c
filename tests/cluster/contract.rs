//! What the protocol relies on in an API server. Each claim is checked on the real one and on the embedded
//! one, whose store also stands behind the simulation.

use futures::{StreamExt, stream::BoxStream};
use http::Method;
use kube::{Client, core::WatchEvent};
use kube_handover::testing::{LeaseServer, TestCluster};
use kube_handover_lab::{Namespace, in_time};
use serde_json::{Value, json};

macro_rules! on_every_server {
    ($($claim:ident),+ $(,)?) => {$(
        mod $claim {
            use super::*;

            #[tokio::test]
            async fn real() {
                $claim(Leases(Namespace::new().await.client())).await;
            }

            #[tokio::test]
            async fn embedded() {
                let server = LeaseServer::start().await.unwrap();
                $claim(Leases(server.config().try_into().unwrap())).await;
                $claim(Leases(TestCluster::new().client())).await;
            }
        }
    )+};
}

on_every_server![
    a_name_is_created_once,
    of_two_writes_on_one_version_only_the_first_applies,
    only_a_uid_keeps_a_write_from_recreating_a_deleted_lease,
    a_write_that_changes_nothing_is_no_event,
    a_watch_shows_one_lease_from_its_current_state_to_its_deletion,
    a_watch_resumes_after_a_listed_version,
    a_watch_ends_at_its_timeout,
    numbers_are_int32_and_every_field_is_optional,
    timestamps_have_exactly_six_fractional_digits,
    metadata_is_kept_and_gated_fields_are_dropped,
    malformed_writes_are_bad_requests,
];

/// Bare requests, so that no client library corrects or retries them.
struct Leases(Client);

struct Events(BoxStream<'static, kube::Result<WatchEvent<Value>>>);

impl Leases {
    fn request(&self, method: Method, tail: &str, body: &Value) -> http::Request<Vec<u8>> {
        let path =
            format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases{tail}", self.0.default_namespace());
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json")
            .body(body)
            .unwrap()
    }

    async fn send(&self, method: Method, tail: &str, body: &Value) -> Result<Value, (u16, String)> {
        self.0.request(self.request(method, tail, body)).await.map_err(|error| match error {
            kube::Error::Api(status) => (status.code, status.reason),
            other => panic!("{other}"),
        })
    }

    async fn create(&self, name: &str, spec: Value) -> Result<Value, (u16, String)> {
        self.send(Method::POST, "", &json!({ "metadata": { "name": name }, "spec": spec })).await
    }

    async fn get(&self) -> Result<Value, (u16, String)> {
        self.send(Method::GET, "/a", &Value::Null).await
    }

    async fn put(&self, lease: &Value) -> Result<Value, (u16, String)> {
        self.send(Method::PUT, "/a", lease).await
    }

    async fn delete(&self) -> Result<Value, (u16, String)> {
        self.send(Method::DELETE, "/a", &Value::Null).await
    }

    async fn watch(&self, query: &str) -> Events {
        let tail = format!("?watch=true&fieldSelector=metadata.name%3Da&{query}");
        Events(self.0.request_events(self.request(Method::GET, &tail, &Value::Null)).await.unwrap().boxed())
    }
}

impl Events {
    async fn next(&mut self) -> Option<(&'static str, Value)> {
        Some(match in_time("an event arrives", self.0.next()).await?.unwrap() {
            WatchEvent::Added(lease) => ("ADDED", lease),
            WatchEvent::Modified(lease) => ("MODIFIED", lease),
            WatchEvent::Deleted(lease) => ("DELETED", lease),
            other => panic!("{other:?}"),
        })
    }
}

fn refused(code: u16, reason: &str) -> Result<Value, (u16, String)> {
    Err((code, reason.to_owned()))
}

fn version(lease: &Value) -> u64 {
    lease["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn held_by(lease: &Value, holder: &str) -> Value {
    let mut lease = lease.clone();
    lease["spec"]["holderIdentity"] = json!(holder);
    lease
}

fn without(lease: &Value, field: &str) -> Value {
    let mut lease = lease.clone();
    lease["metadata"].as_object_mut().unwrap().remove(field);
    lease
}

async fn a_name_is_created_once(leases: Leases) {
    assert_eq!(leases.get().await, refused(404, "NotFound"));
    assert_eq!(leases.delete().await, refused(404, "NotFound"));
    let created = leases.create("a", json!({ "holderIdentity": "x" })).await.unwrap();
    assert_eq!(leases.create("a", json!({})).await, refused(409, "AlreadyExists"));
    assert_eq!(leases.get().await, Ok(created));
}

async fn of_two_writes_on_one_version_only_the_first_applies(leases: Leases) {
    let base = leases.create("a", json!({})).await.unwrap();
    let first = leases.put(&held_by(&base, "x")).await.unwrap();
    assert!(version(&first) > version(&base));
    assert_eq!(first["metadata"]["uid"], base["metadata"]["uid"]);
    assert_eq!(leases.put(&held_by(&base, "y")).await, refused(409, "Conflict"));
    // Not even a repeat of the write that was applied succeeds.
    assert_eq!(leases.put(&held_by(&base, "x")).await, refused(409, "Conflict"));
    assert_eq!(leases.put(&without(&held_by(&first, "y"), "resourceVersion")).await, refused(422, "Invalid"));
    assert_eq!(leases.get().await, Ok(first));
}

async fn only_a_uid_keeps_a_write_from_recreating_a_deleted_lease(leases: Leases) {
    let old = leases.create("a", json!({ "holderIdentity": "x" })).await.unwrap();
    leases.delete().await.unwrap();
    assert_eq!(leases.put(&old).await, refused(409, "Conflict"));

    let new = leases.put(&without(&old, "uid")).await.unwrap();
    assert_ne!(new["metadata"]["uid"], old["metadata"]["uid"]);
    assert!(version(&new) > version(&old), "tokens rest on this");

    let mut mixed = held_by(&new, "y");
    mixed["metadata"]["uid"] = old["metadata"]["uid"].clone();
    assert_eq!(leases.put(&mixed).await, refused(409, "Conflict"));
}

async fn a_write_that_changes_nothing_is_no_event(leases: Leases) {
    let base = leases.create("a", json!({ "holderIdentity": "x" })).await.unwrap();
    let mut events = leases.watch(&format!("resourceVersion={}", version(&base))).await;
    assert_eq!(leases.put(&base).await.as_ref(), Ok(&base));
    let changed = leases.put(&held_by(&base, "y")).await.unwrap();
    assert_eq!(events.next().await, Some(("MODIFIED", changed)));
}

async fn a_watch_shows_one_lease_from_its_current_state_to_its_deletion(leases: Leases) {
    let base = leases.create("a", json!({})).await.unwrap();
    let current = leases.put(&held_by(&base, "x")).await.unwrap();
    let mut events = leases.watch("").await;
    assert_eq!(events.next().await, Some(("ADDED", current.clone())));

    leases.create("b", json!({})).await.unwrap();
    let last = leases.put(&held_by(&current, "y")).await.unwrap();
    leases.delete().await.unwrap();
    let again = leases.create("a", json!({})).await.unwrap();

    assert_eq!(events.next().await, Some(("MODIFIED", last.clone())));
    let (kind, deleted) = events.next().await.unwrap();
    assert_eq!((kind, without(&deleted, "resourceVersion")), ("DELETED", without(&last, "resourceVersion")));
    assert!(version(&last) < version(&deleted) && version(&deleted) < version(&again));
    assert_eq!(events.next().await, Some(("ADDED", again)));
}

async fn a_watch_resumes_after_a_listed_version(leases: Leases) {
    let base = leases.create("a", json!({})).await.unwrap();
    leases.create("b", json!({})).await.unwrap();
    let list = leases.send(Method::GET, "?fieldSelector=metadata.name%3Da", &Value::Null).await.unwrap();
    assert_eq!(list["items"].as_array().unwrap().iter().map(version).collect::<Vec<_>>(), [version(&base)]);

    let first = leases.put(&held_by(&base, "x")).await.unwrap();
    let second = leases.put(&held_by(&first, "y")).await.unwrap();
    let mut events = leases.watch(&format!("resourceVersion={}", version(&list))).await;
    assert_eq!(events.next().await, Some(("MODIFIED", first)));
    assert_eq!(events.next().await, Some(("MODIFIED", second)));
}

async fn a_watch_ends_at_its_timeout(leases: Leases) {
    assert_eq!(leases.watch("timeoutSeconds=1").await.next().await, None);
}

async fn numbers_are_int32_and_every_field_is_optional(leases: Leases) {
    let too_large = i64::from(i32::MAX) + 1;
    for (spec, expected) in [
        (json!({ "leaseDurationSeconds": 0 }), refused(422, "Invalid")),
        (json!({ "leaseTransitions": -1 }), refused(422, "Invalid")),
        (json!({ "leaseDurationSeconds": too_large }), refused(400, "BadRequest")),
        (json!({ "leaseTransitions": too_large }), refused(400, "BadRequest")),
    ] {
        assert_eq!(leases.create("a", spec.clone()).await, expected, "{spec}");
    }
    let largest = json!({ "leaseDurationSeconds": i32::MAX, "leaseTransitions": i32::MAX });
    let release = json!({ "holderIdentity": "", "leaseDurationSeconds": 1, "leaseTransitions": 0 });
    for (name, spec) in [("a", largest), ("b", release), ("c", json!({}))] {
        assert_eq!(leases.create(name, spec.clone()).await.unwrap()["spec"], spec);
    }
}

async fn timestamps_have_exactly_six_fractional_digits(leases: Leases) {
    for time in ["2030-01-02T03:04:05Z", "2030-01-02T03:04:05.123Z", "2030-01-02T03:04:05.123456789Z", "soon"]
    {
        assert_eq!(
            leases.create("a", json!({ "renewTime": time })).await,
            refused(400, "BadRequest"),
            "{time}"
        );
    }
    let spec =
        json!({ "acquireTime": "2030-01-02T03:04:05.000000Z", "renewTime": "2030-01-02T03:04:05.123456Z" });
    assert_eq!(leases.create("a", spec.clone()).await.unwrap()["spec"], spec);
}

async fn metadata_is_kept_and_gated_fields_are_dropped(leases: Leases) {
    let spec = json!({ "holderIdentity": "x", "preferredHolder": "y", "strategy": "OldestEmulationVersion" });
    let mut lease = leases.create("a", spec).await.unwrap();
    assert_eq!(lease["spec"], json!({ "holderIdentity": "x" }));

    lease["metadata"]["labels"] = json!({ "team": "blue" });
    lease["metadata"]["annotations"] = json!({ "note": "é\n", "kube-handover/term": "{ garbled" });
    let stored = leases.put(&lease).await.unwrap();
    assert!(version(&stored) > version(&lease));
    for field in ["labels", "annotations"] {
        assert_eq!(stored["metadata"][field], lease["metadata"][field]);
    }
}

async fn malformed_writes_are_bad_requests(leases: Leases) {
    for body in
        [json!([]), json!({ "metadata": { "name": "b" } }), json!({ "metadata": { "name": "a" }, "spec": 1 })]
    {
        assert_eq!(leases.put(&body).await, refused(400, "BadRequest"), "{body}");
    }
}
