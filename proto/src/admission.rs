//! What is inside a term, and what may still enter once it has been asked to stop.
//!
//! The work that is inside at that moment is the drain. The Lease is held for as long as that runs, so a quick job, a
//! *latecomer*, may begin beside it. Latecomers are no part of the drain, and so cannot keep each other admitted.

use std::time::Duration;

use crate::{Instant, Reason};

/// The last latecomer holds up the release with nothing else running, so this bounds the stall that is left.
pub const LONGEST_LATECOMER: Duration = Duration::from_millis(500);
/// A latecomer must be able to take twice as long as expected, and this much more, before the work is forced.
const MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrant {
    Work,
    Latecomer,
    /// What lives for as long as the other work does, and so is no part of the drain either.
    Background,
    /// A write in flight.
    Write,
}

/// It does not know whether the term is valid. Nothing may enter one that is not.
#[derive(Clone, Debug, Default)]
pub struct Admission {
    work: usize,
    latecomers: usize,
    background: usize,
    writes: usize,
    stopping: bool,
    /// Work can fail without the machine hearing of it, as in a shutdown.
    disturbed: bool,
    /// The machine's [`Summary::finish_by`](crate::Summary::finish_by).
    pub finish_by: Option<Instant>,
}

impl Admission {
    pub fn stop(&mut self, reason: Reason) {
        self.stopping = true;
        self.disturbed |= !is_graceful(reason);
    }

    /// A latecomer would miss something that it may rely on.
    pub fn refuse_latecomers(&mut self) {
        self.disturbed = true;
    }

    /// As what a job may enter. Only one that says how long it is `expected` to take can be a latecomer.
    pub fn for_job(&self, now: Instant, expected: Option<Duration>) -> Option<Entrant> {
        if !self.stopping {
            return Some(Entrant::Work);
        }
        let expected = expected.filter(|expected| *expected <= LONGEST_LATECOMER)?;
        let fits = now + expected * 2 + MARGIN <= self.finish_by?;
        (self.work != 0 && fits && !self.disturbed).then_some(Entrant::Latecomer)
    }

    /// In a drain only while a job runs: writes alone could keep each other admitted for ever.
    pub fn for_write(&self) -> Option<Entrant> {
        (!self.stopping || self.latecomers + self.work + self.background > 0).then_some(Entrant::Write)
    }

    pub fn enter(&mut self, entrant: Entrant) {
        *self.count(entrant) += 1;
    }

    pub fn leave(&mut self, entrant: Entrant) {
        *self.count(entrant) -= 1;
    }

    pub fn is_empty(&self) -> bool {
        self.work + self.latecomers + self.writes + self.background == 0
    }

    fn count(&mut self, entrant: Entrant) -> &mut usize {
        match entrant {
            Entrant::Work => &mut self.work,
            Entrant::Latecomer => &mut self.latecomers,
            Entrant::Background => &mut self.background,
            Entrant::Write => &mut self.writes,
        }
    }
}

/// Whether a term that stops for this reason is only making way, with nothing wrong with it or its Lease.
pub(crate) fn is_graceful(reason: Reason) -> bool {
    matches!(reason, Reason::Shutdown | Reason::PreStop | Reason::StepDown | Reason::LayoutChange)
}
