//! Hooks between winning and working.

use std::future::pending;

use kube_handover::{Error, Hook, Reason};
use kube_handover_lab::{
    scene::{LONG, Scene, work},
    seconds, throughout,
};
use tokio_util::sync::CancellationToken;

use crate::maps::{map_writes, put};

#[tokio::test]
async fn no_term_is_handed_out_until_the_hooks_have_succeeded_in_order() {
    let (scene, go) = (Scene::new(LONG).await, CancellationToken::new());
    let waits = go.clone();
    let first = Hook::before_work("first", seconds(100), move |_| {
        futures::FutureExt::map(waits.clone().cancelled_owned(), Ok)
    });
    let second = Hook::before_work("second", seconds(100), async |term| {
        Ok(put(term.client(), "m", "").await.map(drop)?)
    });
    let a = scene.candidate("a").with(|election| election.hook(first).hook(second)).run(work);
    a.reaches(Reason::Leading).await;
    let held_back = async || a.leadership.try_term().is_none() && a.proxy.log(map_writes()).is_empty();
    throughout(seconds(2), "the work and the second hook wait", held_back).await;
    assert!(scene.judge.starts().is_empty());

    go.cancel();
    scene.judge.started(1).await;
    assert_eq!(a.proxy.log(map_writes()).len(), 1);
}

#[tokio::test]
async fn a_hook_that_runs_out_of_time_is_failed_work() {
    let scene = Scene::new(LONG).await;
    let hook = Hook::before_work("endless", seconds(1), |_| pending());
    let error =
        scene.candidate("a").with(|election| election.hook(hook)).run(work).returned().await.unwrap_err();
    assert!(matches!(&error, Error::Hook(hook) if hook.reason() == Reason::HookTimedOut), "{error:?}");
    assert!(scene.judge.starts().is_empty());
    assert_eq!(scene.holder().await, None);
}

#[tokio::test]
async fn a_shutdown_cancels_the_hook_and_the_work_never_starts() {
    let scene = Scene::new(LONG).await;
    let hook = Hook::before_work("endless", seconds(600), |_| pending());
    let mut a = scene.candidate("a").with(|election| election.hook(hook)).run(work);
    a.renews().await;
    a.reaches(Reason::Leading).await;
    a.stop().await.unwrap();
    assert!(scene.judge.starts().is_empty());
    assert_eq!(scene.holder().await, None);
}
