//! The Kubernetes Events of a term, sent beside the election and never in its way.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Reason,
    api::{
        LeaseApi,
        event::{EVENT_DELAY, Event, EventKind, shortened},
    },
    candidate::Candidate,
    names::LeaseName,
    proto::{FailedTrial, Gap, Handover, Uid},
    telemetry::Entry,
};

const BACKLOG: usize = 16;
const TIME_TO_SEND: Duration = Duration::from_secs(10);
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

/// The way to the task that sends them.
pub(super) struct Events {
    unsent: mpsc::Sender<Unsent>,
    task: AbortOnDropHandle<()>,
    uid: Option<Uid>,
}

/// The sending task puts it into words, since the driver has a term to begin.
struct Unsent {
    what: Occasion,
    uid: Option<Uid>,
    at: Timestamp,
}

enum Occasion {
    BecameLeader,
    TookOver(Handover),
    StoppedLeading,
    TrialFailed(FailedTrial),
}

impl Events {
    pub fn start(api: LeaseApi, candidate: Arc<Candidate>) -> Self {
        let (unsent, queue) = mpsc::channel(BACKLOG);
        Self { unsent, task: AbortOnDropHandle::new(tokio::spawn(send(queue, api, candidate))), uid: None }
    }

    pub fn became_leader(&mut self, uid: Option<Uid>, handover: Option<&Handover>) {
        self.uid = uid;
        self.add(Occasion::BecameLeader);
        if let Some(handover) = handover {
            self.add(Occasion::TookOver(handover.clone()));
        }
    }

    pub fn stopped_leading(&self) {
        self.add(Occasion::StoppedLeading);
    }

    pub fn trial_failed(&mut self, uid: Option<Uid>, failed: FailedTrial) {
        self.uid = uid;
        self.add(Occasion::TrialFailed(failed));
    }

    /// Waits briefly for the last Event.
    pub async fn flush(self) {
        drop(self.unsent);
        let _ = timeout(TIME_TO_FLUSH, self.task).await;
    }

    fn add(&self, what: Occasion) {
        let _ = self.unsent.try_send(Unsent { what, uid: self.uid.clone(), at: Timestamp::now() });
    }
}

async fn send(mut queue: mpsc::Receiver<Unsent>, api: LeaseApi, candidate: Arc<Candidate>) {
    let (mut told, mut last) = (false, Timestamp::MIN);
    while let Some(mut unsent) = queue.recv().await {
        tokio::time::sleep(EVENT_DELAY).await;
        // The time makes the name, and a coarse clock gives two Events the same.
        last = unsent.at.max(last.checked_add(Duration::from_nanos(1)).unwrap_or(last));
        unsent.at = last;
        let event = unsent.into_json(api.lease(), candidate.identity.as_str());
        let (slot, api) = (api.slot_for_event().await, api.clone());
        // It outlives the election, since to hang up would close the connection that other Leases' Events need.
        let sending =
            tokio::spawn(timeout(TIME_TO_SEND, async move { api.create_event(slot, &event).await }));
        let why = match sending.await {
            Ok(Ok(Ok(()))) | Err(_) => continue,
            Ok(Ok(Err(failure))) => failure.to_string(),
            Ok(Err(_)) => format!("no answer within {TIME_TO_SEND:?}"),
        };
        if !std::mem::replace(&mut told, true) {
            let text = format!("cannot create Events, which the election does not need: {why}");
            candidate.commons.telemetry.record(Entry::Note(Reason::EventsUnavailable, text));
        }
    }
}

impl Unsent {
    fn into_json(self, lease: &LeaseName, identity: &str) -> Value {
        let (kind, message) = match &self.what {
            Occasion::BecameLeader => (EventKind::LeaderElection, format!("{identity} became leader")),
            Occasion::StoppedLeading => (EventKind::LeaderElection, format!("{identity} stopped leading")),
            Occasion::TookOver(handover) => (
                EventKind::Handover { orderly: handover.cause.is_orderly() },
                format!("{identity} {}", describe(handover)),
            ),
            Occasion::TrialFailed(failed) => (EventKind::TrialFailed, failed.to_string()),
        };
        Event { kind, message, source: identity, uid: self.uid, at: self.at }.to_json(lease)
    }
}

fn describe(Handover { from, cause, drain, gap, since_proof }: &Handover) -> String {
    let from = from.as_ref().map(|from| format!(" from {}", shortened(from.as_str()))).unwrap_or_default();
    let drain = drain.map(|drain| format!(", drain {drain:?}")).unwrap_or_default();
    let gap = match gap {
        Gap::Measured(gap) => format!("{gap:.1?}"),
        Gap::Estimated(gap) => format!("about {gap:.1?}"),
    };
    match since_proof {
        Some(since) => format!(
            "took over{from}: {}, {since:.1?} after its death was proved, {gap} after its last renewal",
            cause.as_str()
        ),
        None => format!("took over{from}: {}{drain}, gap {gap}", cause.as_str()),
    }
}
