//! The guide's program, and the test of it that docs/testing.md links to.

#[path = "../../examples/controller.rs"]
#[allow(dead_code, reason = "its `main` is the example's")]
mod program;

use self::program::run;

#[test]
fn the_docs_show_this_code() {
    let example = include_str!("../../examples/controller.rs");
    let program = &example[example.find("use std").unwrap()..];
    assert!(include_str!("../../docs/controllers.md").contains(program));
}

#[tokio::test(start_paused = true)]
async fn the_leader_labels_the_map_and_exits_after_a_step_down() {
    use kube::client::Body;
    use kube_handover::{Error, Reason, testing::TestCluster};

    let (wrote, mut writes) = tokio::sync::mpsc::unbounded_channel();
    let mock = tower::service_fn(move |request: http::Request<Body>| {
        let wrote = wrote.clone();
        async move {
            let map = serde_json::json!({
                "metadata": { "name": "map", "namespace": "default", "uid": "1", "resourceVersion": "1" }
            });
            let answer = if request.method() == "PATCH" {
                wrote.send(request.uri().path().to_owned()).unwrap();
                map
            } else if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                std::future::pending().await
            } else {
                serde_json::json!({ "metadata": { "resourceVersion": "1" }, "items": [map] })
            };
            http::Response::builder().body(Body::from(answer.to_string().into_bytes()))
        }
    });
    let cluster = TestCluster::new();
    let replica =
        tokio::spawn(run(cluster.election_with("map-controller", kube::Client::new(mock, "default"))));

    assert_eq!(writes.recv().await.unwrap(), "/api/v1/namespaces/default/configmaps/map");
    cluster.request_handover("map-controller");
    assert!(matches!(replica.await.unwrap(), Err(Error::LastTerm(Reason::StepDown))));
    assert_eq!(cluster.holder("map-controller"), None);
}
