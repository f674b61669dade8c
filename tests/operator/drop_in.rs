//! What lets a controller stay as it is: a client for the life of the process, the layer, and kube's own reconciler.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Client, ResourceExt,
    api::ObjectMeta,
    client::ClientBuilder,
    runtime::{
        Controller,
        controller::{self, Action},
    },
};
use kube_handover::{Election, FenceError, Leadership, Reason, Term, Warm, testing};
use kube_handover_lab::{
    Fault, Requests, in_time,
    scene::{LEASE, LONG, Plan, Scene},
    seconds,
};
use tower::{Layer, Service};

use crate::maps::{map_writes, maps, put, value};

async fn fenced(client: &Client) -> Option<FenceError> {
    put(client.clone(), "map", "written").await.err().map(|error| FenceError::of(&error).unwrap())
}

async fn writes_only_during_a_term(client: fn(&Plan) -> Client) {
    let scene = Scene::new(LONG).await;
    let (mut a, plan) = (scene.candidate("a").lead().await, scene.candidate("b"));
    let client = client(&plan);
    assert_eq!(fenced(&client).await, Some(FenceError::Refused));
    let mut b = plan.stand_by().await;
    assert_eq!(fenced(&client).await, Some(FenceError::Refused));
    assert!(maps(client.clone()).list(&Default::default()).await.unwrap().items.is_empty());

    a.stop().await.unwrap();
    scene.judge.started(2).await;
    assert_eq!(fenced(&client).await, None);
    let held = b.proxy.inject(map_writes(), Fault::Delay(seconds(1)));
    let caller = tokio::spawn(put(client.clone(), "map", "in flight"));
    held.struck(1).await;
    caller.abort();
    b.stop().await.unwrap();
    assert!(b.proxy.log(Requests::releases())[0].at >= b.proxy.log(map_writes())[1].at + seconds(1));
    assert_eq!(fenced(&client).await, Some(FenceError::Refused));
    assert_eq!(value(&maps(client).get("map").await.unwrap()), "in flight");
    assert_eq!((b.leadership.stats().writes(), b.leadership.stats().refused_writes()), (2, 3));
}

#[tokio::test]
async fn the_client_of_the_process_writes_only_during_a_term() {
    writes_only_during_a_term(|plan| plan.election.leadership().client()).await;
}

#[tokio::test]
async fn so_does_any_client_behind_the_layer() {
    writes_only_during_a_term(|plan| {
        let builder = ClientBuilder::try_from(plan.proxy.access().config()).unwrap();
        builder.with_layer(&plan.election.leadership().fence()).build()
    })
    .await;
}

#[tokio::test]
async fn a_write_belongs_to_the_term_of_the_work_that_makes_it_and_to_no_other_elections() {
    let (one, other) = (Scene::new(LONG).await, Scene::new(LONG).await);
    let (a, _leader) = (one.candidate("a").lead().await, other.candidate("x").lead().await);
    let standby = other.candidate("y").stand_by().await;
    let (term, client) = (a.leadership.term().await.unwrap(), a.leadership.client());
    let work = async {
        assert_eq!(Term::current().unwrap().token(), term.token());
        assert_eq!(fenced(&standby.leadership.client()).await, Some(FenceError::Refused));
        assert!(tokio::spawn(async { Term::current().is_none() }).await.unwrap());
        Term::current().unwrap().client()
    };
    let straggler = term.cancel_on_loss(work).await.unwrap();
    drop(term);
    a.leadership.step_down();
    one.judge.started(2).await;
    assert_eq!((fenced(&straggler).await, fenced(&client).await), (Some(FenceError::Refused), None));
}

async fn reconcile(map: Arc<ConfigMap>, client: Arc<Client>) -> kube::Result<Action> {
    let name = if value(&map) == "bad" { "Not A Name" } else { &map.name_any() };
    put(Client::clone(&client), name, "reconciled").await.map(|_| Action::await_change())
}

fn results(leadership: Leadership) -> BoxStream<'static, Result<String, String>> {
    let client = leadership.client();
    let warm = Warm::new(Controller::new(maps(client.clone()), Default::default()), 2);
    let results = warm.stream(leadership, reconcile, |_, _, _| Action::await_change(), Arc::new(client));
    let named = results.map(|result| match result {
        Ok((object, _)) => Ok(object.name),
        Err(controller::Error::ReconcilerFailed(_, object)) => Err(object.name),
        Err(other) => panic!("{other}"),
    });
    named.boxed()
}

