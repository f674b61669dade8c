//! Feeds the machine, and carries out what it says. It decides nothing.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{runtime::Handle, sync::watch, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{Seat, Snapshot, events::Events, fenced::Gate, requests::Requests};
use crate::{
    Error, Reason,
    candidate::Candidate,
    proto::{Action, Identity, Input, LONGEST_PLAUSIBLE_DURATION, Machine, Notice, Record, Summary},
    runtime::{Clock, crash},
    telemetry::{Continuity, Entry, Telemetry},
    term::{Closure, Progress, TermPhase, TermState},
};

/// Tokio's timers stand still while the machine is suspended, so a leader looks at the clock this often.
const LONGEST_SLEEP_WHILE_LEADING: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Why a Lease stops although its replica has not asked it to.
pub(crate) enum LeaseEnd {
    /// It has waited for a first term as long as it was to.
    GaveUp,
    /// A term that no other may follow has ended for this reason.
    LastTermOver(Reason),
    DriverDied,
}

pub(super) struct Driver {
    pub candidate: Arc<Candidate>,
    pub seat: Seat,
    pub report_end: Box<dyn Fn(LeaseEnd) + Send>,
    pub requests: Requests,
    pub events: Option<Events>,
    pub gate: Option<Gate>,
    pub continuity: Continuity,
    /// Where the hooks run.
    pub application: Handle,
    pub last_hooks: Option<JoinHandle<Result<(), Error>>>,
    pub logged_wait: Option<(Reason, Option<Identity>)>,
    pub observing: Option<AbortOnDropHandle<()>>,
}

impl Driver {
    /// Returns how the term went that the election ended with, if it ended with one.
    pub async fn run(
        mut self: Box<Self>,
        mut machine: Box<Machine>,
        mut may_stand: watch::Receiver<bool>,
    ) -> Result<(), Error> {
        let commons = self.candidate.commons.clone();
        let (mut terminating, mut forced) = (false, false);
        may_stand.mark_changed();
        while !self.seat.lease.has_stopped() {
            let (start_of_work, sleep) = (self.start_of_work(), self.time_to_sleep(&machine));
            // The shutdown goes first, so that the machine knows of it when it hears what followed from it.
            let input = tokio::select! {
                biased;
                reason = commons.shutdown.reason(), if !terminating => Input::Terminate(reason),
                () = commons.shutdown.forced.cancelled(), if !forced => Input::Force,
                Ok(()) = may_stand.changed() => Input::Ready(*may_stand.borrow_and_update()),
                Some(input) = self.seat.inputs.recv() => *input,
                Some(()) = start_of_work => Input::Tick,
                () = tokio::time::sleep(sleep) => Input::Tick,
            };
            terminating |= matches!(input, Input::Terminate(_));
            forced |= input == Input::Force;
            self.feed(&mut machine, input);
        }
        // An API server that has not taken the release will not take an Event either. And after a last term,
        // tasks run beside the successor until the process exits.
        let worth_waiting = |term: Arc<TermState>| term.read(|it| it.is_released() && !it.last);
        let events = self.events.take().filter(|_| self.seat.lease.last_term().is_some_and(worth_waiting));
        let last_hooks = self.last_hooks.take();
        drop(self);
        let Some(last_hooks) = last_hooks else { return Ok(()) };
        let last_term = last_hooks.await.unwrap_or(Err(Error::ElectorDied));
        if let Some(events) = events {
            events.flush().await;
        }
        last_term
    }

    fn feed(&mut self, machine: &mut Machine, input: Input) {
        // Before a reply moves the deadline.
        self.continuity.on_time_left(self.valid_term().map(|term| term.time_left()));
        let (now, mut actions) = (self.clock().now(), Vec::new());
        machine.handle(now, input, &mut actions);
        let summary = machine.summary();
        self.continuity.on_record(now, summary.record);
        // Work that wakes on the request to stop has to find this done.
        self.seat.lease.term().inspect(|term| term.follow(&summary));
        for action in actions {
            self.perform(action, &summary).into_iter().for_each(|entry| self.telemetry().record(entry));
        }
        self.publish(&summary, self.seat.lease.last_term());
        self.log_wait(&summary);
        self.measure();
    }

