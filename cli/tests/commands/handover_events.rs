//! The Events of a handover and of `step-down --force`, and what `status` shows of them.

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use kube_handover_lab::{Judge, Namespace, Work, commands::*, eventually};
use serde_json::{Value, json};

fn events(namespace: &Namespace) -> Api<Event> {
    Api::default_namespaced(namespace.client())
}

/// The type and the message of the only one, which `kubectl describe` has to find by the Lease's uid.
pub async fn event(namespace: &Namespace, reason: &str) -> (String, String) {
    let selector = ListParams::default().fields(&format!("reason={reason}"));
    let listed =
        async || Some(events(namespace).list(&selector).await.unwrap().items).filter(|all| !all.is_empty());
    let [event] = <[Event; 1]>::try_from(eventually(reason, listed).await).unwrap();
    assert_eq!(event.involved_object.uid, namespace.lease(LEASE).await.unwrap().metadata.uid);
    (event.type_.unwrap(), event.message.unwrap())
}

#[tokio::test]
async fn a_handover_says_who_why_the_drain_and_the_gap() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let drain = Duration::from_millis(200);
    let mut first = leader(namespace.admin(), &judge, Work::Drains(drain), "").await;
    let old = namespace.held_by(LEASE, "first_").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    first.terminate().await;
    let new = namespace.held_by(LEASE, "second_").await;

    let (kind, message) = event(&namespace, "Handover").await;
    assert_eq!(kind, "Normal");
    let figures =
        message.strip_prefix(&format!("{new} took over from {old}: shutdown, drain ")).expect(&message);
    let (drained, gap) = figures.split_once(", gap ").expect(&message);
    let [drained, gap] =
        [drained, gap].map(|span| Duration::from(span.parse::<kube::core::Duration>().unwrap()));
    assert!(drained >= drain && !gap.is_zero(), "{message}");

    assert_eq!(status(&namespace).await["handovers"][0]["message"], message);
    let text = exits(0, &mut handover(namespace.admin(), "status app")).await.stdout();
    assert_contains(&text, &["Handovers:", &message]);
    assert!(!text.contains("became leader"), "{text}");
}

#[tokio::test]
async fn force_says_who_gave_the_order_and_the_successor_reports_it() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("dead\n\u{1b}[2J", 180)).await;
    let _second = standby(namespace.admin(), &judge, "").await;
    exits(0, &mut handover(namespace.admin(), "step-down app --force --as=ana --as-group=system:masters"))
        .await;

    for (reason, text) in [
        ("ForcedRelease", r"ana declared dead\n\u{1b}[2J dead"),
        ("Handover", r"from dead\n\u{1b}[2J: forced_release, gap "),
    ] {
        let (kind, message) = event(&namespace, reason).await;
        assert_eq!(kind, "Warning");
        assert_contains(&message, &[text]);
    }
    let shown = &status(&namespace).await["handovers"];
    assert_eq!([&shown[0]["reason"], &shown[1]["reason"]], ["ForcedRelease", "Handover"]);
}

#[tokio::test]
async fn without_rights_on_events_force_and_status_do_the_rest() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("dead", 180)).await;
    let user = namespace.user(&["get", "update"]).await;
    let forced = exits(0, &mut handover(user.access(), "step-down app --force --timeout=0")).await;
    assert_contains(&forced.stderr(), &["events_unavailable", "forbidden"]);

    let text = exits(0, &mut handover(user.access(), "status app")).await.stdout();
    assert_contains(&text, &["released", "you may not list Events"]);
    let json = exits(0, &mut handover(user.access(), "status app -o json")).await.stdout();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap().get("handovers"), Some(&Value::Null));
    assert_eq!(status(&namespace).await["handovers"], json!([]));
}

#[tokio::test]
async fn status_shows_the_last_five_of_this_lease_as_text() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("a", 180)).await;
    let ours = (0..7).map(|_| ("Lease", LEASE, "Handover"));
    let others = [("Lease", "other", "Handover"), ("Pod", LEASE, "Handover"), ("Lease", LEASE, "Unrelated")];
    for (index, (kind, name, reason)) in (0..).zip(ours.chain(others)) {
        let event = json!({
            "metadata": { "name": format!("event-{}", 9 - index) },
            "involvedObject": { "kind": kind, "name": name, "namespace": namespace.name() },
            "reason": reason,
            "message": format!("number {index}\n\u{1b}[2J"),
            "lastTimestamp": stamp(index - 60),
        });
        events(&namespace)
            .create(&Default::default(), &serde_json::from_value(event).unwrap())
            .await
            .unwrap();
    }
    let text = exits(0, &mut handover(namespace.admin(), "status app")).await.stdout();
    let shown: Vec<_> = text.lines().filter_map(|line| Some(line.split_once(" ago: number ")?.1)).collect();
    assert_eq!(shown, [2, 3, 4, 5, 6].map(|index| format!(r"{index}\n\u001b[2J")));
}
