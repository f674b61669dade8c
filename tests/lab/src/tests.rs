//! The lab's own checks: an instrument that cannot fail proves nothing.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::WatchParams};
use serde_json::json;
use tokio::time::timeout;

use super::*;

const BRIEF: Duration = Duration::from_millis(500);

fn leases(access: &Access) -> Api<Lease> {
    let mut config = access.config();
    config.default_retry = false;
    Api::default_namespaced(config.try_into().unwrap())
}

async fn create(api: &Api<Lease>, name: &str) -> kube::Result<Lease> {
    api.create(&Default::default(), &serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap())
        .await
}

fn code<T: std::fmt::Debug>(result: kube::Result<T>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[tokio::test]
async fn a_user_has_exactly_its_verbs_through_config_and_kubeconfig() {
    let namespace = Namespace::new().await;
    let user = namespace.user(&["get"]).await;
    let api = leases(user.access());
    assert_eq!(code(api.get("a").await), 404);
    assert_eq!(code(create(&api, "a").await), 403);
    user.set_verbs(CANDIDATE_VERBS).await;
    create(&api, "a").await.unwrap();

    let proxy = Proxy::start(user.access());
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.env("KUBECONFIG", proxy.access().kubeconfig()).args(["get", "lease", "a", "-o", "name"]);
    let mut kubectl = Process::spawn(&mut kubectl);
    assert!(kubectl.exited().await.success());
    assert_eq!(kubectl.stdout(), "lease.coordination.k8s.io/a\n");

    user.set_verbs(&[]).await;
    assert_eq!(code(api.get("a").await), 403);
}

#[tokio::test]
async fn faults_apply_a_write_or_not_as_documented() {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start_plain(namespace.admin());
    let api = leases(proxy.access());
    for (fault, expected) in
        [(Fault::Refuse(500), 500), (Fault::BadGateway, 502), (Fault::TooManyRequests(3), 429)]
    {
        proxy.inject(Requests::writes().times(1), fault);
        assert_eq!(code(create(&api, "refused").await), expected);
    }
    for (name, fault) in
        [("hung", Fault::Hang), ("late", Fault::Delay(BRIEF * 6)), ("lost", Fault::LoseReply)]
    {
        let injected = proxy.inject(Requests::writes().times(1), fault);
        let settled = async {
            injected.struck(1).await;
            if fault == Fault::LoseReply {
                proxy.succeeded(Requests::writes()).await;
            }
            tokio::time::sleep(BRIEF).await;
        };
        tokio::select! {
            answer = create(&api, name) => panic!("{name} was answered: {answer:?}"),
            () = settled => {}
        }
    }
    tokio::time::sleep(BRIEF * 6).await;
    let stored = namespace.leases().list(&Default::default()).await.unwrap();
    assert_eq!(
        stored.iter().filter_map(|lease| lease.metadata.name.as_deref()).collect::<Vec<_>>(),
        ["lost"]
    );

    proxy.go_down();
    assert!(api.get("lost").await.is_err());
    proxy.heal();
    api.get("lost").await.unwrap();
}

#[tokio::test]
async fn watches_can_be_delayed_and_silenced() {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start(namespace.admin());
    let params = WatchParams::default().disable_bookmarks();
    let mut events = leases(proxy.access()).watch(&params, "0").await.unwrap().boxed();

    proxy.delay_events(BRIEF);
    let began = Instant::now();
    namespace.create_lease("a", json!({})).await;
    in_time("the event arrives", events.try_next()).await.unwrap().unwrap();
    assert!(began.elapsed() >= BRIEF);

    proxy.silence_watches();
    namespace.delete_lease("a").await;
    assert!(timeout(BRIEF * 3, events.try_next()).await.is_err());
}

#[tokio::test]
async fn the_judge_sees_overlap_and_the_death_of_work() {
    let judge = Judge::new();
    let start = |name, work| {
        let words = judge.work(name, work);
        Process::spawn(command(&words[0]).args(&words[1..]))
    };
    let mut stubborn = start("a", Work::Stubborn);
    judge.started(1).await;
    stubborn.signal(Signal::TERM);
    eventually("the signal is noted", async || judge.stop_requests().pop()).await;
    throughout(BRIEF, "it works", async || judge.is_working()).await;
    judge.assert_no_overlap();

    let mut prompt = start("b", Work::Prompt);
    judge.started(2).await;
    assert!(prompt.terminate().await.success());
    drop(judge.enter("c", 1));
    assert_eq!(judge.overlaps().iter().map(|entry| &entry.name).collect::<Vec<_>>(), ["b", "c"]);

    stubborn.signal(Signal::KILL);
    judge.idle().await;
    let _shift = judge.enter("d", 2);
    assert!(judge.is_working());
    assert_eq!(judge.overlaps().len(), 2);
}

#[tokio::test]
async fn nothing_outlives_a_killed_test() {
    if std::env::var_os("LAB_VICTIM").is_some() {
        let (child, directory) = (Process::spawn(command("sleep").arg("600")), tether::Directory::new());
        println!("\nleft /proc/{}/cwd {}", child.id(), directory.path().display());
        return std::future::pending().await;
    }
    let mut victim = Process::spawn(this_test().env("LAB_VICTIM", "1"));
    let line = victim.line("left ").await.text;
    let paths: Vec<&Path> = line.splitn(3, ' ').skip(1).map(Path::new).collect();
    assert!(paths.iter().all(|path| path.exists()));
    victim.signal(Signal::KILL);
    eventually("both are gone", async || paths.iter().all(|path| !path.exists()).then_some(())).await;
}
