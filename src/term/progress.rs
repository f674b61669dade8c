//! How far a term has come. Its phase follows from a few facts, which change under one lock.

use std::time::Duration;

use crate::{
    Reason,
    proto::{Instant, Outcome, admission::Admission},
};

/// A term goes through these in order, and may skip any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TermPhase {
    /// The hooks before the work run.
    #[default]
    Preparing,
    /// The work runs, and has yet to say that it is healthy.
    Starting,
    Working,
    /// The work has been asked to stop, and some of it is still inside.
    Draining,
    /// The work is gone for good, and the hooks before the release run.
    Drained,
    /// Nothing runs. The machine releases the Lease, or gives up on that.
    Releasing,
    /// The machine is done with the term, and the hooks after the release run.
    Closed,
    Settled,
}

/// Which hooks at the end of the term have yet to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum HooksLeft {
    #[default]
    All,
    AfterRelease,
    None,
}

/// Why the machine has no more to do for a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Closure {
    Outcome(Outcome),
    ElectorDied,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The furthest that it came before it was asked to stop: at most `Working`.
    pub(super) reached: TermPhase,
    /// Why and when it was asked to stop.
    pub(super) ending: Option<(Reason, Instant)>,
    pub(super) admission: Admission,
    pub(super) hooks_left: HooksLeft,
    pub closure: Option<Closure>,
    pub lost: bool,
    pub forced: bool,
    /// Whether the work wants a Service's traffic, once it has said so.
    pub ready: Option<bool>,
    /// When the process will be ended if the term has not been given up.
    pub(super) abort_at: Option<Instant>,

    /// The latest that the term has been valid until.
    pub(super) deadline: Instant,
    /// It has ended before its deadline, or somebody can have seen that pass.
    pub(super) invalidated: bool,
    /// From the request to stop to the end of the work.
    pub drain: Duration,
    /// Until then a write whose outcome is unknown may yet be applied.
    pub(super) doubt_until: Instant,
    pub(super) abandoned: bool,
    /// No term may follow it in this election.
    pub last: bool,
}

impl Progress {
    pub fn phase(&self) -> TermPhase {
        match self.hooks_left {
            _ if self.ending.is_none() => self.reached,
            _ if !self.admission.is_empty() => TermPhase::Draining,
            HooksLeft::All => TermPhase::Drained,
            _ if self.closure.is_none() => TermPhase::Releasing,
            HooksLeft::AfterRelease => TermPhase::Closed,
            HooksLeft::None => TermPhase::Settled,
        }
    }

    /// Whether the hooks before the work have succeeded. It stays so while the term ends.
    pub fn has_opened(&self) -> bool {
        self.reached > TermPhase::Preparing
    }

    /// Whether its start has ended well. It stays so while the term ends.
    pub fn has_worked(&self) -> bool {
        self.reached == TermPhase::Working
    }

    pub fn is_released(&self) -> bool {
        self.closure == Some(Closure::Outcome(Outcome::Released))
    }

    pub(super) fn is_valid(&self, now: Instant) -> bool {
        !self.invalidated && now < self.deadline
    }

    pub(super) fn stop(&mut self, reason: Reason, now: Instant) {
        // Work that wakes on the request must not find a lost term still valid.
        self.invalidated |= matches!(reason, Reason::DeadlinePassed | Reason::LeaseTaken);
        self.ending.get_or_insert((reason, now));
        self.admission.stop(reason);
    }

    /// All that anybody waits for. A change of anything else wakes nobody.
    pub(super) fn awaited(&self) -> impl PartialEq + use<> {
        (self.phase(), self.reached, self.lost, self.forced, self.ready, self.abort_at)
    }
}