#[tokio::test]
async fn kubes_own_reconciler_runs_in_each_term_and_its_results_end_with_the_election() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "first", "bad").await.unwrap();
    let plan = scene.candidate("a");
    let (mut results, metrics) = (results(plan.election.leadership()), plan.election.metrics());
    let mut a = plan.spawn(Election::serve);
    assert_eq!(in_time("a result", results.next()).await, Some(Err("first".into())));
    assert!(
        metrics.to_string().contains(r#"reconciles_failed_total{name="worker",controller="ConfigMap"} 1"#)
    );
    put(scene.namespace.client(), "second", "new").await.unwrap();
    assert_eq!(in_time("a result", results.next()).await, Some(Ok("second".into())));
    assert_eq!(value(&maps(scene.namespace.client()).get("second").await.unwrap()), "reconciled");

    let (stopped, rest) =
        in_time("both end", futures::future::join(a.stop(), results.collect::<Vec<_>>())).await;
    stopped.unwrap();
    assert!(rest.iter().all(|result| *result == Ok("second".into())), "{rest:?}");
}

#[tokio::test]
async fn work_can_borrow_what_its_closure_owns_also_in_a_spawned_election() {
    let scene = Scene::new(LONG).await;
    let (plan, mut tokens) = (scene.candidate("a"), Vec::new());
    let leadership = plan.election.leadership();
    let work = async move |term: Term| {
        tokens.push(term.token());
        if let [first, second] = tokens[..] {
            return Err(format!("grown: {}", first < second));
        }
        leadership.step_down();
        term.stopping().await;
        Ok(())
    };
    let probes = plan.election.probes();
    let error = plan.spawn(|election| election.lead(work)).returned().await.unwrap_err();
    assert_eq!(format!("{error:?}"), "the leader's work failed: grown: true");
    let liveness = probes.respond(&http::Method::GET, "/livez");
    assert_eq!(liveness.status(), 503);
    assert!(liveness.body().starts_with("work_failed: ") && liveness.body().contains("grown: true"));
}

#[tokio::test]
async fn the_lease_is_created_with_its_labels_and_owner_and_again_after_a_deletion() {
    let scene = Scene::new(LONG).await;
    let uid = put(scene.namespace.client(), "release", "").await.unwrap().uid().unwrap();
    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name: "release".into(),
        uid,
        ..Default::default()
    };
    let metadata = ObjectMeta {
        labels: Some([("app.kubernetes.io/name".into(), "Widget_1".into())].into()),
        owner_references: Some(vec![owner]),
        ..Default::default()
    };
    let a = scene.candidate("a").with(|election| election.lease_metadata(metadata.clone())).lead().await;
    let leases =
        kube::Api::<k8s_openapi::api::coordination::v1::Lease>::default_namespaced(scene.namespace.client());
    let stored = async || {
        a.renews().await;
        let stored = leases.get(LEASE).await.unwrap().metadata;
        assert_eq!(
            (&stored.labels, &stored.owner_references),
            (&metadata.labels, &metadata.owner_references)
        );
    };
    stored().await;
    leases.delete(LEASE, &Default::default()).await.unwrap();
    scene.judge.started(2).await;
    stored().await;
}

#[tokio::test]
async fn metadata_that_the_api_server_would_refuse_is_refused_at_once() {
    let scene = Scene::new(LONG).await;
    let long = "x".repeat(64);
    let labels = [
        ("a b", "c"),
        ("a", "b/c"),
        ("A.io/b", "c"),
        ("a/", ""),
        ("a/b/c", ""),
        ("a", &long),
        ("a", "-b"),
        ("é", ""),
    ];
    for (key, value) in labels {
        let labels = Some([(key.into(), value.into())].into());
        let metadata = ObjectMeta { name: Some("map".into()), labels, ..Default::default() };
        let map = ConfigMap { metadata: metadata.clone(), ..Default::default() };
        let refusal = maps(scene.namespace.client()).create(&Default::default(), &map).await.unwrap_err();
        assert!(refusal.to_string().contains("metadata.labels"), "{refusal}");
        let error = Election::without_cluster().lease_metadata(metadata).validate().unwrap_err();
        assert!(error.to_string().contains(&format!("the label \"{key}={value}\" is not valid")), "{error}");
    }
    let metadata = ObjectMeta { owner_references: Some(vec![Default::default()]), ..Default::default() };
    let error = Election::without_cluster().lease_metadata(metadata).validate().unwrap_err();
    assert!(error.to_string().contains("needs an apiVersion, a kind, a name and a uid"));
}

