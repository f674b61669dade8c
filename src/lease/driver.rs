//! Carries out what the machine of one Lease says. It decides nothing.

use std::sync::Arc;

use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Destination, Snapshot, events::Events, fenced::Gate, metadata::Metadata, requests::Requests,
    route::Route, seat::Seat,
};
use crate::{
    Error, Reason,
    api::LeaseApi,
    candidate::Candidate,
    proto::{Action, Identity, Input, LONGEST_PLAUSIBLE_DURATION, Notice, Now, Part, Record, Role, Summary},
    runtime::{Clock, crash},
    sync::lock,
    telemetry::{Continuity, Entry, Telemetry},
    term::{Closure, Progress, TermPhase, TermState},
};

/// Why a Lease stops although its replica has not asked it to.
pub(crate) enum LeaseEnd {
    /// It has waited for a first term as long as it was to.
    GaveUp,
    /// A term that no other may follow has ended for this reason.
    LastTermOver(Reason),
    DriverDied,
}

/// What all drivers of a replica have in common.
pub(super) struct Surroundings {
    pub candidate: Arc<Candidate>,
    /// For the Lease `NAME`. `None` if the election is disabled.
    pub api: Option<LeaseApi>,
    /// Whether there are admission, Services and Events.
    pub is_cluster: bool,
    /// Whether a shard has a Lease of its own.
    pub has_shards: bool,
    pub destination: Option<Destination>,
    /// Where the hooks run.
    pub application: Handle,
    pub report_end: Box<dyn Fn(LeaseEnd) + Send + Sync>,
}

pub(super) struct Driver {
    around: Arc<Surroundings>,
    seat: Seat,
    telemetry: Telemetry,
    requests: Requests,
    events: Option<Events>,
    gate: Option<Gate>,
    continuity: Continuity,
    last_hooks: Option<JoinHandle<Result<(), Error>>>,
    logged_wait: Option<(Reason, Option<Identity>)>,
    observing: Option<AbortOnDropHandle<()>>,
}

impl Driver {
    /// Call it on the elector's runtime.
    pub fn new(seat: Seat, around: Arc<Surroundings>) -> Self {
        let (candidate, lease) = (&around.candidate, &seat.lease);
        let Candidate { commons, settings, identity, .. } = &**candidate;
        let is_sharded = commons.sharding.get().is_some();
        let (api, telemetry) = match (lease.inbox.part, around.api.as_ref()) {
            (Part::Shard(shard), api) if around.has_shards => (
                api.map(|api| api.among_shards(api.lease().of_shard(shard))),
                commons.telemetry.of_shard(shard),
            ),
            (_, Some(api)) if is_sharded => {
                (Some(api.among_shards(api.lease().clone())), commons.telemetry.clone())
            }
            (_, api) => (api.cloned(), commons.telemetry.clone()),
        };
        let cluster = api.clone().filter(|_| around.is_cluster && settings.role == Role::Candidate);
        if let Some((destination, api)) = around.destination.clone().zip(cluster.clone()) {
            tokio::spawn(
                Route { destination, api, lease: lease.clone(), candidate: candidate.clone() }.keep(),
            );
        }
        let gate = cluster.clone().and_then(|api| match lease.inbox.part {
            Part::Whole => Some(Gate::refused(api, lease, commons.clone())),
            _ if is_sharded => None,
            _ if settings.fenced => Some(Gate::declared(api)),
            _ => Some(Gate::sought(api, lease)),
        });
        let has_events = settings.events && lease.inbox.part != Part::Whole;
        let shard_of = lease.inbox.part.shard().filter(|_| around.has_shards).map(|_| settings.name.clone());
        Self {
            telemetry,
            gate,
            events: cluster.filter(|_| has_events).map(|api| Events::start(api, candidate.clone())),
            requests: Requests::new(api, lease.inbox.clone(), Metadata::new(shard_of)),
            continuity: Continuity::new(identity.clone(), &settings.timings, commons.clock.instant()),
            last_hooks: None,
            logged_wait: None,
            observing: None,
            seat,
            around,
        }
    }

    /// Takes the `actions` of a turn, and the machine's state after it.
    pub fn carry_out(&mut self, now: Now, actions: Vec<Action>, summary: &Summary) {
        // Before a reply moves the deadline.
        self.continuity.on_time_left(self.valid_term().map(|term| term.time_left()));
        self.continuity.on_record(now, summary.record);
        if self.seat.lease.snapshot.borrow().reason == Reason::OtherLayout {
            self.continuity.on_other_layout(now.instant);
        }
        // Work that wakes on the request to stop has to find this done.
        self.seat.lease.term().inspect(|term| term.follow(summary));
        for action in actions {
            self.perform(action, summary).into_iter().for_each(|entry| self.telemetry.record(entry));
        }
        self.publish(summary, self.seat.lease.last_term());
        self.log_wait(summary);
        self.measure();
    }

