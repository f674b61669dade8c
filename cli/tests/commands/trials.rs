//! A revision proves itself before the old one goes.

use std::{process::Command, time::Duration};

use kube_handover_lab::{
    Judge, Namespace, Process, Signal, Work, commands::*, eventually, free_port, throughout,
};
use serde_json::{Value, json};

use crate::{handover_events::event, run_probes::get};

const OLD: &str = "5d4f8b7c9d";
const NEW: &str = "7c9d5d4f8b";
const REVISIONS: &str = "kube-handover/revisions";
const PASSES: &str = r#"--readiness-probe={"exec":{"command":["true"]},"timeoutSeconds":60}"#;
const NEVER_PASSES: &str = r#"--readiness-probe={"exec":{"command":["false"]},"timeoutSeconds":60}"#;

struct Deployment {
    namespace: Namespace,
    judge: Judge,
}

struct Pod {
    run: Process,
    port: u16,
}

impl Deployment {
    async fn new() -> Self {
        Self { namespace: Namespace::new().await, judge: Judge::new() }
    }

    /// With a proven pod of the old revision as its leader.
    async fn running() -> (Self, Pod) {
        let deployment = Self::new().await;
        let old = deployment.pod(OLD, "old", PASSES);
        old.says(200, "").await;
        (deployment, old)
    }

    /// Only the pod's name tells its revision.
    fn wrapper(&self, hash: &str, flags: &str) -> Command {
        let mut run = handover(self.namespace.admin(), &format!("run --lease={LEASE} {LONG_LEASE} {flags}"));
        run.env("POD_NAME", format!("app-{hash}-p7q2x")).env("KUBE_HANDOVER_TEMPLATE_HASH", "");
        run
    }

    fn pod(&self, hash: &str, name: &str, flags: &str) -> Pod {
        Pod::start(&mut self.wrapper(hash, flags), &self.judge.work(name, Work::Prompt))
    }

    fn workers(&self) -> Vec<String> {
        self.judge.assert_safe();
        self.judge.starts().into_iter().map(|start| start.name).collect()
    }

    async fn annotation(&self, key: &str) -> Option<String> {
        self.namespace.lease(LEASE).await?.metadata.annotations?.remove(key)
    }

    async fn stays_with(&self, workers: &[&str]) {
        throughout(Duration::from_secs(2), "nobody else leads", async || self.workers() == workers).await;
    }
}

impl Pod {
    fn start(wrapper: &mut Command, program: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let port = free_port();
        Self {
            run: Process::spawn(wrapper.arg(format!("--http=127.0.0.1:{port}")).arg("--").args(program)),
            port,
        }
    }

    async fn says(&self, code: u16, text: &str) {
        self.run.line("serving_probes").await;
        let said = async || Some(get(self.port, "/readyz")).filter(|it| it.0 == code && it.1.contains(text));
        eventually(&format!("/readyz says {code} {text}"), said).await;
    }
}

#[tokio::test]
async fn a_good_rollout_changes_leader_once_and_a_rollback_needs_no_trial() {
    let (app, mut old) = Deployment::running().await;
    let gate = app.judge.directory().join("serves");
    let probe = format!(
        "--readiness-probe={}",
        json!({ "exec": { "command": ["test", "-e", gate] }, "periodSeconds": 1 })
    );
    let new = [(); 2].map(|()| app.pod(NEW, "new", &probe));
    for pod in &new {
        pod.says(503, "[-] revision: this revision leads, and has yet to be healthy").await;
    }
    old.says(200, "").await;
    let trial = &status(&app.namespace).await["trials"][0];
    assert_eq!([&trial["revision"], &trial["state"]], [NEW, "on_trial"]);

    std::fs::write(gate, "").unwrap();
    for pod in &new {
        pod.says(200, "").await;
    }
    assert!(old.run.terminate().await.success());
    let rolled_back = app.pod(OLD, "back", NEVER_PASSES);
    rolled_back.says(200, "").await;
    app.stays_with(&["old", "new"]).await;
    assert_eq!(status(&app.namespace).await["trials"], json!([]));
}

#[tokio::test]
async fn a_program_that_exits_fails_its_revision_and_its_restart_does_not_ask_again() {
    for (code, reason) in [(3, "work_failed"), (0, "work_finished")] {
        let (app, old) = Deployment::running().await;
        let start =
            || Pod::start(&mut app.wrapper(NEW, "--revision=v2"), &["sh", "-c", &format!("exit {code}")]);
        assert_eq!(start().run.exited().await.code(), Some(code));
        app.judge.started(2).await;

        let (kind, message) = event(&app.namespace, "TrialFailed").await;
        assert_eq!(kind, "Warning");
        let why = format!(": {reason}: the command exited with code {code}");
        assert_contains(
            &message,
            &[&format!("the revision {NEW} (v2) failed trial 1 on app-{NEW}-p7q2x_"), &why],
        );
        let trial = &status(&app.namespace).await["trials"][0];
        assert_eq!([&trial["state"], &trial["reason"], &trial["message"]], ["failed", reason, &message]);
        for args in ["status app", "status -o wide"] {
            assert_contains(
                &exits(0, &mut handover(app.namespace.admin(), args)).await.stdout(),
                &[&message],
            );
        }
        fails_with(&mut handover(app.namespace.admin(), "wait app --revision=v2 --timeout=0"), &[&message])
            .await;

        let mut restarted = start();
        restarted.says(503, &message).await;
        app.stays_with(&["old", "old"]).await;
        old.says(200, "").await;
        drop(old);
        exits(0, &mut handover(app.namespace.admin(), "step-down app --force")).await;
        assert_eq!(restarted.run.exited().await.code(), Some(code), "it tries again when nobody else leads");
        assert_eq!(status(&app.namespace).await["trials"][0]["number"], 2);
    }
}

