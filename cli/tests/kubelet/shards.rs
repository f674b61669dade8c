//! The example operator from one leader to shards and back, while its Widgets keep changing.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{from_value, json};

use crate::{
    app::{App, DEPLOY, MANIFESTS},
    history::{History, LABEL, LEASE},
    revisions::wait_for_rollout,
};

const WIDGETS: usize = 60;
const BETWEEN_CHANGES: Duration = Duration::from_millis(50);
/// All pods share it, so that its fence sees every token of a Widget.
const INVENTORY: &str = "/run/inventory";
const PROGRAM: &str = "/operator";
/// The same, or the program in `KUBELET_SUITE_ONE_LEADER`.
const ONE_LEADER: &str = "/one-leader";

pub fn there_and_back(name: &str) -> String {
    let app = operator(name);
    let mut steps = Steps { app: &app, history: History::follow(name), ended: 0, tokens: BTreeMap::new() };
    let _painting = paint(name);
    let patch = |path, value| {
        let patch = json!([{ "op": "replace", "path": path, "value": value }]).to_string();
        app.kubectl(&["patch", "deployment", LEASE, "--type=json", "-p", &patch]);
    };
    let run = |command: &[&str]| patch("/spec/template/spec/containers/0/command", json!(command));

    steps.take("one leader", 1, || app.create(&app.deployment));
    steps.take("12 shards", 12, || {
        app.kubectl(&["apply", "-f", &format!("{DEPLOY}/shards.yaml")]);
        run(&[PROGRAM, "--shards=12"]);
    });
    steps.take("rollout", 12, || _ = app.kubectl(&["rollout", "restart", "deployment", LEASE]));
    steps.take("scale-up", 12, || patch("/spec/replicas", json!(4)));
    steps.take("kill", 12, || {
        let pod = app.pods()[0].name_any();
        app.kill(&pod);
        app.until("its restart", || app.status(&pod).filter(|it| it.restart_count == 1 && it.ready));
    });
    steps.take("20 shards", 20, || run(&[PROGRAM, "--shards=20"]));
    steps.take("rollback", 1, || run(&[ONE_LEADER]));
    format!("each of {WIDGETS} Widgets had one worker at a time")
}

/// deploy/library.yaml with the example as its program.
fn operator(namespace: &str) -> App {
    let [role, library] = ["role", "library"].map(|name| format!("{DEPLOY}/{name}.yaml"));
    let mut app = App::from_files(namespace, &[&role, &library, &format!("{MANIFESTS}/widget-rights.yaml")]);
    let named = json!([{ "op": "replace", "path": "/rules/0/resourceNames", "value": [LEASE] }]).to_string();
    app.kubectl(&["patch", "role", "elector", "--type=json", "-p", &named]);
    // No stricter profile allows a hostPath.
    app.kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce-"]);
    fs::create_dir(INVENTORY).unwrap();
    fs::set_permissions(INVENTORY, fs::Permissions::from_mode(0o777)).unwrap();

    let definitions = Command::new(crate::example_operator()).arg("--print-crds").output().unwrap().stdout;
    app.create(&serde_json::from_slice::<serde_json::Value>(&definitions).unwrap());
    app.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]);

    app.deployment.metadata.name = Some(LEASE.into());
    app.set_replicas(3);
    let pod = app.deployment.spec.as_mut().unwrap().template.spec.as_mut().unwrap();
    pod.volumes = from_value(json!([{ "name": "inventory", "hostPath": { "path": INVENTORY } }])).unwrap();
    let container = app.container();
    container.image = Some("my-widgets:1".into());
    container.command = Some(vec![ONE_LEADER.into()]);
    container.args = Some(vec!["--http=0.0.0.0:8080".into(), "--inventory=/inventory".into()]);
    container.volume_mounts =
        from_value(json!([{ "name": "inventory", "mountPath": "/inventory" }])).unwrap();
    app.keep_history();
    app
}

