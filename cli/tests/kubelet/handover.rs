//! Pod deletion and rollouts, at a 180 s lease, 120 s deadline, 3 s retry and 10 s grace period.

use std::time::Duration;

use crate::{app::App, summary};

const ROUNDS: usize = 3;
const ROLLOUTS: usize = 10;

/// The shipped manifest, unchanged.
pub fn shipped(name: &str, manifest: &str) -> String {
    // client-go polls at most 2.2 retry periods apart, and the pod that it takes over in may still be starting.
    let limit = Duration::from_secs(if manifest == "release-after" { 15 } else { 2 });
    let app = App::new(name, manifest);
    app.start();
    let (mut deletions, mut rollouts) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let leader = app.settle();
        app.kubectl(&["delete", "pod", &leader.pod, "--wait=false"]);
        deletions.push(leader.gap_until(&app.successor(&leader)));
        app.settle();
        rollouts.extend(app.roll_out());
    }
    assert_eq!(app.kubectl(&["get", "events", "--field-selector=reason=FailedPreStopHook"]), "");
    let report =
        format!("gap on deletion {}; in a rollout {}", summary(&mut deletions), summary(&mut rollouts));
    assert!(deletions.iter().chain(&rollouts).all(|gap| *gap < limit), "over {limit:?}: {report}");
    report
}

/// As non-root, on a read-only root, with no shell. No SIGTERM follows.
pub fn prestop_by_hand(name: &str) -> String {
    const PAUSE: Duration = Duration::from_secs(300);
    let mut app = App::new(name, "library");
    app.set_replicas(1);
    app.start();
    let leader = app.settle();
    app.kubectl(&["exec", &leader.pod, "--", "/kube-handover", "prestop"]);
    assert!(!leader.is_working());
    std::thread::sleep(PAUSE - Duration::from_secs(30));
    let next = app.successor(&leader);
    let gap = leader.gap_until(&next);
    assert!(gap.abs_diff(PAUSE) < Duration::from_secs(5), "it stayed out for {gap:?}");
    assert!(next.pod == leader.pod && app.kubectl(&["logs", &leader.pod]).contains("prestop_expired"));
    format!("it stood again after {gap:.1?}")
}

pub fn rollouts_with_hints(name: &str) -> String {
    let mut app = App::new(name, "library");
    app.set_replicas(3);
    app.start();
    let lease = || app.kubectl(&["get", "lease", "controller", "-o=json"]);
    app.until("a next in line", || lease().contains("kube-handover/next").then_some(()));
    let roll_out = |round| {
        remove_leader_as(&app, round % 3);
        app.roll_out().len()
    };
    let changes = Vec::from_iter((0..ROLLOUTS).map(roll_out));
    assert_eq!(changes, [1; ROLLOUTS], "changes of leader in each rollout");
    format!("one change of leader in each of {ROLLOUTS} rollouts")
}

/// A ReplicaSet removes pods that have run for a while in random order, and fresh ones like these
/// youngest first. So the leader is given each place in turn.
fn remove_leader_as(app: &App, place: usize) {
    let leader = app.settle().pod.clone();
    let mut order: Vec<_> =
        app.pods().into_iter().filter_map(|pod| pod.metadata.name).filter(|pod| *pod != leader).collect();
    order.insert(place, leader);
    for (cost, pod) in order.iter().enumerate() {
        app.kubectl(&["annotate", "pod", pod, &format!("controller.kubernetes.io/pod-deletion-cost={cost}")]);
    }
}
