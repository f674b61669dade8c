//! Bad settings are refused before any request, naming the value and the rule.

use std::time::{Duration, Instant};

use kube_handover::{Election, Error, Hook};
use kube_handover_lab::{
    Namespace, Proxy, in_time,
    scene::{LEASE, LONG, Scene},
    seconds,
};

#[tokio::test]
async fn each_is_named_and_nothing_is_sent() {
    let began = Instant::now();
    let proxy = Proxy::start(Namespace::new().await.admin());
    let named =
        |lease: &str| Election::new(proxy.access().config(), lease).shutdown_on(std::future::pending::<()>());
    let hook = |budget| Hook::before_release("flush", budget, async |_| Ok(()));
    let (long, millis) = ("a".repeat(254), Duration::from_millis);
    for (election, value, rule) in [
        (named("abc."), "\"abc.\"", "end with a letter or digit"),
        (named("MyHost"), "\"MyHost\"", "lowercase"),
        (named(""), "\"\"", "1 to 253"),
        (named(&long), long.as_str(), "1 to 253"),
        (named("a/../b"), "a/../b", "only lowercase"),
        (named(LEASE).namespace("a.b"), "\"a.b\"", "namespace"),
        (named(LEASE).identity(""), "identity \"\"", "1 to 253"),
        (named(LEASE).identity("a\nb"), "\"a\\nb\"", "control characters"),
        (named(LEASE).lease_duration(millis(10_500)), "10.5s", "1s above the renew deadline"),
        (named(LEASE).lease_duration(millis(500)).renew_deadline(millis(200)), "500ms", "1s above"),
        (named(LEASE).lease_duration(Duration::MAX), "18446744073709551615", "at most"),
        (named(LEASE).renew_deadline(Duration::MAX), "18446744073709551615", "1s above"),
        (named(LEASE).retry_period(seconds(10)), "10s", "times the retry period"),
        (named(LEASE).retry_period(Duration::ZERO), "0ns", "at least"),
        (named(LEASE).drain_timeout(Duration::ZERO), "drain timeout", "above 0s"),
        (named(LEASE).hook(hook(seconds(12))).hook(hook(seconds(12))), "24s", "drain timeout"),
        (named(LEASE).hook(hook(Duration::ZERO)), "\"flush\"", "above 0s"),
    ] {
        let refusal = election.validate().expect_err(rule);
        assert!(refusal.to_string().contains(value) && refusal.to_string().contains(rule), "{refusal}");
        assert!(matches!(election.serve().await, Err(Error::Config(same)) if same == refusal));
    }
    assert_eq!(proxy.connections_since(began), 0);
}

#[tokio::test]
async fn a_configuration_that_gives_no_client_is_an_error() {
    let namespace = Namespace::new().await;
    let config = namespace.admin().with_token_file(&namespace.directory().join("absent")).config();
    let election = Election::new(config, LEASE).shutdown_on(std::future::pending::<()>());
    let error = in_time("it returns", election.serve()).await.unwrap_err();
    assert!(matches!(error, Error::Client(_)) && format!("{error:?}").contains("absent"), "{error:?}");
}

#[tokio::test]
async fn a_fractional_lease_duration_is_stored_rounded_up() {
    let scene = Scene::new(LONG).await;
    let plan =
        scene.candidate("MixedCase").with(|election| election.lease_duration(Duration::from_millis(130_001)));
    let _a = plan.lead().await;
    let spec = scene.namespace.lease(LEASE).await.unwrap().spec.unwrap();
    assert_eq!(spec.lease_duration_seconds, Some(131));
    assert!(spec.holder_identity.unwrap().starts_with("MixedCase_"));
}

#[tokio::test]
async fn the_longest_timings_overflow_nothing() {
    let scene = Scene::new(LONG).await;
    let most = seconds(i32::MAX as u64);
    let longest = |election: Election| {
        election
            .lease_duration(most)
            .renew_deadline(most - seconds(1))
            .retry_period(most / 2)
            .drain_timeout(Duration::MAX)
    };
    let mut a = scene.candidate("a").with(longest).lead().await;
    let _b = scene.candidate("b").with(longest).stand_by().await;
    a.stop().await.unwrap();
    scene.judge.started(2).await;
}

#[tokio::test]
async fn a_timestamp_on_a_whole_second_is_accepted() {
    use kube_handover_proto::{Record, WallTime};
    let namespace = Namespace::new().await;
    let lease =
        Record::default().released(WallTime(1_900_000_000_000_000), None).to_json(namespace.name(), LEASE);
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", namespace.name());
    let request = http::Request::post(path).body(lease.to_string().into_bytes()).unwrap();
    assert!(namespace.client().request_text(request).await.unwrap().contains("2030-03-17T17:46:40.000000Z"));
}

/// Auto traits are part of the API, and a private field can take one away.
const _: fn(kube_handover::Election) = |election| {
    use kube_handover::{Ending, Hook, Leadership, Probes, Stats, Status, Term};
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    shared::<(Term, Leadership, Status, Stats, Hook, Ending, Probes, kube_handover::Error)>();
    drop(tokio::spawn(election.serve()));
};
