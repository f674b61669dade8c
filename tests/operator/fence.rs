//! The term's client, and the disabled mode.

use std::time::{Duration, Instant};

use kube::Client;
use kube_handover::{BoxError, Election, Error, FenceError, Reason, Term};
use kube_handover_lab::{
    Fault, Proxy, Requests, Signal, eventually, in_time,
    scene::{Candidate, LEASE, LONG, SHORT, Scene, timed},
    seconds, throughout,
};

use crate::{
    copy,
    example::inventory::Inventory,
    maps::{Replica, map_writes, maps, put},
    watchdog::slack,
};

async fn term_of(candidate: &Candidate) -> Term {
    in_time("a term begins", candidate.leadership.term()).await.unwrap()
}

async fn fenced(client: Client) -> Option<FenceError> {
    FenceError::of(&put(client, "map", "late").await.unwrap_err())
}

#[tokio::test]
async fn it_writes_until_the_drain_is_over_and_then_only_reads() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    let term = term_of(&a).await;
    let client = term.client();
    put(client.clone(), "map", "leading").await.unwrap();
    a.leadership.step_down();
    term.stopping().await;
    put(client.clone(), "map", "draining").await.unwrap();
    drop(term);

    // The next term of the same process does not revive the client of the last.
    scene.judge.started(2).await;
    assert_eq!(fenced(client.clone()).await, Some(FenceError::Refused));
    let exec =
        http::Request::get("/api/v1/namespaces/a/pods/b/exec").header("upgrade", "websocket").body(vec![]);
    assert_eq!(
        FenceError::of(&client.request_text(exec.unwrap()).await.unwrap_err()),
        Some(FenceError::Refused)
    );
    assert_eq!(crate::maps::value(&maps(client).get("map").await.unwrap()), "draining");
    put(term_of(&a).await.client(), "map", "second term").await.unwrap();

    let stats = a.leadership.stats();
    assert_eq!((stats.writes(), stats.refused_writes(), a.proxy.log(map_writes()).len()), (3, 2, 3));
}

#[tokio::test]
async fn a_retry_is_sent_inside_the_term_and_refused_after_it() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    let client = term_of(&a).await.client();
    a.proxy.inject(map_writes().times(2), Fault::Refuse(503));
    put(client.clone(), "map", "retried").await.unwrap();

    let throttled = a.proxy.inject(map_writes().times(1), Fault::TooManyRequests(5));
    let late = tokio::spawn(fenced(client));
    throttled.struck(1).await;
    a.stop().await.unwrap();
    assert_eq!(late.await.unwrap(), Some(FenceError::Refused));
    assert_eq!(a.proxy.log(map_writes()).len(), 4);
}

#[tokio::test]
async fn a_write_whose_caller_is_dropped_runs_to_its_reply_and_holds_back_the_release() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    // The proxy drops a held request if its client hangs up.
    let held = a.proxy.inject(map_writes(), Fault::Delay(seconds(3)));
    let caller = tokio::spawn(put(term_of(&a).await.client(), "map", "in flight"));
    held.struck(1).await;
    caller.abort();
    a.stop().await.unwrap();

    let (write, release) = (&a.proxy.log(map_writes())[0], &a.proxy.log(Requests::releases())[0]);
    assert_eq!(write.status, Some(201));
    assert!(release.at >= write.at + seconds(3));
}

#[tokio::test]
async fn a_write_that_is_never_answered_leaves_the_lease_to_expire() {
    let scene = Scene::new(LONG).await;
    let mut a =
        scene.candidate("a").with(|election| election.drain_timeout(seconds(12)).hook(slack())).lead().await;
    let lost = a.proxy.inject(map_writes(), Fault::LoseReply);
    let caller = tokio::spawn(fenced(term_of(&a).await.client()));
    lost.struck(1).await;
    assert!(matches!(a.stop().await, Err(Error::Forced)));
    assert_eq!(caller.await.unwrap(), Some(FenceError::Abandoned));
    assert!(a.proxy.log(Requests::releases()).is_empty());
    a.log.line("not_released").await;
}

#[tokio::test]
async fn a_loss_abandons_the_write_in_flight() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    let hung = a.proxy.inject(map_writes(), Fault::Hang);
    let caller = tokio::spawn(fenced(term_of(&a).await.client()));
    hung.struck(1).await;
    scene.namespace.patch_lease(LEASE, serde_json::json!({ "spec": { "holderIdentity": "other" } })).await;
    assert_eq!(in_time("the write ends", caller).await.unwrap(), Some(FenceError::Abandoned));
    a.reaches(Reason::HeldByOther).await;
}

