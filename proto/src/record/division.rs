//! What a Lease says while it is divided into shards. This is a stored format: see `docs/design/annotations.md`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Annotated, Identity, Record};
use crate::Layout;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Division {
    #[serde(flatten)]
    pub layout: Layout,
    /// The replica that wrote the Lease's `renewTime`.
    pub renewed_by: Identity,
    /// Once it is set, no term of a shard begins, and it stays until the Lease is released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<ClosingId>,
    /// In the order in which they joined. They are a hint: safety never rests on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
}

/// Tells one closing from any other of the same Lease: it is the `resourceVersion` that the closing was made on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClosingId(pub u64);

/// A replica that has this layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub identity: Identity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Arc<str>>,
    /// Whether it takes shards. One that is not ready only keeps those that it has.
    pub ready: bool,
    /// Its revision is not proven, so it takes shards only if no member of another does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unproven: bool,
    /// It has been emptied, and takes shards only if no other member does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reserve: bool,
    /// An operator asks it to be in reserve for so long. Its next beat is the answer, and takes this off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserve_seconds: Option<u32>,
    /// It changes with each of the member's writes, which come every `retry_millis`.
    pub beat: u64,
    pub retry_millis: u64,
}

impl Member {
    /// Only the ready members that are least held back have shares.
    pub(crate) fn restraint(&self) -> (bool, bool) {
        (self.unproven, self.reserve)
    }

    /// Whether it is ready, and nothing holds it back.
    pub fn is_active(&self) -> bool {
        self.ready && self.restraint() == (false, false)
    }
}

impl Division {
    pub fn member(&self, identity: &Identity) -> Option<&Member> {
        self.members.iter().find(|member| member.identity == *identity)
    }
}

impl Annotated for Division {
    const KEY: &'static str = "kube-handover/shards";
}

impl Record {
    /// The division, if the Lease is held for it. Other electors keep the annotation when they take the Lease.
    pub fn division(&self) -> Option<&Division> {
        let division = self.shards.as_ref()?.content().filter(|it| it.layout.is_supported())?;
        (self.holder() == Some(&division.layout.holder())).then_some(division)
    }
}
