//! The Kubernetes Events of a term, sent beside the election and never in its way.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::{runtime::Handle, sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Reason,
    api::{
        LeaseApi,
        event::{EVENT_DELAY, Event, EventKind, shortened},
    },
    names::LeaseName,
    proto::{Chronicle, FailedTrial, Gap, Handover, Identity, Instant, Record, Uid},
    telemetry::{Entry, Telemetry},
};

const BACKLOG: usize = 16;
const TIME_TO_SEND: Duration = Duration::from_secs(10);
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

/// The way to the task that sends them.
pub(super) struct Events {
    unsent: mpsc::Sender<Unsent>,
    task: AbortOnDropHandle<()>,
    uid: Option<Uid>,
    chronicle: Chronicle,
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
    pub fn start(runtime: &Handle, api: LeaseApi, identity: Identity, telemetry: Telemetry) -> Self {
        let (unsent, queue) = mpsc::channel(BACKLOG);
        let task = AbortOnDropHandle::new(runtime.spawn(send(queue, api, identity, telemetry)));
        Self { unsent, task, uid: None, chronicle: Chronicle::default() }
    }

    /// Takes the machine's view of the Lease after each input.
    pub fn observe(&mut self, now: Instant, record: Option<&Record>) {
        self.chronicle.observe(now, record);
    }

    pub fn became_leader(&mut self, uid: Option<Uid>) {
        self.uid = uid;
        self.add(Occasion::BecameLeader);
        if let Some(handover) = self.chronicle.handover() {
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

async fn send(mut queue: mpsc::Receiver<Unsent>, api: LeaseApi, identity: Identity, telemetry: Telemetry) {
    let (mut told, mut last) = (false, Timestamp::MIN);
    while let Some(mut unsent) = queue.recv().await {
        tokio::time::sleep(EVENT_DELAY).await;
        // The time makes the name, and a coarse clock gives two Events the same.
        last = unsent.at.max(last.checked_add(Duration::from_nanos(1)).unwrap_or(last));
        unsent.at = last;
        let event = unsent.into_json(api.lease(), identity.as_str());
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
            telemetry.record(Entry::Note(Reason::EventsUnavailable, text));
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
