//! A term's validity, and the ever firmer ways in which its work is stopped.

use std::time::Duration;

use super::step::Step;
use crate::{Action, ForceCause, Instant, Reason, Timings, Version, admission::is_graceful};

/// What work that has been forced gets to unwind, where the Lease is not what presses.
const UNWIND: Duration = Duration::from_secs(1);
const LAST_WORDS: Duration = Duration::from_millis(200);
/// When somebody else may be working already, a long lease is no reason for a long stop.
const WINDOW_WHEN_TAKEN: Duration = Duration::from_secs(2);

/// When the work is forced, when the process is told to end, and when it has to be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Ladder {
    force: Instant,
    abort: Instant,
    gone: Instant,
    cause: ForceCause,
    climbing: bool,
}

impl Ladder {
    fn from_force(force: Instant, hooks: Duration, cause: ForceCause) -> Self {
        let abort = force + hooks + UNWIND;
        Self { force, abort, gone: abort + LAST_WORDS, cause, climbing: false }
    }

    fn within(start: Instant, window: Duration, cause: ForceCause) -> Self {
        let abort = start + (window - (window / 10).min(LAST_WORDS));
        Self { force: start + (window - window / 4), abort, gone: start + window, cause, climbing: false }
    }

    fn forces(&mut self, step: &mut Step) -> bool {
        if !self.climbing && step.now >= self.gone {
            // We slept through all of it. Ending the process now would undo nothing, so the work may unwind.
            *self = Self::from_force(step.now, Duration::ZERO, self.cause);
        }
        self.climbing = step.reached(self.force);
        self.climbing
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Pressure {
    None,
    Forced,
    Aborted,
}

/// An acquisition that has been applied. A shard's waits before its term begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Win {
    pub token: Version,
    pub sent: Instant,
    /// Where the gap begins.
    pub free_since: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub began: Instant,
    pub valid_until: Instant,
    /// When the work said that it serves, if it is work that says so.
    pub healthy_since: Option<Instant>,
    /// Whether its Service reaches it, and when it first did.
    pub is_routed: bool,
    pub first_routed: Option<Instant>,
    /// Why and when the work was first asked to stop.
    pub ending: Option<(Reason, Instant)>,
    /// A second signal has come.
    pub hurried: bool,
    /// It has been given a reason to stop that is not graceful, first or later.
    disturbed: bool,
    by_drain_timeout: Option<Ladder>,
    /// Set once the term is lost.
    by_lease: Option<Ladder>,
    pressure: Pressure,
}

impl Term {
    pub fn new(began: Instant, valid_until: Instant) -> Self {
        Self {
            began,
            valid_until,
            healthy_since: None,
            is_routed: false,
            first_routed: None,
            ending: None,
            hurried: false,
            disturbed: false,
            by_drain_timeout: None,
            by_lease: None,
            pressure: Pressure::None,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.by_lease.is_some()
    }

    /// Whether the work finished, or was asked to stop and did.
    pub fn ends_well(&self) -> bool {
        let meant =
            self.ending.is_none_or(|(reason, _)| reason == Reason::WorkFinished || is_graceful(reason));
        meant && !self.is_lost() && self.pressure == Pressure::None
    }

    /// When the process will be ended if the work is still there.
    pub fn abort_at(&self) -> Option<Instant> {
        self.next_abort().map(|ladder| ladder.abort)
    }

    pub fn finish_by(&self) -> Option<Instant> {
        self.by_drain_timeout.filter(|_| !self.disturbed).map(|ladder| ladder.force)
    }

    pub fn stop(&mut self, step: &mut Step, reason: Reason, timings: &Timings) {
        self.disturbed |= !is_graceful(reason);
        if self.ending.is_none() {
            self.ending = Some((reason, step.now));
            let force = step.now + (timings.drain_timeout - timings.hook_budgets);
            self.by_drain_timeout =
                Some(Ladder::from_force(force, timings.hook_budgets, ForceCause::DrainTimeout));
            step.act(Action::Stop(reason));
        }
    }

    pub fn lose(&mut self, step: &mut Step, reason: Reason, timings: &Timings) {
        if self.is_lost() {
            return;
        }
        self.stop(step, reason, timings);
        let window = timings.stop_window();
        let (window, cause) = match reason {
            Reason::LeaseTaken => (window.min(WINDOW_WHEN_TAKEN), ForceCause::LeaseTaken),
            _ => (window, ForceCause::LeaseRunningOut),
        };
        self.valid_until = self.valid_until.min(step.now);
        self.by_lease = Some(Ladder::within(self.valid_until, window, cause));
        step.act(Action::Lost(reason));
    }

    pub fn hurry(&mut self, now: Instant) {
        self.hurried = true;
        self.cut_short(now, Duration::ZERO, ForceCause::SecondSignal);
    }

    /// Forces the work now, and leaves `hooks` for what follows it.
    pub fn cut_short(&mut self, now: Instant, hooks: Duration, cause: ForceCause) {
        let sooner = Ladder::from_force(now, hooks, cause);
        if let Some(ladder) = &mut self.by_drain_timeout {
            if now < ladder.force {
                (ladder.force, ladder.cause) = (now, cause);
            }
            ladder.abort = ladder.abort.min(sooner.abort);
            ladder.gone = ladder.gone.min(sooner.gone);
        }
    }

    pub fn enforce(&mut self, step: &mut Step, timings: &Timings) {
        if !self.is_lost() && step.reached(self.valid_until) {
            self.lose(step, Reason::DeadlinePassed, timings);
        }
        let ladders = self.by_drain_timeout.iter_mut().chain(&mut self.by_lease);
        let forcing = ladders.filter_map(|ladder| ladder.forces(step).then_some(*ladder));
        if let Some(first) = forcing.min_by_key(|ladder| ladder.force)
            && self.pressure < Pressure::Forced
        {
            self.pressure = Pressure::Forced;
            step.act(Action::Force(first.cause));
        }
        if let Some(ladder) = self.next_abort()
            && self.pressure == Pressure::Forced
            && step.reached(ladder.abort)
        {
            self.pressure = Pressure::Aborted;
            let by = self.by_lease.map_or(ladder.gone, |lease| lease.gone.min(ladder.gone));
            step.act(Action::Abort { by });
        }
    }

    fn next_abort(&self) -> Option<Ladder> {
        self.by_drain_timeout.into_iter().chain(self.by_lease).min_by_key(|ladder| ladder.abort)
    }
}
