//! More Leases in one process than it has connections.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_handover::{Election, Error, Leadership, Reason};
use kube_handover_lab::{
    Fault, Proxy, Requests, Timings, eventually, in_time,
    scene::{Scene, timed},
    seconds,
};
use kube_handover_proto::TIME_TO_RELEASE;
use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// No renewal comes between the acquire and the release.
const QUIET: Timings = Timings::new(600, 400, 200);

/// A process's elections for `shard-0` and onwards.
struct Shards {
    proxy: Proxy,
    timings: Timings,
    shutdown: CancellationToken,
    leaderships: Vec<Leadership>,
    elections: JoinSet<Result<(), Error>>,
}

impl Shards {
    fn new(scene: &Scene, timings: Timings) -> Self {
        let (proxy, shutdown) = (Proxy::start_plain(scene.namespace.admin()), CancellationToken::new());
        Self { proxy, timings, shutdown, leaderships: Vec::new(), elections: JoinSet::new() }
    }

    async fn leading(count: usize, scene: &Scene, timings: Timings) -> Self {
        let mut shards = Self::new(scene, timings);
        shards.add(count);
        shards.all_reach(Reason::Leading).await;
        shards
    }

    fn add(&mut self, count: usize) {
        for _ in 0..count {
            let election =
                Election::new(self.proxy.access().config(), format!("shard-{}", self.leaderships.len()));
            let election = timed(election, self.timings).events(false);
            self.leaderships.push(election.leadership());
            self.elections.spawn(election.shutdown_on(self.shutdown.clone().cancelled_owned()).serve());
        }
    }

    async fn stand_by(&mut self, count: usize) {
        self.add(count);
        self.all_reach(Reason::HeldByOther).await;
    }

    async fn all_reach(&self, reason: Reason) {
        let reached = async || self.leaderships.iter().all(|it| it.status().reason() == reason).then_some(());
        eventually(&format!("all are in the state {reason}"), reached).await;
    }

    async fn stop(&mut self) -> Vec<Result<(), Error>> {
        self.shutdown.cancel();
        in_time("the elections return", std::mem::take(&mut self.elections).join_all()).await
    }

    /// Only a watch can tell `successor`, which would not read again for 40 s.
    async fn hand_over_to(&mut self, successor: &Self) {
        let stopped = Instant::now();
        assert!(self.stop().await.iter().all(Result::is_ok));
        successor.all_reach(Reason::Leading).await;
        assert!(stopped.elapsed() < seconds(30));
    }
}

fn by_name() -> Requests {
    Requests::watches().path("fieldSelector")
}

fn of_the_namespace() -> Requests {
    Requests::watches().filter(|watch| !watch.path.contains("fieldSelector"))
}

#[tokio::test]
async fn a_few_watch_by_name_and_one_more_merges_them_all() {
    let scene = Scene::alone(QUIET).await;
    let mut old = Shards::leading(40, &scene, QUIET).await;
    let mut new = Shards::new(&scene, QUIET);
    new.stand_by(32).await;
    let opened = by_name().filter(|watch| watch.was_applied());
    eventually("each has its own", async || (new.proxy.log(opened.clone()).len() >= 32).then_some(())).await;
    assert!(new.proxy.log(of_the_namespace()).is_empty());

    // The streams by name deliver nothing from here on, so the handover proves that all have moved.
    new.proxy.silence_watches();
    new.stand_by(1).await;
    new.proxy.succeeded(of_the_namespace()).await;
    new.stand_by(7).await;
    old.hand_over_to(&new).await;
}

#[tokio::test]
async fn a_shared_watch_tells_each_election_of_its_own_lease_only() {
    let scene = Scene::alone(QUIET).await;
    let shards = Shards::leading(33, &scene, QUIET).await;
    shards.proxy.succeeded(of_the_namespace()).await;
    let tokens = || Vec::from_iter(shards.leaderships.iter().map(|it| it.status().token()));
    let before = tokens();

    let usurped = json!({ "spec": { "holderIdentity": "other" } });
    scene.namespace.create_lease("shard-100", usurped.clone()).await;
    scene.namespace.patch_lease("shard-1", usurped).await;
    scene.namespace.delete_lease("shard-32").await;
    eventually("the deletion is seen", async || (tokens()[32] != before[32]).then_some(())).await;
    let after = tokens();
    assert_eq!(Vec::from_iter((0..33).filter(|&number| after[number] != before[number])), [1, 32]);
}

