//! Controllers that come and go, and those of kinds that are not known when compiling.

use std::{convert::Infallible, fmt::Debug, future::ready, hash::Hash, sync::Arc};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta},
    runtime::{Controller, controller::Action},
};
use kube_handover::{Election, Leadership, Reason, Warm};
use kube_handover_lab::{
    Fault, Requests, eventually, in_time,
    scene::{LONG, Scene},
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::maps::{map_reads, maps, put};

/// A controller that does nothing, on a task of its own, and the names of what it has reconciled.
struct Idle(
    mpsc::UnboundedReceiver<String>,
    #[expect(dead_code, reason = "it is held")] AbortOnDropHandle<()>,
);

impl Idle {
    fn start<K>(warm: Warm<K>, leadership: Leadership) -> Self
    where
        K: Clone + Debug + Resource + serde::de::DeserializeOwned + Send + Sync + 'static,
        K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
    {
        let nothing = |_, _| ready(Ok::<_, Infallible>(Action::await_change()));
        let results = warm.stream(leadership, nothing, |_, never, _| match *never {}, Arc::new(()));
        let (names, received) = mpsc::unbounded_channel();
        let report =
            results.map(move |result| result.map(|(it, _)| names.send(it.name))).for_each(|_| ready(()));
        Self(received, AbortOnDropHandle::new(tokio::spawn(report)))
    }

    async fn reconciles(&mut self, name: &str) {
        assert_eq!(in_time("a reconcile", self.0.recv()).await.unwrap(), name);
    }
}

fn warm_maps(client: kube::Client) -> Warm<ConfigMap> {
    Warm::new(Controller::new(maps(client), Default::default()), 1)
}

#[tokio::test]
async fn a_missing_crd_holds_nothing_up_and_its_controller_begins_once_it_is_there() {
    let scene = Scene::new(LONG).await;
    let (client, group) = (scene.namespace.client(), format!("{}.example.com", scene.namespace.name()));
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "Gadget"));
    let gadgets = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
    let warm = Warm::new(Controller::new_with(gadgets.clone(), Default::default(), kind.clone()), 1);
    let warm = warm.name("gadgets").optional(true);
    put(client.clone(), "map", "").await.unwrap();

    let plan = scene.candidate("a");
    let (leadership, probes) = (plan.election.leadership(), plan.election.probes());
    let (mut optional, mut required) =
        (Idle::start(warm, leadership.clone()), Idle::start(warm_maps(client.clone()), leadership));
    let mut a = plan.spawn(Election::serve);
    required.reconciles("map").await;
    assert!(probes.readiness().is_ok() && probes.readiness().to_string().starts_with("[?] gadgets: "));
    assert!(a.log.line("watch_failed").await["message"].as_str().unwrap().contains("the gadgets controller"));

    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let crd = json!({
        "metadata": { "name": format!("gadgets.{group}") },
        "spec": { "group": group, "scope": "Namespaced", "names": { "plural": "gadgets", "kind": "Gadget" }, "versions": [version] },
    });
    let crd: CustomResourceDefinition = serde_json::from_value(crd).unwrap();
    Api::all(client).create(&Default::default(), &crd).await.unwrap();
    let gadget = DynamicObject::new("gadget", &kind);
    eventually("the CRD is served", async || gadgets.create(&Default::default(), &gadget).await.ok()).await;
    optional.reconciles("gadget").await;
    a.stop().await.unwrap();
    assert_eq!(a.leadership.stats().gaps().count(), 1);
}

#[tokio::test]
async fn controllers_are_added_and_removed_during_a_term_and_two_of_one_kind_are_told_apart() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "").await.unwrap();
    let plan = scene.candidate("a");
    let probes = plan.election.probes();
    let mut a = plan.lead().await;
    let [mut first, mut second] =
        [(); 2].map(|()| Idle::start(warm_maps(a.leadership.client()), a.leadership.clone()));
    first.reconciles("map").await;
    second.reconciles("map").await;
    let shows = async |lines: &str| {
        eventually(lines, async || (probes.readiness().to_string() == lines).then_some(())).await;
    };
    shows("[+] ConfigMap\n[+] ConfigMap-2\nready\n").await;

    drop(first);
    shows("[+] ConfigMap-2\nready\n").await;
    put(scene.namespace.client(), "later", "").await.unwrap();
    second.reconciles("later").await;
    a.stop().await.unwrap();
    assert_eq!(scene.workers(), ["a"]);
}

#[tokio::test]
async fn removing_a_controller_that_cannot_sync_lets_the_candidate_stand() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    plan.proxy.inject(Requests::all().path("/configmaps"), Fault::Refuse(404));
    let stuck = Idle::start(warm_maps(plan.election.leadership().client()), plan.election.leadership());
    let a = plan.spawn(Election::serve);
    a.log.line("watch_failed").await;
    a.reaches(Reason::NotReady).await;
    drop(stuck);
    a.reaches(Reason::Leading).await;
}

#[tokio::test]
async fn a_watch_of_metadata_only_is_compared_with_the_api_server_too() {
    let scene = Scene::new(LONG).await;
    put(scene.namespace.client(), "map", "").await.unwrap();
    let metadata = Api::<PartialObjectMeta<ConfigMap>>::default_namespaced(scene.namespace.client());
    let plan = scene.candidate("a");
    let mut idle =
        Idle::start(Warm::new(Controller::new(metadata, Default::default()), 1), plan.election.leadership());
    let mut a = plan.spawn(Election::serve);
    idle.reconciles("map").await;
    assert_eq!(a.proxy.log(map_reads().since(a.proxy.log(Requests::claims("a"))[0].at)).len(), 1);
    a.stop().await.unwrap();
}
