//! What to send next. It follows from the state alone, so no failure can make the machine forget a duty.

use std::time::Duration;

use super::{
    Machine,
    ability::{self, Ability},
    candidacy::HEALTHY_TERM,
    claim::Claim,
    phase::Phase,
    step::Step,
    takeover::provable,
    view::Seen,
};
use crate::{Annotation, Connection, Instant, Mark, MarkState, Reason, Record, Request, shards::Wish};

/// Below the idle timeouts of the API server, of kube's pool and of the usual load balancers.
const KEEP_WARM: Duration = Duration::from_secs(40);
/// A drain that lasts this long is shown on the Lease. A shorter one is not worth a write.
const SHOW_DRAIN_AFTER: Duration = Duration::from_millis(300);
/// The end of a start is shown this much later, so that the write is not in the way of the work's first ones.
const SHOW_HEALTH_AFTER: Duration = Duration::from_millis(50);
/// How often a pod without a watch looks for the release that it has asked for. That is well within its head start.
const POLL_FOR_RELEASE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Intent {
    Acquire,
    /// Also writes back a Lease that was cleared or deleted.
    Renew,
    Release,
    ReleaseForDead,
    Offer,
    /// Takes our entry as the next in line off the Lease.
    Withdraw,
    /// Asks the holder to step down to us, so that our revision can prove itself.
    AskForTrial,
    /// Finds out whether we may write.
    Rehearse,
    /// Renews a division, with our entry among its members as it should be.
    Beat,
    Close,
    /// Releases a division that is closed.
    Reunite,
    /// Releases a shard that we could take, to show that it has no term.
    Vacate,
    AskForShard,
}

impl Machine {
    pub(super) fn drive_writes(&mut self, step: &mut Step) {
        self.writes.expire(step, &self.settings.timings);
        let (reason, intent) = self.choose(step);
        (self.reason, self.wants_write) = (reason, intent.is_some());
        let Some(intent) = intent else { return };
        let timings = self.settings.timings;
        let hint = matches!(intent, Intent::Offer | Intent::Withdraw | Intent::AskForShard);
        // The two would be made on one version, and race each other.
        if (self.last_intent, intent) == (Some(Intent::Release), Intent::Acquire)
            && self.writes.is_awaited(step, &timings)
        {
            return;
        }
        if self.last_intent.replace(intent) != Some(intent) {
            self.writes.start_over();
        }
        if let Some(connection) = self.writes.turn(step, &timings, self.limit())
            // A hint is not worth a second attempt beside a slow one.
            && !(hint && connection == Connection::New)
            && let Some(record) = self.compose(step, intent)
        {
            self.writes.send(step, intent, Request::write(record), connection);
            step.reached(step.now + timings.patience());
        }
        if !hint && self.phase.term().is_none() {
            self.reason = self.writes.trouble().unwrap_or(reason);
        }
    }

    pub(super) fn drive_reads(&mut self, step: &mut Step) {
        let timings = self.settings.timings;
        self.reads.expire(step, &timings);
        if !self.read_due().is_some_and(|at| step.reached(at)) {
            return;
        }
        if let Some(connection) = self.reads.turn(step, &timings, self.limit()) {
            self.reads.send(step, (), Request::Get, connection);
            step.reached(step.now + timings.patience());
        }
        use Reason::{HeldByOther, HolderMayBeWorking, OtherLayout, Starting};
        if matches!(self.reason, Starting | HeldByOther | HolderMayBeWorking | OtherLayout) {
            self.reason = self.reads.trouble().unwrap_or(self.reason);
        }
    }

    /// Whether the Lease names us, or may come to, although we do no work.
    pub(super) fn owes_release(&self, step: &mut Step) -> bool {
        if self.left_to_expire {
            false
        } else if self.view.seen.names(&self.settings.identity) {
            // A late create can name us while somebody whom it displaced still works.
            step.reached(self.holds.accounted_for_at())
        } else {
            // A Lease that was cleared or deleted is ours to release only while nobody else can have had it.
            let valid_until = self.claim.as_ref().and_then(|claim| claim.applied);
            let valid_until = valid_until.map(|sent| sent + self.settings.timings.validity());
            self.unsettled_acquires > 0 || valid_until.is_some_and(|until| !step.reached(until))
        }
    }

