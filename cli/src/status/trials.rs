//! The revisions that a rollout may be waiting for: those on trial, and those that have failed one.

use kube_handover_proto::{FailedTrial, Record};
use serde::Serialize;

/// An item of `trials` in `status -o json`.
#[derive(Clone, PartialEq, Serialize)]
pub struct TrialReport {
    revision: String,
    label: Option<String>,
    holder: String,
    number: u32,
    state: TrialState,
    reason: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum TrialState {
    OnTrial,
    Failed,
}

/// The record's trials, the oldest first. They are dropped once a later revision has proved itself.
pub fn of(record: &Record) -> Vec<TrialReport> {
    let attempts = record.known_revisions().into_iter().flat_map(|known| known.latest_attempts());
    let trials = attempts.map(|(revision, attempt)| {
        let (holder, under_way) = (attempt.holder.as_str(), attempt.is_under_way(record));
        TrialReport {
            revision: revision.to_string(),
            label: attempt.label.as_deref().map(str::to_owned),
            holder: holder.to_owned(),
            number: attempt.number,
            state: if under_way { TrialState::OnTrial } else { TrialState::Failed },
            reason: (!under_way).then(|| attempt.reason().to_owned()),
            message: match under_way {
                true => format!("the revision {revision} is on trial on {holder}"),
                false => FailedTrial { revision: revision.clone(), attempt: attempt.clone() }.to_string(),
            },
        }
    });
    trials.collect()
}
