//! Graceful-shutdown hooks.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube_handover::{BoxError, Ending, Error, Hook, Reason};
use kube_handover_lab::{
    Judge, Requests, eventually,
    scene::{LEASE, LONG, SHORT, Scene, enter},
    seconds,
};
use tokio_util::sync::CancellationToken;

const BUDGET: Duration = seconds(4);

/// Which hooks have run, and what they were told.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(&'static str, Reason)>>>);

impl Calls {
    fn note(
        &self,
        name: &'static str,
    ) -> impl Fn(Ending) -> std::future::Ready<Result<(), BoxError>> + use<> {
        let calls = self.clone();
        move |ending| {
            calls.0.lock().unwrap().push((name, ending.reason()));
            std::future::ready(Ok(()))
        }
    }

    fn all(&self) -> Vec<(&'static str, Reason)> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn they_run_in_order_after_the_work_on_either_side_of_the_release() {
    let scene = Scene::new(LONG).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let look = |name: &'static str| {
        let (seen, namespace, judge) = (seen.clone(), scene.namespace.clone(), scene.judge.clone());
        move |ending: Ending| {
            let (seen, namespace, judge) = (seen.clone(), namespace.clone(), judge.clone());
            async move {
                let (working, held) = (judge.is_working(), namespace.holder(LEASE).await.is_some());
                seen.lock().unwrap().push((name, ending.reason(), working, held));
                Ok(())
            }
        }
    };
    let plan = scene.candidate("a").with(|election| {
        election
            .hook(Hook::after_release("third", BUDGET, look("third")))
            .hook(Hook::before_release("first", BUDGET, look("first")))
            .hook(Hook::after_release("fourth", BUDGET, look("fourth")))
            .hook(Hook::before_release("second", BUDGET, look("second")))
    });
    let mut a = plan.run(async |judge, term| {
        let _shift = enter(&judge, &term);
        term.stopping().await;
        tokio::time::sleep(seconds(1) / 2).await;
    });
    scene.judge.started(1).await;
    a.stop().await.unwrap();
    let expected = [("first", true), ("second", true), ("third", false), ("fourth", false)];
    assert_eq!(*seen.lock().unwrap(), expected.map(|(name, held)| (name, Reason::Shutdown, false, held)));
}

#[tokio::test]
async fn only_a_hook_before_the_release_holds_the_successor_back() {
    let scene = Scene::new(LONG).await;
    let (before, after) = (CancellationToken::new(), CancellationToken::new());
    let waits_for = |token: &CancellationToken| {
        let token = token.clone();
        move |_| futures::FutureExt::map(token.clone().cancelled_owned(), Ok)
    };
    let plan = scene.candidate("a").with(|election| {
        election
            .drain_timeout(seconds(300))
            .hook(Hook::before_release("before", seconds(100), waits_for(&before)))
            .hook(Hook::after_release("after", seconds(100), waits_for(&after)))
    });
    let mut a = plan.lead().await;
    let _b = scene.candidate("b").stand_by().await;
    a.shutdown.cancel();
    a.renews().await;
    a.renews().await;
    assert_eq!(scene.workers(), ["a"]);

    before.cancel();
    scene.judge.started(2).await;
    assert!(!a.has_returned());
    after.cancel();
    a.returned().await.unwrap();
}

