//! One candidate. `observe` takes in what the API server says, `plan` decides what to send, and `closing`
//! ends a term. The other modules are the parts of its state.

mod ability;
mod attempts;
mod candidacy;
mod claim;
mod closing;
mod container;
mod head_start;
mod holds;
mod mandate;
mod observe;
mod part;
mod phase;
mod plan;
mod probation;
mod roll;
mod step;
mod steward;
mod succession;
mod takeover;
mod term;
mod trial;
mod view;
mod wait_limit;
mod watch;

use std::sync::Arc;

use self::{
    ability::Ability,
    attempts::Attempts,
    candidacy::{Candidacy, LastTerm},
    claim::{Claim, Stamps},
    head_start::HeadStart,
    holds::Holds,
    phase::Phase,
    plan::Intent,
    probation::Probation,
    step::Step,
    steward::Steward,
    succession::Succession,
    takeover::Takeover,
    term::{Term, Win},
    trial::Findings,
    view::View,
    wait_limit::WaitLimit,
    watch::Watch,
};
pub use self::{
    head_start::LONGEST_HEAD_START,
    probation::{Standing, Trial},
};
pub(crate) use self::{
    mandate::Mandate,
    part::Exit,
    step::doubled,
    steward::{Course, ShardNews},
};
use crate::{
    Action, ForceCause, Identity, Input, Instant, Now, Proof, Reason, Record, RequestId, Serial, Timings,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Candidate,
    /// It never stands, and only releases for holders at its site whose containers are gone.
    Witness,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MachineSettings {
    pub role: Role,
    /// No other machine may have the same.
    pub identity: Identity,
    /// They must be valid.
    pub timings: Timings,
    pub revision: Option<Arc<str>>,
    /// With it, this candidate can be proved dead, and can prove others dead.
    pub proof: Option<Proof>,
    /// Whether each term is starting until [`Input::Healthy`].
    pub reports_health: bool,
    /// With it, the candidate is ready only once its revision has led and been healthy.
    pub trial: Option<Trial>,
    /// Whether each term is unrouted until [`Input::Routed`].
    pub reports_route: bool,
    /// It is a job, which waits its turn, and does not step down for a trial.
    pub once: bool,
    /// For jitter.
    pub seed: u64,
}

impl MachineSettings {
    pub fn new(identity: Identity, timings: Timings, seed: u64) -> Self {
        Self {
            role: Role::Candidate,
            identity,
            timings,
            revision: None,
            proof: None,
            reports_health: false,
            trial: None,
            reports_route: false,
            once: false,
            seed,
        }
    }
}

/// One candidate. It does not stand until it is told [`Input::Ready`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    settings: Arc<MachineSettings>,
    phase: Phase,
    /// Why it is in that phase, as of the last turn.
    reason: Reason,
    wake: Option<Instant>,
    last_id: RequestId,

    view: View,
    /// A write has shown that the view is stale.
    view_in_doubt: bool,
    holds: Holds,
    watch: Watch,
    reads: Attempts<()>,
    last_read: Instant,
    writes: Attempts<Intent>,
    last_intent: Option<Intent>,
    wants_write: bool,

    ability: Ability,
    candidacy: Candidacy,
    succession: Succession,
    head_start: HeadStart,
    takeover: Takeover,
    wait_limit: WaitLimit,
    probation: Option<Probation>,
    findings: Findings,
    /// Only for the Lease `NAME` of a sharded replica.
    steward: Option<Box<Steward>>,
    /// Only for the Lease of a shard.
    mandate: Option<Mandate>,
    pub(crate) exit: Exit,

    serial: Serial,
    /// They keep two terms in a row apart for client-go, even on a wall clock that stands still.
    acquire_times: Stamps,
    /// What the Lease may show of us. It comes before a term, and can outlast it.
    claim: Option<Claim>,
    win: Option<Win>,
    /// Acquisitions sent on this view that may have been applied, or may still be.
    unsettled_acquires: u32,
    /// Since when nothing of our own has kept us from taking the Lease.
    standing_since: Option<Instant>,

    /// A hook was skipped, or a last term was lost, so there is no release until another term has begun.
    left_to_expire: bool,
}

/// The machine's state, for people and probes.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    pub reason: Reason,
    pub record: Option<&'a Record>,
    /// When the Lease can be taken if nobody renews it.
    pub free_at: Instant,
    /// When the process will be ended if the work is still there.
    pub abort_at: Option<Instant>,
    /// When the work will be forced, during a graceful drain in which nothing has gone wrong.
    pub finish_by: Option<Instant>,
    pub shutting_down: bool,
    /// Whether it has ever shown that it can read and write the Lease.
    pub can_elect: bool,
    /// `None` if its revision needs no trial.
    pub standing: Option<&'a Standing>,
}

