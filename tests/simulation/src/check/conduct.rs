//! What one of our candidates owes, whatever the others do.

use std::{collections::HashSet, time::Duration};

use kube_handover_proto::{Action, Input, Instant, Reason, Reply, Request, Timestamp, WatchEvent};

use super::{
    Excuse, Limit, Verdict,
    bounds::{self, AFTER_WAKING},
    ledger::{Ledger, Stint},
    require,
};
use crate::{
    fact::{Author, Fact, Pid},
    scenario::{Edit, ms, secs},
};

/// Five requests a second, a burst, and two more for each new state of the Lease that it is shown.
const REQUEST_COST: Duration = ms(200);
const BURST: Duration = secs(3);
/// Two round trips on the slowest network that is drawn, and less than the shortest backoff.
const READ_AND_WRITE: Duration = ms(280);

pub struct Conduct {
    ready: bool,
    /// The hooks after its last term still run.
    settling: bool,
    /// After a signal for ever, after preStop for five minutes.
    leaving_until: Duration,
    /// A hook was skipped, so nothing may be released until another term has begun.
    abandoned: bool,
    /// The work of its present term has said that it serves.
    healthy: bool,
    /// Those of its writes as the holder. One that repeats a time is a hint, which leaves the mark as it was.
    renew_times: HashSet<Option<Timestamp>>,
    valid_until: Instant,
    /// How far the stop of this term has come.
    escalation: u8,
    /// When its requests so far would have been sent, at the allowed rate, by its own clock.
    paid_until: Duration,
    states_shown: usize,
}

impl Conduct {
    pub fn new() -> Self {
        Self {
            ready: false,
            settling: false,
            leaving_until: Duration::ZERO,
            abandoned: false,
            healthy: false,
            renew_times: HashSet::new(),
            valid_until: Instant::default(),
            escalation: 0,
            paid_until: Duration::ZERO,
            states_shown: 0,
        }
    }

    pub fn check(
        &mut self,
        ledger: &Ledger,
        pid: Pid,
        now: Duration,
        fact: Fact,
        excuses: &mut Vec<Excuse>,
    ) -> Verdict {
        match fact {
            Fact::Told { input: Input::Ready(ready), .. } => {
                self.ready = *ready && ledger.processes[pid].node.witness_of.is_none()
            }
            Fact::Told { input: Input::Healthy, .. } => self.healthy = true,
            Fact::Told { input: Input::Settled, .. } => self.settling = false,
            Fact::Told { input: Input::Terminate(_), .. } => self.leaving_until = Duration::MAX,
            Fact::Told { input: Input::End(Reason::PreStop), .. } => {
                self.leaving_until =
                    self.leaving_until.max(ledger.processes[pid].clock.after(now, secs(300)));
            }
            Fact::Told { input: Input::WorkAbandoned, .. } => self.abandoned = true,
            Fact::Told {
                input: Input::Reply(_, Reply::Found(record)) | Input::Watch(_, WatchEvent::Changed(record)),
                ..
            } => {
                self.abandoned &=
                    record.holder().is_none_or(|holder| *holder == ledger.processes[pid].identity)
            }
            Fact::Did(_, Action::Send(_, request, _)) => {
                return self.check_request(ledger, pid, now, request);
            }
            Fact::Did(
                _,
                action @ Action::Stop(Reason::LeaseDeleted | Reason::LeaseCleared | Reason::LeaseTaken),
            ) => {
                check_blame(ledger, pid, excuses)?;
                return self.check_action(ledger, pid, now, action);
            }
            Fact::Did(_, action @ Action::Lost(Reason::DeadlinePassed)) => {
                self.check_action(ledger, pid, now, action)?;
                return self.check_missed_deadline(ledger, pid, now, excuses);
            }
            Fact::Did(_, action) => return self.check_action(ledger, pid, now, action),
            Fact::Rested(_, wake) => return self.check_rest(ledger, pid, now, wake),
            Fact::WorkGone(_) => return self.check_gone(ledger, pid, now),
            _ => {}
        }
        Ok(())
    }

    fn is_willing(&self, now: Duration) -> bool {
        self.ready && !self.settling && now >= self.leaving_until
    }