/// Leads, and writes as the first thing after a pause, from a task that the election does not cancel.
#[tokio::main]
async fn write_after_a_pause(_: Vec<String>) -> Result<(), BoxError> {
    let election = timed(Election::new(kube::Config::infer().await?, LEASE), SHORT);
    let leadership = election.leadership();
    tokio::spawn(election.serve());
    let client = leadership.term().await.unwrap().client();
    put(client.clone(), "map", "early").await?;
    let before = Instant::now();
    println!("written");
    while before.elapsed() < SHORT.lease {
        std::thread::sleep(Duration::from_millis(1));
    }
    println!("fenced: {:?}", fenced(client).await);
    Ok(())
}

#[tokio::test]
async fn the_first_write_after_a_pause_is_refused() {
    copy::becomes(write_after_a_pause);
    let scene = Scene::new(SHORT).await;
    let proxy = Proxy::start(scene.namespace.admin());
    let mut a = copy::start("a", proxy.access(), scene.namespace.directory(), &[]);
    a.line("written").await;
    a.signal(Signal::STOP);
    let _b = scene.candidate("b").lead().await;
    // So that only its clock can tell it.
    proxy.inject(Requests::all().path("/leases"), Fault::Hang);
    a.signal(Signal::CONT);
    assert_eq!(a.line("fenced").await.text, "fenced: Some(Refused)");
    assert_eq!(proxy.log(map_writes()).len(), 1);
}

#[tokio::test]
async fn the_examples_store_refuses_the_token_of_an_earlier_term() {
    let scene = Scene::new(LONG).await;
    let inventory = Inventory::open(scene.namespace.directory().into()).unwrap();
    let set = async |token, color: &str| inventory.set(token, "widget".into(), Some(color.into())).await;
    let mut a = scene.candidate("a").lead().await;
    let old = term_of(&a).await.token();
    set(old, "red").await.unwrap();
    a.stop().await.unwrap();

    let b = scene.candidate("b").lead().await;
    set(term_of(&b).await.token(), "green").await.unwrap();
    assert!(set(old, "late").await.unwrap_err().to_string().contains("is stale"));
    assert_eq!(std::fs::read_to_string(scene.namespace.directory().join("widget")).unwrap(), "green");
}

#[tokio::test]
async fn switched_off_it_runs_the_same_controller_and_touches_no_lease() {
    let scene = Scene::new(SHORT).await;
    put(scene.namespace.client(), "map", "new").await.unwrap();
    let plan = scene.candidate("a").with(|election| election.enabled(false));
    let mut a = Replica::start(plan, 1, async |name, term| {
        put(term.client(), &name, "reconciled").await.map(drop).map_err(std::io::Error::other)
    });
    a.caches("map", "reconciled").await;
    throughout(SHORT.deadline + seconds(1), "it leads", async || a.candidate.leadership.status().is_leader())
        .await;
    let client = term_of(&a.candidate).await.client();
    a.candidate.stop().await.unwrap();
    assert_eq!(fenced(client).await, Some(FenceError::Refused));
    let of_the_election = |request: &kube_handover_lab::Logged| {
        request.path.contains("/leases") || request.path.contains("/events")
    };
    assert!(a.candidate.proxy.log(Requests::all().filter(of_the_election)).is_empty());
}

#[tokio::test]
async fn without_a_cluster_it_leads_and_its_client_says_what_to_do() {
    let election = Election::without_cluster().shutdown_on(std::future::pending::<()>());
    let leadership = election.leadership();
    let write = async |term: Term| put(term.client(), "map", "").await.map(drop);
    let error = format!("{:?}", election.run(write).await.unwrap_err());
    assert!(error.contains(".enabled(false)"), "{error}");
    eventually("it has ended", async || (leadership.status().reason() == Reason::Stopped).then_some(()))
        .await;
}

#[tokio::test]
async fn without_a_cluster_it_leads_again_after_stepping_down() {
    let election = Election::without_cluster().shutdown_on(std::future::pending::<()>());
    let leadership = election.leadership();
    tokio::spawn(election.serve());
    let first = leadership.term().await.unwrap().token();
    leadership.step_down();
    eventually("a second term", async || leadership.status().token().filter(|token| *token > first)).await;
}

#[tokio::test]
async fn switched_off_its_tokens_grow_from_one_election_to_the_next() {
    let mut tokens = Vec::new();
    for _ in 0..2 {
        let election = Election::without_cluster().shutdown_on(std::future::pending::<()>());
        let (handle, mut terms) = (election.leadership(), 0);
        let two_terms = async |term: Term| {
            tokens.push(term.token());
            terms += 1;
            if terms == 1 {
                handle.step_down();
                term.stopping().await;
            }
        };
        election.lead(two_terms).await.unwrap();
    }
    assert!(tokens.len() == 4 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}