    /// The time by which requests have to succeed.
    fn limit(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Working(term) if !term.is_lost() => Some(term.valid_until),
            Phase::Releasing(closing) => Some(closing.until(&self.settings.timings)),
            _ => None,
        }
    }

    fn read_due(&self) -> Option<Instant> {
        if self.view.seen == Seen::Nothing || self.view_in_doubt {
            return Some(Instant::default());
        }
        if self.steward.as_ref().is_some_and(|steward| steward.wants_read()) {
            return Some(Instant::default());
        }
        if self.limit().is_some() {
            // Our writes tell us all that a read could.
            return None;
        }
        let overdue = self.holds.overdue_at(self.last_read);
        let period = match self.watch.is_open() {
            // The Lease `NAME` keeps the connections of all shards warm.
            true if self.mandate.is_some() => return overdue,
            true => KEEP_WARM,
            false if self.awaits_its_release() => self.settings.timings.retry_period.min(POLL_FOR_RELEASE),
            false => self.settings.timings.retry_period,
        };
        let routine = self.last_read + period;
        Some(overdue.map_or(routine, |overdue| overdue.min(routine)))
    }

    /// Whether it has asked for the Lease, for a trial or as a shard.
    fn awaits_its_release(&self) -> bool {
        (self.mandate.is_some()
            || self.probation.as_ref().is_some_and(|probation| !probation.standing.is_ready()))
            && self.view.seen.record().and_then(Record::next_in_line) == Some(&self.settings.identity)
    }

    fn gives_way(&self, step: &mut Step) -> bool {
        self.succession.gives_way(step)
            || self.probation.as_ref().is_some_and(|probation| probation.gives_way(step))
    }

    /// What keeps the candidate from standing, if anything.
    pub(super) fn obstacle(&mut self, step: &mut Step) -> Option<Reason> {
        self.candidacy.obstacle(step).or_else(|| self.mandate?.obstacle(step))
    }

    fn choose(&mut self, step: &mut Step) -> (Reason, Option<Intent>) {
        let obstacle = self.obstacle(step);
        let stands = obstacle.is_none() && self.phase == Phase::Standing;
        self.standing_since = stands.then(|| self.standing_since.unwrap_or(step.now));
        let obstacle = match &self.phase {
            Phase::Working(term) => {
                let reason = if term.ending.is_some() { Reason::Draining } else { Reason::Leading };
                let is_covered = self.mandate.is_none_or(|mandate| mandate.covers(step));
                let due = !term.is_lost() && is_covered && step.reached(self.renewal_due());
                return (reason, due.then_some(Intent::Renew));
            }
            Phase::Releasing(_) => return (Reason::Releasing, Some(Intent::Release)),
            Phase::Settling if !self.candidacy.is_shutting_down() => Some(Reason::NotReady),
            _ => obstacle,
        };
        if self.view.seen == Seen::Nothing {
            return (obstacle.unwrap_or(Reason::Starting), None);
        }
        if self.win.is_some() {
            return (Reason::Acquiring, None);
        }
        if let Some((reason, intent)) = self.choose_as_steward(step) {
            return (obstacle.unwrap_or(reason), intent);
        }
        let Some(reason) = obstacle.or_else(|| self.wait(step)) else {
            return (Reason::Acquiring, Some(Intent::Acquire));
        };
        let intent = if self.owes_release(step) {
            Some(Intent::Release)
        } else if self.takeover.is_due(step, self.view.seen.record(), &self.settings) {
            Some(Intent::ReleaseForDead)
        } else if let Some(mandate) = self.mandate {
            self.choose_for_shard(step, mandate)
        } else if obstacle.is_none() {
            let waits_long = matches!(reason, Reason::HeldByOther | Reason::HolderMayBeWorking);
            self.hint(step)
                .or((waits_long && self.ability == Ability::InQuestion).then_some(Intent::Rehearse))
        } else {
            None
        };
        (reason, intent)
    }

    /// Why the Lease cannot be taken yet, if it cannot.
    fn wait(&self, step: &mut Step) -> Option<Reason> {
        let (me, record) = (&self.settings.identity, self.view.seen.record());
        let free_at = self.holds.free_at(me);
        if !step.reached(free_at) {
            let held = record.and_then(Record::holder).is_some_and(|holder| holder != me);
            return Some(if held { Reason::HeldByOther } else { Reason::HolderMayBeWorking });
        }
        let next = record.filter(|record| record.holder() != Some(me)).and_then(Record::next_in_line);
        let chosen = record.is_some_and(Record::has_chosen_successor);
        let head_start = next
            .filter(|next| *next != me)
            .map(|_| self.head_start.length(step.now, self.settings.seed, chosen));
        let our_turn = match self.mandate.map(|mandate| mandate.wish) {
            None => free_at + head_start.unwrap_or_default(),
            Some(wish) if wish == Wish::Take || next == Some(me) || self.view.seen.names(me) => free_at,
            Some(_) => {
                let head_start = self.head_start.length(step.now, self.settings.seed, chosen);
                self.standing_since.map_or(free_at, |since| since.max(free_at)) + head_start
            }
        };
        // At an expiry the others' turn comes by their clocks, which may be slower than ours.
        let timings = &self.settings.timings;
        let drift = record.and_then(Record::holder).map_or(Duration::ZERO, |_| timings.greatest_drift());
        let is_reserve =
            self.mandate.is_some_and(|mandate| mandate.wish == Wish::GiveWay) && next != Some(me);
        if (is_reserve || self.gives_way(step))
            && !step.reached(our_turn + drift + timings.turn_of_all_others())
        {
            return Some(Reason::StandingAside);
        }
        (!step.reached(our_turn)).then_some(Reason::SuccessorFirst)
    }

    fn hint(&mut self, step: &mut Step) -> Option<Intent> {
        let alive = self.holds.overdue_at(Instant::default()).is_some_and(|overdue| step.now < overdue);
        // A standby that polls would only waste its head start.
        let willing = alive && !self.watch.is_forbidden();
        // A container that has just crashed must not push a healthy standby out of line.
        let willing = willing && provable(self.view.seen.record(), self.settings.proof.as_ref()).is_none();
        // One that may give up would leave its entry behind.
        let willing = willing && self.wait_limit.at.is_none();
        let held_by_one_of_ours =
            |record: &&Record| record.holder().is_some() && record.current_mark().is_some();
        let term = self.view.seen.record().filter(held_by_one_of_ours).filter(|_| willing);
        if self.gives_way(step) {
            return term
                .filter(|term| term.next_in_line() == Some(&self.settings.identity) && !term.is_slow())
                .map(|_| Intent::Withdraw);
        }
        // It does not stand in line meanwhile, where it would be in the way of the revision that works.
        if self.probation.as_ref().is_some_and(|probation| !probation.is_proven())
            && !self.awaits_other_layout()
        {
            return self.asks_for_trial(step).then_some(Intent::AskForTrial);
        }
        let repeats = term.is_some_and(|record| self.repeats_offer(step, record));
        (self.succession.is_due(step, term, &self.settings.identity) || repeats).then_some(Intent::Offer)
    }

    pub(super) fn asks_for_trial(&self, step: &mut Step) -> bool {
        let unproven = self.probation.as_ref().filter(|probation| !probation.is_proven());
        let others =
            self.view.seen.record().filter(|record| record.holder() != Some(&self.settings.identity));
        unproven
            .zip(others)
            .is_some_and(|(probation, record)| !self.gives_way(step) && probation.asks(step, record))
    }

    fn renewal_due(&self) -> Instant {
        let applied = self.claim.as_ref().and_then(|claim| claim.applied);
        let Some(applied) = applied.filter(|_| self.view.seen.names(&self.settings.identity)) else {
            return Instant::default();
        };
        let routine = applied + self.settings.timings.retry_period;
        match self.phase.term().map(|term| (term.ending, term.healthy_since.max(term.first_routed))) {
            Some((Some((_, since)), _)) if applied < since => routine.min(since + SHOW_DRAIN_AFTER),
            Some((None, Some(since))) if applied <= since => routine.min(since + SHOW_HEALTH_AFTER),
            _ => routine,
        }
    }

    fn compose(&mut self, step: &Step, intent: Intent) -> Option<Record> {
        let base = self.view.seen.record().cloned().unwrap_or_default();
        let me = self.settings.identity.clone();
        match intent {
            Intent::Acquire if self.steward.is_some() => {
                self.unsettled_acquires = self.unsettled_acquires.saturating_add(1);
                self.divide(step, intent, base)
            }
            Intent::Beat | Intent::Close => self.divide(step, intent, base),
            Intent::Reunite => self.reunite(step, base),
            Intent::Vacate => {
                // A write that changes nothing would get no new version.
                self.serial.0 += 1;
                self.compose(step, Intent::Release)
            }
            Intent::AskForShard => self.ask_for_shard(base),
            Intent::Acquire => {
                if self.claim.as_ref().is_none_or(|claim| claim.applied.is_some()) {
                    self.serial.0 += 1;
                    let free_at = self.holds.free_at(&me).max(self.holds.recorded_expiry());
                    let free_since = free_at.max(self.standing_since.unwrap_or(step.now));
                    self.claim =
                        Some(Claim::new(&me, self.serial, &base, self.acquire_times.next(step), free_since));
                }
                self.unsettled_acquires = self.unsettled_acquires.saturating_add(1);
                self.hold(step, Record { successor: None, step_down: None, ..base })
            }
            Intent::Renew => self.hold(step, base),
            Intent::Release => {
                // This goes on the same version as an acquisition in flight, so at most one is applied.
                self.claim.take_if(|claim| claim.applied.is_none());
                let transitions =
                    self.claim.as_ref().map_or(0, |claim| claim.transitions).max(base.transitions());
                let ended_well = self.claim.as_ref().is_some_and(|claim| claim.ended_well);
                let ending = self.claim.as_ref().and_then(|claim| claim.ending.clone());
                let mark = Mark {
                    ended_well,
                    ending,
                    ..self.settings.mark(self.serial, transitions, MarkState::Released)
                };
                Some(self.with_revisions(base, None).released(step.wall, Some(mark)))
            }
            Intent::Withdraw => Some(Record { successor: None, ..base }),
            Intent::AskForTrial => self.probation.as_mut()?.request(step.now, me, base),
            Intent::Rehearse => Some(ability::rehearsal()),
            Intent::ReleaseForDead => Some(self.takeover.write(step, &base)),
            Intent::Offer => {
                let layout = self.steward.as_ref().map(|steward| steward.layout.clone());
                Some(Record {
                    successor: Some(Annotation::new(self.succession.offer(me, layout, &base))),
                    ..base
                })
            }
        }
    }

    fn hold(&mut self, step: &Step, base: Record) -> Option<Record> {
        let base = self.with_revisions(base, Some(self.claim.as_ref()?.serial));
        let claim = self.claim.as_mut()?;
        let term = self.phase.term();
        if term.is_some_and(|term| step.now.since(term.began) >= HEALTHY_TERM) {
            self.takeover.crashes = 0;
        }
        let draining = term.is_some_and(|term| term.ending.is_some());
        let state = if draining { MarkState::Draining } else { MarkState::Leading };
        let mark = self.settings.mark(claim.serial, claim.transitions, state);
        let mark = Mark {
            restores: claim.restores,
            slow: claim.slow,
            crashes: self.takeover.crashes,
            ended_well: claim.ended_well,
            starting: self.settings.reports_health && term.is_none_or(|term| term.healthy_since.is_none()),
            unrouted: self.settings.reports_route && term.is_none_or(|term| !term.is_routed),
            ..mark
        };
        Some(claim.write(step, base, mark, &self.settings))
    }
}