    fn check_request(&mut self, ledger: &Ledger, pid: Pid, now: Duration, request: &Request) -> Verdict {
        let process = &ledger.processes[pid];
        let name = process.name;
        let own = process.clock.instant(now).0;
        let news = process.sight.changes - std::mem::replace(&mut self.states_shown, process.sight.changes);
        self.paid_until =
            self.paid_until.saturating_sub(REQUEST_COST * 2 * news as u32).max(own) + REQUEST_COST;
        require!(self.paid_until <= own + BURST, BoundedRequests, "{name} sends too many requests");

        let (Request::Create(record) | Request::Update(record)) = request else { return Ok(()) };
        let term = ledger.term(pid);
        if record.holder() == Some(&process.identity) {
            require!(
                term.is_none_or(|term| term.lost.is_none()),
                EndedStaysEnded,
                "{name} renews a lost term"
            );
            require!(term.is_some() || (self.is_willing(now)), OnlyTheWillingLead, "{name} acquires");
            let starting = process.node.work.starts_in.is_some() && !(term.is_some() && self.healthy);
            let written = record.current_mark().map(|mark| mark.starting);
            let is_hint = !self.renew_times.insert(record.spec.renewed.clone());
            require!(
                is_hint || written == Some(starting),
                StartingIsTrue,
                "{name} writes starting: {written:?}"
            );
        } else if record.holder().is_none() {
            let own = record.current_mark().is_some_and(|mark| mark.holder == process.identity);
            require!(!(own && self.abandoned), ReleaseFollowsWork, "{name} releases without its hook");
        } else {
            require!(self.is_willing(now), OnlyTheWillingLead, "{name} offers to succeed");
        }
        Ok(())
    }

    fn check_action(&mut self, ledger: &Ledger, pid: Pid, now: Duration, action: &Action) -> Verdict {
        let process = &ledger.processes[pid];
        let (name, timings, instant) = (process.name, process.node.timings, process.clock.instant(now));
        let Some(term) = ledger.term(pid) else {
            self.settling |= matches!(action, Action::Closed(_));
            let idle = matches!(action, Action::Extend { .. });
            require!(!idle, EndedStaysEnded, "{name} extends a term whose work is gone");
            return Ok(());
        };
        match *action {
            Action::Begin { valid_until, .. } | Action::Extend { valid_until } => {
                if matches!(action, Action::Begin { .. }) {
                    require!(self.is_willing(now), OnlyTheWillingLead, "{name} begins");
                    require!(instant < valid_until, EndedStaysEnded, "{name} begins a term that is over");
                    (self.escalation, self.abandoned, self.healthy) = (0, false, false);
                } else {
                    require!(
                        term.lost.is_none() && instant < self.valid_until,
                        EndedStaysEnded,
                        "{name} revives"
                    );
                }
                let deadline = process.clock.instant(ledger.last_sent(term)) + timings.renew_deadline;
                require!(valid_until <= deadline, DeadlineFromSending, "{name} counts on {valid_until:?}");
                self.valid_until = valid_until;
            }
            Action::Lost(_) => {
                require!(self.escalation > 0, ActionsInOrder, "{name} loses before it stops");
            }
            Action::Stop(_) | Action::Force(_) | Action::Abort { .. } => {
                let step = [matches!(action, Action::Force(_)), matches!(action, Action::Abort { .. })];
                let expected = [self.escalation == 1, self.escalation == 2];
                require!(
                    step == expected && self.escalation < 3,
                    ActionsInOrder,
                    "{name}: {action:?} is out of turn"
                );
                self.escalation += 1;
            }
            Action::Closed(_) | Action::Finished => {
                require!(false, ActionsInOrder, "{name}: {action:?} while the work runs");
            }
            _ => {}
        }
        Ok(())
    }

