//! Feeds the machine, and carries out what it says. It decides nothing.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CloseOnDrop, Snapshot,
    events::Events,
    failed_terms::{self, Place},
    requests::Requests,
};
use crate::{
    Error, Reason,
    proto::{self, Action, Identity, Input, LONGEST_PLAUSIBLE_DURATION, Machine, Notice, Outcome, Record},
    runtime::crash,
    telemetry::{Continuity, Duty, Entry, Telemetry},
    term::{LastResort, Supervisor, TermState},
};

/// Tokio's timers stand still while the machine is suspended, so a leader looks at the clock this often.
const LONGEST_SLEEP_WHILE_LEADING: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Driver {
    machine: Machine,
    lease: CloseOnDrop,
    supervisor: Arc<Supervisor>,
    requests: Requests,
    events: Option<Events>,
    last_resort: LastResort,
    application: Handle,
    last_term: Option<Arc<TermState>>,
    last_hooks: Option<JoinHandle<Result<(), Error>>>,
    logged_wait: Option<(Reason, Option<Identity>)>,
    continuity: Continuity,
    observing: Option<AbortOnDropHandle<()>>,
}

impl Driver {
    /// Call it on the application's runtime.
    pub fn new(
        machine: Machine,
        lease: CloseOnDrop,
        supervisor: Supervisor,
        requests: Requests,
        events: Option<Events>,
        last_resort: LastResort,
    ) -> Self {
        let continuity =
            Continuity::new(supervisor.identity.clone(), &supervisor.timings, supervisor.clock.instant());
        Self {
            machine,
            lease,
            supervisor: Arc::new(supervisor),
            requests,
            events,
            last_resort,
            application: Handle::current(),
            last_term: None,
            last_hooks: None,
            logged_wait: None,
            continuity,
            observing: None,
        }
    }

    /// Returns how the term went that the election ended with, if it ended with one.
    pub async fn run(
        mut self,
        mut inputs: mpsc::UnboundedReceiver<Input>,
        mut ready: watch::Receiver<bool>,
        place: Option<Place>,
    ) -> Result<(), Error> {
        let shutdown = self.supervisor.shutdown.clone();
        let (mut terminating, mut forced) = (false, false);
        ready.mark_changed();
        while self.machine.summary().reason != Reason::Stopped {
            // The shutdown goes first, so that the machine knows of it when it hears what followed from it.
            let input = tokio::select! {
                biased;
                reason = shutdown.reason(), if !terminating => Input::Terminate(reason),
                () = shutdown.forced.cancelled(), if !forced => Input::Force,
                Ok(()) = ready.changed() => Input::Ready(*ready.borrow_and_update()),
                Some(input) = inputs.recv() => input,
                Some(()) = self.start_of_work() => Input::Tick,
                () = tokio::time::sleep(self.time_to_sleep()) => Input::Tick,
            };
            terminating |= matches!(input, Input::Terminate(_));
            forced |= input == Input::Force;
            // Before a reply moves the deadline.
            self.continuity.on_time_left(self.valid_term().map(|term| term.time_left()));
            let mut actions = Vec::new();
            let now = self.supervisor.clock.now();
            self.machine.handle(now, input, &mut actions);
            if let Some(events) = &mut self.events {
                events.observe(now.instant, self.machine.summary().record);
            }
            // Work that wakes on the request to stop has to find this set.
            if let Some(term) = self.term() {
                term.finish_by(self.machine.summary().finish_by);
            }
            actions.into_iter().for_each(|action| self.perform(action));
            self.publish();
            self.measure();
        }
        place
            .into_iter()
            .for_each(|place| failed_terms::remember(place, self.machine.summary().failed_terms));
        // An API server that has not taken the release will not take an Event either. And after a last term,
        // tasks run beside the successor until the process exits.
        let worth_waiting =
            |term: &Arc<TermState>| term.outcome.get() == Some(&Outcome::Released) && !term.is_last();
        let events = self.events.take().filter(|_| self.last_term.as_ref().is_some_and(worth_waiting));
        let last_hooks = self.last_hooks.take();
        drop(self);
        let Some(last_hooks) = last_hooks else { return Ok(()) };
        let last_term = last_hooks.await.unwrap_or(Err(Error::ElectorDied));
        if let Some(events) = events {
            events.flush().await;
        }
        last_term
    }

