//! The examples, as separate processes.

use std::{fs, net::SocketAddr, path::PathBuf};

use clap::Parser;
use k8s_openapi::{
    ByteString, api::admissionregistration::v1::ValidatingWebhookConfiguration,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_handover_lab::{Namespace, Process, Proxy, Requests, Signal, eventually, free_port};
use serde_json::json;

use crate::{
    copy,
    example::{
        self,
        resources::{Shelf, ShelfSpec, Widget, WidgetSpec},
    },
    maps::{map_writes, maps},
    web::{answers, get, sample},
};

const LEASE: &str = "widget-operator";

struct Site {
    namespace: Namespace,
    widgets: Api<Widget>,
}

struct Pod {
    process: Process,
    proxy: Proxy,
    http: SocketAddr,
    webhook: SocketAddr,
}

impl Site {
    /// In a copy of the test, this runs the operator instead.
    async fn new() -> Self {
        copy::becomes(|flags| {
            example::run(example::Settings::parse_from(["operator".into()].into_iter().chain(flags)))
        });
        let namespace = Namespace::new().await;
        let definitions = Api::<CustomResourceDefinition>::all(namespace.client());
        for definition in [Widget::crd(), Shelf::crd()] {
            let (name, apply) = (definition.name_any(), PatchParams::apply("test"));
            // Several tests do this at once.
            eventually("the CRD is applied", async || {
                definitions.patch(&name, &apply, &Patch::Apply(&definition)).await.ok()
            })
            .await;
        }
        let (widgets, shelves) =
            (Api::default_namespaced(namespace.client()), Api::default_namespaced(namespace.client()));
        eventually("Widgets are served", async || widgets.list(&Default::default()).await.ok()).await;
        let shelf = Shelf::new("red", ShelfSpec { color: "red".into() });
        eventually("Shelves are served", async || shelves.create(&Default::default(), &shelf).await.ok())
            .await;
        Self { namespace, widgets }
    }

    fn start(&self, name: &str, flags: &[&str]) -> Pod {
        let proxy = Proxy::start(self.namespace.admin());
        let [http, webhook] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let addresses = [format!("--http={http}"), format!("--webhook={webhook}")];
        let flags = [&[&*addresses[0], &*addresses[1]], flags].concat();
        Pod {
            process: copy::start(name, proxy.access(), self.namespace.directory(), &flags),
            proxy,
            http,
            webhook,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.namespace.directory().join(name)
    }

    async fn paint(&self, name: &str, color: &str) -> kube::Result<Widget> {
        let widget = Widget::new(name, WidgetSpec { color: color.into() });
        self.widgets.patch(name, &PatchParams::apply("test"), &Patch::Apply(widget)).await
    }

    /// Waits until the Widget's status is current, and returns the name of the pod that wrote it.
    async fn reconciled_by(&self, name: &str) -> String {
        let current = async || {
            let widget = self.widgets.get(name).await.unwrap();
            widget.status.filter(|status| status.observed_generation == widget.metadata.generation)
        };
        eventually("the status is current", current).await.changed_by.split('_').next().unwrap().into()
    }

    async fn shelf_counts(&self, widgets: i32) {
        let shelves = Api::<Shelf>::default_namespaced(self.namespace.client());
        let counted =
            async || shelves.get("red").await.unwrap().status.filter(|status| status.widgets == widgets);
        eventually(&format!("the Shelf counts {widgets}"), counted).await;
    }
}

#[tokio::test]
async fn a_rollout_waits_for_a_ready_standby_which_then_carries_on_without_a_list() {
    let site = Site::new().await;
    let mut old = site.start("old", &[]);
    site.paint("one", "red").await.unwrap();
    assert_eq!(site.reconciled_by("one").await, "old");
    site.shelf_counts(1).await;
    let map = maps(site.namespace.client()).get("one").await.unwrap();
    assert_eq!(map.owner_references()[0].kind, "Widget");
    assert_eq!(fs::read_to_string(site.path("widget-inventory/one")).unwrap(), "red");

    let mut new = site.start("new", &[]);
    let body = answers(new.http, "/readyz", 200, "").await;
    assert_eq!(body, "[+] Widget\n[+] Shelf\n[+] webhook\nready\n");
    answers(new.http, "/leader", 503, "held_by_other").await;
    site.paint("two", "red").await.unwrap();
    answers(new.http, "/widgets", 200, "\"two\"").await;
    assert_eq!(site.reconciled_by("two").await, "old");
    assert!(new.proxy.log(Requests::writes().filter(|write| !write.path.contains("/leases"))).is_empty());

    let handover = std::time::Instant::now();
    assert!(old.process.terminate().await.success());
    site.paint("two", "blue").await.unwrap();
    assert_eq!(site.reconciled_by("two").await, "new");
    site.widgets.delete("one", &Default::default()).await.unwrap();
    eventually("the finalizer is done", async || {
        site.widgets.get_opt("one").await.unwrap().is_none().then_some(())
    })
    .await;
    assert!(!site.path("widget-inventory/one").exists());
    site.shelf_counts(0).await;

    // A watcher's list is paged. The Shelves' reconciler has an unpaged one of its own.
    assert!(!new.proxy.log(Requests::reads().path("limit=")).is_empty());
    assert!(new.proxy.log(Requests::reads().path("limit=").since(handover)).is_empty());
    let last_of_old =
        old.proxy.log(Requests::writes().filter(|write| !write.path.contains("/events"))).pop().unwrap();
    assert_eq!(last_of_old.holder().as_deref(), Some(""));
    assert!(new.proxy.log(map_writes())[0].at > last_of_old.at);
    assert!(
        sample(&get(new.http, "/metrics").await.1, "kube_handover_writes_total{name=\"widget-operator\"}")
            >= 4.0
    );
    assert!(new.process.terminate().await.success());
    assert_eq!((site.namespace.holder(LEASE).await, old.process.count("ERROR")), (None, 0));
}

#[tokio::test]
async fn a_pod_leads_but_is_not_ready_until_its_webhook_answers() {
    let site = Site::new().await;
    let pod = site.start("a", &["--certificates", site.namespace.directory().to_str().unwrap()]);
    answers(pod.http, "/leader", 200, "leading").await;
    answers(pod.http, "/readyz", 503, "[-] webhook: the webhook does not answer: Connection refused").await;

    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    for (name, pem) in [("tls.crt", own.cert.pem()), ("tls.key", own.signing_key.serialize_pem())] {
        fs::write(site.path("staged"), pem).unwrap();
        fs::rename(site.path("staged"), site.path(name)).unwrap();
    }
    answers(pod.http, "/readyz", 200, "[+] webhook").await;

    let configuration = json!({
        "metadata": { "name": site.namespace.name() },
        "webhooks": [{
            "name": "widgets.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": site.namespace.name() } },
            "rules": [{ "apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["*"] }],
            "clientConfig": { "url": format!("https://{}/validate", pod.webhook), "caBundle": ByteString(own.cert.pem().into()) },
        }],
    });
    let configurations = Api::<ValidatingWebhookConfiguration>::all(site.namespace.client());
    configurations
        .create(&Default::default(), &serde_json::from_value(configuration).unwrap())
        .await
        .unwrap();
    // The API server learns of a webhook after a moment, and a write that changes nothing is still reviewed.
    let refusal =
        eventually("the webhook refuses", async || site.paint("bad", "Not A Color").await.err()).await;
    assert!(refusal.to_string().contains("a color is one word"), "{refusal}");
    site.paint("good", "red").await.unwrap();
    assert_eq!(site.reconciled_by("good").await, "a");
}

#[tokio::test]
async fn a_leader_that_hangs_on_a_dead_disk_gives_way() {
    let site = Site::new().await;
    fs::create_dir(site.path("dead")).unwrap();
    let dead_disk = fs::File::create(site.path("dead/.lock")).unwrap();
    dead_disk.lock().unwrap();
    let mut a = site.start("a", &["--watchdog=8", "--inventory", site.path("dead").to_str().unwrap()]);
    site.namespace.held_by(LEASE, "a").await;
    let b = site.start("b", &[]);
    answers(b.http, "/leader", 503, "held_by_other").await;

    site.paint("one", "red").await.unwrap();
    assert_eq!(site.reconciled_by("one").await, "b");
    a.process.line(&format!("the reconcile of Widget {}/one", site.namespace.name())).await;
    answers(a.http, "/leader", 503, "held_by_other").await;
    assert!(a.process.is_running() && a.proxy.log(Requests::releases()).len() == 1);
}

#[tokio::test]
async fn a_webhook_that_cannot_start_ends_the_operator() {
    let site = Site::new().await;
    for name in ["tls.crt", "tls.key"] {
        fs::write(site.path(name), "not a certificate").unwrap();
    }
    let mut pod = site.start("a", &["--certificates", site.namespace.directory().to_str().unwrap()]);
    assert_eq!(pod.process.exited().await.code(), Some(1));
    assert_eq!(pod.process.count("cannot load the webhook's certificate"), 1);
}

#[tokio::test]
async fn without_leader_election_it_works_all_the_same() {
    let site = Site::new().await;
    let mut pod = site.start("a", &["--leader-elect=false"]);
    site.paint("one", "red").await.unwrap();
    assert_eq!(site.reconciled_by("one").await, "a");
    assert!(pod.process.terminate().await.success());
    assert!(site.namespace.lease(LEASE).await.is_none());
}

#[tokio::test]
async fn what_the_work_has_set_is_cleared_without_an_api_server_and_after_a_crash() {
    copy::becomes(|_| crate::hooks_example::main());
    let namespace = Namespace::new().await;
    let proxy = Proxy::start(namespace.admin());
    let start = || copy::start("a", proxy.access(), namespace.directory(), &[]);
    let is_set = || fs::read_dir(namespace.directory()).unwrap().count() > 0;
    let mut first = start();
    first.line("leading, as").await;
    assert!(is_set());
    proxy.go_down();
    first.line("the term has ended: deadline_passed").await;
    assert!(!is_set());

    proxy.heal();
    first.nth_line(2, "leading, as").await;
    first.signal(Signal::KILL);
    first.exited().await;
    assert!(is_set());
    let restarted = start();
    restarted.line("held_by_other").await;
    assert!(!is_set());
}
