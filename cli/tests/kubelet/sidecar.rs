//! `kube-handover witness` as deploy/witness.yaml has it, through five crashes of each of two containers.
//!
//! The kubelet keeps its usual back-off, since that is the wait which the witness is there to spare.

use std::{
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::{
    app::{App, DEPLOY, read_manifests},
    crash::{Crash, crash_now},
    median, summary,
    workload::Switch,
};

const CRASHES: usize = 5;
const LIMIT: Duration = Duration::from_millis(100);
/// It fits into the kubelet's back-off after a fourth crash.
const IDLE_SAMPLE: Duration = Duration::from_secs(30);
const IDLE_PERCENT: f64 = 0.1;

pub fn takeovers(name: &str, crash: Crash) -> String {
    let app = deployed(name, crash);
    // By the crash's number in its container.
    let (mut gaps, mut idle) = (vec![Vec::new(); CRASHES], f64::NAN);
    for turn in 0..2 * CRASHES {
        // A pod's status can lag behind its crash. The entry on the Lease is a living standby's.
        app.until("a standby", || {
            app.kubectl(&["get", "leases", "-o=json"]).contains("kube-handover/next").then_some(())
        });
        let leader = app.settle();
        let crashes = turn / 2 + 1;
        app.until("the leader's restarts to show", || {
            app.status(&leader.pod).filter(|status| status.restart_count as usize == crashes - 1)
        });
        app.until("the witness to reach the holder", || {
            (logged(&app, &leader.pod, "watching the holder's container") == crashes).then_some(())
        });
        crash_now(&app, &leader, crash);
        let next = app.successor(&leader);
        gaps[crashes - 1].push(leader.gap_until(&next));
        app.until("the witness to log its release", || {
            (logged(&app, &leader.pod, "crash_takeover") == crashes).then_some(())
        });
        if crashes == CRASHES {
            // A new pod stands by sooner than this one would.
            app.kubectl(&["delete", "pod", &leader.pod, "--wait=false"]);
        } else if turn == 2 * CRASHES - 3 {
            idle = idle_percent(&app, &next.pod);
        }
    }
    let (first, fifth, mut all) = (&gaps[0], &gaps[CRASHES - 1], gaps.concat());
    let report = format!(
        "first crash {first:.1?}; fifth {fifth:.1?}; all {}; idle {idle:.3}% of a core",
        summary(&mut all)
    );
    // There are two of each, and the median of two is their mean.
    let in_time = |gaps: &[Duration]| gaps.iter().sum::<Duration>() < LIMIT * 2;
    assert!(median(&mut all) < LIMIT && in_time(first) && in_time(fifth), "over {LIMIT:?}: {report}");
    let is_optimised = !cfg!(debug_assertions) || std::env::var_os("KUBELET_SUITE_IMAGE").is_some();
    assert!(!is_optimised || idle < IDLE_PERCENT, "over {IDLE_PERCENT}%: {report}");
    report
}

fn deployed(name: &str, crash: Crash) -> App {
    let wrapped = crash == Crash::SigkillWrapper;
    let mut app = App::new(name, if wrapped { "witness" } else { "library" });
    if !wrapped {
        app.switch_on(Switch::CrashTakeover);
        let shipped =
            read_manifests(name, &[&format!("{DEPLOY}/witness.yaml")]).0.spec.unwrap().template.spec.unwrap();
        let mut witness = shipped.init_containers.unwrap().remove(0);
        witness.args = Some(vec!["witness".into(), "--lease=controller".into()]);
        // It need not be the holder's user.
        witness.security_context.get_or_insert_default().run_as_user = Some(1000);
        app.deployment.spec.as_mut().unwrap().template.spec.as_mut().unwrap().init_containers =
            Some(vec![witness]);
    }
    app.container().resources.get_or_insert_default().limits =
        Some([("memory".into(), Quantity("96Mi".into()))].into());
    app.start();
    app
}

fn logged(app: &App, pod: &str, text: &str) -> usize {
    app.kubectl(&["logs", pod, "--container=witness"]).matches(text).count()
}

fn idle_percent(app: &App, pod: &str) -> f64 {
    let tasks = format!("/proc/{}/task", app.sidecar(pod));
    let used = || {
        let nanos = std::fs::read_dir(&tasks).unwrap().map(|task| {
            let counts = std::fs::read_to_string(task.unwrap().path().join("schedstat")).unwrap();
            counts.split(' ').next().unwrap().parse::<u64>().unwrap()
        });
        Duration::from_nanos(nanos.sum())
    };
    let (before, began) = (used(), Instant::now());
    thread::sleep(IDLE_SAMPLE);
    100.0 * (used() - before).div_duration_f64(began.elapsed())
}
