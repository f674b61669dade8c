//! A term on trial, and what each holder writes about revisions.

use std::sync::Arc;

use super::{Machine, phase::Phase, probation::Standing, step::Step, view::Seen};
use crate::{
    Annotation, Attempt, FailedTrial, Instant, Notice, Reason, Record, RevisionState, Revisions, Serial,
    Tenure, TrialFailure,
};

/// What our own terms have shown of the program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Findings {
    /// One was healthy while on trial.
    passed: bool,
    /// What is wrong with the present term's work, as far as is known.
    diagnosis: Option<Arc<str>>,
    /// How our last term ended.
    failure: Option<(Serial, TrialFailure)>,
}

impl Findings {
    pub fn on_term_ended(&mut self, term: Serial, reason: Reason) {
        self.failure = Some((term, TrialFailure::new(reason.as_str(), self.diagnosis.take().as_deref())));
    }
}

impl Machine {
    /// When the present term began, if it is on trial and not ending.
    fn on_trial_since(&self) -> Option<Instant> {
        let unproven = self.probation.as_ref().is_some_and(|probation| !probation.is_proven());
        let term = self.phase.term().filter(|term| term.ending.is_none())?;
        (unproven && !self.findings.passed).then_some(term.began)
    }

    /// The news that the work has ended can overtake the reason why. How work takes a request to stop is no reason.
    pub(super) fn on_diagnosis(&mut self, text: Arc<str>) {
        let ending = self.phase.term().and_then(|term| term.ending);
        if self.on_trial_since().is_some()
            || matches!(ending, Some((Reason::WorkFailed | Reason::WorkFinished, _)))
        {
            self.findings.diagnosis = Some(text);
        }
    }

    /// Whether another layout has the work. That leaves only once this replica is ready, and cannot be asked.
    pub(super) fn awaits_other_layout(&self) -> bool {
        let is_divided = || self.view.seen.record().and_then(Record::division).is_some();
        self.mandate.map_or_else(is_divided, |mandate| mandate.waives_trial)
    }

    pub(super) fn drive_trial(&mut self, step: &mut Step) {
        if self.view.seen != Seen::Nothing
            && self.awaits_other_layout()
            && self.probation.as_mut().is_some_and(|probation| probation.waive(step))
        {
            step.notice(Notice::Standing(Standing::Waived));
        }
        if let Some(((since, probation), term)) =
            self.on_trial_since().zip(self.probation.as_ref()).zip(self.phase.term())
        {
            let is_routed = !self.settings.reports_route || term.first_routed.is_some();
            let follows_release = self.claim.as_ref().is_some_and(|claim| claim.follows_release);
            let limit = probation.limit(self.view.seen.record(), follows_release);
            if term.healthy_since.is_some() && is_routed {
                self.findings.passed = step.reached(since + probation.trial.least);
            } else if step.reached(since + limit) {
                let unrouted = term.healthy_since.map(|_| "its Service does not reach it".into());
                let cause = unrouted
                    .or(self.findings.diagnosis.take())
                    .map(|cause| format!(" ({cause})"))
                    .unwrap_or_default();
                self.findings.diagnosis = Some(format!("not healthy within {limit:?}{cause}").into());
                self.end_term(step, Reason::WorkStalled);
            }
        }
        // We may have stepped down for that trial, and missed all of it.
        if self.phase == Phase::Standing && self.view.seen.record().is_some_and(shows_a_failed_trial) {
            self.candidacy.on_other_leader();
        }
    }

    pub(super) fn observe_revisions(&mut self, step: &mut Step, before: Option<&Record>, record: &Record) {
        if let Some(probation) = &mut self.probation
            && (probation.on_record(step.now, before, record) || before.is_none())
        {
            step.notice(Notice::Standing(probation.standing.clone()));
        }
        // Whoever has written a failure down reports it, so that it is reported once.
        let Some(before) = before.and_then(Record::known_revisions) else { return };
        if record.current_mark().is_none_or(|mark| mark.holder != self.settings.identity) {
            return;
        }
        for (revision, attempt) in record.known_revisions().into_iter().flat_map(Revisions::attempts) {
            let open = RevisionState::Tried(Attempt { failure: None, ..attempt.clone() });
            if attempt.failure.is_some() && before.state_of(revision) == Some(&open) {
                step.notice(Notice::TrialFailed(FailedTrial {
                    revision: revision.clone(),
                    attempt: attempt.clone(),
                }));
            }
        }
    }

    /// `base`, with the revisions as they are after a write of ours. That holds the Lease for `term`, or releases it.
    pub(super) fn with_revisions(&self, base: Record, term: Option<Serial>) -> Record {
        let (me, mut known) = (&self.settings.identity, base.known_revisions().cloned().unwrap_or_default());
        for revision in &mut known.revisions {
            if let RevisionState::Tried(attempt) = &mut revision.state
                && attempt.failure.is_none()
                && (&attempt.holder, Some(attempt.term)) != (me, term)
            {
                attempt.failure = Some(self.failure_of(attempt, &base));
            }
        }
        if let Some(probation) = &self.probation {
            let name = &probation.trial.revision;
            if probation.is_proven() || self.findings.passed {
                known.enter(name, RevisionState::Proven);
            } else if let Some(term) = term {
                let number = probation.last_attempt().map_or(1, |last| {
                    match (&last.holder, last.term) == (me, term) {
                        true => last.number,
                        false => last.number.saturating_add(1),
                    }
                });
                let label = self.settings.revision.clone().filter(|label| label != name);
                let attempt = Attempt { holder: me.clone(), term, number, label, failure: None };
                known.enter(name, RevisionState::Tried(attempt));
            }
        }
        if known.revisions.is_empty() || base.known_revisions() == Some(&known) {
            return base;
        }
        Record { revisions: Some(Annotation::new(known)), ..base }
    }

    fn failure_of(&self, attempt: &Attempt, base: &Record) -> TrialFailure {
        if attempt.holder == self.settings.identity {
            let ended = self.findings.failure.as_ref().filter(|(term, _)| *term == attempt.term);
            let never_began =
                || TrialFailure::new(Reason::NotReady.as_str(), Some("the program was not started"));
            return ended.map_or_else(never_began, |(_, failure)| failure.clone());
        }
        let ending = base
            .current_mark()
            .filter(|mark| mark.holder == attempt.holder)
            .and_then(|mark| mark.ending.as_ref());
        TrialFailure::new(ending.map_or(TrialFailure::UNFINISHED, |ending| &ending.reason), None)
    }
}

/// Whether `record` is the release with which a trial has ended.
fn shows_a_failed_trial(record: &Record) -> bool {
    let (Tenure::Released(Some(mark)), Some(known)) = (record.tenure(), record.known_revisions()) else {
        return false;
    };
    known.attempts().any(|(_, attempt)| attempt.holder == mark.holder && attempt.term == mark.term)
}