    fn term(&self) -> Option<&Arc<TermState>> {
        self.last_term.as_ref().filter(|term| !term.closed.is_cancelled())
    }

    fn valid_term(&self) -> Option<&Arc<TermState>> {
        self.term().filter(|term| term.is_valid())
    }

    /// Resolves when a term that is not yet counted as working has got past its hooks and its start.
    fn start_of_work(&self) -> OptionFuture<impl Future<Output = ()> + use<>> {
        let uncounted = self.valid_term().filter(|_| self.continuity.figures.working_since.is_none());
        uncounted.map(|term| term.healthy.clone().cancelled_owned()).into()
    }

    fn measure(&mut self) {
        let duty = match self.valid_term() {
            Some(term) if term.healthy.is_cancelled() => Duty::Working,
            Some(_) => Duty::Preparing,
            None => Duty::Standby,
        };
        self.continuity.on_time_left(self.valid_term().map(|term| term.time_left()));
        self.continuity.on_state(self.supervisor.clock.now(), self.machine.summary().record, duty);
        self.telemetry().stats().continuity = self.continuity.figures;
    }

    fn telemetry(&self) -> &Telemetry {
        &self.supervisor.telemetry
    }

    fn time_to_sleep(&self) -> Duration {
        let longest = if self.term().is_some() { LONGEST_SLEEP_WHILE_LEADING } else { LONGEST_SLEEP };
        self.machine.next_wake().map_or(longest, |wake| self.supervisor.clock.until(wake).min(longest))
    }

    fn perform(&mut self, action: Action) {
        let entry = match (action, self.term().cloned()) {
            (Action::Send(id, request, connection), _) => return self.requests.send(id, request, connection),
            (Action::Cancel(id), _) => return self.requests.cancel(id),
            (Action::Probe(process), _) if crash::is_dead(&process) => {
                return self.supervisor.tell(Input::ProcessDead(process));
            }
            (Action::Observe(process, init), _) => {
                let (supervisor, observed) = (self.supervisor.clone(), process.clone());
                let report = move |sighting| supervisor.tell(Input::Container(observed.clone(), sighting));
                self.observing =
                    Some(AbortOnDropHandle::new(tokio::spawn(crash::observe(process, init, report))));
                return;
            }
            (Action::DismissWitnesses, _) => return crash::dismiss_witnesses(),
            (Action::Notice(notice @ Notice::GaveUp(_)), _) => {
                self.supervisor.shutdown.begin(Reason::GaveUp);
                Entry::Machine(notice)
            }
            (Action::Notice(notice @ Notice::LastTermOver(reason)), _) => {
                self.supervisor.shutdown.fail(Error::LastTerm(reason));
                Entry::Machine(notice)
            }
            (Action::Notice(Notice::TrialFailed(failed)), _) => {
                let uid = self.machine.summary().record.and_then(|record| record.uid.clone());
                self.events.iter_mut().for_each(|events| events.trial_failed(uid.clone(), failed.clone()));
                Entry::Machine(Notice::TrialFailed(failed))
            }
            (Action::Notice(notice), _) => Entry::Machine(notice),
            (Action::Finished, _) => {
                self.requests.leave_to_finish();
                Entry::Finished
            }
            (Action::Begin { token, valid_until, gap }, _) => {
                let unattended = self.continuity.unattended(self.supervisor.clock.instant());
                let (term, hooks) = self.supervisor.begin(token, valid_until, unattended, &self.application);
                (self.last_term, self.last_hooks) = (Some(term), Some(hooks));
                // The work is woken before the log is.
                self.publish();
                let uid = self.machine.summary().record.and_then(|record| record.uid.clone());
                self.events.iter_mut().for_each(|events| events.became_leader(uid.clone()));
                Entry::Began { token, gap }
            }
            (Action::Extend { valid_until }, Some(term)) if !term.extend(valid_until) => {
                return self.supervisor.tell(Input::End(Reason::DeadlinePassed));
            }
            (Action::Stop(reason), Some(term)) => {
                term.stop(reason);
                Entry::Stopping(reason)
            }
            (Action::Lost(reason), Some(term)) => {
                term.lose(reason);
                Entry::Lost(reason)
            }
            (Action::Force(cause), Some(term)) if term.force() => Entry::Forced(cause),
            // It looks for itself: on a busy thread, word of the work's end reaches the machine late.
            (Action::Abort { by }, Some(term)) if term.is_working() => {
                return self.last_resort.take(&self.supervisor.telemetry, term.clock().until(by));
            }
            (Action::Closed(outcome), Some(term)) => {
                self.events.iter().for_each(Events::stopped_leading);
                let reason = term.ending().unwrap_or(Reason::WorkFinished);
                self.telemetry().record(Entry::Closed { reason, outcome, drain: term.drain() });
                let _ = term.outcome.set(outcome);
                return term.closed.cancel();
            }
            _ => return,
        };
        self.telemetry().record(entry);
    }

