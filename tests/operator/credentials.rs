//! Credentials and certificates that are slow to get, change, or are refused: for each of an election's clients.

use std::{fs, path::PathBuf, time::Instant};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{
    Api, Config,
    api::{Patch, PatchParams},
};
use kube_handover::{Election, Error, Reason};
use kube_handover_lab::{
    Fault, Requests, eventually, in_time,
    scene::{Candidate, LEASE, LONG, Scene, timed, work},
};
use serde_json::{Value, json};

use crate::maps::put;

/// Leads over TLS, with a configuration that `alter` has changed.
async fn leader(scene: &Scene, alter: impl FnOnce(&mut Config)) -> Candidate {
    let mut plan = scene.candidate("a");
    plan.proxy = kube_handover_lab::Proxy::start(scene.namespace.admin());
    let mut config = plan.proxy.access().config();
    alter(&mut config);
    let leader = plan.instead(timed(Election::new(config, LEASE), LONG).identity("a")).lead().await;
    leader.proxy.succeeded(Requests::writes().path("/events")).await;
    writes(&leader).await;
    leader
}

async fn writes(leader: &Candidate) {
    let client = leader.leadership.term().await.unwrap().client();
    eventually("the term's client writes", async || put(client.clone(), "a", "1").await.ok()).await;
}

/// The elector, its watch, the term's client and the very next Event, all on new connections.
async fn every_client_works(leader: &mut Candidate) {
    let now = Instant::now();
    leader.proxy.close_connections();
    writes(leader).await;
    leader.renews().await;
    leader.proxy.succeeded(Requests::watches().since(now)).await;
    leader.leadership.step_down();
    let stopped = |event: &kube_handover_lab::Logged| event.json().to_string().contains("stopped leading");
    leader.proxy.succeeded(Requests::writes().path("/events").filter(stopped)).await;
    leader.stop().await.unwrap();
}

/// A token with every right that is not the one before.
async fn new_token(scene: &Scene) -> String {
    let user = scene.namespace.user(&["*"]).await;
    for resource in ["configmaps", "events"] {
        user.set_rights("", resource, &["*"]).await;
    }
    user.access().token()
}

/// A credential plugin that prints one file, notes its runs in another, and waits while a third exists.
struct Plugin(PathBuf);

impl Plugin {
    fn new(scene: &Scene, status: Value) -> Self {
        let plugin = Self(scene.namespace.directory().to_owned());
        plugin.gives(status);
        plugin
    }

    fn gives(&self, status: Value) {
        fs::write(self.0.join("staged"), json!({ "kind": "ExecCredential", "status": status }).to_string())
            .unwrap();
        fs::rename(self.0.join("staged"), self.0.join("credential")).unwrap();
    }

    fn install(&self, config: &mut Config) {
        let script = r#"cd "$0"; echo >>runs; while [ -e "$0/wait" ]; do sleep 0.1; done; cat credential"#;
        let exec = json!({ "command": "sh", "args": ["-c", script, self.0], "interactiveMode": "Never" });
        config.auth_info = serde_json::from_value(json!({ "exec": exec })).unwrap();
    }

    fn runs(&self) -> usize {
        fs::read(self.0.join("runs")).unwrap().len()
    }
}

fn expiring(token: &str, seconds: i64) -> Value {
    let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
    json!({ "token": token, "expirationTimestamp": expiry.to_string() })
}

#[tokio::test]
async fn a_replaced_token_file() {
    let scene = Scene::new(LONG).await;
    let (file, old) = (scene.namespace.directory().join("token"), scene.namespace.admin().token());
    fs::write(&file, &old).unwrap();
    let mut a = leader(&scene, |config| {
        (config.auth_info.token, config.auth_info.token_file) = (None, Some(file.display().to_string()));
    })
    .await;
    fs::write(&file, format!("\u{feff}{}\r\n", new_token(&scene).await)).unwrap();
    a.proxy.inject(Requests::all().token(&old), Fault::Refuse(401));
    every_client_works(&mut a).await;
}

#[tokio::test]
async fn a_new_root_in_the_authoritys_file() {
    let scene = Scene::new(LONG).await;
    let file = scene.namespace.directory().join("ca.crt");
    let old = fs::read_to_string(scene.namespace.admin().authority_file()).unwrap();
    fs::write(&file, &old).unwrap();
    let mut a = leader(&scene, |config| config.root_cert_file = Some(file.clone())).await;
    fs::write(&file, old + &a.proxy.change_authority()).unwrap();
    every_client_works(&mut a).await;
}

