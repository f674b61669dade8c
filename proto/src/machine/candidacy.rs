//! Whether the candidate wants the Lease at all.

use std::time::Duration;

use super::{
    Role,
    step::{Step, doubled},
};
use crate::{Instant, Notice, Outcome, Reason, Timings};

const OUT_AFTER_PRESTOP: Duration = Duration::from_secs(300);
const HEAD_START_FOR_OTHERS: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A term that lasted this long wipes the slate.
pub(super) const HEALTHY_TERM: Duration = Duration::from_secs(60);

/// How long a candidate stays out after so many failed terms in a row.
fn failure_backoff(failures: u32) -> Duration {
    failures.checked_sub(1).map_or(Duration::ZERO, |times| doubled(FIRST_BACKOFF, times, LONGEST_BACKOFF))
}

/// How far the candidate has come with a term that no other may follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum LastTerm {
    #[default]
    NotBegun,
    Running,
    Over(Reason),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Candidacy {
    role: Role,
    pub ready: bool,
    pub terminating: bool,
    failures: u32,
    pub last_term: LastTerm,
    prestop_until: Option<Instant>,
    backoff_until: Instant,
    /// It ends early once somebody else leads.
    aside_until: Instant,
}

impl Candidacy {
    pub fn new(role: Role) -> Self {
        Self { role, ..Self::default() }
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

    /// Ends the election once the last term is over. An exit after preStop would only get the container restarted,
    /// so that waits for its SIGTERM, if the term has ended in a release.
    pub fn retire_if_due(&mut self, step: &mut Step, outcome: Option<Outcome>) {
        let LastTerm::Over(reason) = self.last_term else { return };
        let awaits_sigterm = self.prestop_until.is_some_and(|until| !step.reached(until));
        if !self.terminating && (!awaits_sigterm || outcome.is_some_and(|it| it != Outcome::Released)) {
            self.terminating = true;
            step.notice(Notice::LastTermOver(reason));
        }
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
        if self.last_term == LastTerm::Running {
            self.last_term = LastTerm::Over(reason);
        }
        match reason {
            Reason::WorkFailed | Reason::WorkStalled | Reason::CacheStale => {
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
