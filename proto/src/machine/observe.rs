//! What replies and watch events do to the machine.

use std::time::Duration;

use super::{
    Machine,
    attempts::Flight,
    phase::Phase,
    plan::Intent,
    step::Step,
    term::{Term, Win},
    view::Seen,
};
use crate::{
    Action, Failure, Instant, Notice, Reason, Record, Reply, RequestId, StepDown, Tenure, Verb, WatchEvent,
};

impl Machine {
    pub(super) fn on_reply(&mut self, step: &mut Step, id: RequestId, reply: Reply) {
        let timings = self.settings.timings;
        let on_this_view = self.view.precedes(id);
        if let (Some(steward), Reply::Found(_)) = (&mut self.steward, &reply)
            && (self.reads.is_in_flight(id) || self.writes.is_in_flight(id))
        {
            steward.answered = steward.answered.max(id);
        }
        let recovered = if let Some(flight) = self.reads.answered(id) {
            // The first read has had to connect, and perhaps to get credentials.
            if self.last_read != Instant::default() {
                self.measure(step, &flight);
            }
            match reply {
                Reply::Found(record) => {
                    self.steward.iter_mut().for_each(|steward| steward.on_read(flight.made, &record));
                    self.on_found(step, record, on_this_view)
                }
                Reply::NotFound if on_this_view => self.on_not_found(step),
                Reply::NotFound => {
                    self.view_in_doubt = true;
                    // It may be older than the view, but it is not older than the term.
                    if self.phase.term().is_some_and(|term| term.began <= flight.made) {
                        self.end_term(step, Reason::LeaseDeleted);
                    }
                }
                Reply::Conflict => {
                    return self.reads.failed(step, &flight, Failure::baseless_conflict(), &timings);
                }
                Reply::Failed(failure) => return self.reads.failed(step, &flight, failure, &timings),
            }
            if self.view.precedes(id) {
                let verb = if self.view.seen == Seen::Absent { Verb::Create } else { Verb::Update };
                self.writes.on_view_confirmed(step, verb);
            }
            self.last_read = step.now;
            self.reads.supersede();
            self.reads.succeeded(step, &flight, &timings)
        } else if let Some(flight) = self.writes.answered(id) {
            self.measure(step, &flight);
            // Any Role may create a shard's Lease. One that names its Leases may do nothing more with it.
            if self.mandate.is_none() || flight.verb == Verb::Update {
                self.ability.on_write(flight.verb, &reply);
            }
            match reply {
                Reply::Conflict if flight.purpose == Intent::Rehearse => {
                    self.writes.succeeded(step, &flight, &timings)
                }
                Reply::Found(record) => {
                    self.on_found(step, record, false);
                    // A write of ours changes the Lease. If the view stood still, it is ahead of the server.
                    if self.view.precedes(id) {
                        return self.on_conflict(step);
                    }
                    self.writes.succeeded(step, &flight, &timings)
                }
                Reply::NotFound | Reply::Conflict if on_this_view => return self.on_conflict(step),
                Reply::NotFound | Reply::Conflict => return,
                Reply::Failed(failure) => {
                    if flight.purpose == Intent::Acquire && on_this_view && !failure.leaves_doubt() {
                        self.unsettled_acquires = self.unsettled_acquires.saturating_sub(1);
                    }
                    if flight.purpose == Intent::Renew {
                        step.notice(Notice::RenewalFailed);
                    }
                    return self.writes.failed(step, &flight, failure, &timings);
                }
            }
        } else {
            return;
        };
        self.watch.on_other_success();
        if recovered {
            self.watch.hurry(step.now);
        }
    }

    pub(super) fn on_watch(&mut self, step: &mut Step, id: RequestId, event: WatchEvent) {
        if self.watch.id() != Some(id) {
            return;
        }
        let deleted = matches!(event, WatchEvent::Deleted(_));
        match event {
            WatchEvent::Opened => self.watch.on_open(),
            WatchEvent::Ended => self.watch.on_end(step, None),
            WatchEvent::Failed(failure) => self.watch.on_end(step, Some(failure)),
            WatchEvent::Changed(record) | WatchEvent::Deleted(record) => {
                self.watch.on_event(record.version.unwrap_or_default());
                if !self.view.is_older_than(&record) {
                    // A watch that was opened on this view is behind it: its cache lags, or etcd was restored.
                    self.view_in_doubt |= self.view.precedes(id) && self.view.seen.record() != Some(&record);
                    return;
                }
                if deleted { self.on_deletion(step, record) } else { self.on_record(step, record) }
            }
        }
    }

