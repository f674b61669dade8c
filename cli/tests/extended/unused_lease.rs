//! `release-after` gives its program half a minute to elect.

use std::time::Duration;

use kube_handover_lab::{Namespace, Process, commands::*, within};
use serde_json::json;

#[tokio::test]
async fn a_mistyped_lease_is_reported_while_the_program_runs_and_a_standby_stays_quiet() {
    let namespace = Namespace::new().await;
    namespace.create_lease("renewed", held_by("pod-2_x", 1)).await;
    namespace.create_lease("expiring", held_by("pod-2_x", 180)).await;
    namespace.create_lease("expired", held_by("pod-2_x", 1)).await;
    let mut wrappers = Vec::new();
    for lease in ["renewed", "expiring", "expired", "absent"] {
        let args = format!("release-after --lease={lease} --identity=pod-1 -- sh -c");
        let wrapper = Process::spawn(handover(namespace.admin(), &args).arg("echo ready; exec sleep 600"));
        reported(&wrapper, "ready").await;
        wrappers.push(wrapper);
    }
    namespace.patch_lease("renewed", json!({ "spec": { "renewTime": stamp(1) } })).await;

    let warnings = || Vec::from_iter(wrappers.iter().map(|wrapper| wrapper.count("lease_unused")));
    within(Duration::from_secs(120), "two warnings", async || (warnings()[2..] == [1, 1]).then_some(()))
        .await;
    namespace.create_lease("absent", held_by("pod-1_x", 180)).await;
    wrappers[3].line("lease_in_use").await;
    assert_eq!(warnings(), [0, 0, 1, 1]);
}
