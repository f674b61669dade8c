//! A Lease, as far as the protocol cares.

mod annotation;
mod division;
mod json;
mod revisions;

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{annotation::*, division::*, json::NotALease, revisions::*};
use crate::{Timestamp, WallTime};

/// A recorded lease duration above this is more likely a mistake than a choice.
pub const LONGEST_PLAUSIBLE_DURATION: Duration = Duration::from_secs(3600);

/// A `holderIdentity`. It is other people's text, so show it with `Debug`, which escapes it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Identity(Arc<str>);

impl Identity {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its part before the random suffix.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('_').map_or(&self.0, |(name, _)| name)
    }

    /// Whether `name` is this identity, with or without the random suffix.
    pub fn goes_by(&self, name: &Self) -> bool {
        self == name || self.name() == name.as_str()
    }
}

impl From<&str> for Identity {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A `resourceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

/// A `uid`: it tells a Lease from an earlier one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uid(pub Arc<str>);

/// The five classic fields of a Lease's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub holder: Option<Identity>,
    pub duration_seconds: Option<i32>,
    pub acquired: Option<Timestamp>,
    pub renewed: Option<Timestamp>,
    pub transitions: Option<i32>,
}

/// A Lease. The default is one that has never been stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub uid: Option<Uid>,
    pub version: Option<Version>,
    pub spec: Spec,
    pub mark: Option<Annotation<Mark>>,
    pub successor: Option<Annotation<Successor>>,
    pub step_down: Option<Annotation<StepDown>>,
    pub revisions: Option<Annotation<Revisions>>,
    pub shards: Option<Annotation<Division>>,
    /// The rest of the JSON object. It belongs to others, and every write carries it along.
    pub foreign: Option<Arc<serde_json::Value>>,
}

/// What a record says about the last holder's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure<'a> {
    Held(&'a Identity),
    /// No holder, and no sign that one still works. The mark is there if the term was ours.
    Released(Option<&'a Mark>),
    /// No holder, on an operator's word.
    Forced,
    /// No holder, but the term was never ended. The mark is there if it can be read.
    Cleared(Option<&'a Mark>),
}

impl Record {
    pub fn holder(&self) -> Option<&Identity> {
        self.spec.holder.as_ref().filter(|holder| !holder.as_str().is_empty())
    }

    pub fn transitions(&self) -> i32 {
        self.spec.transitions.unwrap_or(0).max(0)
    }

    /// The mark, if it is readable, has not lapsed, and does not contradict the holder.
    pub fn current_mark(&self) -> Option<&Mark> {
        let mark = self.mark.as_ref()?.content()?;
        let open = matches!(mark.state, MarkState::Leading | MarkState::Draining);
        let fits = self.holder().is_none_or(|holder| open && *holder == mark.holder);
        (fits && self.transitions() <= mark.transitions).then_some(mark)
    }

    /// Whether its holder says that the work has begun, and has not served yet.
    pub fn is_starting(&self) -> bool {
        self.holder().and(self.current_mark()).is_some_and(|mark| mark.starting)
    }

    /// Whether its holder asks others not to write to it.
    pub fn is_slow(&self) -> bool {
        self.current_mark().is_some_and(|mark| mark.slow)
    }

    /// Whether a term of ours leads that nobody has asked to end, and that can afford the write which asks.
    pub fn can_be_asked(&self) -> bool {
        let leads =
            self.holder().and(self.current_mark()).is_some_and(|mark| mark.state == MarkState::Leading);
        leads && !self.is_slow() && self.standing_request().is_none()
    }

    /// The next in line. Only a term of ours has one.
    pub fn next_in_line(&self) -> Option<&Identity> {
        Some(&self.next_entry()?.candidate)
    }

    pub fn next_entry(&self) -> Option<&Successor> {
        self.current_mark()?;
        self.successor.as_ref()?.content()
    }

    /// Whether the next in line is there at an operator's wish.
    pub fn has_chosen_successor(&self) -> bool {
        self.next_entry().is_some_and(|entry| entry.invitation == Some(Invitation::Accepted))
    }

    /// The request to step down, if it is meant for the term that holds the Lease.
    pub fn standing_request(&self) -> Option<&StepDown> {
        let (mark, request) = (self.holder().and(self.current_mark())?, self.step_down.as_ref()?.content()?);
        (request.holder == mark.holder && request.term == mark.term).then_some(request)
    }

    /// This record with `request` to its holder, and `asker` next in line.
    pub(crate) fn asked_by(self, asker: Identity, request: StepDown, invitation: Option<Invitation>) -> Self {
        let since = self.spec.renewed.clone();
        let entry = Successor { candidate: asker, newcomer: true, since, invitation, layout: None };
        Self { successor: Some(Annotation::new(entry)), step_down: Some(Annotation::new(request)), ..self }
    }

    /// The longer of the durations in the spec and in the mark.
    pub fn duration(&self) -> Option<Duration> {
        let marked = self.current_mark().map(|mark| mark.duration_seconds);
        let seconds = self.spec.duration_seconds.max(marked)?;
        u64::try_from(seconds).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs)
    }

    pub fn tenure(&self) -> Tenure<'_> {
        if let Some(holder) = self.holder() {
            return Tenure::Held(holder);
        }
        if self.mark.as_ref().is_some_and(|mark| mark.content().is_none()) {
            return Tenure::Cleared(None);
        }
        match self.current_mark() {
            None => Tenure::Released(None),
            Some(mark) => match mark.state {
                MarkState::Leading | MarkState::Draining => Tenure::Cleared(Some(mark)),
                MarkState::Released => Tenure::Released(Some(mark)),
                MarkState::Forced => Tenure::Forced,
            },
        }
    }

    /// This record as a release in client-go's form. With `None` the mark is left as it is.
    pub fn released(&self, now: WallTime, mark: Option<Mark>) -> Self {
        let now = Timestamp::from(now);
        let spec = Spec {
            holder: Some("".into()),
            duration_seconds: Some(1),
            acquired: Some(now.clone()),
            renewed: Some(now),
            transitions: Some(mark.as_ref().map_or(self.transitions(), |mark| mark.transitions)),
        };
        let mark = mark.map(Annotation::new).or_else(|| self.mark.clone());
        Self { spec, mark, step_down: None, ..self.clone() }
    }
}