    /// That wait says nothing against the server. A term's validity still counts from when its write was made.
    pub(super) fn on_held_back(&mut self, step: &Step, id: RequestId) {
        self.watch.on_held_back(id, step.now);
        self.reads.on_held_back(id, step.now);
        if self.writes.on_held_back(id, step.now)
            && let Phase::Releasing(closing) = &mut self.phase
        {
            closing.postpone(step.now);
        }
    }

    fn measure<T>(&mut self, step: &Step, flight: &Flight<T>) {
        if let Some(latency) = flight.latency(step.now) {
            self.head_start.on_delay(step.now, latency);
        }
    }

    fn on_conflict(&mut self, step: &mut Step) {
        self.view_in_doubt = true;
        self.writes.conflicted(step, &self.settings.timings);
    }

    /// Only a read that was begun on this view is `authoritative`, and can move it back.
    fn on_found(&mut self, step: &mut Step, record: Record, authoritative: bool) {
        if self.view.is_older_than(&record) {
            self.watch.expect(record.version.unwrap_or_default(), step.now);
            self.on_record(step, record);
        } else if authoritative && self.view.seen.record() != Some(&record) {
            self.watch.replace(step);
            self.on_record(step, record);
        }
        self.view_in_doubt &= !authoritative;
    }

    fn on_not_found(&mut self, step: &mut Step) {
        self.view_in_doubt = false;
        if self.view.seen == Seen::Absent {
            return;
        }
        let before = self.move_view(step, Seen::Absent);
        if before != Seen::Nothing {
            self.watch.replace(step);
        }
        self.holds.on_not_found(&before, step.now, &self.settings.timings);
        self.on_absence(step);
    }

    fn on_deletion(&mut self, step: &mut Step, last: Record) {
        self.holds.on_record(&self.view.seen, &last, step.now, &self.settings.timings);
        if !self.is_untouched_by_others(&last) {
            self.on_displaced(step);
        }
        if let Some(steward) = &mut self.steward {
            steward.on_record(step.now, &self.view.seen, &last, &self.settings);
        }
        self.move_view(step, Seen::Present(last));
        let before = self.move_view(step, Seen::Absent);
        self.holds.on_deletion(&before, step.now, &self.settings.timings);
        self.on_absence(step);
    }

    fn on_absence(&mut self, step: &mut Step) {
        self.claim.take_if(|claim| claim.applied.is_none());
        self.on_vacated(step, Reason::LeaseDeleted);
    }

    fn on_record(&mut self, step: &mut Step, record: Record) {
        let before = self.move_view(step, Seen::Present(record.clone()));
        self.observe_revisions(step, before.record(), &record);
        let me = &self.settings.identity;
        self.holds.on_record(&before, &record, step.now, &self.settings.timings);
        self.wait_limit.on_record(&before, &record);
        if let Some(steward) = &mut self.steward {
            steward.on_record(step.now, &before, &record, &self.settings);
        }
        if let Some(seconds) = record.division().and_then(|division| division.member(me)?.reserve_seconds) {
            self.succession.give_way_only(step.now + Duration::from_secs(seconds.into()));
        }
        self.succession.on_record(step.now, before.record(), &record, me);
        self.head_start.on_record(step.now, before.record(), &record, self.watch.is_open());
        self.takeover.note_life(&before, &record, self.settings.proof.as_ref());
        if let Some(until) = self.takeover.on_record(step, &record, &mut self.head_start) {
            self.candidacy.stand_aside(until);
        }
        let held_by_us = record.holder().map(|holder| holder == me);
        if held_by_us == Some(false) {
            self.candidacy.on_other_leader();
            self.left_to_expire = false;
        }
        if !self.is_untouched_by_others(&record) {
            self.on_displaced(step);
        } else if held_by_us == Some(true) {
            if before.is_broken_by(&record) {
                self.end_term(step, Reason::LeaseDeleted);
            }
            self.on_named(step, &record);
        } else {
            let reason =
                if before.is_broken_by(&record) { Reason::LeaseDeleted } else { Reason::LeaseCleared };
            self.on_vacated(step, reason);
        }
        // The view has moved, so an acquisition that it does not show can no longer be applied.
        self.claim.take_if(|claim| claim.applied.is_none());
    }

