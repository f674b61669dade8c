//! The checks. They know the scenario and the facts, and nothing of how the machine decides.

mod bounds;
mod conduct;
mod ledger;
mod limits;
mod marks;
mod overlaps;
mod sight;
mod trials;
mod writes;

use std::{fmt, time::Duration};

use self::{conduct::Conduct, ledger::Ledger, overlaps::Overlaps, trials::Trials};
pub use self::{
    ledger::TermLog,
    limits::{Excuse, Limit},
    marks::{Branch, Branches},
};
use kube_handover_proto::{Action, Reason};

use crate::{
    fact::{Fact, Observer, Pid},
    scenario::{Act, Found, Incident, Kind, Scenario, secs},
};

/// A promise that a history can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    OneWorker,
    /// Two workers overlap no longer than their excuse allows.
    OverlapEndsInTime,
    ReleaseFollowsWork,
    NoEarlyTakeover,
    TokensGrow,
    EndedStaysEnded,
    /// A term is valid no longer than the renew deadline from the sending of an applied write.
    DeadlineFromSending,
    WorkStopsInTime,
    OnlyTheWillingLead,
    ActionsInOrder,
    WritesAreWellFormed,
    /// A term is written as starting exactly until its work has said that it serves.
    StartingIsTrue,
    NoLossWithoutCause,
    BoundedRequests,
    LeaderAfterHealing,
    /// A pod is ready only once its revision has passed, unless it has met a holder that cannot be asked.
    ReadyOnlyOnProof,
    ProofIsFinal,
    TrialEndsInTime,
    /// No pod asks a holder that is on trial or of its own revision, or asks soon after a failure.
    TrialsAreRare,
    /// After the healing, each pod becomes ready, or its revision has failed a trial.
    RolloutEnds,
    /// A shard's work is gone three forced stops after the last renewal of its division.
    WorkIsCovered,
    OnlyTheAbleDivide,
    ExitsInTime,
    EvenShares,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub at: Duration,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} is broken at {:.3?}: {}", self.rule, self.at, self.detail)
    }
}

/// A broken rule, and how.
type Verdict = Result<(), (Rule, String)>;

macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(($crate::check::Rule::$rule, format!($($detail)+)));
        }
    };
}
use require;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub violation: Option<Violation>,
    pub excuses: Vec<Excuse>,
    pub branches: Branches,
    pub terms: Vec<TermLog>,
    pub lasted: Duration,
}

impl Report {
    /// The documented limits that the history ran into.
    pub fn limits(&self) -> Vec<Limit> {
        let used = |limit: &Limit| self.excuses.iter().any(|excuse| excuse.limit == *limit);
        Limit::ALL.iter().copied().filter(used).collect()
    }
}

pub struct Judge {
    ledger: Ledger,
    conduct: Vec<Conduct>,
    overlaps: Overlaps,
    trials: Trials,
    report: Report,
    /// By when a leader has to be steady.
    due: Duration,
    /// Renewals since the healing, by an undisturbed leader.
    steady: Option<(Pid, u32)>,
    healed: bool,
    /// What was left to wait for when the leader was due.
    delay: Duration,
}