    fn publish(&mut self) {
        let proto::Summary { reason, record, free_at, abort_at, shutting_down, can_elect, standing, .. } =
            self.machine.summary();
        let holder = record.and_then(Record::holder).cloned();
        let version = record.and_then(|record| record.version);
        let free_in = self.supervisor.clock.until(free_at);
        let expiry = tokio::time::Instant::now().checked_add(free_in).filter(|_| !free_in.is_zero());
        if let Some(term) = self.term() {
            term.abort_at.send_if_modified(|at| std::mem::replace(at, abort_at) != abort_at);
        }
        let last_term = self.last_term.clone();
        self.lease.0.publish(Snapshot {
            reason,
            holder: holder.clone(),
            version,
            expiry,
            last_term,
            shutting_down,
            can_elect,
            standing: standing.cloned(),
        });
        self.log_wait(reason, holder, free_in);
    }

    /// Says once what a standby waits for. The other states have entries of their own.
    fn log_wait(&mut self, reason: Reason, holder: Option<Identity>, free_in: Duration) {
        use Reason::{
            BackingOff, HeldByOther, HolderMayBeWorking, NotReady, PreStop, StandingAside, Starting,
        };
        if self.last_term.as_ref().is_some_and(|term| !term.settled.is_cancelled()) {
            self.logged_wait = None;
            return;
        }
        let waiting = matches!(
            reason,
            Starting | HeldByOther | HolderMayBeWorking | NotReady | StandingAside | BackingOff | PreStop
        );
        let wait = Some((reason, holder.clone()));
        if !waiting || std::mem::replace(&mut self.logged_wait, wait.clone()) == wait {
            return;
        }
        self.telemetry().record(Entry::Waiting { reason, holder, free_in });
        if free_in > LONGEST_PLAUSIBLE_DURATION.max(self.supervisor.timings.lease_duration * 2) {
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
        if self.machine.summary().reason == Reason::Stopped {
            return;
        }
        self.supervisor.shutdown.ended_with(&Error::ElectorDied);
        self.telemetry().warn(Reason::ElectorDied, "the elector has ended unexpectedly: cancelling the work");
        if let Some(term) = self.term().cloned() {
            term.lose(Reason::DeadlinePassed);
            term.force();
            term.closed.cancel();
            if std::thread::panicking() {
                std::mem::take(&mut self.last_resort).take_unless_drained(term);
            }
        }
    }
}
