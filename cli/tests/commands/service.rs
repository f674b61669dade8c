//! `run --service` and `check --service`.

use std::{process::Stdio, time::Duration};

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kube_handover_lab::{
    Access, Binary, CANDIDATE_VERBS, Fault, Namespace, Process, Proxy, Requests, Signal, binary, command,
    commands::*, eventually, fenced::Account, free_port,
};
use serde_json::{Value, json};

const SLICE: &str = "worker-ipv4";

pub struct Site(pub Namespace);

impl Site {
    async fn new() -> Self {
        let site = Self(Namespace::new().await);
        site.service(json!({})).await;
        site
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let group = if kind == "EndpointSlice" { "discovery.k8s.io" } else { "" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Api::default_namespaced_with(self.0.client(), &resource)
    }

    async fn create(&self, kind: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (json!("v1"), json!(kind));
        self.api(kind).create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    }

    async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn service(&self, mut spec: Value) {
        if spec["ports"].is_null() {
            spec["ports"] = json!([{ "port": 80, "targetPort": 8000 }]);
        }
        self.create("Service", json!({ "metadata": { "name": "worker" }, "spec": spec })).await;
    }

    /// As the kubelet has it before it has reported an address.
    async fn pod(&self, name: &str) {
        let ports = json!([{ "name": "dns", "containerPort": 5353, "protocol": "UDP" }]);
        let containers = json!([{ "name": "main", "image": "none", "ports": ports }]);
        let account = self.0.user(&[]).await;
        let spec =
            json!({ "nodeName": "node-1", "serviceAccountName": account.name(), "containers": containers });
        self.create("Pod", json!({ "metadata": { "name": name }, "spec": spec })).await;
    }

    async fn report_addresses(&self, pod: &str, addresses: &[&str]) {
        let entries: Vec<_> = addresses.iter().map(|ip| json!({ "ip": ip })).collect();
        let status = Patch::Merge(json!({ "status": { "podIP": addresses[0], "podIPs": entries } }));
        self.api("Pod").patch_status(pod, &PatchParams::default(), &status).await.unwrap();
    }

    async fn slice(&self, name: &str) -> Value {
        json!(self.api("EndpointSlice").get_opt(name).await.unwrap())
    }

    async fn slice_where(&self, name: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || Some(self.slice(name).await).filter(&wanted)).await
    }

    pub async fn reaches(&self, address: &str) -> Value {
        let name = if address.contains(':') { "worker-ipv6" } else { SLICE };
        let slice =
            self.slice_where(name, address, |it| it["endpoints"][0]["addresses"] == json!([address])).await;
        assert_eq!(slice["endpoints"].as_array().unwrap().len(), 1);
        slice
    }

    pub async fn is_emptied(&self) -> Value {
        self.slice_where(SLICE, "it is empty", |it| it.is_object() && it["endpoints"][0].is_null()).await
    }

    async fn delete_slice(&self) {
        self.api("EndpointSlice").delete(SLICE, &Default::default()).await.unwrap();
    }

    async fn kubectl(&self, args: &str, input: &str) -> String {
        let mut kubectl = command(binary(Binary::Kubectl));
        kubectl.env("KUBECONFIG", self.0.admin().kubeconfig()).env("HOME", self.0.directory());
        kubectl.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy"));
        let mut kubectl = Process::spawn(kubectl.args(args.split(' ')).stdin(Stdio::piped()));
        kubectl.feed(input.as_bytes());
        assert!(kubectl.exited().await.success());
        kubectl.stdout()
    }
}

/// An empty `address` leaves it to the pod.
fn candidate(access: &Access, pod: &str, address: &str, flags: &str) -> Process {
    candidate_for("worker", access, pod, address, flags)
}