    fn clock(&self) -> Clock {
        self.candidate.commons.clock
    }

    fn telemetry(&self) -> &Telemetry {
        &self.candidate.commons.telemetry
    }

    fn valid_term(&self) -> Option<Arc<TermState>> {
        self.seat.lease.term().filter(|term| term.is_valid())
    }

    /// Resolves when a term that is not yet counted as working has got past its hooks and its start.
    fn start_of_work(&self) -> OptionFuture<impl Future<Output = ()> + use<>> {
        let uncounted = self.valid_term().filter(|_| self.continuity.figures.working_since.is_none());
        uncounted.map(|term| term.until(Progress::has_worked)).into()
    }

    fn measure(&mut self) {
        let term = self.valid_term();
        self.continuity.on_time_left(term.as_ref().map(|term| term.time_left()));
        match term.is_some_and(|term| term.read(Progress::has_worked)) {
            true => self.continuity.on_working(self.clock().instant()),
            false => self.continuity.on_not_working(),
        }
        self.telemetry().stats().continuity = self.continuity.figures;
    }

    fn time_to_sleep(&self, machine: &Machine) -> Duration {
        let longest =
            if self.seat.lease.term().is_some() { LONGEST_SLEEP_WHILE_LEADING } else { LONGEST_SLEEP };
        machine.next_wake().map_or(longest, |wake| self.clock().until(wake).min(longest))
    }

    /// Returns what the log should say of it.
    fn perform(&mut self, action: Action, summary: &Summary) -> Option<Entry> {
        let inbox = &self.seat.lease.inbox;
        let uid = || summary.record.and_then(|record| record.uid.clone());
        match (action, self.seat.lease.term()) {
            (Action::Send(id, request, connection), _) => {
                self.requests.send(id, request, connection, &self.candidate.settings.metadata)
            }
            (Action::Cancel(id), _) => self.requests.cancel(id),
            (Action::Probe(process), _) if crash::is_dead(&process) => {
                inbox.tell(Input::ProcessDead(process))
            }
            (Action::Observe(process, init), _) => {
                let (inbox, observed) = (inbox.clone(), process.clone());
                let report = move |sighting| inbox.tell(Input::Container(observed.clone(), sighting));
                self.observing =
                    Some(AbortOnDropHandle::new(tokio::spawn(crash::observe(process, init, report))));
            }
            (Action::DismissWitnesses, _) => crash::dismiss_witnesses(),
            (Action::Notice(notice), _) => {
                match (&notice, &mut self.events) {
                    (Notice::GaveUp(_), _) => (self.report_end)(LeaseEnd::GaveUp),
                    (Notice::LastTermOver(reason), _) => (self.report_end)(LeaseEnd::LastTermOver(*reason)),
                    (Notice::TrialFailed(failed), Some(events)) => events.trial_failed(uid(), failed.clone()),
                    _ => {}
                }
                return Some(Entry::Machine(notice));
            }
            (Action::Finished, _) => {
                self.requests.leave_to_finish();
                return Some(Entry::Finished);
            }
            (Action::Begin { token, valid_until, gap }, _) => {
                let unattended = self.continuity.on_begin(self.clock().instant());
                let term =
                    TermState::new(self.candidate.clone(), inbox.clone(), token, valid_until, unattended);
                term.follow(summary);
                self.last_hooks =
                    Some(term.begin(self.gate.as_ref().and_then(Gate::hook), &self.application));
                // The work is woken before the log is.
                self.publish(summary, Some(term));
                self.events
                    .iter_mut()
                    .for_each(|events| events.became_leader(uid(), self.continuity.handover()));
                return Some(Entry::Began { token, gap });
            }
            (Action::Extend { valid_until }, Some(term)) if !term.extend(valid_until) => {
                inbox.tell(Input::End(Reason::DeadlinePassed))
            }
            (Action::Stop(reason), Some(term)) => {
                term.stop(reason);
                return Some(Entry::Stopping(reason));
            }
            (Action::Lost(reason), Some(term)) => {
                term.lose(reason);
                return Some(Entry::Lost(reason));
            }
            (Action::Force(cause), Some(term)) if term.force() => return Some(Entry::Forced(cause)),
            // On a busy thread word of the work's end reaches the machine late, so the term itself is asked.
            (Action::Abort { by }, Some(term)) if term.phase() < TermPhase::Releasing => {
                self.candidate.settings.last_resort.take(self.telemetry(), self.clock().until(by))
            }
            (Action::Closed(outcome), Some(term)) => {
                self.events.iter().for_each(Events::stopped_leading);
                let (reason, drain) =
                    (term.ending().unwrap_or(Reason::WorkFinished), term.read(|it| it.drain));
                // The hooks after the release find it counted.
                self.telemetry().record(Entry::Closed { reason, outcome, drain });
                term.close(Closure::Outcome(outcome));
            }
            _ => {}
        }
        None
    }

