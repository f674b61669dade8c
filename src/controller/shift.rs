//! A controller's part in one term: its workers, and what an object has to pass before it is reconciled.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::FusedStream};
use kube::runtime::{
    controller::{self, Action, ReconcileReason},
    reflector::ObjectRef,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span};

use super::{
    freshness::{Freshness, LONGEST_LAG, Verdict},
    intake::Duty,
    object::{Key, Kind, Name, Version},
    pace::Pace,
    queue::Line,
    reads::{ELSEWHERE, Reading, Source, persist},
    reconciler::Reconciler,
    requeues::{Requeues, Retry},
    standby::Standby,
};
use crate::{
    Reason, Term, error::with_causes, proto::admission::LONGEST_LATECOMER, replica::probes::Gates,
    term::TermState,
};

/// Each needs a connection of its own. The first pass leaves half of them to changes.
const MOST_READS: usize = 8;
/// A copy that is behind is looked at again with its trigger. A deletion has none.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Shift<'a, K: Kind, E: 'static, Failure, R> {
    standby: &'a mut Standby<K, E>,
    reconciler: &'a mut R,
    term: Arc<TermState>,
    requeues: Requeues<K>,
    freshness: Freshness<Key<K>>,
    last_reading: Option<Version>,
    pace: Pace,
    reading: JoinSet<(Key<K>, Line, Result<Reading, String>)>,
    running: JoinSet<Ended<K, Failure>>,
    /// An optional controller has said that its cache is behind.
    warned: bool,
}

/// A reconcile that has ended. It has no result if it was cancelled, or has panicked.
struct Ended<K: Kind, Failure> {
    key: Key<K>,
    object: Arc<K>,
    span: Span,
    took: Duration,
    result: Option<Result<Action, Failure>>,
}

