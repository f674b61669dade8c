//! `run --health-url`, and what `status` and `wait` make of it.

use kube_handover_lab::{Judge, Namespace, Process, Signal, commands::*, eventually};

use crate::program::*;

fn cold(namespace: &Namespace, program: &Program, flags: &str) -> Process {
    let flags = format!("{LONG_LEASE} --health-url={} {flags}", program.url("health"));
    Process::spawn(&mut program.run(namespace.admin(), &flags, &[]))
}

#[tokio::test]
async fn a_term_is_starting_until_the_url_answers() {
    play_if_asked();
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    for is_warm in [false, true] {
        let a = Program::new("a", &judge);
        a.hold("health");
        let mut wait = Process::spawn(&mut handover(namespace.admin(), "wait app --timeout=5m"));
        let mut run = match is_warm {
            false => cold(&namespace, &a, ""),
            true => a.warm(
                namespace.admin(),
                &format!("--health-url={}", a.url("health")),
                &a.url("promote"),
                &a.url("demote"),
            ),
        };
        judge.started(1 + usize::from(is_warm)).await;
        assert_eq!(status(&namespace).await["verdict"], "starting");
        fails_with(&mut handover(namespace.admin(), "wait app --timeout=500ms"), &["still starting"]).await;
        assert!(wait.is_running());

        a.free("health");
        assert!(wait.exited().await.success());
        assert_eq!(status(&namespace).await["verdict"], "healthy");
        assert_eq!(run.terminate().await.code(), Some(if is_warm { 0 } else { 143 }));
    }
}

#[tokio::test]
async fn a_program_that_does_not_start_in_time_is_stopped_and_its_replica_backs_off() {
    play_if_asked();
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let a = Program::new("a", &judge);
    a.hold("health");
    let mut run = cold(&namespace, &a, "--start-timeout=1s");
    run.line("backing_off").await;
    assert_contains(&run.stderr(), &["work_stalled", "start timeout of 1s"]);
    a.free("health");
    run.line("command_healthy").await;
    assert_eq!(run.terminate().await.code(), Some(143));
}

#[tokio::test]
async fn stable_for_fails_a_revision_that_dies_and_passes_one_that_stays() {
    let namespace = Namespace::new().await;
    let run = |revision: &str| {
        let flags = "--lease-duration=180s --renew-deadline=120s --retry-period=200ms";
        handover(
            namespace.admin(),
            &format!("run --lease={revision} --revision={revision} {flags} -- sleep 100"),
        )
    };
    let wait = |arguments: &str| handover(namespace.admin(), &format!("wait {arguments}"));
    let (_stays, mut dies) = (Process::spawn(&mut run("good")), Process::spawn(&mut run("bad")));
    exits(0, &mut wait("bad --revision=bad")).await;
    // It sees the renewals of this second, which a plain `wait` would be content with.
    let mut waiting = Process::spawn(&mut wait("bad --stable-for=8s --timeout=9s"));
    let began = std::time::Instant::now();
    exits(0, &mut wait("good --stable-for=1s")).await;
    assert!(began.elapsed() >= std::time::Duration::from_secs(1));
    dies.signal(Signal::KILL);
    assert_eq!(waiting.exited().await.code(), Some(1));
    assert_contains(&waiting.stderr(), &["timed out"]);
    fails_with(&mut wait("good --stable-for=1m --timeout=1s"), &["above --stable-for"]).await;
}

#[tokio::test]
async fn requests_that_hang_do_not_hide_a_recovery() {
    play_if_asked();
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let a = Program::new("a", &judge);
    let mut run = cold(&namespace, &a, "--health-timeout=10m");
    run.line("command_healthy").await;
    a.hold("unstuck");
    a.hold("stuck");
    eventually("three requests hang", async || (run.count("stuck on a request") >= 3).then_some(())).await;
    let before = run.count("answering beside");
    a.free("stuck");
    eventually("another is sent", async || (run.count("answering beside") > before).then_some(())).await;
    assert_eq!(run.terminate().await.code(), Some(143));
}
