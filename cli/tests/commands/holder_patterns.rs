//! `release-after --holder`.

use kube_handover_lab::{Namespace, Process, commands::*};

/// The log of a wrapper whose program led as `holder`, and whether it released.
async fn after_a_term_of(holder: &str, flags: &str) -> (String, bool) {
    let namespace = Namespace::new().await;
    let mut wrapper = handover(namespace.admin(), &format!("release-after --lease={LEASE} {flags} -- sh -c"));
    let mut process = Process::spawn(wrapper.arg("echo ready; exec sleep 600"));
    reported(&process, "ready").await;
    namespace.create_lease(LEASE, held_by(holder, 180)).await;
    process.terminate().await;
    (process.stderr(), namespace.holder(LEASE).await.is_none())
}

fn host() -> String {
    rustix::system::uname().nodename().to_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_log_gives_the_pattern_and_the_pattern_releases() {
    let host = host();
    for suffix in ["external-cert-manager-controller", "x7Kq2mPz9w"] {
        let holder = format!("{host}-{suffix}");
        let (log, released) = after_a_term_of(&holder, "").await;
        assert!(!released);
        assert_contains(&log, &["held_by_other", &format!("--holder '{host}-*'")]);
        assert!(after_a_term_of(&holder, &format!("--holder={host}-*")).await.1);
    }
}

#[tokio::test]
async fn a_pod_with_a_longer_name_is_left_alone_and_not_suggested() {
    let (log, released) = after_a_term_of("pod-10-x", "--identity=pod-1 --holder=pod-1-*").await;
    assert!(!released && log.contains("held_by_other") && !log.contains("--holder"), "{log}");
}

#[tokio::test]
async fn a_pattern_that_could_match_another_pod_is_refused_before_the_start() {
    let namespace = Namespace::new().await;
    for pattern in ["*".to_owned(), format!("{}*", host()), "another-pod-*".to_owned()] {
        let args = format!("release-after --lease={LEASE} --holder={pattern} -- true");
        fails_with(&mut handover(namespace.admin(), &args), &[&pattern, "could match another pod"]).await;
    }
}
