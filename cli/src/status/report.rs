//! A verdict in words.

use std::time::Duration;

use kube_handover_proto::{
    Instant, Record,
    commands::{Observation, Verdict},
};
use serde::Serialize;

use super::{
    shards::ShardsReport,
    trials::{self, TrialReport},
};
use crate::duration::show;

/// `status -o json`. The names of its fields, and the values of `verdict` and `reason`, are stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseReport {
    pub name: String,
    pub namespace: String,
    pub holder: Option<String>,
    pub revision: Option<String>,
    pub next: Option<String>,
    pub next_age_seconds: Option<f64>,
    pub age_seconds: Option<f64>,
    pub last_renewal_seconds: Option<f64>,
    pub lease_duration_seconds: Option<f64>,
    pub transitions: i32,
    pub verdict: &'static str,
    pub reason: &'static str,
    pub message: String,
    pub remedy: Option<String>,
    pub trials: Vec<TrialReport>,
    /// Only for a Lease that is divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<ShardsReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_in_seconds: Option<f64>,
    /// Only with `--watch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_seconds: Option<f64>,
}

impl LeaseReport {
    pub fn new(
        namespace: &str,
        name: &str,
        observation: &Observation,
        now: Instant,
        verdict: Verdict,
    ) -> Self {
        let absent = Record::default();
        let record = observation.record().unwrap_or(&absent);
        let holder = record.holder().map(|holder| holder.as_str().to_owned());
        let mark = record.holder().and(record.current_mark());
        let next = observation.next_in_line(now);
        let (word, reason) = words(verdict);
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            revision: mark.and_then(|mark| mark.revision.as_deref()).map(str::to_owned),
            next: next.map(|(next, _)| next.as_str().to_owned()),
            next_age_seconds: next.and_then(|(_, age)| age).map(seconds),
            age_seconds: observation.term_age(now).map(seconds),
            last_renewal_seconds: record.holder().map(|_| seconds(observation.silence(now))),
            lease_duration_seconds: record.duration().map(seconds),
            transitions: record.transitions(),
            verdict: word,
            reason,
            message: message(verdict, holder.as_deref().unwrap_or("its last holder")),
            remedy: remedy(verdict, &format!("{name} -n {namespace}")),
            trials: trials::of(record),
            shards: None,
            holder,
            free_in_seconds: match verdict {
                Verdict::Overdue { free_in, .. } | Verdict::Cleared(free_in) => Some(seconds(free_in)),
                _ => None,
            },
            gap_seconds: None,
        }
    }

    /// What a line about the Lease ends with, if a revision is on trial or has failed.
    pub fn last_trial(&self) -> String {
        self.trials.last().map(|trial| format!("; {}", trial.message)).unwrap_or_default()
    }

    /// For a Lease whose verdict would take watching.
    pub fn unsure(namespace: &str, name: &str, observation: &Observation, now: Instant) -> Self {
        Self {
            verdict: "unsure",
            reason: "unsure",
            message: "its timestamps do not show whether the holder renews".into(),
            remedy: Some(format!("run `kube-handover status {name} -n {namespace}`, which watches it")),
            ..Self::new(namespace, name, observation, now, Verdict::Healthy)
        }
    }
}

pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

fn words(verdict: Verdict) -> (&'static str, &'static str) {
    match verdict {
        Verdict::Healthy => ("healthy", "healthy"),
        Verdict::Starting => ("starting", "starting"),
        Verdict::Unrouted => ("unrouted", "unrouted"),
        Verdict::Draining => ("draining", "draining"),
        Verdict::Released => ("released", "released"),
        Verdict::NeverHeld => ("never held", "never_held"),
        Verdict::Absent => ("absent", "absent"),
        Verdict::Overdue { .. } => ("overdue", "overdue"),
        Verdict::Cleared(_) => ("overdue", "lease_cleared"),
        Verdict::Flapping => ("flapping", "flapping"),
        Verdict::ImplausibleDuration(_) => ("implausible duration", "implausible_duration"),
    }
}

fn message(verdict: Verdict, holder: &str) -> String {
    match verdict {
        Verdict::Healthy => format!("{holder} leads and renews on time"),
        Verdict::Starting => format!("{holder} leads, and its program is still starting"),
        Verdict::Unrouted => format!("{holder} leads, and its Service does not reach it"),
        Verdict::Draining => format!("{holder} is stopping its work, and then releases"),
        Verdict::Released => "the Lease is released, and no candidate has taken it".into(),
        Verdict::NeverHeld => "the Lease exists, but nobody has ever held it".into(),
        Verdict::Absent => "the Lease does not exist".into(),
        Verdict::Overdue { silence, free_in } => {
            let when = if free_in.is_zero() { "now".into() } else { format!("in {}", show(free_in)) };
            format!(
                "{holder} has not renewed for {}; it can be taken {when} by a standby that saw the last renewal",
                show(silence)
            )
        }
        Verdict::Cleared(duration) => {
            format!("the holder was cleared without a release; it can be taken within {}", show(duration))
        }
        Verdict::Flapping => "leadership keeps changing hands".into(),
        Verdict::ImplausibleDuration(duration) => {
            format!("the lease duration is {}s, and standbys wait that long for {holder}", duration.as_secs())
        }
    }
}

fn remedy(verdict: Verdict, lease: &str) -> Option<String> {
    let force = format!("if the holder is certainly dead, run `kube-handover step-down {lease} --force`");
    Some(match verdict {
        Verdict::Healthy => return None,
        Verdict::Starting => "wait; the holder's start timeout bounds this".into(),
        Verdict::Unrouted => {
            "if it lasts, look in the holder's log for service_trouble or command_unready".into()
        }
        Verdict::Draining => "wait; the holder's drain timeout bounds this".into(),
        Verdict::Released | Verdict::NeverHeld | Verdict::Absent => {
            format!(
                "check that a candidate runs and is ready, and try `kube-handover check {lease}` with its account"
            )
        }
        Verdict::Overdue { .. } | Verdict::Cleared(_) => format!("wait, or {force}"),
        Verdict::Flapping => "read in the candidates' logs why their terms end".into(),
        Verdict::ImplausibleDuration(_) => format!("correct the holder's setting; {force}"),
    })
}
