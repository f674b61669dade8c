//! From the end of the work to the end of the term, and to the end of the election.

use std::time::Duration;

use super::{Exit, Machine, candidacy::LastTerm, phase::Phase, step::Step};
use crate::{
    Action, Farewell, Instant, Notice, Outcome, Reason, Record, TIME_TO_RELEASE, Tenure, Timings,
    timings::time_to_release,
};

/// A release that somebody is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Closing {
    began: Instant,
    /// When the release left our own queue, as far as is known. The server's time for it counts from then.
    sent: Instant,
    /// A second signal has come, which leaves the release no more than its default time.
    hurried: bool,
    /// `None` if a standby is taking back an acquisition.
    term: Option<Ended>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Ended {
    reason: Reason,
    lasted: Duration,
    taken: bool,
    /// After a last term the process has to exit before the Lease expires, with a release or without.
    give_up_at: Option<Instant>,
}

impl Closing {
    fn new(now: Instant, term: Option<Ended>) -> Self {
        Self { began: now, sent: now, hurried: false, term }
    }

    pub fn until(&self, timings: &Timings) -> Instant {
        let timeout = timings.release_timeout.min(if self.hurried { TIME_TO_RELEASE } else { Duration::MAX });
        let until =
            self.began + time_to_release(timeout, self.sent.since(self.began), timings.lease_duration);
        self.term.and_then(|ended| ended.give_up_at).map_or(until, |at| at.min(until))
    }

    pub fn postpone(&mut self, now: Instant) {
        self.sent = now;
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }
}

impl Machine {
    pub(super) fn on_work_stopped(&mut self, step: &mut Step) {
        let Phase::Working(term) = &self.phase else { return };
        // A long start that never ends must not pass for a healthy term, which would reset the backoff.
        let serving = if self.settings.reports_health { term.healthy_since } else { Some(term.began) };
        let is_last = self.candidacy.last_term == LastTerm::Running;
        let ended = Ended {
            give_up_at: is_last.then(|| term.valid_until + self.settings.timings.stop_window()),
            reason: term.ending.map_or(Reason::WorkFinished, |(reason, _)| reason),
            lasted: serving.map_or(Duration::ZERO, |since| step.now.since(since)),
            taken: self.claim.is_none(),
        };
        if self.probation.is_some() {
            self.findings.on_term_ended(self.serial, ended.reason);
        }
        if let Some(claim) = &mut self.claim {
            claim.ended_well = term.ends_well();
            let drain = term.ending.map(|(_, since)| step.now.since(since));
            claim.ending = Some(Farewell::new(ended.reason, drain));
        }
        if term.is_lost() && is_last {
            // The process has until the expiry to exit. To try a release would use that time up, or cut it short.
            self.left_to_expire = true;
            self.close(step, ended, Outcome::Lost);
        } else if term.is_lost() && !self.candidacy.is_shutting_down() {
            // Nobody waits for this: if the Lease still names us, a later write releases it or begins a new term.
            self.close(step, ended, Outcome::Lost);
        } else {
            self.phase =
                Phase::Releasing(Closing { hurried: term.hurried, ..Closing::new(step.now, Some(ended)) });
        }
    }

    pub(super) fn drive_closing(&mut self, step: &mut Step) {
        self.candidacy.retire_if_due(step, None);
        let finishes = self.exit != Exit::Held;
        if self.candidacy.terminating
            && finishes
            && matches!(self.phase, Phase::Standing | Phase::Settling)
            && !self.takeover.delays_the_exit(step, self.view.seen.record(), &self.settings)
        {
            self.phase = Phase::Releasing(Closing::new(step.now, None));
        }
        let Phase::Releasing(closing) = &self.phase else { return };
        let owed = self.owes_release(step);
        if self.exit != Exit::Now && owed && !step.reached(closing.until(&self.settings.timings)) {
            return;
        }
        match closing.term {
            Some(ended) => self.close(step, ended, self.outcome(ended)),
            None if owed => step.notice(Notice::AcquisitionInDoubt),
            None => {}
        }
        if self.candidacy.terminating && finishes {
            self.phase = Phase::Finished;
            self.watch.replace(step);
            // One of these may be an acquisition. Otherwise to hang up would only close connections that others share.
            if owed {
                self.writes.hang_up(step);
            }
            step.act(Action::Finished);
        }
    }

    fn outcome(&self, ended: Ended) -> Outcome {
        match self.view.seen.record().map(Record::tenure) {
            _ if ended.taken => Outcome::Lost,
            Some(Tenure::Held(holder)) if *holder == self.settings.identity => Outcome::LeftToExpire,
            _ if self.claim.is_some() => Outcome::LeftToExpire,
            _ => Outcome::Released,
        }
    }

    fn close(&mut self, step: &mut Step, ended: Ended, outcome: Outcome) {
        let (timings, slowness) = (&self.settings.timings, self.head_start.extension(step.now));
        self.candidacy.on_term_closed(step.now, ended.reason, ended.lasted, timings, slowness);
        self.candidacy.retire_if_due(step, Some(outcome));
        self.phase = Phase::Settling;
        step.act(Action::Closed(outcome));
    }
}
