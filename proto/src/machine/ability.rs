//! Whether the candidate has shown that it can elect. It shows that once, and no outage takes it back.

use crate::{Record, Reply, Uid, Verb, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Ability {
    #[default]
    Unknown,
    /// Somebody wants to know, so a standby that has nothing to write rehearses.
    InQuestion,
    Shown,
}

impl Ability {
    pub fn question(&mut self) {
        if *self == Self::Unknown {
            *self = Self::InQuestion;
        }
    }

    /// A write follows a read. The server looks at a precondition only once it has authorised the request.
    pub fn on_write(&mut self, verb: Verb, reply: &Reply) {
        if matches!((verb, reply), (_, Reply::Found(_)) | (Verb::Update, Reply::Conflict)) {
            *self = Self::Shown;
        }
    }
}

/// An update that is never applied, since no Lease has this `uid`. A dry run would be refused by the fence.
pub(super) fn rehearsal() -> Record {
    let uid = Uid("00000000-0000-0000-0000-000000000000".into());
    Record { uid: Some(uid), version: Some(Version(1)), ..Record::default() }
}
