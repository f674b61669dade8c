//! Taking over after a crash, and the pods for which there is no proof.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::api::resource::Quantity};
use kube::api::ObjectMeta;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    app::App,
    judge::{Order, Stint},
    median, summary,
    workload::{RETRY_PERIOD, SHORT_LEASE, Switch},
};

const SAMPLES: usize = 5;
const MEDIAN_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    OutOfMemory,
    Abort,
    Sigkill,
    /// SIGKILL for `run` rather than for a program with the library.
    SigkillWrapper,
}

pub fn takeover(name: &str, crash: Crash, replicas: i32) -> String {
    let mut app = App::new(name, if crash == Crash::SigkillWrapper { "run" } else { "library" });
    match &mut app.container().command {
        Some(command) => command.insert(2, "--crash-takeover".into()),
        None => app.switch_on(Switch::CrashTakeover),
    }
    app.container().resources.get_or_insert_default().limits =
        Some([("memory".into(), Quantity("96Mi".into()))].into());
    app.set_replicas(replicas);
    app.start();

    let mut gaps = Vec::new();
    let crashed = loop {
        let leader = app.settle();
        gaps.push(crash_once(&app, &leader, crash, 1));
        if gaps.len() == SAMPLES {
            break leader;
        }
        // Only a pod's first restart is immediate, so each sample needs a fresh pod.
        app.kubectl(&["delete", "pod", &leader.pod]);
    };
    if app.settle().pod != crashed.pod {
        app.operate("step-down", &[]);
    }
    let again = app
        .until("the restarted pod to lead", || app.stints().pop().filter(|stint| stint.pod == crashed.pod));
    let second = crash_once(&app, &again, crash, 2);

    let report = format!("first crash {}; second crash {second:.1?}", summary(&mut gaps));
    assert!(median(&mut gaps) < MEDIAN_LIMIT, "over {MEDIAN_LIMIT:?}: {report}");
    report
}

pub fn crash_now(app: &App, leader: &Stint, crash: Crash) {
    match crash {
        Crash::OutOfMemory => leader.order(Order::ExhaustMemory),
        Crash::Abort => leader.order(Order::Abort),
        Crash::Sigkill | Crash::SigkillWrapper => app.kill(&leader.pod),
    }
}

fn crash_once(app: &App, leader: &Stint, crash: Crash, restarts: i32) -> Duration {
    crash_now(app, leader, crash);
    let gap = leader.gap_until(&app.successor(leader));
    let death = app.until("the restart to show", || {
        app.status(&leader.pod).filter(|status| status.restart_count == restarts)?.last_state?.terminated
    });
    // PID 1 is immune to its own SIGABRT, so abort() goes on to a fault.
    let expected: &[i32] = if crash == Crash::Abort { &[133, 134, 139] } else { &[137] };
    assert!(expected.contains(&death.exit_code), "not the crash that was ordered: {death:?}");
    gap
}

/// The pod object is gone and its name is reused, while its container works on.
pub fn force_deleted(name: &str) -> String {
    let (app, pod, old) = lone_pod(name);
    // The kubelet's first syncs call the shim, and one that hung would keep the new pod from starting.
    std::thread::sleep(Duration::from_secs(5));
    // A healthy node would kill it within two seconds. With its shim frozen, no signal gets through.
    let status = std::fs::read_to_string(format!("/proc/{}/status", app.init(&old.pod))).unwrap();
    let shim = status
        .lines()
        .find_map(|line| Pid::from_raw(line.strip_prefix("PPid:")?.trim().parse().ok()?))
        .unwrap();
    kill_process(shim, Signal::STOP).unwrap();
    app.kubectl(&["delete", "pod", &old.pod, "--force", "--grace-period=0"]);
    app.create(&pod);
    app.until("the new pod", || app.status(&old.pod).filter(|status| status.ready));
    assert!(old.is_working(), "the deleted pod stopped too early to show anything");
    // It stops at its renew deadline, once the API server refuses its token.
    let gap = old.gap_until(&app.successor(&old));
    kill_process(shim, Signal::CONT).unwrap();
    assert!(gap > SHORT_LEASE / 3 - RETRY_PERIOD, "taken {gap:?} after the deadline, which is before expiry");
    format!("the new pod waited for expiry, {gap:.1?} after the old one stopped")
}

/// The holder is dead, but a new pod has a new network namespace and cannot know that.
pub fn same_name(name: &str) -> String {
    let (app, pod, old) = lone_pod(name);
    app.kill(&old.pod);
    app.kubectl(&["delete", "pod", &old.pod]);
    app.create(&pod);
    let gap = old.gap_until(&app.successor(&old));
    assert!(gap > SHORT_LEASE, "taken after {gap:?}");
    format!("the new pod waited for expiry, {gap:.1?} at a {SHORT_LEASE:?} lease")
}

fn lone_pod(name: &str) -> (App, Pod, Arc<Stint>) {
    let mut app = App::new(name, "library");
    for switch in [Switch::CrashTakeover, Switch::ShortLease] {
        app.switch_on(switch);
    }

    app.set_replicas(1);
    let mut spec = app.deployment.spec.clone().unwrap().template.spec.unwrap();
    spec.restart_policy = Some("Never".into());

    let metadata = ObjectMeta { name: Some("controller-0".into()), ..Default::default() };
    let pod = Pod { metadata, spec: Some(spec), status: None };
    app.create(&pod);
    let leader = app.settle();
    (app, pod, leader)
}
