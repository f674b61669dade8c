//! nginx with its probes and its Service through `inject --run`, and then a good, a crashing and a hanging revision.

use std::{
    collections::BTreeSet,
    fs, thread,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{
    app::{App, MANIFESTS},
    service::client_gap,
    summary,
};

pub const IMAGE: &str = "--image=kube-handover:0.1.0";
const GOOD_ROLLOUTS: usize = 3;
/// For a handover, with kube-proxy's delay.
const LIMIT: Duration = Duration::from_secs(5);
/// What the probes of web.yaml allow a program that hangs.
const TO_START: Duration = Duration::from_secs(10);
const TO_ANSWER: Duration = Duration::from_secs(8);
/// It takes in the kubelet's first three restarts of a container that crashes.
const AFTERMATH: Duration = Duration::from_secs(45);

pub fn good_and_bad(name: &str) -> String {
    let app = App::from_files(name, &[&format!("{MANIFESTS}/web.yaml")]);
    app.keep_history();
    app.create(&app.deployment);
    wait_for_rollout(&app);
    let service =
        app.kubectl(&["get", "service", "web", "-o=jsonpath={.spec.clusterIP}:80"]).parse().unwrap();
    let get = |format| app.kubectl(&["get", "deployment/web", "service/web", format]);
    let specs = || get("-o=jsonpath={.items[*].spec}");
    let original = specs();

    let first = client_gap(&app, service, || {
        let flags =
            ["--run", "--lease=web", IMAGE, "--service=web", "--stop-signal=QUIT", "--", "/start-nginx"];
        app.inject(&get("-o=yaml"), &flags, "apply");
        settle(&app);
    });
    let mut good = Vec::from_iter((0..GOOD_ROLLOUTS).map(|number| {
        client_gap(&app, service, || {
            let before = app.stints().len();
            app.kubectl(&["set", "env", "deployment/web", &format!("FAULT=none-{number}")]);
            settle(&app);
            assert_eq!(app.stints().len(), before + 1, "terms in a good rollout");
        })
    }));
    let [crashing, hanging] = ["crash", "hang"].map(|fault| client_gap(&app, service, || stall(&app, fault)));
    let frozen = client_gap(&app, service, || freeze(&app));
    let removal = client_gap(&app, service, || {
        app.inject(&get("-o=yaml"), &["--remove"], "replace");
        app.kubectl(&["set", "env", "deployment/web", "FAULT=none"]);
        wait_for_rollout(&app);
        app.until("the leader's slice to go", || {
            (!app.kubectl(&["get", "endpointslices", "-o=name"]).contains("web-ipv4")).then_some(())
        });
    });
    assert_eq!(specs(), original);

    let report = format!(
        "a client's longest gap: good revision {}; crashing {crashing:.1?}; hanging {hanging:.1?}; \
         frozen leader {frozen:.1?}; first injection {first:.1?}; removal {removal:.1?}",
        summary(&mut good)
    );
    assert!(good.iter().chain([&crashing]).all(|gap| *gap < LIMIT), "over {LIMIT:?}: {report}");
    assert!(
        hanging < TO_START + LIMIT && frozen < TO_ANSWER + LIMIT,
        "longer than the probes allow: {report}"
    );
    report
}

pub fn wait_for_rollout(app: &App) {
    app.kubectl(&["rollout", "status", "deployment", &app.deployment.name_any(), "--timeout=150s"]);
}

/// Until the rollout has ended, and no slice has any pod but the leader.
fn settle(app: &App) {
    wait_for_rollout(app);
    app.until("the Service to reach the leader alone", || {
        let reached =
            app.kubectl(&["get", "endpointslices", "-o=jsonpath={.items[*].endpoints[*].targetRef.name}"]);
        (reached == app.settle().pod).then_some(())
    });
}

/// Rolls out a revision that fails its one trial, and rolls it back.
fn stall(app: &App, fault: &str) {
    let pods = || BTreeSet::from_iter(app.pods().iter().map(ResourceExt::name_any));
    let (old, leader, terms) = (pods(), app.settle(), app.stints().len());
    app.kubectl(&["set", "env", "deployment/web", &format!("FAULT={fault}")]);
    let trial = app.successor(&leader);
    let fallback = app.successor(&trial);
    assert!(
        !old.contains(&trial.pod) && old.contains(&fallback.pod),
        "{} and {} led",
        trial.pod,
        fallback.pod
    );

    let began = Instant::now();
    while began.elapsed() < AFTERMATH {
        assert!(!app.status(&trial.pod).unwrap().ready, "the revision that would {fault} is ready");
        thread::sleep(Duration::from_secs(1));
    }
    assert!(fallback.is_working() && app.stints().len() == terms + 2 && pods().is_superset(&old));
    let (hash, status) = (trial.pod.split('-').nth(1).unwrap(), app.operate("status", &[]));
    assert!(status.lines().any(|line| line.contains(hash) && line.contains("failed")), "{status}");

    app.kubectl(&["rollout", "undo", "deployment/web"]);
    settle(app);
    assert_eq!(pods(), old);
}

/// The program's own liveness probe has to find that.
fn freeze(app: &App) {
    let leader = app.settle();
    let wrapper = app.init(&leader.pod).as_raw_pid();
    let nginx = fs::read_to_string(format!("/proc/{wrapper}/task/{wrapper}/children")).unwrap();
    kill_process_group(Pid::from_raw(nginx.trim().parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    app.successor(&leader);
    settle(app);
}
