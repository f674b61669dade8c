//! An Event on a Lease, as the API server takes it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{names::LeaseName, proto::Uid};

/// A handover is over by then, so that an Event does not compete with it for the API server.
pub const EVENT_DELAY: Duration = Duration::from_millis(50);
/// Leaves room for the suffix, within the 253 characters of a name.
const LONGEST_STEM: usize = 230;
/// Our longest identity.
const LONGEST_QUOTE: usize = 270;

/// An Event's reason and type.
#[derive(Clone, Copy)]
pub enum EventKind {
    /// One of client-go's two.
    LeaderElection,
    /// A term has followed another.
    Handover {
        /// The earlier one ended as it was meant to.
        orderly: bool,
    },
    /// A revision's term has ended before it was healthy.
    TrialFailed,
    /// An operator has declared a holder dead.
    #[cfg(feature = "unstable-internals")]
    ForcedRelease,
}

impl EventKind {
    /// The Event's `reason`.
    pub const fn reason(self) -> &'static str {
        match self {
            Self::LeaderElection => "LeaderElection",
            Self::Handover { .. } => "Handover",
            Self::TrialFailed => "TrialFailed",
            #[cfg(feature = "unstable-internals")]
            Self::ForcedRelease => "ForcedRelease",
        }
    }
}

/// Something that has happened to a Lease.
pub struct Event<'a> {
    /// What kind of thing.
    pub kind: EventKind,
    /// For people.
    pub message: String,
    /// Who reports it.
    pub source: &'a str,
    /// The Lease's, without which `kubectl describe` does not show the Event.
    pub uid: Option<Uid>,
    /// When it happened.
    pub at: Timestamp,
}

impl Event<'_> {
    pub(crate) fn to_json(&self, lease: &LeaseName) -> Value {
        let stem = lease.name()[..lease.name().len().min(LONGEST_STEM)].trim_end_matches(['.', '-']);
        let (name, time) = (format!("{stem}.{:x}", self.at.as_nanosecond()), format!("{:.0}", self.at));
        let normal = matches!(self.kind, EventKind::LeaderElection | EventKind::Handover { orderly: true });
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": name, "namespace": lease.namespace() },
            "involvedObject": {
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "namespace": lease.namespace(),
                "name": lease.name(),
                "uid": self.uid.as_ref().map(|uid| &*uid.0),
            },
            "type": if normal { "Normal" } else { "Warning" },
            "reason": self.kind.reason(),
            "message": self.message,
            "source": { "component": self.source },
            "reportingComponent": self.source,
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        })
    }
}

/// Other people's text for a message: on one line, and of bounded length.
pub fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_QUOTE)].escape_debug().to_string()
}

pub(super) fn events_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/events")
}