    fn publish(&self, summary: &Summary, last_term: Option<Arc<TermState>>) {
        let free_in = self.clock().until(summary.free_at);
        self.seat.lease.publish(Snapshot {
            reason: summary.reason,
            holder: summary.record.and_then(Record::holder).cloned(),
            version: summary.record.and_then(|record| record.version),
            expiry: tokio::time::Instant::now().checked_add(free_in).filter(|_| !free_in.is_zero()),
            last_term,
            shutting_down: summary.shutting_down,
            can_elect: summary.can_elect,
            standing: summary.standing.cloned(),
        });
    }

    /// Says once what a standby waits for. The other states have entries of their own.
    fn log_wait(&mut self, summary: &Summary) {
        use Reason::{
            BackingOff, HeldByOther, HolderMayBeWorking, NotReady, PreStop, StandingAside, Starting,
        };
        if self.seat.lease.snapshot.borrow().term_before(TermPhase::Settled).is_some() {
            self.logged_wait = None;
            return;
        }
        let (reason, holder) = (summary.reason, summary.record.and_then(Record::holder).cloned());
        let waiting = matches!(
            reason,
            Starting | HeldByOther | HolderMayBeWorking | NotReady | StandingAside | BackingOff | PreStop
        );
        let wait = Some((reason, holder.clone()));
        if !waiting || std::mem::replace(&mut self.logged_wait, wait.clone()) == wait {
            return;
        }
        let free_in = self.clock().until(summary.free_at);
        self.telemetry().record(Entry::Waiting { reason, holder, free_in });
        if free_in > LONGEST_PLAUSIBLE_DURATION.max(self.candidate.settings.timings.lease_duration * 2) {
            let text = format!(
                "the Lease's duration is implausible: it cannot be taken for {free_in:.0?}; \
                 if its holder is dead, `kube-handover step-down --force` releases it"
            );
            self.telemetry().warn(Reason::ImplausibleDuration, text);
        }
    }
}

/// A driver that is gone neither renews the Lease nor watches the deadline, so the work has to go with it.
impl Drop for Driver {
    fn drop(&mut self) {
        if self.seat.lease.has_stopped() {
            return;
        }
        (self.report_end)(LeaseEnd::DriverDied);
        self.telemetry().warn(Reason::ElectorDied, "the elector has ended unexpectedly: cancelling the work");
        if let Some(term) = self.seat.lease.term() {
            term.lose(Reason::DeadlinePassed);
            term.force();
            term.close(Closure::ElectorDied);
            if std::thread::panicking() {
                term.abort_unless_drained();
            }
        }
    }
}
