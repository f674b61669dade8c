//! What goes into the router, and what comes out.

use std::{net::IpAddr, time::Duration};

use serde_json::Value;

use super::{Family, Flaw, Rivals};
use crate::{Failure, Identity, Instant, Version};

#[derive(Clone, Debug)]
pub struct RouterSettings {
    pub service: String,
    pub identity: Identity,
    /// They come before the pod's own.
    pub addresses: Vec<IpAddr>,
    /// Whether there is a pod to ask for.
    pub has_pod: bool,
    pub retry_period: Duration,
}

/// The election, as this candidate sees it at this very moment.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    pub holder: Option<Identity>,
    /// The Lease's version, if its holder has been silent for the whole duration.
    pub expired: Option<Version>,
    /// Our own term, if it is valid.
    pub term: Option<Lead>,
}

#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub token: Version,
    pub stage: Serviceability,
    /// When its last applied write of the Lease was sent.
    pub renewed: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serviceability {
    Starting,
    /// The work has begun, and says that it is not ready: not yet, or no longer.
    Unready,
    Serving,
    Draining,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Service,
    Pod,
    Lease,
    Slice(Family),
    /// The list of all the Service's slices.
    Rivals,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Get(Object),
    /// A server-side apply.
    Create(Family, Value),
    /// A merge patch.
    Patch(Family, Value),
}

impl Call {
    pub fn attempt(&self) -> CallKind {
        match self {
            Self::Get(object) => CallKind::Read(*object),
            Self::Create(family, _) | Self::Patch(family, _) => CallKind::Write(*family),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    Found(Value),
    NotFound,
    Conflict,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Send(Call),
    /// Until then, or until the election changes.
    Wait(Instant),
}

/// Something to log. Trouble is told once, until it changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Routed(Family, IpAddr),
    Emptied(Family),
    Flawed(Flaw),
    Rivalled(Rivals),
    /// The slice of our name is managed by this other controller.
    Taken(Family, String),
    Failed(CallKind, Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallKind {
    Read(Object),
    Write(Family),
}
