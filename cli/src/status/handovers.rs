//! The last few handovers of a Lease, from its Events.

use std::time::Duration;

use jiff::Timestamp;
use kube_handover::{
    Reason,
    internals::{EventKind, Leases, RequestError},
};
use kube_handover_proto::WallTime;
use serde::Serialize;
use serde_json::Value;

use super::{output::span, report::seconds};

const SHOWN: usize = 5;
const REASONS: [&str; 2] =
    [EventKind::Handover { orderly: true }.reason(), EventKind::ForcedRelease.reason()];

/// An item of `handovers` in `status NAME -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HandoverEvent {
    time: String,
    age_seconds: f64,
    reason: String,
    message: String,
}

/// The latest handovers, the oldest first.
pub async fn last(leases: &Leases, name: &str) -> Result<Vec<HandoverEvent>, RequestError> {
    let mut all: Vec<_> =
        leases.events(name).await?.iter().filter_map(|(event, now)| read(event, *now)).collect();
    // The sort is stable, and Events are listed by name, which keeps those of one second in order.
    all.sort_by_key(|(time, _)| *time);
    Ok(all.drain(all.len().saturating_sub(SHOWN)..).map(|(_, handover)| handover).collect())
}

fn read(event: &Value, now: WallTime) -> Option<(Timestamp, HandoverEvent)> {
    let reason = event["reason"].as_str().filter(|reason| REASONS.contains(reason))?;
    let time: Timestamp = event["lastTimestamp"].as_str()?.parse().ok()?;
    let age = now.0.saturating_sub(time.as_microsecond()).try_into().unwrap_or_default();
    let handover = HandoverEvent {
        time: time.to_string(),
        age_seconds: seconds(Duration::from_micros(age)),
        reason: reason.into(),
        message: event["message"].as_str()?.into(),
    };
    Some((time, handover))
}

/// Rows for the table of `status NAME`.
pub fn rows(handovers: &Result<Vec<HandoverEvent>, RequestError>) -> Vec<[String; 2]> {
    let line = |handover: &HandoverEvent| {
        let age = span(Some(handover.age_seconds.max(1.0)), " ago");
        format!("{age}: {}", handover.message)
    };
    let lines = match handovers {
        Ok(handovers) if handovers.is_empty() => vec!["-".into()],
        Ok(handovers) => handovers.iter().map(line).collect(),
        Err(error) if error.reason == Reason::Forbidden => vec!["unknown: you may not list Events".into()],
        Err(error) => vec![format!("unknown: {error}")],
    };
    let labels = std::iter::once("Handovers:").chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| [label.into(), line]).collect()
}
