//! What we store on a Lease besides its spec. This is a stored format: see `docs/design/annotations.md`.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Identity, Layout, Reason, Timestamp};

const FORMAT_VERSION: u32 = 1;

/// The content of one of our annotations.
pub trait Annotated: Serialize + DeserializeOwned {
    const KEY: &'static str;
}

/// An annotation's text, and its meaning if we can read it. The text is written back as it was found.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Annotation<T>(Arc<(String, Option<T>)>);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    content: T,
}

impl<T: Annotated> Annotation<T> {
    pub fn new(content: T) -> Self {
        let versioned = Versioned { v: FORMAT_VERSION, content };
        // Plain structs always serialise, and empty text would read as garbled, which is safe.
        let text = serde_json::to_string(&versioned).unwrap_or_default();
        Self(Arc::new((text, Some(versioned.content))))
    }

    pub fn parse(text: String) -> Self {
        let versioned = serde_json::from_str::<Versioned<T>>(&text).ok();
        let content = versioned.filter(|found| found.v == FORMAT_VERSION).map(|found| found.content);
        Self(Arc::new((text, content)))
    }

    pub fn text(&self) -> &str {
        &self.0.0
    }

    /// `None` if the text is garbled or of another format version.
    pub fn content(&self) -> Option<&T> {
        self.0.1.as_ref()
    }
}

/// Counts one candidate's attempts to lead. With the holder, it names a term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Serial(pub u64);

/// Says that a term is ours, and whether it has ended. Without it a cleared holder would look like a release.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub holder: Identity,
    pub term: Serial,
    /// The mark has lapsed once the Lease's `leaseTransitions` is above this.
    pub transitions: i32,
    pub state: MarkState,
    pub duration_seconds: i32,
    pub retry_millis: u64,
    /// How often the holder has written the Lease back. It tells one clearing from the next.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub restores: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    /// How many holders in a row have crashed at this proof's site.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub crashes: u32,
    /// Whether the last term to end did so as it was meant to: this one once it is released, else the one before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended_well: bool,
    /// The work has begun, and does not serve yet. A field and no state, so that earlier releases read the term as leading.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starting: bool,
    /// The Service that should follow the leader does not reach it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrouted: bool,
    /// The holder's last write took so long that it cannot afford to lose one to a standby's hint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slow: bool,
    /// Only on a release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Farewell>,
}

/// How a term ended, for its successor to report.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Farewell {
    /// The name of a [`Reason`]. It is text, since a later release may know more of them.
    pub reason: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_millis: Option<u64>,
}

impl Farewell {
    pub fn new(reason: Reason, drain: Option<Duration>) -> Self {
        let drain_millis = drain.and_then(|drain| drain.as_millis().try_into().ok());
        Self { reason: reason.as_str().into(), drain_millis }
    }
}

impl Mark {
    pub fn retry_period(&self) -> Duration {
        Duration::from_millis(self.retry_millis)
    }
}

impl Annotated for Mark {
    const KEY: &'static str = "kube-handover/term";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MarkState {
    Leading,
    Draining,
    /// The work of this term has stopped.
    Released,
    /// An operator has declared every earlier holder dead.
    Forced,
}

/// Where the kernel can be asked whether the holder is alive.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Proof {
    #[serde(flatten)]
    pub site: Site,
    pub process: ProcessKey,
    /// Present if the process shows its container to those who ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init: Option<Init>,
}

/// The PID 1 of a process's container, which is the last there to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Init {
    /// That of its pidfd.
    pub inode: u64,
    /// Whether it is that very process.
    pub is_holder: bool,
}

/// One network namespace, during one boot, under one host name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub host: Arc<str>,
    pub boot_id: Arc<str>,
    pub netns_cookie: u64,
}

/// The random part of the name of the socket that a process keeps bound for life.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProcessKey(pub Arc<str>);

/// The standby that gets a head start. It is a hint: safety never rests on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Successor {
    pub candidate: Identity,
    /// It has only just become ready. Any other standby merely fills an empty place, and yields to one that has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub newcomer: bool,
    /// The Lease's `renewTime` when it was written, so that its age can be told on the holder's clock alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invitation: Option<Invitation>,
    /// How it would divide the Lease, if it has shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

/// An operator's wish for one pod to lead next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Invitation {
    /// The entry is the operator's, and names a pod that may be no candidate.
    Open,
    /// The entry is that pod's answer.
    Accepted,
}

impl Annotated for Successor {
    const KEY: &'static str = "kube-handover/next";
}

/// Asks one term to end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StepDown {
    pub holder: Identity,
    pub term: Serial,
    /// It comes from a revision that wants its trial, and not from an operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
}

impl Annotated for StepDown {
    const KEY: &'static str = "kube-handover/step-down";
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
