//! A revision that has yet to prove itself. A cold standby can do that only by leading, so it asks for the lead.

use std::{sync::Arc, time::Duration};

use super::step::{Step, doubled};
use crate::{
    Attempt, FailedTrial, Identity, Instant, Invitation, MarkState, Reason, Record, RevisionState, Serial,
    StepDown,
};

/// Each trial interrupts the revision that works. The pause before the next doubles with each failure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);
const PAUSE_AFTER_INTERRUPTION: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
/// These say nothing against the program. They still count, since a kubelet's probe may be what stopped it.
const INTERRUPTIONS: [Reason; 6] = [
    Reason::Shutdown,
    Reason::PreStop,
    Reason::DeadlinePassed,
    Reason::LeaseDeleted,
    Reason::LeaseCleared,
    Reason::NotReady,
];
/// For a pod that has asked, and then lost the race for the Lease. It doubles too.
const PAUSE_BETWEEN_REQUESTS: Duration = Duration::from_secs(5);
/// After so many, the holders count as unable to hand over. One can be chance.
const MOST_VAIN_REQUESTS: usize = 2;
/// A revision that mends the fault has to wait for the trial under way.
const MOST_STRETCH: u32 = 4;

/// What a candidate whose revision has to prove itself is set up with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trial {
    pub revision: Arc<str>,
    /// A term on trial is stopped as stalled unless it hears [`Input::Healthy`](crate::Input::Healthy) this soon.
    pub limit: Duration,
    /// A healthy term has to last this long, since a program can pass a check and then exit.
    pub least: Duration,
}

/// Where a candidate's revision stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    Untried,
    /// A pod of it leads, this one or another.
    OnTrial,
    Failed(FailedTrial),
    /// The holder cannot be asked, so the trial comes only when it has gone.
    Waived,
    Proven,
}

impl Standing {
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Waived | Self::Proven)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Probation {
    pub trial: Trial,
    pub standing: Standing,
    /// The revision's last attempt, and when we first saw it so. It outlasts a Lease that is deleted.
    last: Option<(Attempt, Instant)>,
    /// The failed attempt after which the next trial was waived.
    waived_after: Option<Attempt>,
    /// The last term that we have asked to end.
    asked: Option<(Identity, Serial)>,
    /// Since the last attempt, ours or another pod's. A restore can bring one back, which then counts once.
    vain_requests: Vec<StepDown>,
    requests: u32,
    next_request: Instant,
}

impl Probation {
    pub fn new(trial: Trial) -> Self {
        let next_request = Instant::default();
        Self {
            trial,
            standing: Standing::Untried,
            last: None,
            waived_after: None,
            asked: None,
            vain_requests: Vec::new(),
            requests: 0,
            next_request,
        }
    }

    pub fn is_proven(&self) -> bool {
        self.standing == Standing::Proven
    }

    /// Lets the revision be ready without the trial that is due. Returns whether the standing has changed.
    pub fn waive(&mut self, step: &mut Step) -> bool {
        let is_due =
            matches!(self.standing, Standing::Untried | Standing::Failed(_)) && !self.gives_way(step);
        if is_due {
            (self.standing, self.waived_after) = (Standing::Waived, self.last_attempt().cloned());
        }
        is_due
    }

    pub fn last_attempt(&self) -> Option<&Attempt> {
        self.last.as_ref().map(|(attempt, _)| attempt)
    }

    /// With nobody to fall back on, a program that is only slow gets longer with each trial, or it would never serve.
    pub fn limit(&self, record: Option<&Record>, follows_release: bool) -> Duration {
        let is_alone = follows_release
            && self.asked.is_none()
            && record.is_none_or(|record| record.next_in_line().is_none());
        let earlier =
            self.last_attempt().filter(|_| is_alone).map_or(0, |last| last.number.saturating_sub(1));
        doubled(self.trial.limit, earlier, self.trial.limit.saturating_mul(MOST_STRETCH))
    }