async fn is_reported_and_the_rest_go_on(expected: Reason, hook: Hook) {
    let (scene, calls) = (Scene::new(LONG).await, Calls::default());
    let next = Hook::after_release("next", BUDGET, calls.note("next"));
    let mut a = scene.candidate("a").with(|election| election.hook(hook).hook(next)).lead().await;
    let Err(Error::Hook(error)) = a.stop().await else { panic!("the hook's failure was not returned") };
    assert_eq!((error.name(), error.reason()), ("bad", expected));
    assert!(a.log.line(expected.as_str()).await["message"].as_str().unwrap().contains("bad"));
    assert_eq!(calls.all(), [("next", Reason::Shutdown)]);
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn one_that_fails() {
    let fails = async |_| Err("no disk".into());
    is_reported_and_the_rest_go_on(Reason::HookFailed, Hook::before_release("bad", BUDGET, fails)).await;
    is_reported_and_the_rest_go_on(Reason::HookFailed, Hook::after_release("bad", BUDGET, fails)).await;
}

#[tokio::test]
async fn one_that_panics() {
    let panics = async |_| panic!("no disk");
    is_reported_and_the_rest_go_on(Reason::HookPanicked, Hook::before_release("bad", BUDGET, panics)).await;
    let panics_before_its_future = |_| -> std::future::Ready<_> { panic!("no disk") };
    let hook = Hook::after_release("bad", BUDGET, panics_before_its_future);
    is_reported_and_the_rest_go_on(Reason::HookPanicked, hook).await;
}

#[tokio::test]
async fn one_that_hangs() {
    is_reported_and_the_rest_go_on(
        Reason::HookTimedOut,
        Hook::before_release("bad", seconds(1), |_| pending()),
    )
    .await;
    is_reported_and_the_rest_go_on(
        Reason::HookTimedOut,
        Hook::after_release("bad", seconds(1), |_| pending()),
    )
    .await;
}

/// A hook that does leader work, and never returns.
pub fn endless(judge: &Judge, budget: Duration) -> Hook {
    let judge = judge.clone();
    Hook::before_release("endless", budget, move |_| {
        let judge = judge.clone();
        async move {
            let _shift = judge.enter("hook", 0);
            pending().await
        }
    })
}

#[tokio::test]
async fn one_that_hangs_is_gone_before_the_successor_starts() {
    let scene = Scene::new(LONG).await;
    let mut a =
        scene.candidate("a").with(|election| election.hook(endless(&scene.judge, seconds(1)))).lead().await;
    let _b = scene.candidate("b").stand_by().await;
    a.stop().await.unwrap_err();
    assert_eq!(scene.judge.started(3).await.name, "b");
    scene.judge.assert_no_overlap();
}

#[tokio::test]
async fn stubborn_work_leaves_the_hooks_their_share_of_the_drain_timeout() {
    let (scene, calls) = (Scene::new(LONG).await, Calls::default());
    let hook = Hook::before_release("flush", seconds(599), calls.note("flush"));
    let plan = scene.candidate("a").with(|election| election.drain_timeout(seconds(600)).hook(hook));
    let mut a = plan.run(async |judge, term| {
        let _shift = enter(&judge, &term);
        pending::<()>().await;
    });
    scene.judge.started(1).await;
    assert!(matches!(a.stop().await, Err(Error::Forced)));
    assert_eq!(calls.all(), [("flush", Reason::Shutdown)]);
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn they_run_on_a_loss_with_no_api_server_and_again_for_the_next_term() {
    let (scene, calls) = (Scene::new(SHORT).await, Calls::default());
    let plan =
        scene.candidate("a").with(|election| {
            election
                .hook(Hook::before_release("before", BUDGET, calls.note("before")))
                .hook(Hook::after_release("after", BUDGET, calls.note("after")))
        });
    let mut a = plan.lead().await;
    a.proxy.go_down();
    eventually("both have run", async || (calls.all().len() == 2).then_some(())).await;
    assert!(a.proxy.log(Requests::releases()).is_empty());

    a.proxy.heal();
    scene.judge.started(2).await;
    a.stop().await.unwrap();
    let (lost, shutdown) = (Reason::DeadlinePassed, Reason::Shutdown);
    assert_eq!(calls.all(), [("before", lost), ("after", lost), ("before", shutdown), ("after", shutdown)]);
}

#[tokio::test]
async fn a_standby_runs_none() {
    let (scene, calls) = (Scene::new(LONG).await, Calls::default());
    let _a = scene.candidate("a").lead().await;
    let hook = Hook::after_release("after", BUDGET, calls.note("after"));
    scene.candidate("b").with(|election| election.hook(hook)).stand_by().await.stop().await.unwrap();
    assert_eq!(calls.all(), []);
}