pub fn candidate_for(lease: &str, access: &Access, pod: &str, address: &str, flags: &str) -> Process {
    let timings = "--lease-duration=180s --renew-deadline=120s --retry-period=500ms";
    let args = format!("run --lease={lease} --service=worker {timings} {flags} -- sleep 600");
    Process::spawn(handover(access, &args).env("POD_NAME", pod).env("POD_IP", address))
}

/// It never stands.
pub const UNREADY: &str = "--ready-url=http://127.0.0.1:1/";

fn slice_writes() -> Requests {
    Requests::writes().path("endpointslices")
}

async fn passes_check(access: &Access) {
    let check =
        async || Process::spawn(&mut handover(access, "check worker --service=worker")).exited().await;
    eventually("the Role takes effect", async || check().await.success().then_some(())).await;
}

#[tokio::test]
async fn with_the_shipped_rights_a_handover_is_one_write_and_the_slice_goes_with_the_leaders_pod() {
    let site = Site(Namespace::new().await);
    site.kubectl("create -f role.yaml -f service.yaml", "").await;
    let elector = site.0.admin().with_token(site.kubectl("create token elector", "").await.trim());
    passes_check(&elector).await;
    for (pod, address) in [("a", "10.1.0.1"), ("b", "10.1.0.2")] {
        site.pod(pod).await;
        site.report_addresses(pod, &[address]).await;
    }
    let proxy = Proxy::start_plain(&elector);
    let mut first = candidate(&elector, "a", "", "");
    site.reaches("10.1.0.1").await;
    let second = candidate(proxy.access(), "b", "", "");
    proxy.succeeded(Requests::reads().path(SLICE)).await;
    second.line("held_by_other").await;

    assert!(first.terminate().await.success());
    let slice = site.reaches("10.1.0.2").await;
    second.line("service_routed").await;
    assert_eq!((proxy.log(slice_writes()).len(), first.count("service_emptied")), (1, 0));
    let pod = site.api("Pod").get("b").await.unwrap().metadata.uid;
    let owners = json!([{ "apiVersion": "v1", "kind": "Pod", "name": "b", "uid": pod }]);
    assert_eq!(slice["metadata"]["ownerReferences"], owners);
    assert_eq!(slice["metadata"]["labels"]["kubernetes.io/service-name"], "worker");
    assert_eq!(slice["ports"], json!([{ "name": "http", "port": 8000, "protocol": "TCP" }]));
    assert_eq!(slice["endpoints"][0]["nodeName"], "node-1");
    assert_eq!(first.count("forbidden") + second.count("forbidden"), 0);
}