    /// Returns whether the standing has changed.
    pub fn on_record(&mut self, now: Instant, before: Option<&Record>, record: &Record) -> bool {
        let vain =
            before.filter(|before| was_asked_in_vain(before, record)).and_then(Record::standing_request);
        if let Some(request) = vain.filter(|request| !self.vain_requests.contains(request)) {
            self.vain_requests.truncate(MOST_VAIN_REQUESTS - 1);
            self.vain_requests.push(request.clone());
        }
        let state = record.known_revisions().and_then(|known| known.state_of(&self.trial.revision));
        if let Some(RevisionState::Tried(attempt)) = state
            && self.last_attempt() != Some(attempt)
        {
            (self.last, self.vain_requests) = (Some((attempt.clone(), now)), Vec::new());
        }
        let standing = match self.last_attempt() {
            _ if self.is_proven() || state == Some(&RevisionState::Proven) => Standing::Proven,
            Some(attempt) if !attempt.is_under_way(record) && self.waived_after.as_ref() != Some(attempt) => {
                Standing::Failed(FailedTrial {
                    revision: self.trial.revision.clone(),
                    attempt: attempt.clone(),
                })
            }
            _ if self.standing == Standing::Waived => Standing::Waived,
            Some(_) => Standing::OnTrial,
            None if before.is_some_and(|before| self.stays_on(before, record)) => Standing::Waived,
            None => Standing::Untried,
        };
        std::mem::replace(&mut self.standing, standing) != self.standing
    }

    /// Whether a holder that will not step down has renewed. A silent one is waited out instead, and then tried.
    fn stays_on(&self, before: &Record, after: &Record) -> bool {
        let is_deaf = |record: &Record| {
            let has_ignored = record.standing_request().is_some()
                && record.current_mark().is_some_and(|mark| mark.state == MarkState::Leading);
            record.holder().is_some() && (has_ignored || self.askable_term(record).is_none())
        };
        before.spec.acquired == after.spec.acquired
            && before.holder() == after.holder()
            && before.spec.renewed != after.spec.renewed
            && is_deaf(before)
            && is_deaf(after)
    }

    /// A holder that shows our revision, and is in no trial, is warm or of an earlier release.
    fn askable_term(&self, record: &Record) -> Option<(Identity, Serial)> {
        let mark = record.holder().and(record.current_mark())?;
        (self.vain_requests.len() < MOST_VAIN_REQUESTS
            && mark.revision.as_ref() != Some(&self.trial.revision))
        .then(|| (mark.holder.clone(), mark.term))
    }

    /// The pause is on our own clock, so a restart makes it longer and never shorter.
    pub fn gives_way(&self, step: &mut Step) -> bool {
        let Some((attempt, seen)) = self.last.as_ref().filter(|_| !self.is_proven()) else { return false };
        let interrupted = INTERRUPTIONS.iter().any(|reason| reason.as_str() == attempt.reason());
        let first = if interrupted { PAUSE_AFTER_INTERRUPTION } else { PAUSE_AFTER_FAILURE };
        !step.reached(*seen + doubled(first, attempt.number.saturating_sub(1), LONGEST_PAUSE))
    }

    /// Whether to ask the holder of `record`, which is somebody else, for the lead now.
    pub fn asks(&self, step: &mut Step, record: &Record) -> bool {
        let Some(term) = self.askable_term(record) else { return false };
        let mut attempts = record.known_revisions().into_iter().flat_map(|known| known.attempts());
        let on_trial = attempts.any(|(_, attempt)| attempt.is_under_way(record));
        let promised = record.standing_request().is_some() && record.has_chosen_successor();
        !on_trial && !promised && (self.asked == Some(term) || step.reached(self.next_request))
    }

    /// The two writes of `step-down --to` in one, since the pod that is to lead needs no invitation.
    pub fn request(&mut self, now: Instant, me: Identity, base: Record) -> Option<Record> {
        let (holder, term) = self.askable_term(&base)?;
        let asked = Some((holder.clone(), term));
        if std::mem::replace(&mut self.asked, asked) != self.asked {
            self.next_request = now + doubled(PAUSE_BETWEEN_REQUESTS, self.requests, PAUSE_AFTER_FAILURE);
            self.requests = self.requests.saturating_add(1);
        }
        let request = base.standing_request().cloned().unwrap_or(StepDown { holder, term, trial: true });
        Some(base.asked_by(me, request, Some(Invitation::Accepted)))
    }
}

/// Whether a term that was asked for a trial has ended without a release, and somebody else than the asker leads.
fn was_asked_in_vain(before: &Record, after: &Record) -> bool {
    let asked = before.standing_request().filter(|request| request.trial);
    asked.zip(after.holder().and(after.current_mark())).is_some_and(|(asked, mark)| {
        (&mark.holder, mark.term) != (&asked.holder, asked.term)
            && Some(&mark.holder) != before.next_in_line()
            && !mark.ended_well
    })
}
