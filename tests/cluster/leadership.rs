//! Reading and following leadership, and guards for long-lived tasks.

use std::time::Duration;

use kube_handover::{Election, Reason};
use kube_handover_lab::{
    in_time,
    scene::{LONG, Scene, enter},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn a_subscriber_sees_standing_by_leading_and_the_end() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let plan = scene.candidate("b");
    let mut changes = plan.election.leadership();
    assert_eq!((changes.status().reason(), changes.status().is_leader()), (Reason::Starting, false));
    let mut b = plan.spawn(Election::serve);
    let mut until = async |reason| loop {
        let status = in_time("the status changes", changes.changed()).await.expect("the election goes on");
        if status.reason() == reason {
            break status;
        }
    };

    let standby = until(Reason::HeldByOther).await;
    assert_eq!((standby.holder(), standby.token()), (scene.holder().await.as_deref(), None));
    assert!(standby.expires_in().is_some_and(|time| time > LONG.deadline && time <= LONG.lease));

    a.stop().await.unwrap();
    let leader = until(Reason::Leading).await;
    assert!(leader.is_leader() && leader.token().unwrap().get() > scene.judge.starts()[0].token);
    assert_eq!(leader.holder(), scene.holder().await.as_deref());

    b.stop().await.unwrap();
    assert!(!until(Reason::Stopped).await.is_leader());
    assert_eq!(in_time("the changes end", changes.changed()).await, None);
}

#[tokio::test]
async fn no_guard_is_given_once_the_term_is_ending() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").spawn(Election::serve);
    let term = in_time("it leads", a.leadership.term()).await.unwrap();
    a.shutdown.cancel();
    term.stopping().await;
    assert!(term.is_valid() && a.leadership.status().is_leader());
    assert!(a.leadership.try_term().is_none() && a.leadership.term().await.is_none());
    drop(term);
    a.returned().await.unwrap();
}

#[tokio::test]
async fn waiting_for_a_term_ends_with_an_election_that_never_ran() {
    let scene = Scene::new(LONG).await;
    let leadership = scene.candidate("a").election.leadership();
    assert!(in_time("the wait ends", leadership.term()).await.is_none());
}

/// Each task takes guards as fast as it can, while leadership goes back and forth.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn guards_never_overlap_across_handovers() {
    let scene = Scene::new(LONG).await;
    let mut candidates = ["a", "b"].map(|name| scene.candidate(name).spawn(Election::serve));
    let mut tasks = JoinSet::new();
    for candidate in &candidates {
        let (leadership, judge) = (candidate.leadership.clone(), scene.judge.clone());
        tasks.spawn(async move {
            while let Some(term) = leadership.term().await {
                let _shift = enter(&judge, &term);
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
        });
    }
    let mut last = 0;
    for _ in 0..20 {
        last = kube_handover_lab::eventually("a new term works", async || {
            scene.judge.starts().last().map(|start| start.token).filter(|&token| token > last)
        })
        .await;
        candidates.iter().for_each(|candidate| candidate.leadership.step_down());
    }
    for candidate in &mut candidates {
        candidate.stop().await.unwrap();
    }
    in_time("the tasks end", tasks.join_all()).await;
    scene.judge.assert_no_overlap();
    assert!(scene.judge.starts().is_sorted_by_key(|start| start.token));
}

#[tokio::test(start_paused = true)]
async fn a_handle_does_not_keep_the_closures_of_an_election_that_is_over() {
    let election = kube_handover::testing::TestCluster::new().election("widgets");
    let (leadership, (failures, mut reported)) = (election.leadership(), tokio::sync::mpsc::channel(1));
    let captured = leadership.clone();
    let election = election.on_failure(move |_| _ = failures.try_send(captured.status()));
    election.run(async |_| ()).await.unwrap();
    assert_eq!(in_time("the sender is dropped", reported.recv()).await, None);
    assert_eq!(leadership.status().reason(), Reason::Stopped);
}

#[tokio::test(start_paused = true)]
async fn what_the_work_owns_lasts_until_the_last_hook() {
    for borrows in [false, true] {
        let (kept, dropped) = (CancellationToken::new(), CancellationToken::new());
        let (guard, seen) = (dropped.clone().drop_guard(), kept.clone());
        let hook = kube_handover::Hook::after_release("look", Duration::from_secs(1), move |_| {
            (!dropped.is_cancelled()).then(|| seen.cancel());
            async { Ok(()) }
        });
        let election = kube_handover::testing::TestCluster::new().election("widgets").hook(hook);
        let own = move || {
            let _owned = &guard;
            Ok::<_, std::io::Error>(())
        };
        match borrows {
            true => election.lead(async move |_| own()).await.unwrap(),
            false => election.run(move |_| std::future::ready(own())).await.unwrap(),
        }
        assert!(kept.is_cancelled());
    }
}