#[tokio::test]
async fn a_leader_that_is_starting_takes_the_route_from_the_last_and_gets_it_once_it_is_healthy() {
    let site = Site::new().await;
    let mut first = candidate(site.0.admin(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    let program = Proxy::start_plain(site.0.admin());
    let starting = program.inject(Requests::all(), Fault::Refuse(503));
    program.inject(Requests::all(), Fault::Impostor(200, "ok"));
    let flags = format!("--health-url={}/health", program.access().url());
    let second = candidate(site.0.admin(), "b", "10.1.0.2", &flags);
    assert!(first.terminate().await.success());
    second.line("command_started").await;
    site.is_emptied().await;
    assert_eq!(second.count("service_routed"), 0);
    starting.heal();
    site.reaches("10.1.0.2").await;
}

/// A flag for a probe that passes while `file` exists.
fn probe_of(kind: &str, file: &std::path::Path) -> String {
    let exec = json!({ "command": ["test", "-e", file] });
    format!("--{kind}-probe={}", json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": 60 }))
}

#[tokio::test]
async fn the_route_follows_the_readiness_probe_and_does_not_wait_for_liveness() {
    for actions in ["", "--promote=true --demote=true"] {
        let site = Site::new().await;
        let file = site.0.directory().join("ready");
        let late = json!({ "tcpSocket": { "port": free_port() }, "initialDelaySeconds": 600 });
        let flags = format!("{actions} {} --liveness-probe={late}", probe_of("readiness", &file));
        let leader = candidate(site.0.admin(), "a", "10.1.0.1", &flags);
        leader.line("command_unready").await;
        site.is_emptied().await;
        assert_eq!(leader.count("service_routed"), 0);
        for _ in 0..2 {
            std::fs::write(&file, "").unwrap();
            site.reaches("10.1.0.1").await;
            std::fs::remove_file(&file).unwrap();
            site.is_emptied().await;
        }
        assert_eq!(["command_started", "ending the term"].map(|it| leader.count(it)), [1, 0]);
    }
}

#[tokio::test]
async fn a_service_that_publishes_what_is_not_ready_reaches_an_unready_leader() {
    let site = Site(Namespace::new().await);
    site.service(json!({ "publishNotReadyAddresses": true })).await;
    let flags = probe_of("readiness", &site.0.directory().join("never"));
    let leader = candidate(site.0.admin(), "a", "10.1.0.1", &flags);
    leader.line("command_unready").await;
    assert_eq!(site.reaches("10.1.0.1").await["endpoints"][0]["conditions"]["ready"], true);
    site.patch("Service", "worker", json!({ "spec": { "publishNotReadyAddresses": false } })).await;
    site.is_emptied().await;
}

#[tokio::test]
async fn a_selector_that_no_pod_matches_is_as_good_as_none() {
    let site = Site(Namespace::new().await);
    site.service(json!({ "selector": { "app": "worker", "kube-handover/leader-only": "true" } })).await;
    let _leader = candidate(site.0.admin(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
}

#[tokio::test]
async fn both_families_and_named_ports_come_from_the_pod_once_it_has_addresses() {
    let site = Site(Namespace::new().await);
    let ports = json!([
        { "name": "dns", "port": 53, "protocol": "UDP", "targetPort": "dns", "appProtocol": "example.com/dns" },
        { "name": "tcp", "port": 53, "targetPort": "dns" },
    ]);
    // Only a headless Service can have both families on a cluster with one range of Service addresses.
    site.service(json!({ "clusterIP": "None", "ipFamilyPolicy": "RequireDualStack", "ports": ports })).await;
    site.pod("a").await;
    let leader = candidate(site.0.admin(), "a", "", "");
    leader.line("no address of this pod").await;
    site.report_addresses("a", &["10.1.0.1", "fd00::1"]).await;
    for address in ["10.1.0.1", "fd00::1"] {
        let port =
            json!({ "name": "dns", "port": 5353, "protocol": "UDP", "appProtocol": "example.com/dns" });
        assert_eq!(site.reaches(address).await["ports"], json!([port]));
    }
    leader.line(r#"target port "dns" is left out"#).await;
    // As when the status catches up with a new sandbox.
    site.report_addresses("a", &["10.1.0.2", "fd00::2"]).await;
    site.reaches("10.1.0.2").await;
}

#[tokio::test]
async fn the_leader_repairs_the_slice_follows_the_service_and_keeps_what_others_add() {
    let site = Site::new().await;
    let _leader = candidate(site.0.admin(), "no-such-pod", "10.1.0.1", "");
    assert_eq!(site.reaches("10.1.0.1").await["metadata"]["ownerReferences"][0]["kind"], "Service");
    site.delete_slice().await;
    site.reaches("10.1.0.1").await;

    // As from the backup of a cluster whose versions were higher.
    let annotations = json!({ "kube-handover/token": "999999999999", "kube-handover/holder": "old" });
    let metadata = json!({ "labels": { "team": "shop" }, "annotations": annotations });
    let restored = json!({ "metadata": metadata, "endpoints": [{ "addresses": ["10.9.9.9"] }] });
    site.patch("EndpointSlice", SLICE, restored).await;
    assert_eq!(site.reaches("10.1.0.1").await["metadata"]["labels"]["team"], "shop");

    site.patch("Service", "worker", json!({ "spec": { "ports": [{ "port": 81 }] } })).await;
    site.slice_where(SLICE, "it has the new port", |slice| slice["ports"][0]["port"] == 81).await;
}

#[tokio::test]
async fn a_crashed_leaders_route_goes_to_its_successor_and_without_one_to_nobody() {
    let site = Site::new().await;
    let mut first = candidate(site.0.admin(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    let mut second = candidate(site.0.admin(), "b", "10.1.0.2", "");
    let bystander = candidate(site.0.admin(), "c", "10.1.0.3", UNREADY);
    second.line("held_by_other").await;
    first.signal(Signal::KILL);
    exits(0, &mut handover(site.0.admin(), "step-down worker --force")).await;
    site.reaches("10.1.0.2").await;

    assert!(second.terminate().await.success());
    assert_eq!(site.is_emptied().await["metadata"]["ownerReferences"][0]["kind"], "Service");
    bystander.line("service_emptied").await;
}

#[tokio::test]
async fn a_holder_that_has_expired_loses_the_route_even_if_nobody_can_follow_it() {
    let site = Site::new().await;
    let mut first = candidate(site.0.admin(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    first.signal(Signal::KILL);
    first.exited().await;
    let short = json!({ "metadata": { "annotations": null }, "spec": { "leaseDurationSeconds": 1 } });
    site.0.patch_lease("worker", short).await;
    let _bystander = candidate(site.0.admin(), "b", "10.1.0.2", UNREADY);
    site.is_emptied().await;
    site.0.held_by("worker", "a_").await;
}

#[tokio::test]
async fn no_write_of_an_old_leader_takes_the_route_back_however_late_and_whatever_was_deleted() {
    let site = Site::new().await;
    let proxy = Proxy::start_plain(site.0.admin());
    let mut first = candidate(proxy.access(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    // Its repair is held up, and so has a version that nothing of its own has overtaken.
    let held = proxy.inject(slice_writes(), Fault::Hang);
    site.patch("EndpointSlice", SLICE, json!({ "endpoints": [] })).await;
    held.struck(1).await;
    assert!(first.terminate().await.success());
    let mut second = candidate(site.0.admin(), "b", "10.1.0.2", "");
    site.reaches("10.1.0.2").await;
    // It must not hide a bad write by repairing it.
    second.signal(Signal::STOP);

    let land_late = async |expected: Value| {
        for late in proxy.log(slice_writes()) {
            let kind = if late.json()["kind"].is_null() { "merge-patch+json" } else { "apply-patch+yaml" };
            let request =
                http::Request::patch(&late.path).header("content-type", format!("application/{kind}"));
            site.0.client().send(request.body(late.body.to_vec().into()).unwrap()).await.unwrap();
            assert_eq!(site.slice(SLICE).await["endpoints"][0]["addresses"][0], expected, "{late:?}");
        }
    };
    let before = site.slice(SLICE).await;
    land_late(json!("10.1.0.2")).await;
    assert_eq!(site.slice(SLICE).await, before);
    site.delete_slice().await;
    land_late(Value::Null).await;
    assert!(site.slice(SLICE).await.is_object(), "the late create was among them");
    second.signal(Signal::CONT);
    site.reaches("10.1.0.2").await;
}

#[tokio::test]
async fn a_write_that_is_refused_throttled_or_unanswered_is_made_again() {
    let site = Site::new().await;
    let proxy = Proxy::start_plain(site.0.admin());
    let slow = Fault::Delay(Duration::from_secs(600));
    for fault in [Fault::Refuse(500), Fault::TooManyRequests(1), Fault::ResetReply, Fault::BadGateway, slow] {
        proxy.inject(slice_writes().times(1), fault);
    }
    proxy.inject(Requests::reads().path("services").times(1), Fault::Impostor(200, "[]"));
    let leader = candidate(proxy.access(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    assert_eq!(leader.count("became leader"), 1);
}

#[tokio::test]
async fn the_route_moves_although_each_call_takes_longer_than_usual() {
    let slow = Fault::Delay(Duration::from_millis(3200));
    let moves = async |calls: Requests| {
        let site = Site::new().await;
        let mut first = candidate(site.0.admin(), "a", "10.1.0.1", "");
        site.reaches("10.1.0.1").await;
        let proxy = Proxy::start_plain(site.0.admin());
        proxy.inject(calls, slow);
        let second = candidate(proxy.access(), "b", "10.1.0.2", "");
        second.line("held_by_other").await;
        assert!(first.terminate().await.success());
        site.reaches("10.1.0.2").await;
        second.line("service_routed").await;
    };
    tokio::join!(moves(slice_writes()), moves(Requests::reads().path(SLICE)));
}

#[tokio::test]
async fn a_leader_without_its_route_is_not_healthy() {
    let site = Site::new().await;
    let proxy = Proxy::start_plain(site.0.admin());
    let refusing = proxy.inject(slice_writes(), Fault::Refuse(500));
    let leader = candidate_for(LEASE, proxy.access(), "a", "10.1.0.1", "");
    let wait = |timeout: &str| handover(site.0.admin(), &format!("wait {LEASE} --timeout={timeout}"));
    leader.line("cannot write").await;
    assert_eq!(status(&site.0).await["reason"], "unrouted");
    fails_with(&mut wait("2s"), &["its Service does not reach it"]).await;

    refusing.heal();
    exits(0, &mut wait("5m")).await;
    assert_eq!(site.slice(SLICE).await["endpoints"][0]["addresses"][0], "10.1.0.1");
    site.api("Service").delete("worker", &Default::default()).await.unwrap();
    eventually("it says so", async || (status(&site.0).await["reason"] == "unrouted").then_some(())).await;
    assert_eq!(leader.count("became leader"), 1);
}

#[tokio::test]
async fn slices_that_a_selector_has_left_behind_are_named_with_a_remedy_that_works() {
    let site = Site(Namespace::new().await);
    site.service(json!({ "selector": { "app": "worker" } })).await;
    for (name, service, ready) in
        [("old-1", "worker", true), ("old-2", "worker", false), ("old-3", "web", true)]
    {
        let labels = json!({
            "kubernetes.io/service-name": service,
            "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
        });
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": { "name": name, "labels": labels },
            "endpoints": [{ "addresses": ["10.1.0.9"], "conditions": { "ready": ready } }],
        });
        site.kubectl("create --validate=false -f -", &slice.to_string()).await;
    }
    let check = || handover(site.0.admin(), "check worker --service=worker");
    fails_with(&mut check(), &["it has a selector", "kube-handover/leader-only"]).await;
    site.patch("Service", "worker", json!({ "spec": { "selector": null } })).await;

    let leader = candidate(site.0.admin(), "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    let remedy =
        format!("delete -n {} --ignore-not-found endpoints/worker endpointslice/old-1", site.0.name());
    let quoted = format!("`kubectl {remedy}`");
    assert_contains(&leader.line("other EndpointSlices").await.text, &["service_trouble", &quoted]);
    fails_with(&mut check(), &["service_trouble", &quoted]).await;
    site.kubectl(&remedy, "").await;
    exits(0, &mut check()).await;
}

#[tokio::test]
async fn the_token_names_the_pod_and_a_namesake_in_the_leases_namespace_gets_no_route() {
    let (home, elsewhere) = (Site::new().await, Site::new().await);
    let account = Account { user: home.0.user(&[]).await, namespace: home.0.clone() };
    let access = account.pod("a").await;
    home.report_addresses("a", &["10.1.0.1"]).await;
    elsewhere.pod("a").await;
    elsewhere.report_addresses("a", &["10.9.9.9"]).await;
    let subject = format!("{}:{}", home.0.name(), account.user.name());
    for site in [&home, &elsewhere] {
        site.kubectl(
            &format!("create rolebinding all --clusterrole=cluster-admin --serviceaccount={subject}"),
            "",
        )
        .await;
        passes_check(&access.in_namespace(site.0.name())).await;
    }
    let run = |site: &Site| {
        handover(&access, &format!("run -n {} --lease=worker --service=worker -- sleep 600", site.0.name()))
    };
    let _at_home = Process::spawn(&mut run(&home));
    home.reaches("10.1.0.1").await;
    home.0.held_by("worker", "a_").await;

    let abroad = Process::spawn(run(&elsewhere).env("POD_NAME", "a"));
    abroad.line("no address of this pod").await;
    assert_eq!(elsewhere.slice(SLICE).await, Value::Null);
}

#[tokio::test]
async fn no_pod_is_looked_up_by_the_host_name() {
    let site = Site::new().await;
    let proxy = Proxy::start_plain(site.0.admin());
    let leader = candidate(proxy.access(), "", "", "");
    leader.line("no address of this pod").await;
    assert!(proxy.log(Requests::all().path("/pods/")).is_empty());
}

#[tokio::test]
async fn a_service_that_is_missing_or_has_a_selector_is_reported_and_costs_no_term() {
    let site = Site(Namespace::new().await);
    let leader = candidate(site.0.admin(), "a", "10.1.0.1", "");
    leader.line("the Service worker: it does not exist").await;
    leader.line("command_started").await;
    site.service(json!({ "selector": { "app": "worker" } })).await;
    leader.line("it has a selector").await;
    assert_eq!(site.slice(SLICE).await, Value::Null);
    site.patch("Service", "worker", json!({ "spec": { "selector": null } })).await;
    site.reaches("10.1.0.1").await;
    assert_eq!(["does not exist", "a selector", "command_started"].map(|it| leader.count(it)), [1; 3]);

    let labels = json!({ "endpointslice.kubernetes.io/managed-by": "mesh" });
    site.patch("EndpointSlice", SLICE, json!({ "metadata": { "labels": labels }, "endpoints": [] })).await;
    leader.line(r#"is managed by "mesh""#).await;
    site.is_emptied().await;
}

#[tokio::test]
async fn missing_rights_are_reported_cost_no_term_and_are_granted_by_what_check_prints() {
    let site = Site::new().await;
    let user = site.0.user(CANDIDATE_VERBS).await;
    let leader = candidate(user.access(), "a", "10.1.0.1", "");
    assert_contains(&leader.line("cannot read it").await.text, &["service_trouble", "check --service"]);
    user.set_rights("", "services", &["get"]).await;
    user.set_rights("discovery.k8s.io", "endpointslices", &["get"]).await;
    leader.line("cannot write the EndpointSlice worker-ipv4").await;

    exits(0, &mut handover(user.access(), "check worker")).await;
    let account = format!("system:serviceaccount:{}:{}", site.0.name(), user.name());
    let check =
        exits(1, &mut handover(site.0.admin(), &format!("check worker --service=worker --as={account}")))
            .await;
    assert_contains(&check.stderr(), &["Service: get pods, patch endpointslices, create endpointslices;"]);
    site.kubectl("apply --validate=false -f -", &check.stdout()).await;
    passes_check(user.access()).await;
    site.reaches("10.1.0.1").await;
    assert_eq!((leader.count("command_started"), leader.count("command_exited")), (1, 0));
}

#[tokio::test]
async fn a_bad_name_or_address_is_an_error_before_any_request() {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start_plain(namespace.admin());
    let run = |service: &str| handover(proxy.access(), &format!("run --lease=a --service={service} -- true"));
    fails_with(&mut run("../pods"), &[r#"the Service name "../pods""#]).await;
    fails_with(run("web").env("POD_IP", "$(POD_IP)"), &[r#"POD_IP "$(POD_IP)""#]).await;
    exits(2, &mut handover(proxy.access(), "check a --service=a.b")).await.line("lowercase letters").await;
    assert!(proxy.log(Requests::all()).is_empty());
}