#[tokio::test]
async fn a_plugin_runs_once_for_all_clients_and_retries_and_again_when_it_is_refused() {
    let scene = Scene::new(LONG).await;
    let old = scene.namespace.admin().token();
    let plugin = Plugin::new(&scene, expiring(&old, 3600));
    let mut a = leader(&scene, |config| plugin.install(config)).await;
    a.proxy.inject(Requests::lease_writes().times(2), Fault::Hang).struck(2).await;
    a.renews().await;
    assert_eq!(plugin.runs(), 1);

    plugin.gives(expiring(&new_token(&scene).await, 3600));
    a.proxy.inject(Requests::all().token(&old), Fault::Refuse(401));
    a.renews().await;
    every_client_works(&mut a).await;
}

#[tokio::test]
async fn a_plugin_is_asked_ahead_of_expiry_and_nothing_waits_for_it() {
    let scene = Scene::new(LONG).await;
    let (old, new) = (scene.namespace.admin().token(), new_token(&scene).await);
    let plugin = Plugin::new(&scene, expiring(&old, 8));
    let mut a = leader(&scene, |config| plugin.install(config)).await;
    // Whichever run comes next prints a credential that is due soon, and the one after it hangs.
    plugin.gives(expiring(&new, 10));
    a.proxy.succeeded(Requests::lease_writes().token(&new)).await;
    fs::write(plugin.0.join("wait"), "").unwrap();
    let runs = plugin.runs();
    eventually("the plugin runs again", async || (plugin.runs() > runs).then_some(())).await;
    a.proxy.inject(Requests::releases().times(1), Fault::Hang);
    every_client_works(&mut a).await;
    assert_eq!(plugin.runs(), runs + 1);
    fs::remove_file(plugin.0.join("wait")).unwrap();
}

#[tokio::test]
async fn what_cannot_be_a_header_is_an_error_that_names_it() {
    let scene = Scene::new(LONG).await;
    let file = scene.namespace.directory().join("token");
    fs::write(&file, "hunter2\nhunter2").unwrap();
    let printed = json!({ "status": { "token": "hunter2\n" } }).to_string();
    for (user, cause) in [
        (json!({ "token": "hunter2\n" }), "the token has a newline"),
        (json!({ "tokenFile": file }), "the token file"),
        (
            json!({ "auth-provider": { "name": "gcp", "config": { "id-token": "hunter2\n" } } }),
            "the token has",
        ),
        (
            json!({ "exec": { "command": "printf", "args": ["%s", printed] } }),
            "plugin printed a token that has",
        ),
        (json!({ "as": "someone\n" }), "impersonate"),
    ] {
        let mut config = scene.namespace.admin().config();
        config.auth_info = serde_json::from_value(user).unwrap();
        let election = Election::new(config, LEASE).shutdown_on(std::future::pending::<()>());
        let Err(Error::Client(error)) = in_time("it returns", election.serve()).await else {
            panic!("{cause}")
        };
        assert!(error.to_string().contains(cause) && !format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_quotas_403_is_rejected_and_not_forbidden() {
    let scene = Scene::new(LONG).await;
    let (quotas, none) = (
        Api::<ResourceQuota>::default_namespaced(scene.namespace.client()),
        json!({ "count/leases.coordination.k8s.io": "0" }),
    );
    let quota =
        serde_json::from_value(json!({ "metadata": { "name": "q" }, "spec": { "hard": none } })).unwrap();
    quotas.create(&Default::default(), &quota).await.unwrap();
    // No controller runs that would fill this in.
    let status = Patch::Merge(json!({ "status": { "hard": none, "used": none } }));
    quotas.patch_status("q", &PatchParams::default(), &status).await.unwrap();
    let (lease, dry_run) = (
        json!({ "metadata": { "name": "probe" } }),
        kube::api::PostParams { dry_run: true, ..Default::default() },
    );
    let lease = serde_json::from_value(lease).unwrap();
    eventually("the quota takes effect", async || {
        scene.namespace.leases().create(&dry_run, &lease).await.err()
    })
    .await;

    let a = scene.candidate("a").run(work);
    let line = a.log.line("rejected").await.to_string();
    assert!(line.contains("403") && line.contains("quota"), "{line}");
    assert!(a.log.lines().iter().all(|line| line["reason"] != "forbidden"));
}

#[tokio::test]
async fn a_server_that_forbids_everything_while_it_starts_is_no_reason_to_poll() {
    let scene = Scene::new(LONG).await;
    let _a = scene.candidate("a").lead().await;
    let b = scene.candidate("b").stand_by().await;
    b.proxy.inject(Requests::all(), Fault::Refuse(403));
    b.proxy.close_connections();
    let refused = Requests::watches().filter(|watch| watch.status == Some(403));
    eventually("two watches are refused", async || (b.proxy.log(refused.clone()).len() >= 2).then_some(()))
        .await;
    let now = Instant::now();
    b.proxy.heal();
    b.proxy.succeeded(Requests::watches().since(now)).await;
    b.log.line("api_recovered").await;
    assert!(b.log.lines().iter().all(|line| line["reason"] != Reason::Polling.as_str()));
}