/// Changes one Widget after the other, until the result is dropped.
fn paint(namespace: &str) -> Sender<()> {
    let (namespace, (painting, stopped)) = (namespace.to_owned(), mpsc::channel());
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
        let client = runtime.block_on(Client::try_default()).unwrap();
        let widgets = Api::<DynamicObject>::namespaced_with(client, &namespace, &kind);
        for change in
            (0..).take_while(|_| stopped.recv_timeout(BETWEEN_CHANGES) == Err(RecvTimeoutError::Timeout))
        {
            let name = format!("w{}", change % WIDGETS);
            let mut widget =
                DynamicObject::new(&name, &kind).data(json!({ "spec": { "color": change.to_string() } }));
            widget.labels_mut().insert(LABEL.into(), String::new());
            runtime
                .block_on(widgets.patch(&name, &PatchParams::apply("suite"), &Patch::Apply(widget)))
                .unwrap();
        }
    });
    painting
}

struct Steps<'a> {
    app: &'a App,
    history: History,
    /// The version at which the last step ended.
    ended: u64,
    /// Each Widget's worker and token at that time.
    tokens: BTreeMap<String, (String, u64)>,
}

impl Steps<'_> {
    /// Acts, waits until so many Leases are evenly shared, judges every Widget, and prints the figures.
    fn take(&mut self, step: &str, leases: usize, act: impl FnOnce()) {
        let (app, history, since) = (self.app, &self.history, self.ended);
        act();
        wait_for_rollout(app);
        let (shares, workers, until) =
            app.until(&format!("{step}: even shares, and work on every Widget"), || {
                let (workers, now) = (history.workers(), history.now());
                let are_current =
                    workers.iter().all(|(widget, worker)| *worker == history.owner(widget, now));
                let has_moved = history.moves(since, now).iter().any(|moves| *moves > 0);
                let shares = self.even_shares(leases, now)?;
                (workers.len() >= WIDGETS && are_current && has_moved).then_some((shares, workers, now))
            });
        let waits =
            app.until(&format!("{step}: a reconcile of every change"), || history.waits(since, until));
        for (widget, worker) in workers {
            let token = token(&widget);
            if let Some((earlier, its_token)) = self.tokens.insert(widget.clone(), (worker.clone(), token)) {
                assert!(earlier == worker || its_token < token, "{step}: the token of {widget} did not grow");
            }
        }
        self.ended = until;
        let (moves, longest) = (history.moves(since, until), waits.iter().max().unwrap());
        println!(
            "        shards: {step:16}shares {shares:?}; moves {moves:?}; longest wait {longest:.1?} of {} changes",
            waits.len()
        );
    }

    /// How many Leases each pod holds, if they hold all of them, within one of each other, and each under one identity.
    fn even_shares(&self, leases: usize, version: u64) -> Option<Vec<usize>> {
        let (holders, pods) = (self.history.holders(version), self.app.pods());
        let share = |pod: String| {
            let identity = holders.iter().find(|holder| holder.starts_with(&format!("{pod}_")));
            holders.iter().filter(|holder| Some(*holder) == identity).count()
        };
        let shares = Vec::from_iter(pods.iter().map(ResourceExt::name_any).map(share));
        let is_even = shares.iter().max()? - shares.iter().min()? <= 1;
        let are_staying = pods.iter().all(|pod| pod.metadata.deletion_timestamp.is_none());
        (holders.len() == leases && shares.iter().sum::<usize>() == leases && is_even && are_staying)
            .then_some(shares)
    }
}

/// The highest token that has written this Widget's entry. Before shards, the example kept one for all.
fn token(widget: &str) -> u64 {
    let read = |file: &str| fs::read_to_string(format!("{INVENTORY}/{file}")).ok()?.parse().ok();
    read(&format!(".tokens/{widget}")).max(read(".token")).unwrap()
}