#[tokio::test]
async fn a_program_that_is_never_ready_is_stopped_at_the_start_timeout_but_only_on_trial() {
    let (app, mut old) = Deployment::running().await;
    let flags = format!("{NEVER_PASSES} --start-timeout=3s");
    let mut new = app.pod(NEW, "new", &flags);
    new.says(503, "work_stalled: not healthy within 3s").await;
    app.judge.started(3).await;
    assert_contains(
        &event(&app.namespace, "TrialFailed").await.1,
        &[NEW, r#"not healthy within 3s (the command "false": "#],
    );

    let proven = app.pod(OLD, "proven", &flags);
    proven.says(200, "").await;
    new.run.terminate().await;
    old.run.terminate().await;
    app.judge.started(4).await;
    throughout(Duration::from_secs(5), "it leads on", async || app.judge.is_working()).await;
    assert_eq!(app.workers(), ["old", "new", "old", "proven"]);
}

#[tokio::test]
async fn a_pod_that_dies_on_trial_is_reported_by_its_successor() {
    let (app, _old) = Deployment::running().await;
    let mut new = app.pod(NEW, "new", NEVER_PASSES);
    app.judge.started(2).await;
    new.run.signal(Signal::KILL);
    app.judge.idle().await;
    exits(0, &mut handover(app.namespace.admin(), "step-down app --force")).await;
    assert_contains(&event(&app.namespace, "TrialFailed").await.1, &[NEW, ": unfinished"]);
}

#[tokio::test]
async fn without_a_check_running_is_proof_and_the_variable_comes_before_the_name_and_the_flag() {
    let app = Deployment::new().await;
    let work = app.judge.work("any", Work::Prompt);
    let mut by_variable = app.wrapper(OLD, "--revision=v1");
    let first = Pod::start(by_variable.env("KUBE_HANDOVER_TEMPLATE_HASH", "db-6b7f"), &work);
    first.says(200, "").await;
    assert!(app.judge.starts()[0].at.elapsed().unwrap() > Duration::from_secs(2));
    let by_name = app.pod(OLD, "any", &format!("--revision=v1 {PASSES}"));
    by_name.says(200, "").await;
    let by_flag = app.pod("none", "any", &format!("--revision=v2 {PASSES}"));
    by_flag.says(200, "").await;
    let proven = ["db-6b7f", OLD, "v2"].map(|name| json!({ "name": name, "state": "proven" }));
    let stored: Value = serde_json::from_str(&app.annotation(REVISIONS).await.unwrap()).unwrap();
    assert_eq!(stored, json!({ "v": 1, "revisions": proven }));
}

#[tokio::test]
async fn a_job_neither_yields_nor_asks_and_a_warm_standby_needs_no_trial() {
    let app = Deployment::new().await;
    let _job = app.pod(OLD, "job", "--once");
    app.judge.started(1).await;
    let new = app.pod(NEW, "new", PASSES);
    new.run.line("trial_waived").await;
    new.says(200, "").await;
    app.stays_with(&["job"]).await;

    let (app, _old) = Deployment::running().await;
    let job = app.pod(NEW, "job", "--once");
    let warm = Pod::start(&mut app.wrapper(NEW, "--promote=true --demote=true"), &["sleep", "1000"]);
    for pod in [&job, &warm] {
        pod.says(200, "").await;
    }
    app.stays_with(&["old"]).await;
}

#[tokio::test]
async fn another_elector_is_left_alone_and_its_renewal_makes_the_pod_ready() {
    let app = Deployment::new().await;
    let held = app.namespace.create_lease(LEASE, held_by("go", 180)).await;
    let new = app.pod(NEW, "new", PASSES);
    new.says(503, "[-] revision: this revision has yet to lead").await;
    assert_eq!(app.namespace.lease(LEASE).await, Some(held));
    app.namespace.patch_lease(LEASE, json!({ "spec": { "renewTime": stamp(1) } })).await;
    new.says(200, "").await;
    app.namespace.patch_lease(LEASE, held_by("", 1)).await;
    new.run.line("reason=\"proven\"").await;
}

macro_rules! sample {
    ($name:literal) => {
        include_str!(concat!("../../../tests/simulation/samples/v1/", $name, ".json")).trim_end()
    };
}

/// The test plays a pod of 0.1.0. That reads and rewrites its own three annotations, and carries all others along.
#[tokio::test]
async fn a_trial_works_beside_what_the_first_release_writes() {
    let app = Deployment::new().await;
    let write = async |holder: &str, transitions: i32, mark: String, is_acquisition: bool| {
        let mut lease = serde_json::to_value(app.namespace.lease(LEASE).await.unwrap()).unwrap();
        lease["spec"] = held_by(holder, 180)["spec"].take();
        lease["spec"]["leaseTransitions"] = transitions.into();
        lease["metadata"]["annotations"]["kube-handover/term"] =
            mark.replace(":7,", &format!(":{transitions},")).into();
        let annotations = lease["metadata"]["annotations"].as_object_mut().unwrap();
        annotations
            .retain(|key, _| !(key.ends_with("/step-down") || (is_acquisition && key.ends_with("/next"))));
        let lease = serde_json::from_value(lease).unwrap();
        app.namespace.leases().replace(LEASE, &Default::default(), &lease).await.unwrap();
    };
    app.namespace.create_lease(LEASE, json!({})).await;
    write("widget-0_k3x9", 7, sample!("term-leading").replace(":15,", ":180,"), true).await;

    let mut new = Pod::start(&mut app.wrapper(NEW, ""), &["false"]);
    let request = eventually("it asks", async || app.annotation("kube-handover/step-down").await).await;
    assert_eq!(request, sample!("step-down").replace('}', r#","trial":true}"#), "only a field is new");
    assert_contains(&app.annotation("kube-handover/next").await.unwrap(), &[r#""invitation":"accepted""#]);
    write("", 7, sample!("term-released").into(), false).await;
    assert_eq!(new.run.exited().await.code(), Some(1));
    let (failed, mark) =
        (app.annotation(REVISIONS).await.unwrap(), app.annotation("kube-handover/term").await.unwrap());
    let fields = |text: &str| {
        Vec::from_iter(serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap().keys().cloned())
    };
    assert!(fields(&mark).iter().all(|field| fields(sample!("term-ending")).contains(field)), "{mark}");

    write("widget-0_k3x9", 9, sample!("term-leading").replace(":15,", ":180,"), true).await;
    let restarted = Pod::start(&mut app.wrapper(NEW, ""), &["false"]);
    restarted.says(503, "failed trial 1").await;
    assert_eq!(app.annotation("kube-handover/step-down").await, None);
    assert_eq!(app.annotation(REVISIONS).await, Some(failed));
    assert_eq!(status(&app.namespace).await["trials"][0]["reason"], "work_failed");
}

#[tokio::test]
async fn other_peoples_text_about_a_revision_stays_text() {
    let app = Deployment::new().await;
    let evil = "evil\u{1b}[2J\r\n[+] forged";
    let failure = json!({ "reason": evil, "detail": evil });
    let tried = |name| json!({ "name": name, "state": "tried", "holder": evil, "term": 1, "number": u32::MAX, "label": evil, "failure": failure });
    let mut lease = held_by("go", 180);
    lease["metadata"] = json!({ "annotations": { REVISIONS: json!({ "v": 1, "revisions": [tried(NEW), tried(evil)] }).to_string() } });
    app.namespace.create_lease(LEASE, lease).await;
    let new = app.pod(NEW, "new", "");
    new.says(503, r"evil\u{1b}[2J\r\n[+] forged").await;
    let commands =
        ["status app", "status app --watch", "status -o wide", "wait app --revision=v --timeout=0"];
    let commands = commands.map(|args| Process::spawn(&mut handover(app.namespace.admin(), args)));
    for process in commands.iter().chain([&new.run]) {
        assert_contains(&process.line("evil").await.text, &["forged"]);
        assert!(process.lines().iter().all(|line| line.text.chars().all(|c| matches!(c, ' '..='~'))));
    }
}

#[tokio::test]
async fn a_program_that_passes_its_check_and_then_exits_proves_nothing() {
    let (app, _old) = Deployment::running().await;
    let mut new = Pod::start(&mut app.wrapper(NEW, PASSES), &["sh", "-c", "sleep 1; exit 3"]);
    assert_eq!(new.run.exited().await.code(), Some(3));
    assert_contains(&event(&app.namespace, "TrialFailed").await.1, &[NEW, "code 3"]);
}

#[tokio::test]
async fn nor_does_one_that_its_service_does_not_reach() {
    let (app, _old) = Deployment::running().await;
    let new = app.pod(NEW, "new", &format!("{PASSES} --service=misspelt --start-timeout=10s"));
    new.says(503, "its Service does not reach it").await;
}

#[tokio::test]
async fn a_slow_program_with_no_fallback_gets_longer_with_each_trial() {
    let app = Deployment::new().await;
    let only = app.pod(NEW, "new", &format!("{NEVER_PASSES} --start-timeout=1s"));
    only.run.line("not healthy within 4s").await;
}
