//! With one `Context`, the election ends with the controller's first term.

use std::{future::pending, time::Instant};

use futures::StreamExt;
use kube::runtime::{Controller, controller::Action};
use kube_handover::{Election, Error, Hook, Reason, Term, Warm};
use kube_handover_lab::{
    Fault, Requests, Timings, eventually,
    scene::{LEASE, LONG, Plan, Scene, work},
    seconds,
};

use crate::{
    maps::{Form, Replica, map_writes, maps, nothing, put},
    warm::{fill, panics},
};

fn start<Fut>(plan: Plan, reconcile: impl Fn(String, Term) -> Fut + Send + Sync + 'static) -> Replica
where
    Fut: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
    Replica::of(plan, controller.store(), Warm::new(controller, 1), Form::OneContext, reconcile)
}

async fn ends_with(replica: &mut Replica, expected: Reason) {
    let error = replica.candidate.returned().await.unwrap_err();
    assert!(matches!(error, Error::LastTerm(reason) if reason == expected), "{error:?}");
}

#[tokio::test]
async fn a_step_down_releases_and_ends_the_election_and_the_log_and_the_probe_say_why() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let plan = scene.candidate("a");
    let probes = plan.election.probes();
    let mut a = start(plan, nothing);
    a.begins(1).await;
    a.candidate.leadership.step_down();
    ends_with(&mut a, Reason::StepDown).await;
    assert_eq!(scene.holder().await, None);
    assert!(a.candidate.log.line("last_term").await["message"].as_str().unwrap().contains("stream_per_term"));
    assert!(!probes.liveness().is_ok() && probes.liveness().to_string().starts_with("last_term: "));
}

#[tokio::test]
async fn a_shutdown_is_no_error() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let mut a = start(scene.candidate("a"), nothing);
    a.begins(1).await;
    a.candidate.stop().await.unwrap();
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn after_a_loss_it_returns_before_a_successor_starts_whatever_is_in_flight() {
    let scene = Scene::new(Timings::new(20, 6, 1)).await;
    fill(&scene, 1).await;
    let endless = Hook::after_release("endless", seconds(300), |_| pending());
    let plan = scene.candidate("a").with(|election| election.hook(endless));
    let hanging = plan.proxy.inject(map_writes(), Fault::Hang);
    let write =
        async |_, term: Term| put(term.client(), "m0", "").await.map(drop).map_err(std::io::Error::other);
    let mut a = start(plan, write);
    hanging.struck(1).await;
    let _b = scene.candidate("b").stand_by().await;

    a.candidate.proxy.cut_off();
    ends_with(&mut a, Reason::DeadlinePassed).await;
    assert!(scene.judge.starts().is_empty() && a.candidate.proxy.log(Requests::releases()).is_empty());
    scene.judge.started(1).await;
}

#[tokio::test]
async fn a_failure_is_reported_and_a_stall_is_named_and_neither_leads_to_another_term() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let (report, reports) = std::sync::mpsc::channel();
    let on_failure = move |error: &Error| report.send(error.to_string()).unwrap();
    let mut a = start(scene.candidate("a").with(|election| election.on_failure(on_failure)), panics);
    ends_with(&mut a, Reason::WorkFailed).await;
    assert!(reports.recv().unwrap().contains("no disk"));

    let watched = |election: Election| election.watchdog(seconds(3)).hook(crate::watchdog::slack());
    ends_with(&mut start(scene.candidate("b").with(watched), |_, _| pending()), Reason::WorkStalled).await;
}

#[tokio::test]
async fn a_term_in_which_the_controller_did_not_run_is_not_the_last() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    plan.proxy.inject(Requests::all().path("/configmaps"), Fault::Refuse(404));
    let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
    let (store, warm) = (controller.store(), Warm::new(controller, 1).optional(true));
    let mut a = Replica::of(plan, store, warm, Form::OneContext, nothing);
    a.candidate.reaches(Reason::Leading).await;
    let asked = Instant::now();
    a.candidate.leadership.step_down();
    a.candidate.proxy.succeeded(Requests::releases().since(asked)).await;
    eventually("it leads again", async || (a.candidate.leadership.stats().gaps().count() == 2).then_some(()))
        .await;
    a.candidate.stop().await.unwrap();
}

#[tokio::test]
async fn a_panic_in_the_task_that_polls_the_results_ends_the_election() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let plan = scene.candidate("a");
    let warm = Warm::new(Controller::new(maps(plan.proxy.access().client()), Default::default()), 1);
    let idle = async |_, _| Ok::<_, kube::Error>(Action::await_change());
    let results = warm.stream_per_term(
        plan.election.leadership(),
        idle,
        |_, _, _| Action::await_change(),
        |_| ().into(),
    );
    tokio::spawn(results.for_each(async |_| std::panic::resume_unwind(Box::new("no printer"))));
    let probes = plan.election.probes();
    let error = plan.spawn(Election::serve).returned().await.unwrap_err();
    assert!(error.to_string().contains("the task that polls the ConfigMap controller"), "{error}");
    assert!(!probes.liveness().is_ok());
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn other_work_can_make_its_term_the_last() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").run(|judge, term| {
        term.make_last();
        work(judge, term)
    });
    scene.judge.started(1).await;
    scene.namespace.delete_lease(LEASE).await;
    assert!(matches!(a.returned().await, Err(Error::LastTerm(Reason::LeaseDeleted))));
}
