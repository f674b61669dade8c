//! A `Context` and tasks that end with their term.

use std::{
    future::pending,
    sync::{Arc, Mutex, Weak},
};

use futures::StreamExt;
use kube::runtime::{Controller, controller::Action};
use kube_handover::{Election, Error, FenceError, Reason, Term, Warm};
use kube_handover_lab::{
    Requests, eventually, in_time,
    scene::{LEASE, LONG, Scene, enter},
};
use tokio::sync::{mpsc, oneshot};

use crate::{
    maps::{Replica, maps, put},
    warm::fill,
};

struct Context(Term);

#[tokio::test]
async fn each_term_gets_a_context_that_may_hold_it_and_is_gone_before_the_release_even_if_nobody_polls() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let (plan, made) = (scene.candidate("a"), Arc::<Mutex<Vec<(Weak<Context>, kube::Client)>>>::default());
    let noted = made.clone();
    let context = move |term: Term| {
        let context = Arc::new(Context(term));
        noted.lock().unwrap().push((Arc::downgrade(&context), context.0.client()));
        context
    };
    let reconcile = async |_, context: Arc<Context>| {
        assert_eq!(context.0.token(), Term::current().unwrap().token());
        Ok::<_, kube::Error>(Action::await_change())
    };
    let warm = Warm::new(Controller::new(maps(plan.proxy.access().client()), Default::default()), 1);
    let policy = |_, _: &_, _| Action::await_change();
    let mut results = warm.stream_per_term(plan.election.leadership(), reconcile, policy, context).boxed();
    let mut a = plan.spawn(Election::serve);
    in_time("a result", results.next()).await.unwrap().unwrap();

    a.leadership.step_down();
    a.proxy.succeeded(Requests::releases()).await;
    let (first, its_client) = made.lock().unwrap()[0].clone();
    assert_eq!(first.strong_count(), 0);
    in_time("a result of the next term", results.next()).await.unwrap().unwrap();
    assert_eq!(made.lock().unwrap().len(), 2);
    assert_eq!(FenceError::of(&put(its_client, "m0", "").await.unwrap_err()), Some(FenceError::Refused));
    a.stop().await.unwrap();
}

#[tokio::test]
async fn a_context_that_is_kept_beyond_its_term_holds_nothing_up_and_can_do_nothing() {
    let (scene, (made, mut contexts)) = (Scene::new(LONG).await, mpsc::unbounded_channel());
    let plan = scene.candidate("a");
    let warm = Warm::new(Controller::new(maps(plan.proxy.access().client()), Default::default()), 1);
    let idle = async |_, _| Ok::<_, kube::Error>(Action::await_change());
    let context = move |term: Term| {
        made.send(term.clone()).unwrap();
        Arc::new(Context(term))
    };
    let results =
        warm.stream_per_term(plan.election.leadership(), idle, |_, _, _| Action::await_change(), context);
    tokio::spawn(results.for_each(async |_| ()));
    let mut a = plan.spawn(Election::serve);
    let kept = in_time("a Context is made", contexts.recv()).await.unwrap();

    // What runs under it does hold the release back.
    let in_use = async {
        a.shutdown.cancel();
        kept.stopping().await;
        a.renews().await;
    };
    kept.cancel_on_loss(in_use).await.unwrap();
    a.returned().await.unwrap();
    assert_eq!((kept.cancel_on_loss(async {}).await, kept.spawn(async {}).await.unwrap()), (None, None));
}

#[tokio::test]
async fn a_task_ends_before_the_successor_starts_even_if_it_holds_the_term() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let judge = scene.judge.clone();
    let plan = scene.candidate("a");
    let leadership = plan.election.leadership();
    let mut a = Replica::start(plan, 1, move |_, term: Term| {
        let (held, leadership, shift) = (term.clone(), leadership.clone(), enter(&judge, &term));
        term.spawn(async move {
            let _kept = (shift, leadership.try_term());
            held.cancel_on_loss(pending::<()>()).await
        });
        async { Ok(()) }
    });
    scene.judge.started(1).await;
    let _b = scene.candidate("b").stand_by().await;
    a.candidate.stop().await.unwrap();
    scene.judge.started(2).await;
    assert_eq!(scene.workers(), ["a", "b"]);
}

#[tokio::test]
async fn a_task_serves_and_writes_until_the_work_has_drained() {
    let scene = Scene::new(LONG).await;
    let plan = scene.candidate("a");
    let client = plan.election.leadership().client();
    let mut a = plan.run(move |judge, term| {
        let (client, (ask, mut asked)) = (client.clone(), mpsc::unbounded_channel::<oneshot::Sender<_>>());
        term.spawn(async move {
            while let Some(answer) = asked.recv().await {
                answer.send(put(client.clone(), "map", "").await.is_ok()).unwrap();
            }
        });
        async move {
            let _shift = enter(&judge, &term);
            term.stopping().await;
            let (answer, answered) = oneshot::channel();
            ask.send(answer).unwrap();
            assert_eq!(answered.await, Ok(true));
        }
    });
    scene.judge.started(1).await;
    a.stop().await.unwrap();
    maps(scene.namespace.client()).get("map").await.unwrap();
}

#[tokio::test]
async fn a_loss_cancels_a_task_and_its_panic_is_failed_work() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").spawn(Election::serve);
    let task = in_time("a term", a.leadership.term()).await.unwrap().spawn(pending::<()>());
    let taken = serde_json::json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": 1 } });
    scene.namespace.patch_lease(LEASE, taken).await;
    assert_eq!(in_time("it is cancelled", task).await.unwrap(), None);

    let term = in_time("another term", a.leadership.term()).await.unwrap();
    term.spawn(async { std::panic::resume_unwind(Box::new("no disk")) as () });
    drop(term);
    assert!(matches!(a.returned().await, Err(Error::Panicked(message)) if message == "no disk"));
}

#[tokio::test]
async fn a_panic_before_the_reconcilers_first_await_goes_to_on_failure() {
    let scene = Scene::new(LONG).await;
    fill(&scene, 1).await;
    let plan = scene.candidate("a").with(|election| election.on_failure(|_| ()));
    let panics = |_, _| -> std::future::Ready<_> { std::panic::resume_unwind(Box::new("no disk")) };
    let mut a = Replica::start(plan, 1, panics);
    a.begins(2).await;
    let failed =
        async || a.candidate.leadership.stats().ended_terms().find(|it| *it == (Reason::WorkFailed, 2));
    eventually("two terms have failed", failed).await;
    a.candidate.stop().await.unwrap();
}
