//! `release-after` with a Lease that is not its program's. What takes half a minute is among the extended tests.

use kube_handover_lab::{Namespace, Process, commands::*};

#[tokio::test]
async fn a_lease_that_does_not_exist_at_the_exit_is_a_warning_and_a_standbys_is_not() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("pod-2_x", 180)).await;
    let wrap = |lease| {
        handover(namespace.admin(), &format!("release-after --lease={lease} --identity=pod-1 -- true"))
    };
    let mistyped = exits(0, &mut wrap("ap")).await.stderr();
    assert_contains(
        &mistyped,
        &["WARN", "lease_unused", &format!("{}/ap: it does not exist", namespace.name())],
    );
    assert_eq!(exits(0, &mut wrap(LEASE)).await.count("WARN"), 0);
}

#[tokio::test]
async fn a_holder_that_needs_a_pattern_is_reported_while_the_program_runs() {
    let namespace = Namespace::new().await;
    let args = format!("release-after --lease={LEASE} --identity=pod-1 -- sh -c");
    let wrapper = Process::spawn(handover(namespace.admin(), &args).arg("echo ready; exec sleep 600"));
    reported(&wrapper, "ready").await;
    namespace.create_lease(LEASE, held_by("pod-1-external", 180)).await;
    assert_contains(
        &wrapper.line("will not be released").await.text,
        &["held_by_other", "--holder 'pod-1-*'"],
    );
}
