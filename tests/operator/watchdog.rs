//! A leader that does not work gives way.

use std::{future::pending, os::unix::process::ExitStatusExt, time::Duration};

use kube_handover::{BoxError, Election, Hook, Reason, internals::work_dies_when_forced};
use kube_handover_lab::{
    Signal, eventually,
    scene::{LEASE, LONG, SHORT, Scene, enter, timed},
    seconds, throughout,
};

use crate::{
    copy,
    maps::{Replica, nothing, put},
};

const LIMIT: Duration = seconds(3);

/// Its budget comes between forcing the work and ending the process, which a loaded machine needs.
pub fn slack() -> Hook {
    Hook::before_release("slack", seconds(10), async |_| Ok(()))
}

#[tokio::test]
async fn a_reconcile_that_stalls_is_named_and_another_candidate_leads() {
    let scene = Scene::new(LONG).await;
    let a = Replica::start(
        scene.candidate("a").with(|election| election.watchdog(LIMIT).hook(slack())),
        2,
        |_, _| pending(),
    );
    a.candidate.reaches(Reason::Leading).await;
    let b = Replica::start(scene.candidate("b"), 1, nothing);
    b.candidate.reaches(Reason::HeldByOther).await;
    throughout(LIMIT * 2, "an idle leader stays", async || a.candidate.leadership.status().is_leader()).await;

    put(scene.namespace.client(), "stuck", "").await.unwrap();
    b.begins(1).await;
    let line = a.candidate.log.line("work_stalled").await;
    let name = format!("the reconcile of ConfigMap {}/stuck", scene.namespace.name());
    assert!(line["message"].as_str().unwrap().contains(&name), "{line}");
    a.candidate.reaches(Reason::HeldByOther).await;
    assert_eq!(a.candidate.leadership.stats().ended_terms().collect::<Vec<_>>(), [(Reason::WorkStalled, 1)]);
}

#[tokio::test]
async fn long_work_that_makes_progress_is_healthy() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").with(|election| election.watchdog(LIMIT)).run(async |judge, term| {
        let (_shift, activity) = (enter(&judge, &term), term.track("the backup"));
        for _ in 0..30 {
            tokio::time::sleep(LIMIT / 10).await;
            activity.progress();
        }
    });
    a.returned().await.unwrap();
    assert_eq!(a.leadership.stats().ended_terms().collect::<Vec<_>>(), [(Reason::WorkFinished, 1)]);
}

#[tokio::test]
async fn liveness_fails_for_as_long_as_stalled_work_will_not_stop() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a").with(|election| work_dies_when_forced(election.watchdog(LIMIT)));
    let probes = plan.election.probes();
    let a = plan.lead().await;
    assert!(probes.liveness().is_ok());
    let activity = a.leadership.try_term().unwrap().track("the disk");
    let failure =
        eventually("liveness fails", async || Some(probes.liveness()).filter(|it| !it.is_ok())).await;
    assert_eq!(failure.to_string(), "work_stalled: \"the disk\" does not stop\n");
    drop(activity);
    eventually("liveness passes", async || probes.liveness().is_ok().then_some(())).await;
}

#[tokio::main(flavor = "current_thread")]
async fn block_the_runtime(_: Vec<String>) -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let election = timed(Election::new(kube::Config::infer().await?, LEASE), SHORT).watchdog(LIMIT);
    Ok(election.run(async |_| std::thread::sleep(Duration::MAX)).await?)
}

#[tokio::test]
async fn a_blocked_runtime_counts_as_stalled_and_ends_the_process() {
    copy::becomes(block_the_runtime);
    let scene = Scene::new(SHORT).await;
    let mut a = copy::start("a", scene.namespace.admin(), scene.namespace.directory(), &[]);
    assert_eq!(a.exited().await.signal(), Some(Signal::ABORT.as_raw()));
    assert_eq!(a.count("the application's runtime\" has made no progress"), 1);
    assert!(scene.holder().await.is_some());
}

#[test]
fn a_limit_of_zero_is_refused() {
    let error = Election::without_cluster().watchdog(Duration::ZERO).validate().unwrap_err();
    assert_eq!(error.to_string(), "the watchdog's limit must be above 0s");
}