#[tokio::test]
async fn a_test_gets_a_term_around_its_own_client() {
    let mock = tower::service_fn(async |request: http::Request<kube::client::Body>| {
        let name = serde_json::json!({ "metadata": { "name": request.method().as_str() } });
        Ok::<_, std::convert::Infallible>(http::Response::new(kube::client::Body::from(
            name.to_string().into_bytes(),
        )))
    });
    let term = testing::term(Client::new(mock, "default"));
    let reconcile = async { put(Term::current().unwrap().client(), "map", "").await.unwrap().name_any() };
    assert_eq!(term.cancel_on_loss(reconcile).await.unwrap(), "PATCH");
    let ending = testing::ending(Reason::StepDown, testing::token(7));
    assert_eq!((ending.reason(), ending.token().get()), (Reason::StepDown, 7));
}

#[tokio::test]
async fn writes_alone_do_not_keep_a_drain_open() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let held = a.proxy.inject(map_writes(), Fault::Delay(seconds(1) / 5));
    let writer = async |client: Client| while fenced(&client).await.is_none() {};
    let first = tokio::spawn(writer(a.leadership.client()));
    held.struck(1).await;
    let second = tokio::spawn(writer(a.leadership.client()));
    held.struck(4).await;
    a.stop().await.unwrap();
    tokio::try_join!(first, second).unwrap();
}

#[tokio::test]
async fn a_request_that_nobody_polls_does_not_block_the_layer() {
    /// It is not ready at the first asking.
    struct Hesitant(bool);
    impl Service<http::Request<()>> for Hesitant {
        type Response = http::Response<()>;
        type Error = std::convert::Infallible;
        type Future = std::future::Ready<Result<Self::Response, Self::Error>>;

        fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut self.0, true) { Poll::Ready(Ok(())) } else { Poll::Pending }
        }

        fn call(&mut self, _: http::Request<()>) -> Self::Future {
            std::future::ready(Ok(http::Response::new(())))
        }
    }
    let mut fenced = Election::without_cluster().leadership().fence().layer(Hesitant(false));
    let mut forgotten = fenced.call(http::Request::new(()));
    assert!(futures::poll!(&mut forgotten).is_pending());
    in_time("another request is answered", fenced.call(http::Request::new(()))).await.unwrap();
}

#[tokio::test]
async fn a_panic_in_the_error_policy_ends_the_election() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "bad").await.unwrap();
    let plan = scene.candidate("a");
    let client = plan.election.leadership().client();
    let warm = Warm::new(Controller::new(maps(client.clone()), Default::default()), 1);
    let policy = |_, _: &_, _| std::panic::resume_unwind(Box::new("no policy"));
    tokio::spawn(
        warm.stream(plan.election.leadership(), reconcile, policy, Arc::new(client)).for_each(async |_| ()),
    );
    let error = plan.spawn(Election::serve).returned().await.unwrap_err();
    assert!(error.to_string().contains("panicked: no policy"), "{error}");
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn a_guarded_piece_of_work_holds_the_release_back_and_none_begins_in_the_drain() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let (term, (finish, finished)) = (a.leadership.term().await.unwrap(), tokio::sync::oneshot::channel());
    let begun = tokio::spawn(term.guard(finished, Ok("cancelled")));
    a.shutdown.cancel();
    term.stopping().await;
    assert_eq!(term.guard(async { "begun" }, "left out").await, "left out");
    drop(term);
    a.renews().await;
    finish.send("finished").unwrap();
    assert_eq!(begun.await.unwrap(), Ok("finished"));
    a.returned().await.unwrap();
}

/// A real operator's work is tens of kilobytes, and a copy in each of our frames overflowed its stack.
#[test]
fn the_size_of_the_work_does_not_add_to_that_of_the_election() {
    async fn work<const BYTES: usize>(term: Term) {
        let held = [0u8; BYTES];
        term.stopping().await;
        std::hint::black_box(held);
    }
    let election = Election::without_cluster;
    assert_eq!(size_of_val(&election().lead(work::<1>)), size_of_val(&election().lead(work::<50_000>)));
    assert_eq!(size_of_val(&election().run(work::<1>)), size_of_val(&election().run(work::<50_000>)));
}
