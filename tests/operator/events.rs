//! client-go's Events.

use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube_handover::{Election, Reason};
use kube_handover_lab::{
    CANDIDATE_VERBS, Fault, Proxy, Requests, eventually,
    scene::{LEASE, LONG, Scene, work},
};

fn event_writes() -> Requests {
    Requests::writes().path("/events")
}

async fn events(scene: &Scene, count: usize) -> Vec<Event> {
    let api = Api::<Event>::default_namespaced(scene.namespace.client());
    let listed =
        async || Some(api.list(&Default::default()).await.unwrap().items).filter(|all| all.len() >= count);
    eventually(&format!("there are {count} Events"), listed).await
}

#[tokio::test]
async fn a_term_leaves_two_events_on_the_lease() {
    let scene = Scene::new(LONG).await;
    let a = scene.candidate("a").lead().await;
    let (holder, lease) = (scene.holder().await.unwrap(), scene.namespace.lease(LEASE).await.unwrap());
    let _b = scene.candidate("b").with(|election| election.events(false)).stand_by().await;
    a.leadership.step_down();

    let events = events(&scene, 2).await;
    let messages: Vec<_> = events.iter().map(|event| event.message.clone().unwrap()).collect();
    assert_eq!(messages, [format!("{holder} became leader"), format!("{holder} stopped leading")]);
    for event in events {
        assert_eq!(
            (event.reason.as_deref(), event.type_.as_deref()),
            (Some("LeaderElection"), Some("Normal"))
        );
        assert_eq!(event.involved_object.kind.as_deref(), Some("Lease"));
        assert_eq!(event.involved_object.uid, lease.metadata.uid);
    }
}

#[tokio::test]
async fn the_last_event_is_sent_after_the_release_and_before_the_election_returns() {
    let scene = Scene::new(LONG).await;
    let mut a = scene.candidate("a").lead().await;
    a.proxy.succeeded(event_writes()).await;
    a.stop().await.unwrap();
    let sent = a.proxy.log(event_writes());
    assert_eq!(sent.len(), 2);
    assert!(sent[1].at > a.proxy.log(Requests::releases())[0].at);
}

#[tokio::test]
async fn the_longest_lease_name_still_gives_a_valid_event() {
    let scene = Scene::new(LONG).await;
    let name = format!("{}.{}", "a".repeat(229), "b".repeat(23));
    let election =
        Election::new(scene.namespace.admin().config(), &name).shutdown_on(std::future::pending::<()>());
    let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(election.serve()));
    assert_eq!(events(&scene, 1).await[0].involved_object.name, Some(name));
}

#[tokio::test]
async fn without_the_permission_it_says_so_once() {
    let scene = Scene::new(LONG).await;
    let user = scene.namespace.user(CANDIDATE_VERBS).await;
    let mut plan = scene.candidate("a");
    plan.proxy = Proxy::start(user.access());
    let config = plan.proxy.access().config();
    let a = plan
        .with(|_| Election::new(config, LEASE).identity("a").shutdown_on(std::future::pending::<()>()))
        .lead()
        .await;
    a.leadership.step_down();
    let refused = event_writes().filter(|request| request.status == Some(403));
    eventually("four Events are refused", async || (a.proxy.log(refused.clone()).len() == 4).then_some(()))
        .await;
    a.renews().await;
    let notices: Vec<_> =
        a.log.lines().into_iter().filter(|line| line["reason"] == "events_unavailable").collect();
    assert_eq!(notices.len(), 1);
    assert!(notices[0]["message"].as_str().unwrap().contains("forbidden"), "{notices:?}");
}

#[tokio::test]
async fn events_that_hang_share_no_connection_with_the_handover_and_do_not_hold_it_up() {
    let scene = Scene::new(LONG).await;
    let [a, b] = ["a", "b"].map(|name| scene.candidate(name));
    let [hangs, _] = [&a, &b].map(|plan| plan.proxy.inject(event_writes(), Fault::Hang));
    let (mut a, b) = (a.lead().await, b.run(work));
    b.reaches(Reason::HeldByOther).await;
    hangs.struck(1).await;
    a.stop().await.unwrap();
    scene.judge.started(2).await;

    assert_eq!(scene.workers(), ["a", "b"]);
    let event = &a.proxy.log(event_writes())[0];
    assert_eq!(event.status, None);
    assert!(
        a.proxy.log(Requests::all().path("/leases")).iter().all(|lease| lease.connection != event.connection)
    );
}
