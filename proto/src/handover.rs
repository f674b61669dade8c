//! How each term came about, as far as one candidate has seen it. It is for people, and decides nothing.

use std::{sync::Arc, time::Duration};

use crate::{Identity, Instant, Reason, Record, SHARD_OF, Tenure, Timestamp};

/// The change from one term to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    /// Another elector's release names nobody.
    pub from: Option<Identity>,
    pub cause: Cause,
    pub drain: Option<Duration>,
    pub gap: Gap,
    /// From the release for a dead holder. The work has stopped at some time between its last write and that.
    pub since_proof: Option<Duration>,
}

/// Why the earlier term ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The name of a [`Reason`], which may be one of a later release.
    Stated {
        reason: Arc<str>,
        ended_well: bool,
    },
    /// By a holder that does not say why.
    Released,
    Forced,
    Expired,
    Cleared,
    Deleted,
}

impl Cause {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Stated { reason, .. } => reason,
            Self::Released => Reason::Released.as_str(),
            Self::Forced => "forced_release",
            Self::Expired => "expired",
            Self::Cleared => Reason::LeaseCleared.as_str(),
            Self::Deleted => Reason::LeaseDeleted.as_str(),
        }
    }

    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Stated { ended_well: true, .. } | Self::Released)
    }
}

/// From the earlier holder's last write, which is its release or else a renewal, to the acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Measured(Duration),
    /// That write came before our first read, so it takes both holders' clocks.
    Estimated(Duration),
}

/// The last write of a holder: an acquisition, a renewal, or its own release.
#[derive(Clone, Debug)]
pub struct Sign {
    holder: Option<Identity>,
    seen: Instant,
    /// Its `renewTime`, if it was there at our first read.
    pub predates_us: Option<Timestamp>,
    /// Whether the holder worked until then. One that was starting, or has failed, did not.
    pub shows_work: bool,
}

/// Follows one Lease, and tells how its present term began.
#[derive(Clone, Debug, Default)]
pub struct Chronicle {
    /// The last state in which the Lease existed.
    last: Option<Record>,
    last_changed: Instant,
    absent: bool,
    /// Whether the last holder's term was one of ours.
    marked: bool,
    sign: Option<Sign>,
    handover: Option<Handover>,
}

impl Chronicle {
    /// `None` for a Lease's first term.
    pub fn handover(&self) -> Option<&Handover> {
        self.handover.as_ref()
    }

    /// Takes each state of the Lease, and returns it as a sign if it is a new one. Repeats cost nothing.
    pub fn observe(&mut self, now: Instant, record: Option<&Record>) -> Option<&Sign> {
        let Some(record) = record else {
            self.absent = true;
            return None;
        };
        if !self.absent && self.last.as_ref() == Some(record) {
            return None;
        }
        let (held, last) = (record.holder().is_some(), self.last.as_ref());
        let same_term = last.is_some_and(|last| {
            last.holder() == record.holder() && last.spec.acquired == record.spec.acquired
        });
        if held && !same_term {
            self.handover = self.explain(now, record);
        }
        let is_sign = match record.tenure() {
            Tenure::Held(_) => {
                !same_term || last.is_some_and(|last| last.spec.renewed != record.spec.renewed)
            }
            _ if last.is_none() => record.spec.renewed.is_some(),
            _ => !same_term && self.is_own_release(record),
        };
        if is_sign {
            let named = record.holder().or(record.current_mark().map(|mark| &mark.holder));
            let holder = named.filter(|holder| !holder.as_str().is_empty()).cloned();
            let shows_work = match held {
                true => !record.is_starting(),
                false => self.cause(record).is_orderly() && !last.is_some_and(Record::is_starting),
            };
            self.sign = Some(Sign {
                shows_work,
                holder: holder.or_else(|| self.sign.take()?.holder),
                seen: now,
                predates_us: record.spec.renewed.clone().filter(|_| last.is_none()),
            });
        }
        if held {
            self.marked = record.current_mark().is_some();
        }
        if self.last.as_ref().is_none_or(|last| last.version != record.version) {
            self.last_changed = now;
        }
        (self.last, self.absent) = (Some(record.clone()), false);
        self.sign.as_ref().filter(|_| is_sign)
    }

    fn is_own_release(&self, record: &Record) -> bool {
        match self.cause(record) {
            Cause::Stated { reason, .. } => &*reason != Reason::CrashTakeover.as_str(),
            cause => cause == Cause::Released,
        }
    }

    /// What `record` says about the end of a term, if the next one follows on it.
    fn cause(&self, record: &Record) -> Cause {
        let is_name = |text: &str| {
            (1..=64).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
        };
        match record.tenure() {
            Tenure::Held(_) => Cause::Expired,
            Tenure::Forced => Cause::Forced,
            Tenure::Cleared(_) => Cause::Cleared,
            Tenure::Released(None) if self.marked && record.mark.is_none() => Cause::Cleared,
            Tenure::Released(None) => Cause::Released,
            Tenure::Released(Some(mark)) => match mark.ending.as_ref().filter(|it| is_name(&it.reason)) {
                Some(ending) => Cause::Stated { reason: ending.reason.clone(), ended_well: mark.ended_well },
                None => Cause::Released,
            },
        }
    }

    fn explain(&self, now: Instant, acquired: &Record) -> Option<Handover> {
        let (last, sign) = (self.last.as_ref()?, self.sign.as_ref()?);
        // A shard's Lease is created, and swept, by a release that ends nobody's term.
        if self.cause(last) == Cause::Released && last.label(SHARD_OF).is_some() {
            return None;
        }
        let deleted = self.absent || last.uid != acquired.uid;
        let cause = if deleted && !self.is_own_release(last) { Cause::Deleted } else { self.cause(last) };
        let drain = last.current_mark().and_then(|mark| mark.ending.as_ref()?.drain_millis);
        let watched = now.since(sign.seen);
        let micros = |stamp: &Option<Timestamp>| Some(stamp.as_ref()?.wall_time()?.0);
        let gap = match micros(&sign.predates_us).zip(micros(&acquired.spec.renewed)) {
            Some((from, to)) => {
                let by_clocks = Duration::from_micros(to.saturating_sub(from).try_into().unwrap_or_default());
                Gap::Estimated(by_clocks.max(watched))
            }
            None => Gap::Measured(watched),
        };
        let since_proof =
            (cause.as_str() == Reason::CrashTakeover.as_str()).then(|| now.since(self.last_changed));
        Some(Handover {
            from: sign.holder.clone(),
            cause,
            drain: drain.map(Duration::from_millis),
            gap,
            since_proof,
        })
    }
}
