//! A controller's part in one term: what the term owes, and what it knows of the cache.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    backlog::{Backlog, Lane},
    freshness::Freshness,
    intake::Intake,
    object::{Key, Kind, ObjectVersion},
    pace::Pace,
    posts::ShiftId,
    requeues::Requeues,
    runner::WarmSettings,
};
use crate::term::{TermPhase, TermState};

/// Each needs a connection of its own. The first pass leaves half of them to changes.
const MOST_READS: usize = 8;

/// Nothing in here reaches another term.
pub(super) struct Shift<K: Kind> {
    pub id: ShiftId,
    pub term: Arc<TermState>,
    pub backlog: Backlog<Key<K>>,
    pub requeues: Requeues<K>,
    /// How many of its reads are under way.
    pub reads: usize,
    pub freshness: Freshness<Key<K>>,
    pub last_reading: Option<ObjectVersion>,
    pub pace: Pace,
    /// An optional controller has said that its cache is behind.
    pub warned: bool,
}

/// What a shift has for a free worker.
pub(super) enum Offer<K: Kind> {
    /// `is_paced` if the object uses up a turn of a first pass that is spread out.
    Object {
        key: Key<K>,
        lane: Lane,
        is_paced: bool,
    },
    /// Its first pass has the next turn at this time.
    Later(Instant),
    Nothing,
}

impl WarmSettings {
    /// From this phase of a term on, no reconcile begins.
    pub fn last_phase(&self) -> TermPhase {
        // The drain can be that of other work, so having none of its own does not end this controller's part.
        if self.while_draining { TermPhase::Closed } else { TermPhase::Draining }
    }
}

impl<K: Kind> Shift<K> {
    pub fn new(
        id: ShiftId,
        term: Arc<TermState>,
        backlog: Backlog<Key<K>>,
        requeues: Requeues<K>,
        objects: usize,
        settings: &WarmSettings,
    ) -> Self {
        Self {
            id,
            backlog,
            requeues,
            reads: 0,
            freshness: if settings.source.is_some() { Freshness::new() } else { Freshness::CaughtUp },
            last_reading: None,
            pace: Pace::new(settings.first_pass, objects, &term),
            warned: false,
            term,
        }
    }

    /// `all_reads` are those under way for any shift.
    pub fn offer(
        &mut self,
        pass_has_room: bool,
        all_reads: usize,
        settings: &WarmSettings,
        intake: &Intake<K>,
    ) -> Offer<K> {
        let all_reads = if matches!(self.freshness, Freshness::CaughtUp) { 0 } else { all_reads };
        // The first read goes alone: it can make all others needless, and they would delay it.
        if self.backlog.is_idle()
            || all_reads >= MOST_READS
            || (self.reads > 0 && self.freshness.awaits_horizon())
        {
            return Offer::Nothing;
        }
        let is_ending = self.term.ending().is_some();
        if is_ending && (!settings.while_draining || self.term.phase() >= settings.last_phase()) {
            return Offer::Nothing;
        }
        // The successor makes a pass of its own.
        let has_room = pass_has_room && all_reads < MOST_READS / 2 && !is_ending;
        let is_paced = has_room && !settings.first_pass.is_zero() && self.pass_is_paced(intake);
        let next_turn = self.pace.next_turn().filter(|_| is_paced);
        match self.backlog.take(has_room && next_turn.is_none()) {
            Some((key, lane)) => Offer::Object { key, lane, is_paced: is_paced && lane == Lane::Pass },
            None => next_turn.map_or(Offer::Nothing, Offer::Later),
        }
    }

    /// Whether there is a next object in the pass, which the last leader has had its chance at.
    fn pass_is_paced(&self, intake: &Intake<K>) -> bool {
        self.backlog.first_in_pass().is_some_and(|key| match intake.roster.changed_at(key) {
            Some(seen) => !self.pace.is_unattended(seen),
            None => !intake.store.get(key).is_some_and(|copy| self.pace.looks_unattended(copy.meta())),
        })
    }
}
