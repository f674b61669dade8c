//! The revisions that have led, or tried to. This is a stored format: see `docs/design/annotations.md`.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Annotated, Annotation, Identity, Record, Serial};

/// More than a Deployment keeps for a rollback by default.
const REMEMBERED: usize = 16;
const LONGEST_QUOTE: usize = 400;

/// In the order of their last trials. It is an annotation of its own, since every release rebuilds the mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revisions {
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub state: RevisionState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum RevisionState {
    /// It has led and been healthy. That is final.
    Proven,
    Tried(Attempt),
}

/// The last term of a revision that is not proven. It has failed unless that term still holds the Lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub holder: Identity,
    pub term: Serial,
    /// Counts from 1.
    pub number: u32,
    /// The holder's `--revision`, where that is not the revision's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<TrialFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TrialFailure {
    /// The name of the [`Reason`](crate::Reason) for which the term ended, or [`Self::UNFINISHED`].
    pub reason: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Arc<str>>,
}

impl TrialFailure {
    /// The holder has left the Lease without a word.
    pub const UNFINISHED: &str = "unfinished";

    pub fn new(reason: &str, detail: Option<&str>) -> Self {
        Self { reason: clipped(reason).into(), detail: detail.map(|detail| clipped(detail).into()) }
    }
}

impl Annotated for Revisions {
    const KEY: &'static str = "kube-handover/revisions";
}

impl Revisions {
    pub fn state_of(&self, name: &str) -> Option<&RevisionState> {
        self.revisions.iter().find(|revision| *revision.name == *name).map(|revision| &revision.state)
    }

    pub fn attempts(&self) -> impl Iterator<Item = (&Arc<str>, &Attempt)> {
        self.revisions.iter().filter_map(Revision::attempt)
    }

    /// Those that have come after the last proof, and so may be what a rollout waits for.
    pub fn latest_attempts(&self) -> impl Iterator<Item = (&Arc<str>, &Attempt)> {
        let proof = self.revisions.iter().rposition(|revision| revision.state == RevisionState::Proven);
        self.revisions.iter().skip(proof.map_or(0, |index| index + 1)).filter_map(Revision::attempt)
    }

    pub(crate) fn enter(&mut self, name: &Arc<str>, state: RevisionState) {
        if self.state_of(name).is_some_and(|known| *known == RevisionState::Proven || *known == state) {
            return;
        }
        self.revisions.retain(|revision| revision.name != *name);
        self.revisions.push(Revision { name: name.clone(), state });
        self.revisions.drain(..self.revisions.len().saturating_sub(REMEMBERED));
    }
}

impl Revision {
    fn attempt(&self) -> Option<(&Arc<str>, &Attempt)> {
        match &self.state {
            RevisionState::Tried(attempt) => Some((&self.name, attempt)),
            RevisionState::Proven => None,
        }
    }
}

impl Attempt {
    pub fn is_under_way(&self, record: &Record) -> bool {
        self.failure.is_none()
            && record.holder() == Some(&self.holder)
            && record.current_mark().is_none_or(|mark| mark.term == self.term)
    }

    /// The name of its failure's reason, once it is no longer under way.
    pub fn reason(&self) -> &str {
        self.failure.as_ref().map_or(TrialFailure::UNFINISHED, |failure| &failure.reason)
    }
}

/// An attempt that is over. It displays as one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailedTrial {
    pub revision: Arc<str>,
    pub attempt: Attempt,
}

impl fmt::Display for FailedTrial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { revision, attempt } = self;
        // Quotes are harmless here, and common in a detail.
        let quoted =
            |text: &str| clipped(text).escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"");
        write!(formatter, "the revision {}", quoted(revision))?;
        attempt.label.iter().try_for_each(|label| write!(formatter, " ({})", quoted(label)))?;
        write!(formatter, " failed trial {} on {}: ", attempt.number, quoted(attempt.holder.as_str()))?;
        write!(formatter, "{}", quoted(attempt.reason()))?;
        let detail = attempt.failure.as_ref().and_then(|failure| failure.detail.as_ref());
        detail.iter().try_for_each(|detail| write!(formatter, ": {}", quoted(detail)))
    }
}

impl Record {
    /// `None` also if the annotation is unreadable.
    pub fn known_revisions(&self) -> Option<&Revisions> {
        self.revisions.as_ref().and_then(Annotation::content)
    }
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_QUOTE)]
}