#[tokio::test]
async fn where_only_names_may_be_watched_each_keeps_its_own() {
    let scene = Scene::alone(QUIET).await;
    let mut old = Shards::leading(40, &scene, QUIET).await;
    let mut new = Shards::new(&scene, QUIET);
    let refusals = new.proxy.inject(of_the_namespace(), Fault::Refuse(403));
    new.stand_by(39).await;
    refusals.struck(1).await;
    new.proxy.succeeded(by_name().path("shard-38")).await;
    new.stand_by(1).await;
    old.hand_over_to(&new).await;
    assert_eq!(refusals.hits(), 1);
}

#[tokio::test]
async fn a_shared_watch_that_closes_or_falls_silent_is_replaced() {
    let scene = Scene::alone(QUIET).await;
    let timings = Timings::new(180, 120, 2);
    let mut old = Shards::leading(40, &scene, timings).await;
    let mut new = Shards::new(&scene, timings);
    new.stand_by(40).await;
    new.proxy.succeeded(of_the_namespace()).await;
    for fault in [Proxy::silence_watches, Proxy::close_connections] {
        let struck = Instant::now();
        fault(&new.proxy);
        new.proxy.succeeded(of_the_namespace().since(struck)).await;
    }
    old.hand_over_to(&new).await;
}

#[tokio::test]
async fn releases_that_wait_their_turn_for_longer_than_the_time_limit_all_arrive() {
    let scene = Scene::alone(QUIET).await;
    let mut holder = Shards::leading(512, &scene, QUIET).await;
    holder.proxy.inject(Requests::releases(), Fault::Delay(Duration::from_millis(400)));
    let stopped = Instant::now();
    assert_eq!(holder.stop().await.into_iter().filter(Result::is_err).count(), 0);

    assert!(!holder.proxy.log(Requests::releases().since(stopped + TIME_TO_RELEASE)).is_empty());
    let leases = Api::<Lease>::default_namespaced(scene.namespace.client()).list(&Default::default()).await;
    let holders = leases.unwrap().into_iter().map(|lease| lease.spec.unwrap().holder_identity.unwrap());
    assert_eq!(holders.filter(String::is_empty).count(), 512);
}

#[tokio::test]
async fn releases_that_wait_behind_unanswered_ones_are_given_up_with_those() {
    let scene = Scene::alone(QUIET).await;
    let mut holder = Shards::leading(256, &scene, QUIET).await;
    // The watch can show an acquisition before its reply, and a late success would give the releases more time.
    eventually("every write is answered", async || {
        let sent = holder.proxy.log(Requests::writes());
        tokio::time::sleep(seconds(1)).await;
        let is_quiet = holder.proxy.log(Requests::writes()).len() == sent.len();
        (is_quiet && sent.iter().all(|request| request.status.is_some())).then_some(())
    })
    .await;
    holder.proxy.inject(Requests::releases(), Fault::Hang);
    assert!(holder.stop().await.iter().all(|result| matches!(result, Err(Error::NotReleased))));

    let sent = HashSet::<_>::from_iter(holder.proxy.log(Requests::releases()).into_iter().map(|it| it.path));
    // To a silent server they go out 32 at a time: at once, and after 0.5, 1.5, 3, 5 and 7 s.
    assert!(sent.len() <= 5 * 32, "{} had their turn", sent.len());
}

#[tokio::test]
async fn an_election_that_ends_before_its_reply_leaves_the_connection_to_the_others() {
    let scene = Scene::alone(QUIET).await;
    let mut holder = Shards::leading(128, &scene, QUIET).await;
    holder.proxy.succeeded(of_the_namespace()).await;
    holder.proxy.inject(Requests::releases(), Fault::DelayReply(Duration::from_millis(150)));
    assert!(holder.stop().await.iter().all(Result::is_ok));

    let releases = holder.proxy.log(Requests::releases());
    let connections = HashSet::<_>::from_iter(releases.iter().map(|release| release.connection)).len();
    assert!(connections < 96, "{connections} connections for {} releases", releases.len());
}

#[tokio::test]
async fn requests_that_still_wait_their_turn_end_with_their_election() {
    let scene = Scene::alone(QUIET).await;
    let _leader = Shards::leading(256, &scene, QUIET).await;
    let mut standby = Shards::new(&scene, QUIET);
    let offers = standby.proxy.inject(Requests::lease_writes(), Fault::Hang);
    standby.add(256);
    offers.struck(32).await;
    assert!(standby.stop().await.iter().all(Result::is_ok));

    // One batch may still be connecting.
    let sent = offers.hits() + 32;
    tokio::time::sleep(seconds(3)).await;
    assert!(sent < 256 && offers.hits() <= sent, "{sent}, and then {}", offers.hits());
}
