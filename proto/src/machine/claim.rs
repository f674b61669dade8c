//! The records that we write for one term, and which of them was applied.

use std::time::Duration;

use super::{MachineSettings, step::Step};
use crate::{
    Annotation, Farewell, Identity, Instant, Mark, MarkState, Record, Serial, Spec, Tenure, Timestamp,
    WallTime,
};

/// Timestamps that follow the wall clock, for electors that trust it, but never run slower than the
/// monotonic one. So each is new, also to client-go, which does not see fractions of a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Stamps(Option<(WallTime, Instant)>);

impl Stamps {
    pub fn next(&mut self, step: &Step) -> Timestamp {
        let earliest = self.0.map(|(wall, at)| wall + step.now.since(at).max(Duration::from_micros(1)));
        let wall = earliest.map_or(step.wall, |earliest| earliest.max(step.wall));
        self.0 = Some((wall, step.now));
        wall.into()
    }

    /// The next, on a Lease that others renew too. It is later than `last`, whatever their clocks show.
    pub fn after(&mut self, step: &Step, last: Option<&Timestamp>) -> Timestamp {
        let own = self.0.map(|(wall, at)| wall + step.now.since(at));
        if let Some(last) = last.and_then(Timestamp::wall_time).filter(|last| Some(*last) >= own) {
            self.0 = Some((last, step.now));
        }
        self.next(step)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    pub serial: Serial,
    pub transitions: i32,
    /// When the last write that is known to be applied was sent.
    pub applied: Option<Instant>,
    /// See [`Mark::slow`].
    pub slow: bool,
    pub restores: u32,
    /// When the Lease was free for us, which is where the gap begins.
    pub free_since: Instant,
    /// See [`Mark::ended_well`].
    pub ended_well: bool,
    /// The Lease was free for all, and not just our own again.
    pub follows_release: bool,
    /// Set once the work has stopped.
    pub ending: Option<Farewell>,
    acquired: Timestamp,
    renew_times: Stamps,
    /// The `renewTime` and the sending of each write that could still extend the term.
    attempts: Vec<(Timestamp, Instant)>,
}

impl Claim {
    /// The claim of `me` to the Lease in the state `base`.
    pub fn new(
        me: &Identity,
        serial: Serial,
        base: &Record,
        acquired: Timestamp,
        free_since: Instant,
    ) -> Self {
        let changes_holder = base.version.is_some() && base.holder() != Some(me);
        let transitions =
            if changes_holder { next_transitions(base.transitions()) } else { base.transitions() };
        let ended_well = matches!(base.tenure(), Tenure::Released(Some(mark)) if mark.ended_well);
        Self {
            serial,
            transitions,
            applied: None,
            slow: false,
            restores: 0,
            free_since,
            ended_well,
            follows_release: matches!(base.tenure(), Tenure::Released(_)),
            ending: None,
            acquired,
            renew_times: Stamps::default(),
            attempts: Vec::new(),
        }
    }

    /// The next write that holds the Lease, made on `base`.
    pub fn write(&mut self, step: &Step, base: Record, mark: Mark, settings: &MachineSettings) -> Record {
        let renewed = self.renew_times.next(step);
        self.attempts.retain(|(_, sent)| step.now.since(*sent) < settings.timings.validity());
        self.attempts.push((renewed.clone(), step.now));
        let spec = Spec {
            holder: Some(settings.identity.clone()),
            duration_seconds: Some(settings.timings.lease_seconds()),
            acquired: Some(self.acquired.clone()),
            renewed: Some(renewed),
            transitions: Some(self.transitions),
        };
        let unchanged = base.mark.as_ref().and_then(Annotation::content) == Some(&mark);
        let mark = if unchanged { base.mark.clone() } else { Some(Annotation::new(mark)) };
        Record { spec, mark, ..base }
    }

    /// If `record`, which names us, shows a write that we did not know to be applied: when that was sent.
    pub fn confirm(&mut self, record: &Record) -> Option<Instant> {
        let other_term = record.current_mark().is_some_and(|mark| mark.term != self.serial);
        if other_term || record.spec.acquired.as_ref() != Some(&self.acquired) {
            return None;
        }
        let index =
            self.attempts.iter().position(|(renewed, _)| record.spec.renewed.as_ref() == Some(renewed))?;
        let (_, sent) = self.attempts.drain(..=index).next_back()?;
        self.applied = Some(sent);
        self.applied
    }
}

/// The count after a change of holder. It wraps before the point where client-go could not add one.
pub(super) fn next_transitions(transitions: i32) -> i32 {
    transitions.checked_add(1).filter(|next| *next < i32::MAX).unwrap_or(0)
}

impl MachineSettings {
    pub(super) fn mark(&self, term: Serial, transitions: i32, state: MarkState) -> Mark {
        Mark {
            holder: self.identity.clone(),
            term,
            transitions,
            state,
            duration_seconds: self.timings.lease_seconds(),
            retry_millis: self.timings.retry_period.as_millis().try_into().unwrap_or(u64::MAX),
            restores: 0,
            revision: self.revision.clone(),
            proof: self.proof.clone().filter(|_| state != MarkState::Released),
            crashes: 0,
            ended_well: false,
            starting: false,
            unrouted: false,
            slow: false,
            ending: None,
        }
    }
}
