//! The Event that `step-down --force` leaves.

use jiff::Timestamp;
use kube_handover::{
    Reason,
    internals::{EVENT_DELAY, Event, EventKind, Leases, shortened},
};
use kube_handover_proto::Record;
use serde_json::json;

/// `before` is the Lease as it was found, and `at` the time of the order. A failure is only a warning.
pub async fn leave(leases: &Leases, name: &str, before: &Record, at: Timestamp) {
    tokio::time::sleep(EVENT_DELAY).await;
    let user = user(leases).await.unwrap_or_else(|| "an operator".into());
    let holder = before.holder().map_or("the last holder".into(), |holder| shortened(holder.as_str()));
    let message = format!("{user} declared {holder} dead, and released the Lease with step-down --force");
    let uid = match &before.uid {
        Some(uid) => Some(uid.clone()),
        None => leases.get(name).await.ok().and_then(|made| made.record()?.uid.clone()),
    };
    let event = Event { kind: EventKind::ForcedRelease, message, source: "kube-handover", uid, at };
    if let Err(error) = leases.report(name, &event).await {
        tracing::warn!(
            reason = Reason::EventsUnavailable.as_str(),
            "released, but no Event says so: {error}"
        );
    }
}

/// Whom the API server takes us for. It answers that from Kubernetes 1.28 on.
async fn user(leases: &Leases) -> Option<String> {
    let review = leases.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await.ok()?;
    review["status"]["userInfo"]["username"].as_str().map(shortened)
}
