//! Whether the candidate wants the Lease at all.

use std::time::Duration;

use super::{
    Role,
    step::{Step, doubled},
};
use crate::{Instant, Notice, Reason, Timings};

const OUT_AFTER_PRESTOP: Duration = Duration::from_secs(300);
const HEAD_START_FOR_OTHERS: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A term that lasted this long wipes the slate.
pub const HEALTHY_TERM: Duration = Duration::from_secs(60);

/// How long a candidate stays out after so many failed terms in a row.
pub fn failure_backoff(failures: u32) -> Duration {
    failures.checked_sub(1).map_or(Duration::ZERO, |times| doubled(FIRST_BACKOFF, times, LONGEST_BACKOFF))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Candidacy {
    role: Role,
    pub ready: bool,
    pub terminating: bool,
    pub failures: u32,
    prestop_until: Option<Instant>,
    backoff_until: Instant,
    /// It ends early once somebody else leads.
    aside_until: Instant,
}

impl Candidacy {
    pub fn new(role: Role, failures: u32, backoff_until: Instant) -> Self {
        Self { role, failures, backoff_until, ..Self::default() }
    }

    /// What keeps the candidate from standing, if anything.
    pub fn obstacle(&mut self, step: &mut Step) -> Option<Reason> {
        if self.terminating {
            return Some(Reason::Shutdown);
        }
        if self.role == Role::Witness {
            return Some(Reason::Witnessing);
        }
        if self.prestop_until.take_if(|until| step.reached(*until)).is_some() {
            step.notice(Notice::PreStopExpired);
        }
        if self.prestop_until.is_some() {
            Some(Reason::PreStop)
        } else if !self.ready {
            Some(Reason::NotReady)
        } else if !step.reached(self.backoff_until) {
            Some(Reason::BackingOff)
        } else if !step.reached(self.aside_until) {
            Some(Reason::StandingAside)
        } else {
            None
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.terminating || self.prestop_until.is_some()
    }

    pub fn on_prestop(&mut self, now: Instant) {
        self.prestop_until = Some(now + OUT_AFTER_PRESTOP);
    }

    pub fn on_other_leader(&mut self) {
        self.aside_until = Instant::default();
    }

    pub fn stand_aside(&mut self, until: Instant) {
        self.aside_until = until;
    }

    pub fn back_off(&mut self, until: Instant) {
        self.backoff_until = self.backoff_until.max(until);
    }

    /// `slowness` lengthens the head start that the others get.
    pub fn on_term_closed(
        &mut self,
        now: Instant,
        reason: Reason,
        lasted: Duration,
        timings: &Timings,
        slowness: Duration,
    ) {
        if lasted >= HEALTHY_TERM {
            self.failures = 0;
        }
        match reason {
            Reason::WorkFailed | Reason::WorkStalled => {
                self.failures = self.failures.saturating_add(1);
                self.back_off(now + failure_backoff(self.failures));
            }
            Reason::StepDown => self.stand_aside(now + timings.turn_of_all_others() + slowness),
            Reason::LeaseDeleted | Reason::LeaseCleared => {
                self.stand_aside(now + HEAD_START_FOR_OTHERS + slowness)
            }
            _ => {}
        }
    }
}