    fn check_missed_deadline(
        &self,
        ledger: &Ledger,
        pid: Pid,
        now: Duration,
        excuses: &mut Vec<Excuse>,
    ) -> Verdict {
        let process = &ledger.processes[pid];
        let (timings, Some(term)) = (process.node.timings, ledger.term(pid)) else { return Ok(()) };
        // Only trouble since the sending of the last confirmed write counts.
        let troubled = process.clock.instant(process.troubled_until) + timings.renew_deadline;
        if !process.troubled_until.is_zero() && troubled >= self.valid_until {
            return Ok(());
        }
        // No edit is a cause, unless the holder tried without a pause, and a fresh one was ahead of every attempt.
        let (mut last, mut edits) = (process.clock.after(term.confirmed, timings.retry_period), Vec::new());
        for &at in process.refused.iter().filter(|at| **at > term.confirmed) {
            let change = ledger.states.partition_point(|state| state.at <= at) - 1;
            let edit = &ledger.states[change];
            if at <= last + READ_AND_WRITE
                && at <= edit.at + READ_AND_WRITE
                && matches!(edit.by, Author::Outsider(_))
            {
                last = at;
                edits.push(change);
            }
        }
        let outraced = !edits.is_empty() && now <= last + READ_AND_WRITE;
        require!(outraced, NoLossWithoutCause, "{} lets its deadline pass", process.name);
        excuses.push(Excuse::new(ledger, Limit::Outraced, edits));
        Ok(())
    }

    fn check_rest(&self, ledger: &Ledger, pid: Pid, now: Duration, wake: Option<Duration>) -> Verdict {
        let process = &ledger.processes[pid];
        let name = process.name;
        require!(wake.is_none_or(|wake| wake > now), BoundedRequests, "{name} spins");
        let Some(term) = ledger.term(pid).filter(|term| term.lost.is_none()) else { return Ok(()) };
        let deadline = process.clock.when(self.valid_until);
        require!(now < deadline, WorkStopsInTime, "{name} works on past its deadline");
        require!(
            wake.is_some_and(|wake| wake <= deadline),
            WorkStopsInTime,
            "{name} would sleep past its deadline"
        );
        if term.stopped.is_none() {
            require!(now >= self.leaving_until, WorkStopsInTime, "{name} does not pass the signal on");
            let shown = ledger.states[process.sight.newest.max(term.token_state)].stint;
            // A restore, or a stale write that one let in, can put the Lease back in its name before it has seen a change.
            let put_back = |stint: &Stint| match ledger.states[stint.from].by {
                Author::Process(sender) => ledger.blind(sender, stint.from).is_some(),
                by => matches!(by, Author::Outsider(Edit::Restore)),
            };
            let own = |stint: usize| {
                let since = ledger.stints.get(term.stint + 1..=stint).unwrap_or_default();
                let put_back = since.iter().any(|stint| stint.pid == pid && put_back(stint));
                stint == term.stint || (ledger.stints[stint].pid == pid && put_back)
            };
            let named = shown.is_some_and(own) && !term.saw_absent;
            require!(named, WorkStopsInTime, "{name} works on, having seen the Lease taken from it");
        }
        Ok(())
    }

    fn check_gone(&self, ledger: &Ledger, pid: Pid, now: Duration) -> Verdict {
        let process = &ledger.processes[pid];
        let (clock, timings) = (process.clock, process.node.timings);
        let Some(term) = ledger.terms.iter().rfind(|term| term.pid == pid).filter(|_| process.alive) else {
            return Ok(());
        };
        let by_lease =
            bounds::put_off_by_freezes(ledger, term, bounds::due(ledger, term, ledger.last_sent(term)));
        let by_drain = term.stopped.map(|(_, at)| {
            let due = clock.after(at, timings.drain_timeout + AFTER_WAKING);
            bounds::after_freezes(process, at, due, AFTER_WAKING)
        });
        let due = by_drain.map_or(by_lease, |by_drain| by_drain.min(by_lease));
        require!(now <= due, WorkStopsInTime, "{}'s work had to be gone at {due:.3?}", process.name);
        Ok(())
    }
}

/// A term that is stopped for what others did to the Lease.
fn check_blame(ledger: &Ledger, pid: Pid, excuses: &mut Vec<Excuse>) -> Verdict {
    let Some(term) = ledger.term(pid).filter(|term| ledger.stints[term.stint].ended.is_none()) else {
        return Ok(());
    };
    require!(term.misled_by.is_some(), NoLossWithoutCause, "{} stops although it holds the Lease", term.name);
    excuses.push(Excuse::new(ledger, Limit::Restored, term.misled_by));
    Ok(())
}
