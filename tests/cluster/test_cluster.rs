//! The `testing` feature, as an application's own tests use it.

use std::time::Duration;

use kube_handover::{
    Election, Leadership, Reason, Term,
    testing::{LeaseServer, TestCluster},
};
use kube_handover_lab::{in_time, scene::LEASE, seconds};
use tokio::time::{Instant, sleep};

fn stand(election: Election, name: &str) -> Leadership {
    let election = election.identity(name);
    let leadership = election.leadership();
    tokio::spawn(election.serve());
    leadership
}

async fn term(leadership: &Leadership) -> Term {
    in_time("it leads", leadership.term()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_handover_is_graceful_and_goes_to_the_standby() {
    let cluster = TestCluster::new();
    assert!(!cluster.request_handover(LEASE));
    let old = term(&stand(cluster.election(LEASE), "a")).await;
    let b = stand(cluster.election(LEASE), "b");
    // An hour of renewals takes no real time.
    sleep(seconds(3600)).await;
    assert!(old.is_valid() && !b.status().is_leader());

    assert!(cluster.request_handover(LEASE));
    old.stopping().await;
    sleep(seconds(19)).await;
    assert_eq!((old.end_reason(), old.is_valid()), (Some(Reason::StepDown), true));
    let (token, released) = (old.token(), Instant::now());
    drop(old);
    assert!(term(&b).await.token() > token);
    assert_eq!(released.elapsed(), Duration::ZERO);
    assert!(cluster.holder(LEASE).unwrap().starts_with("b_"));
}

#[tokio::test(start_paused = true)]
async fn a_preferred_successor_that_has_left_costs_150_ms_at_most() {
    let cluster = TestCluster::new();
    let old = term(&stand(cluster.election(LEASE), "a")).await;
    let b = stand(cluster.election(LEASE), "b");
    sleep(seconds(10)).await;
    cluster.election(LEASE).shutdown_on(sleep(seconds(10))).serve().await.unwrap();

    assert!(cluster.request_handover(LEASE));
    old.stopping().await;
    let released = Instant::now();
    drop(old);
    drop(term(&b).await);
    assert!((1..=150).contains(&released.elapsed().as_millis()), "{:?}", released.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_the_term_exactly_at_the_deadline() {
    let cluster = TestCluster::new();
    let a = stand(cluster.election(LEASE), "a");
    let (old, began) = (term(&a).await, Instant::now());
    cluster.set_outage(true);
    old.lost().await;
    assert_eq!((old.end_reason(), began.elapsed().as_secs()), (Some(Reason::DeadlinePassed), 10));
    let token = old.token();
    drop(old);
    cluster.set_outage(false);
    assert!(term(&a).await.token() > token);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_the_release_is_given_up_within_five_seconds() {
    let cluster = TestCluster::new();
    let election = cluster.election(LEASE).run(async |_| cluster.set_outage(true));
    let began = Instant::now();
    assert!(matches!(election.await, Err(kube_handover::Error::NotReleased)));
    assert_eq!(began.elapsed().as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_seized_lease_is_lost_at_once_and_comes_back_on_release_or_expiry() {
    let cluster = TestCluster::new();
    let a = stand(cluster.election(LEASE), "a");
    for (release, wait) in [(true, 0), (false, 15)] {
        let (old, began) = (term(&a).await, Instant::now());
        assert!(!cluster.release(LEASE) && cluster.seize(LEASE));
        old.lost().await;
        assert_eq!(old.end_reason(), Some(Reason::LeaseTaken));
        drop(old);
        assert!(!release || cluster.release(LEASE));
        drop(term(&a).await);
        assert_eq!(began.elapsed().as_secs(), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn namespaces_are_apart() {
    let cluster = TestCluster::new();
    let other = cluster.namespace("other");
    let here = term(&stand(cluster.election(LEASE), "a")).await;
    let there = term(&stand(other.election(LEASE), "b")).await;
    assert!(other.delete(LEASE));
    there.stopping().await;
    assert_eq!((here.end_reason(), there.end_reason()), (None, Some(Reason::LeaseDeleted)));
}

#[tokio::test]
async fn the_server_takes_elections_by_its_kubeconfig_and_ends_with_its_owner() {
    let server = LeaseServer::start().await.unwrap();
    let kubeconfig = kube::config::Kubeconfig::from_yaml(&server.kubeconfig()).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    let election = Election::new(config, LEASE).shutdown_on(std::future::pending::<()>());
    let old = term(&stand(election, "a")).await;
    assert!(server.cluster().request_handover(LEASE));
    in_time("the term ends", old.stopping()).await;
    drop(old);

    let address = server.config().cluster_url.authority().unwrap().to_string();
    drop(server);
    kube_handover_lab::eventually("the port is closed", async || {
        tokio::net::TcpStream::connect(&address).await.err()
    })
    .await;
}

#[tokio::test]
async fn a_watch_from_a_forgotten_version_gets_410() {
    use futures::{StreamExt, TryStreamExt};
    use kube::api::{Api, WatchEvent, WatchParams};

    let cluster = TestCluster::new();
    let leases = Api::<k8s_openapi::api::coordination::v1::Lease>::default_namespaced(cluster.client());
    let lease = serde_json::from_value(serde_json::json!({ "metadata": { "name": LEASE } })).unwrap();
    leases.create(&Default::default(), &lease).await.unwrap();
    assert!((0..1000).all(|_| cluster.seize(LEASE)));
    let params = WatchParams::default().fields(&format!("metadata.name={LEASE}"));
    let event = leases.watch(&params, "1").await.unwrap().boxed().try_next().await.unwrap();
    assert!(matches!(event, Some(WatchEvent::Error(status)) if status.code == 410));
}