    /// Whether `record` leaves our claim standing: nobody else has held the Lease, or ended our term.
    fn is_untouched_by_others(&self, record: &Record) -> bool {
        let me = &self.settings.identity;
        let Some(claim) = &self.claim else { return true };
        match record.tenure() {
            Tenure::Held(holder) => holder == me,
            Tenure::Forced => false,
            Tenure::Released(Some(mark)) if mark.holder == *me && mark.term >= claim.serial => false,
            Tenure::Released(_) | Tenure::Cleared(_) => record.transitions() <= claim.transitions,
        }
    }

    fn on_displaced(&mut self, step: &mut Step) {
        self.claim = None;
        self.end_term(step, Reason::LeaseTaken);
    }

    fn on_vacated(&mut self, step: &mut Step, reason: Reason) {
        if let Some(claim) = &mut self.claim {
            claim.restores = claim.restores.wrapping_add(1);
        }
        self.end_term(step, reason);
    }

    fn on_named(&mut self, step: &mut Step, record: &Record) {
        let Some(claim) = &mut self.claim else { return };
        let (acquiring, free_since) = (claim.applied.is_none(), claim.free_since);
        let this_term = claim.serial;
        if let Some(sent) = claim.confirm(record) {
            // A hint can make three writes of one renewal: the last that counts, the one that it spoils, and the next.
            let timings = &self.settings.timings;
            claim.slow = step.now.since(sent) * 4 > timings.validity().saturating_sub(timings.retry_period);
            if acquiring {
                self.on_acquired(step, record, sent, free_since)
            } else {
                self.on_renewed(step, sent)
            }
        }
        if let Some(StepDown { holder, term, trial }) = record.step_down.as_ref().and_then(|it| it.content())
            && (holder, *term) == (&self.settings.identity, this_term)
            && !(self.settings.once && *trial)
        {
            self.end_term(step, Reason::StepDown);
        }
    }

    fn on_acquired(&mut self, step: &mut Step, record: &Record, sent: Instant, free_since: Instant) {
        let token = record.version.unwrap_or_default();
        self.win = Some(Win { token, sent, free_since: free_since.min(sent) });
        self.begin_if_due(step);
    }

    pub(super) fn begin_if_due(&mut self, step: &mut Step) {
        let Some(win @ Win { token, sent, free_since }) = self.win.take() else { return };
        if self.mandate.is_some_and(|mandate| mandate.outdates(sent)) {
            return;
        }
        let valid_until = sent + self.settings.timings.validity();
        let safe = step.now < valid_until && step.now >= self.holds.accounted_for_at();
        if safe && self.phase == Phase::Standing && self.obstacle(step).is_none() {
            if self.mandate.is_some_and(|mandate| mandate.confirmed != Some(token)) {
                step.reached(valid_until);
                return self.win = Some(win);
            }
            self.phase = Phase::Working(Term::new(step.now, valid_until));
            self.left_to_expire = false;
            step.act(Action::Begin { token, valid_until, gap: step.now.since(free_since) });
        }
    }

    fn on_renewed(&mut self, step: &mut Step, sent: Instant) {
        let Phase::Working(term) = &mut self.phase else { return };
        if term.is_lost() {
            return;
        }
        step.notice(Notice::Renewed {
            latency: step.now.since(sent),
            margin: term.valid_until.since(step.now),
        });
        term.valid_until = sent + self.settings.timings.validity();
        step.act(Action::Extend { valid_until: term.valid_until });
        self.writes.start_over();
    }

    /// Every write carries the version that it was made on, so a move of the view settles them all.
    fn move_view(&mut self, step: &Step, seen: Seen) -> Seen {
        self.writes.supersede();
        self.unsettled_acquires = 0;
        self.view_in_doubt = false;
        self.view.replace(seen, step.last_id)
    }
}