    /// Once the machine has finished: how its last term went, when the hooks of that have ended.
    pub fn finish(mut self: Box<Self>) -> impl Future<Output = Result<(), Error>> {
        // An API server that has not taken the release will not take an Event either. And after a last term,
        // tasks run beside the successor until the process exits.
        let worth_waiting = |term: Arc<TermState>| term.read(|it| it.is_released() && !it.last);
        let events = self.events.take().filter(|_| self.seat.lease.last_term().is_some_and(worth_waiting));
        let last_hooks = self.last_hooks.take();
        async move {
            let Some(last_hooks) = last_hooks else { return Ok(()) };
            let last_term = last_hooks.await.unwrap_or(Err(Error::ElectorDied));
            if let Some(events) = events {
                events.flush().await;
            }
            last_term
        }
    }

    pub fn has_term(&self) -> bool {
        self.seat.lease.snapshot.borrow().term().is_some()
    }

    /// Whether the Lease is one of many, of which the log says only what is particular to it.
    fn is_shard(&self) -> bool {
        self.around.has_shards && self.seat.lease.inbox.part != Part::Whole
    }

    fn clock(&self) -> Clock {
        self.around.candidate.commons.clock
    }

    fn valid_term(&self) -> Option<Arc<TermState>> {
        self.seat.lease.term().filter(|term| term.is_valid())
    }

    fn measure(&mut self) {
        let term = self.valid_term();
        self.continuity.on_time_left(term.as_ref().map(|term| term.time_left()));
        match term.is_some_and(|term| term.read(Progress::has_worked)) {
            true => self.continuity.on_working(self.clock().instant()),
            false => self.continuity.on_not_working(),
        }
        *lock(&self.seat.lease.figures) = self.continuity.figures;
    }

    /// Returns what the log should say of it.
    fn perform(&mut self, action: Action, summary: &Summary) -> Option<Entry> {
        let inbox = &self.seat.lease.inbox;
        let uid = || summary.record.and_then(|record| record.uid.clone());
        match (action, self.seat.lease.term()) {
            (Action::Send(id, request, connection), _) => {
                self.requests.send(id, request, connection, &self.around.candidate.settings.metadata)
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
                    (Notice::GaveUp(_), _) => (self.around.report_end)(LeaseEnd::GaveUp),
                    (Notice::LastTermOver(reason), _) => {
                        (self.around.report_end)(LeaseEnd::LastTermOver(*reason))
                    }
                    (Notice::TrialFailed(failed), Some(events)) => events.trial_failed(uid(), failed.clone()),
                    _ => {}
                }
                return Some(Entry::Machine(notice));
            }
            (Action::Finished, _) => {
                self.requests.leave_to_finish();
                return (!self.is_shard()).then_some(Entry::Finished);
            }
            (Action::Begin { token, valid_until, gap }, _) => {
                let unattended = self.continuity.on_begin(self.clock().instant());
                let term = TermState::new(
                    self.around.candidate.clone(),
                    inbox.clone(),
                    token,
                    valid_until,
                    unattended,
                );
                term.follow(summary);
                self.last_hooks =
                    Some(term.begin(self.gate.as_ref().and_then(Gate::hook), &self.around.application));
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
                self.around.candidate.settings.last_resort.take(&self.telemetry, self.clock().until(by))
            }
            (Action::Closed(outcome), Some(term)) => {
                self.events.iter().for_each(Events::stopped_leading);
                let (reason, drain) =
                    (term.ending().unwrap_or(Reason::WorkFinished), term.read(|it| it.drain));
                // The hooks after the release find it counted.
                self.telemetry.record(Entry::Closed { reason, outcome, drain });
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
            BackingOff, HeldByOther, HolderMayBeWorking, LayoutChange, NotReady, PreStop, Sharded,
            StandingAside, Starting,
        };
        if self.seat.lease.snapshot.borrow().term_before(TermPhase::Settled).is_some() {
            self.logged_wait = None;
            return;
        }
        let (reason, holder) = (summary.reason, summary.record.and_then(Record::holder).cloned());
        let waiting = match reason {
            HolderMayBeWorking | BackingOff => true,
            Starting | HeldByOther | NotReady | StandingAside | PreStop | Sharded | LayoutChange => {
                !self.is_shard()
            }
            _ => false,
        };
        let wait = Some((reason, holder.clone()));
        if !waiting || std::mem::replace(&mut self.logged_wait, wait.clone()) == wait {
            return;
        }
        let free_in = self.clock().until(summary.free_at);
        self.telemetry.record(Entry::Waiting { reason, holder, free_in });
        let plausible =
            LONGEST_PLAUSIBLE_DURATION.max(self.around.candidate.settings.timings.lease_duration * 2);
        if free_in > plausible && summary.record.and_then(Record::division).is_none() {
            let text = format!(
                "the Lease's duration is implausible: it cannot be taken for {free_in:.0?}; \
                 if its holder is dead, `kube-handover step-down --force` releases it"
            );
            self.telemetry.warn(Reason::ImplausibleDuration, text);
        }
    }
}

/// A driver that is gone neither renews the Lease nor watches the deadline, so the work has to go with it.
impl Drop for Driver {
    fn drop(&mut self) {
        if self.seat.lease.has_stopped() {
            return;
        }
        (self.around.report_end)(LeaseEnd::DriverDied);
        self.telemetry.warn(Reason::ElectorDied, "the elector has ended unexpectedly: cancelling the work");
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
