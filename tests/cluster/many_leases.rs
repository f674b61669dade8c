//! More Leases in one process than it has connections for their writes.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_handover::{Election, Error, internals::machine::TIME_TO_RELEASE};
use kube_handover_lab::{Fault, Proxy, Requests, eventually, in_time};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::scene::{Scene, Timings, timed};

/// No renewal comes between the acquire and the release.
const QUIET: Timings = Timings::new(600, 400, 200);

struct Holder {
    proxy: Proxy,
    shutdown: CancellationToken,
    elections: JoinSet<Result<(), Error>>,
}

impl Holder {
    async fn of(count: usize, proxy: Proxy) -> Self {
        let (shutdown, mut elections) = (CancellationToken::new(), JoinSet::new());
        let mut leaderships = Vec::new();
        for number in 0..count {
            let election = timed(Election::new(proxy.access().config(), format!("shard-{number}")), QUIET);
            let election = election.events(false).shutdown_on(shutdown.clone().cancelled_owned());
            leaderships.push(election.leadership());
            elections.spawn(election.serve());
        }
        for leadership in leaderships {
            assert!(in_time("it leads", leadership.term()).await.is_some());
        }
        Self { proxy, shutdown, elections }
    }

    /// So many watches would need more descriptors than a process has by default.
    async fn without_watches(count: usize, scene: &Scene) -> Self {
        let proxy = Proxy::start_plain(scene.namespace.admin());
        proxy.inject(Requests::watches(), Fault::Refuse(403));
        Self::of(count, proxy).await
    }

    async fn stop(&mut self) -> Vec<Result<(), Error>> {
        self.shutdown.cancel();
        in_time("the elections return", std::mem::take(&mut self.elections).join_all()).await
    }
}

#[tokio::test]
async fn releases_that_wait_their_turn_for_longer_than_the_time_limit_all_arrive() {
    let scene = Scene::alone(QUIET).await;
    let mut holder = Holder::without_watches(512, &scene).await;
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
    let mut holder = Holder::without_watches(256, &scene).await;
    holder.proxy.inject(Requests::releases(), Fault::Hang);
    assert!(holder.stop().await.iter().all(|result| matches!(result, Err(Error::NotReleased))));

    let sent = HashSet::<_>::from_iter(holder.proxy.log(Requests::releases()).into_iter().map(|it| it.path));
    assert!(sent.len() < 256, "the last ones never had their turn");
}

#[tokio::test]
async fn an_election_that_ends_before_its_reply_leaves_the_connection_to_the_others() {
    let scene = Scene::alone(QUIET).await;
    let mut holder = Holder::of(128, Proxy::start_plain(scene.namespace.admin())).await;
    let open = Requests::watches().filter(|watch| watch.was_applied());
    eventually("all watch", async || (holder.proxy.log(open.clone()).len() >= 128).then_some(())).await;
    holder.proxy.inject(Requests::releases(), Fault::DelayReply(Duration::from_millis(150)));
    assert!(holder.stop().await.iter().all(Result::is_ok));

    let releases = holder.proxy.log(Requests::releases());
    let connections = HashSet::<_>::from_iter(releases.iter().map(|release| release.connection)).len();
    assert!(connections < 96, "{connections} connections for {} releases", releases.len());
}