impl<'a, K, E, Failure, R> Shift<'a, K, E, Failure, R>
where
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
{
    pub async fn work(standby: &'a mut Standby<K, E>, reconciler: &'a mut R, term: Arc<TermState>) {
        let begun = term.enter().map(Term::new).and_then(|term| term.call(|| reconciler.begin(&term)));
        if begun.is_none() {
            return;
        }
        let (settings, store) = (&standby.settings, &standby.intake.store);
        let (requeues, due) = Requeues::new(store.clone());
        let duty = if settings.first_pass.is_zero() { Duty::Leader } else { Duty::PacedLeader };
        // The drain can be that of other work, so having none of its own does not end this controller's part.
        let end = if settings.while_draining { term.closed.clone() } else { term.stopping.clone() };
        let mut shift = Self {
            freshness: if settings.source.is_some() { Freshness::new() } else { Freshness::CaughtUp },
            pace: Pace::new(settings.first_pass, store.len(), &term),
            standby,
            reconciler,
            term,
            requeues,
            reading: JoinSet::new(),
            running: JoinSet::new(),
            last_reading: None,
            warned: false,
        };
        let mut due = due.boxed();
        loop {
            let over = end.is_cancelled() || shift.standby.changes.is_terminated();
            if over && shift.running.is_empty() {
                return shift.standby.intake.queue.end_term();
            }
            let wake = (!over).then(|| shift.fill_workers());
            tokio::select! {
                () = end.cancelled(), if !over => {}
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => {
                    shift.standby.intake.tick(duty);
                    shift.standby.intake.queue.end_holds(Instant::now());
                }
                Some(Ok((key, line, reading))) = shift.reading.join_next(), if !over => shift.on_reading(key, line, reading),
                Some(ended) = shift.running.join_next() => ended.into_iter().for_each(|it| shift.finish(it)),
                Some(requeue) = due.next() => shift.standby.note_requeue(requeue),
                change = shift.standby.changes.next(), if !shift.standby.changes.is_terminated() => {
                    change.into_iter().for_each(|change| shift.standby.note(change, duty));
                }
            }
        }
    }

    /// Returns when there will be more to do even if nothing happens.
    fn fill_workers(&mut self) -> Instant {
        let (workers, while_draining) = (self.standby.settings.workers, self.standby.settings.while_draining);
        let mut next_turn = None;
        // The first read goes alone: it can make all others needless, and they would delay it.
        while self.running.len() + self.reading.len() < workers
            && self.reading.len() < if self.freshness.awaits_horizon() { 1 } else { MOST_READS }
        {
            let pass_workers = match (self.term.ending(), while_draining) {
                (None, false) => workers,
                (None, true) => workers.div_ceil(2),
                // The successor makes a pass of its own.
                (Some(_), true) => 0,
                (Some(_), false) => break,
            };
            let has_room = self.standby.intake.queue.taken_from_pass() < pass_workers
                && self.reading.len() < MOST_READS / 2;
            let is_paced = has_room && !self.standby.settings.first_pass.is_zero() && self.pass_is_paced();
            next_turn = self.pace.next_turn().filter(|_| is_paced);
            let Some((key, line)) = self.standby.intake.queue.take(has_room && next_turn.is_none()) else {
                break;
            };
            if self.consider(key, line) && line == Line::Pass && is_paced {
                self.pace.take_turn();
            }
        }
        let intake = &self.standby.intake;
        [next_turn, intake.queue.first_hold_ends()]
            .into_iter()
            .flatten()
            .fold(intake.next_tick(), Instant::min)
    }

    /// Whether there is a next object in the pass, which the last leader has had its chance at.
    fn pass_is_paced(&self) -> bool {
        let intake = &self.standby.intake;
        intake.queue.first_in_pass().is_some_and(|(key, changed_at)| match changed_at {
            Some(seen) => !self.pace.is_unattended(seen),
            None => !intake.store.get(key).is_some_and(|copy| self.pace.looks_unattended(copy.meta())),
        })
    }

    /// Reconciles an object that a worker has taken, or reads it, or lets the worker go. Returns whether it keeps it.
    fn consider(&mut self, key: Key<K>, line: Line) -> bool {
        let intake = &mut self.standby.intake;
        let Some(copy) = intake.store.get(&key) else {
            intake.queue.finish(&key, None);
            if line != Line::Pass {
                self.standby.report_missing(ObjectRef::clone(&key));
            }
            return false;
        };
        let version = Version::of(&*copy);
        if let Some(until) = intake.awaits_trigger(&key, version) {
            intake.queue.hold(key, until);
            return false;
        }
        let source = self.standby.settings.source.clone();
        if source.as_ref().is_some_and(Source::is_confirmed) {
            self.freshness.on_version(version.max(intake.queue.newest_version()));
        }
        match (self.freshness.judge(&key, &*copy), source) {
            (Verdict::Fresh, _) | (_, None) => self.begin(key, copy),
            (Verdict::Unread, Some(source)) => {
                let earlier = self.last_reading;
                self.reading.spawn(async move {
                    let reading =
                        persist(|first| source.read(&*copy, &key.dyntype, earlier.filter(|_| first))).await;
                    (key, line, reading)
                });
            }
            (Verdict::Behind(lag), Some(source)) => {
                if lag >= LONGEST_LAG {
                    let hint = if source.is_confirmed() { String::new() } else { format!("; {ELSEWHERE}") };
                    self.stall(&key, format!("has lacked a change of it for {lag:.0?}{hint}"));
                }
                self.standby
                    .intake
                    .queue
                    .hold(key, Instant::now() + (lag / 8).clamp(SHORTEST_PAUSE, LONGEST_LAG));
                return false;
            }
        }
        true
    }

    fn on_reading(&mut self, key: Key<K>, line: Line, reading: Result<Reading, String>) {
        match reading {
            Ok(reading) => {
                self.last_reading = self.last_reading.max(Some(reading.horizon));
                self.freshness.on_reading(key.clone(), reading);
            }
            Err(cause) => self.stall(&key, format!("cannot be compared with the API server: {cause}")),
        }
        self.consider(key, line);
    }

    fn stall(&mut self, key: &Key<K>, what: String) {
        let (settings, object) = (&self.standby.settings, Name::in_ref(key));
        let why =
            format!("{object} is not reconciled, since the cache of the {} controller {what}", settings.name);
        let why = why.escape_debug().to_string();
        if settings.gates != Gates::Nothing {
            self.term.enter().map(Term::new).inspect(|term| term.give_up(Reason::CacheStale, &why));
        } else if !std::mem::replace(&mut self.warned, true) {
            self.standby.leadership.lease.telemetry.warn(Reason::CacheStale, why);
        }
    }

    fn begin(&mut self, key: Key<K>, object: Arc<K>) {
        let Standby { settings, intake, .. } = &mut *self.standby;
        let began = Instant::now();
        let permit = self.term.enter_for(intake.queue.expected(&key).filter(|_| settings.while_draining));
        // What this term refuses is owed by the next, as everything is.
        let Some(term) = permit.map(Term::new) else { return intake.queue.finish(&key, None) };
        self.requeues.set(&key, Ok(Action::await_change()));
        let span = intake.queue.begin(&key, Version::of(&*object)).filter(|span| !span.is_none());
        let span = span.unwrap_or_else(|| {
            let reason = ReconcileReason::BulkReconcile;
            tracing::info_span!(target: "kube_runtime::controller", "reconciling object", "object.ref" = %key, object.reason = %reason)
        });
        let activity = term.track(format!("the reconcile of {} {}", settings.name, Name::in_ref(&key)));
        let called = span.in_scope(|| term.call(|| self.reconciler.reconcile(object.clone())));
        let Some(reconciling) = called.flatten() else { return intake.queue.finish(&key, None) };
        self.running.spawn(async move {
            let caught = term.catching(reconciling.instrument(span.clone())).await;
            drop(activity);
            let result = caught.map_err(|panic| term.fail(panic)).ok().flatten();
            Ended { key, object, span, took: began.elapsed(), result }
        });
    }

    fn finish(&mut self, Ended { key, object, span, took, result }: Ended<K, Failure>) {
        // One that was cancelled would have taken longer, so it can only show that its object is slow.
        self.standby
            .intake
            .queue
            .finish(&key, (result.is_some() || took > LONGEST_LATECOMER).then_some(took));
        let Some(result) = result else { return };
        let name = &self.standby.settings.name;
        self.standby.leadership.lease.telemetry.stats().count_reconcile(name, result.is_ok());
        let reference = ObjectRef::from_obj_with(&*object, key.dyntype.clone());
        let (next, outcome) = match result {
            Ok(action) => (Ok(action.clone()), Ok((reference, action))),
            Err(failure) => span.in_scope(|| {
                let (error, action) = self.reconciler.settle(object, failure);
                log_failure(name, &error);
                (
                    Err(Retry(action)),
                    Err(controller::Error::ReconcilerFailed(error, reference.erase().into())),
                )
            }),
        };
        self.requeues.set(&key, next);
        self.standby.report(outcome);
    }
}

/// As in kube, to report it is up to the error policy. This line is not queued, since it would lose its span.
fn log_failure(controller: &str, error: &(dyn std::error::Error + 'static)) {
    let reason = Reason::ReconcileFailed.as_str();
    tracing::debug!(target: "kube_handover", reason, controller, error = with_causes(error), "a reconcile has failed");
}
