//! The Lease of one shard. It is an ordinary election, held back by what the replica knows of the Lease `NAME`.

use super::{
    Machine, ability::Ability, plan::Intent, step::Step, steward::Course, succession::invites, view::Seen,
};
use crate::{Identity, Instant, Invitation, Reason, Record, StepDown, Tenure, Version, shards::Wish};

/// What a shard's machine is told about the set that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mandate {
    pub course: Course,
    pub covered_until: Instant,
    /// The shard is in the replica's own layout, so the replica has to show its rights on it.
    pub is_own: bool,
    /// The shard is in a layout that is closing, and the replica helps with that.
    pub sweeps: bool,
    /// The acquisition after which `NAME` was read, and found open.
    pub confirmed: Option<Version>,
    pub wish: Wish,
    /// One leader or another layout holds `NAME`, and leaves it only once this replica is ready.
    pub waives_trial: bool,
    pub is_reserve: bool,
}

impl Mandate {
    pub(super) fn obstacle(&self, step: &mut Step) -> Option<Reason> {
        match self.course {
            Course::Open(from) if step.reached(from) && self.covers(step) => None,
            Course::Open(_) | Course::Unknown => Some(Reason::Starting),
            Course::Closing(_) | Course::Vacated(_) => Some(Reason::LayoutChange),
            Course::Elsewhere => Some(Reason::OtherLayout),
        }
    }

    /// Whether an acquisition that was `sent` then may be older than the division, and its token with it.
    pub(super) fn outdates(&self, sent: Instant) -> bool {
        matches!(self.course, Course::Open(from) if sent < from)
    }

    pub(super) fn covers(&self, step: &Step) -> bool {
        step.now < self.covered_until
    }
}

impl Machine {
    pub(super) fn drive_mandate(&mut self, step: &mut Step) {
        match self.mandate.map(|mandate| mandate.course) {
            None | Some(Course::Unknown) => {}
            Some(Course::Open(_)) => self.begin_if_due(step),
            Some(Course::Closing(_)) => self.end_term(step, Reason::LayoutChange),
            Some(Course::Vacated(reason)) => self.end_term(step, reason),
            Some(Course::Elsewhere) => self.end_term(step, Reason::LeaseTaken),
        }
    }

    /// What a shard's standby writes while it does not take the Lease.
    pub(super) fn choose_for_shard(&self, step: &mut Step, mandate: Mandate) -> Option<Intent> {
        let is_unswept =
            matches!(mandate.course, Course::Closing(since) if !self.is_swept_since(step.now, since));
        let owes_proof =
            mandate.is_own && self.ability != Ability::Shown && !self.candidacy.is_shutting_down();
        if (mandate.sweeps && is_unswept) || (owes_proof && self.view.seen == Seen::Absent) {
            // A term of our own that is left to expire is waited out like any other.
            let free_at = self.holds.free_at(&self.settings.identity).max(self.holds.recorded_expiry());
            if step.reached(free_at) {
                return Some(Intent::Vacate);
            }
        }
        let is_invited =
            self.view.seen.record().is_some_and(|record| invites(record, &self.settings.identity));
        match self.standing_since {
            _ if owes_proof => Some(Intent::Rehearse),
            Some(_) if is_invited => Some(Intent::Offer),
            Some(_) if !mandate.is_reserve && self.asks_for_trial(step) => Some(Intent::AskForTrial),
            Some(_) if mandate.wish == Wish::Ask => Some(Intent::AskForShard),
            _ => None,
        }
    }

    /// Whether the Lease has been without a term at a later version than `closing`. Whoever acquires it after that
    /// finds the closing, and does not begin.
    pub(crate) fn is_swept_since(&self, now: Instant, closing: Version) -> bool {
        let is_released = |record: &Record| matches!(record.tenure(), Tenure::Released(Some(_)));
        let record = self.view.seen.record().filter(|record| record.version > Some(closing));
        record.is_some_and(is_released) && now >= self.holds.accounted_for_at()
    }

    /// A replica that the Lease shows to be dead, or on its way out.
    pub(crate) fn departed(&self, now: Instant) -> Option<&Identity> {
        const DEPARTURES: [Reason; 3] = [Reason::Shutdown, Reason::PreStop, Reason::CrashTakeover];
        let departed = match self.view.seen.record()?.tenure() {
            Tenure::Held(holder) if now >= self.holds.recorded_expiry() => holder,
            Tenure::Released(Some(mark)) => {
                let reason = &*mark.ending.as_ref()?.reason;
                DEPARTURES.iter().any(|departure| departure.as_str() == reason).then_some(&mark.holder)?
            }
            _ => return None,
        };
        Some(departed).filter(|departed| **departed != self.settings.identity)
    }

    /// The write that asks the holder to step down, and puts us next in line.
    pub(super) fn ask_for_shard(&self, base: Record) -> Option<Record> {
        let mark = base.current_mark().filter(|_| base.can_be_asked())?;
        let request = StepDown { holder: mark.holder.clone(), term: mark.term, trial: false };
        // One that polls would miss the usual head start, and ask again for ever.
        let invitation = (!self.watch.is_open()).then_some(Invitation::Accepted);
        Some(base.asked_by(self.settings.identity.clone(), request, invitation))
    }
}