impl Judge {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            ledger: Ledger::new(),
            conduct: Vec::new(),
            overlaps: Overlaps::default(),
            trials: Trials::default(),
            report: Report::default(),
            due: scenario.healed_at() + time_to_recover(scenario) + time_for_trials(scenario),
            steady: None,
            healed: false,
            delay: Duration::ZERO,
        }
    }

    pub fn has_seen_enough(&self, now: Duration) -> bool {
        self.report.violation.is_some() || now > self.due + self.delay || self.is_settled()
    }

    pub fn finish(mut self, now: Duration) -> Report {
        // client-go cannot take every record that we can, so the promise needs one of ours.
        let somebody_stands = self
            .ledger
            .processes
            .iter()
            .filter(|process| !process.node.keeps_exiting())
            .any(|process| process.alive && process.is_ours() && process.node.witness_of.is_none());
        if self.report.violation.is_none() && somebody_stands && !self.is_settled() {
            let (rule, detail) = match self.trials.awaited(&self.ledger).filter(|_| self.is_steady()) {
                Some(pid) => (Rule::RolloutEnds, format!("{} is not ready", self.ledger.processes[pid].name)),
                None => (Rule::LeaderAfterHealing, "no steady leader".to_owned()),
            };
            self.report.violation = Some(Violation { rule, at: now, detail });
        }
        Report { terms: self.ledger.terms, lasted: now, ..self.report }
    }

    fn is_settled(&self) -> bool {
        self.is_steady() && self.trials.awaited(&self.ledger).is_none()
    }

    fn is_steady(&self) -> bool {
        self.steady.is_some_and(|(_, renewals)| renewals >= 2) && self.ledger.workers().count() == 1
    }

    fn judge(&mut self, now: Duration, fact: Fact) -> Verdict {
        self.report.branches.observe(&self.ledger, fact);
        let excuses = &mut self.report.excuses;
        self.overlaps.on_time(&self.ledger, now, excuses)?;
        writes::check(&self.ledger, now, fact, excuses)?;
        self.ledger.enter(now, fact);
        self.trials.check(&self.ledger, now, fact)?;
        match fact {
            Fact::Healed => self.healed = true,
            Fact::Stored { .. } if now <= self.due => self.delay = self.trials.delay(&self.ledger),
            Fact::Started { .. } => self.conduct.push(Conduct::new()),
            Fact::Did(_, Action::Begin { .. }) => self.overlaps.on_begin(&self.ledger, excuses)?,
            Fact::Did(pid, Action::Extend { .. }) if self.healed && self.ledger.is_leading(pid) => {
                let earlier = self.steady.filter(|(leader, _)| *leader == pid);
                self.steady = Some((pid, earlier.map_or(1, |(_, renewals)| renewals + 1)));
            }
            Fact::Did(_, Action::Stop(_) | Action::Lost(_)) | Fact::WorkGone(_) => self.steady = None,
            _ => {}
        }
        match fact {
            Fact::Told { pid, .. } | Fact::Did(pid, _) | Fact::Rested(pid, _) | Fact::WorkGone(pid)
                if self.ledger.processes[pid].is_ours() =>
            {
                self.conduct[pid].check(&self.ledger, pid, now, fact, excuses)
            }
            _ => Ok(()),
        }
    }
}

impl Observer for Judge {
    fn observe(&mut self, now: Duration, fact: Fact) {
        if self.report.violation.is_none()
            && let Err((rule, detail)) = self.judge(now, fact)
        {
            self.report.violation = Some(Violation { rule, at: now, detail });
        }
    }
}

/// For each pod that has a revision, a trial and a recovery from it. A pod that has lost races for the Lease pauses
/// for about as long as those have taken.
fn time_for_trials(scenario: &Scenario) -> Duration {
    let revisions = scenario.nodes.iter().filter_map(|node| node.revision);
    let trials: Duration = revisions.map(|revision| revision.start_timeout + time_to_recover(scenario)).sum();
    if trials.is_zero() { trials } else { trials + scenario.healed_at() }
}

/// A drain, a restart, a request that has to time out, one lease to wait out, and three renewals.
fn time_to_recover(scenario: &Scenario) -> Duration {
    let longest = |span: fn(&crate::scenario::Node) -> Duration| scenario.nodes.iter().map(span).max();
    let found = match scenario.found {
        Found::Stranger { duration_seconds, .. } => secs(duration_seconds.unsigned_abs().into()),
        _ => Duration::ZERO,
    };
    let lease = longest(|node| node.timings.lease_duration).unwrap_or_default().max(found);
    let rest = longest(|node| {
        let timings = node.timings;
        let stopping =
            if node.kind == Kind::Ours { timings.drain_timeout } else { timings.renew_deadline * 2 };
        stopping + node.restart.unwrap_or_default() + timings.retry_period * 3
    });
    let failed = |(_, act): &&(Duration, Act)| {
        matches!(act, Act::To(_, Incident::End(Reason::WorkFailed | Reason::WorkStalled)))
    };
    let backoff = secs(1 << scenario.script.iter().filter(failed).count().min(6));
    lease + rest.unwrap_or_default() + backoff + secs(12)
}