impl Machine {
    pub fn new(settings: MachineSettings) -> Self {
        let (role, probation) = (settings.role, settings.trial.clone().map(Probation::new));
        let once = settings.once;
        Self {
            settings: Arc::new(settings),
            phase: Phase::Standing,
            reason: Reason::Starting,
            wake: Some(Instant::default()),
            last_id: RequestId::default(),
            view: View::default(),
            view_in_doubt: false,
            holds: Holds::default(),
            watch: Watch::new(),
            reads: Attempts::new(),
            last_read: Instant::default(),
            writes: Attempts::new(),
            last_intent: None,
            wants_write: false,
            ability: Ability::default(),
            candidacy: Candidacy::new(role),
            succession: Succession::new(once),
            head_start: HeadStart::default(),
            takeover: Takeover::default(),
            wait_limit: WaitLimit::default(),
            probation,
            findings: Findings::default(),
            steward: None,
            mandate: None,
            exit: Exit::default(),
            serial: Serial::default(),
            acquire_times: Stamps::default(),
            claim: None,
            win: None,
            unsettled_acquires: 0,
            standing_since: None,

            left_to_expire: false,
        }
    }

    /// Takes one input, and appends what has to be done to `actions`.
    pub fn handle(&mut self, now: Now, input: Input, actions: &mut Vec<Action>) {
        if self.phase == Phase::Finished {
            return;
        }
        let mut step = Step::new(now, self.settings.seed, self.last_id, actions);
        // The deadline comes first, so that a late reply cannot revive a term.
        self.enforce(&mut step);
        self.on_input(&mut step, input);
        step.wake = None;
        self.drive_mandate(&mut step);
        self.drive_trial(&mut step);
        self.enforce(&mut step);
        self.drive_wait_limit(&mut step);
        self.drive_closing(&mut step);
        if self.phase == Phase::Finished {
            (self.reason, self.wake) = (Reason::Stopped, None);
            return;
        }
        self.drive_writes(&mut step);
        self.drive_reads(&mut step);
        self.watch.drive(&mut step);
        (self.wake, self.last_id) = (step.wake, step.last_id);
    }

    /// When the machine needs a [`Input::Tick`], if no other input comes first.
    pub fn next_wake(&self) -> Option<Instant> {
        self.wake
    }

    pub fn settings(&self) -> &MachineSettings {
        &self.settings
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary {
            reason: self.reason,
            record: self.view.seen.record(),
            free_at: self.holds.free_at(&self.settings.identity),
            abort_at: self.phase.term().and_then(Term::abort_at),
            finish_by: self.phase.term().and_then(Term::finish_by),
            shutting_down: self.candidacy.is_shutting_down(),
            can_elect: self.ability == Ability::Shown,
            standing: self.probation.as_ref().map(|probation| &probation.standing),
        }
    }

    fn enforce(&mut self, step: &mut Step) {
        if let Phase::Working(term) = &mut self.phase {
            term.enforce(step, &self.settings.timings);
        }
    }

    fn on_input(&mut self, step: &mut Step, input: Input) {
        match input {
            Input::Tick => {}
            Input::Reply(id, reply) => self.on_reply(step, id, reply),
            Input::Watch(id, event) => self.on_watch(step, id, event),
            Input::HeldBack(id) => self.on_held_back(step, id),
            Input::Ready(ready) => self.candidacy.ready = ready,
            Input::ShowAbility => self.ability.question(),
            Input::Healthy => {
                if let Phase::Working(term) = &mut self.phase {
                    term.healthy_since.get_or_insert(step.now);
                }
            }
            Input::Diagnosis(text) => self.on_diagnosis(text),
            Input::Routed(is_routed) => {
                if let Phase::Working(term) = &mut self.phase {
                    term.is_routed = is_routed;
                    term.first_routed = term.first_routed.or(is_routed.then_some(step.now));
                }
            }
            Input::End(reason) => {
                if reason == Reason::PreStop {
                    self.candidacy.on_prestop(step.now);
                }
                self.end_term(step, reason);
            }
            Input::Terminate(reason) => {
                self.candidacy.terminating = true;
                self.end_term(step, reason);
            }
            Input::LastTerm if self.phase.term().is_some() => self.candidacy.last_term = LastTerm::Running,
            Input::LastTerm => {}
            Input::GiveWay(span) => self.succession.give_way(step.now + span),
            Input::GiveUpAfter(span) => self.wait_limit.at = Some(step.now + span),
            Input::Force => match &mut self.phase {
                Phase::Working(term) => term.hurry(step.now),
                Phase::Releasing(closing) => closing.hurry(),
                _ => {}
            },
            Input::WorkStopped => self.on_work_stopped(step),
            Input::WorkAbandoned => {
                self.left_to_expire = true;
                if self.settings.proof.is_some() {
                    step.act(Action::DismissWitnesses);
                }
                self.on_work_stopped(step);
            }
            Input::Settled if self.phase == Phase::Settling => self.phase = Phase::Standing,
            Input::Settled => {}
            Input::ProcessDead(process) => self.takeover.on_dead(process),
            Input::Container(process, sighting) => {
                self.takeover.on_sighting(step, &process, sighting, self.settings.role)
            }
        }
    }

    fn end_term(&mut self, step: &mut Step, reason: Reason) {
        self.win = None;
        let (Phase::Working(term), timings) = (&mut self.phase, &self.settings.timings) else { return };
        match reason {
            // A caller that looked at the clock can find the deadline passed a moment before we do.
            Reason::DeadlinePassed | Reason::LeaseTaken => term.lose(step, reason, timings),
            Reason::WorkStalled => {
                term.stop(step, reason, timings);
                term.cut_short(step.now, timings.hook_budgets, ForceCause::Stalled);
            }
            _ => term.stop(step, reason, timings),
        }
    }
}
