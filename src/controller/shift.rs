//! A controller's part in one term: what the term owes, and what an object has to pass before it is reconciled.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::runtime::{
    controller::{self, Action, ReconcileReason},
    reflector::{ObjectRef, Store},
};
use tokio::{task::JoinSet, time::Instant};
use tracing::{Instrument, Span};

use super::{
    backlog::{Backlog, Lane},
    freshness::{Age, Freshness, LONGEST_LAG},
    object::{Key, Kind, Name, ObjectVersion},
    pace::Pace,
    reads::{ELSEWHERE, Reading, Source, persist},
    reconciler::Reconciler,
    requeues::{Requeues, Retry},
    runner::{Runner, WarmSettings},
    triggers::Trigger,
};
use crate::{
    Reason,
    error::with_causes,
    proto::admission::LONGEST_LATECOMER,
    replica::probes::Gates,
    term::{TermPhase, TermState},
};

/// Each needs a connection of its own. The first pass leaves half of them to changes.
const MOST_READS: usize = 8;
/// A copy that is behind is looked at again with its trigger. A deletion has none.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// Nothing in here reaches another term.
pub(super) struct Shift<K: Kind> {
    pub term: Arc<TermState>,
    /// From this phase of the term on, no reconcile begins.
    pub last_phase: TermPhase,
    pub backlog: Backlog<Key<K>>,
    requeues: Requeues<K>,
    /// The requeues as they fall due.
    pub due: BoxStream<'static, Trigger<K>>,
    pub reads: JoinSet<Read<K>>,
    freshness: Freshness<Key<K>>,
    last_reading: Option<ObjectVersion>,
    pace: Pace,
    /// An optional controller has said that its cache is behind.
    warned: bool,
}

/// What the API server has said of an object that a worker has taken from this lane.
type Read<K> = (Key<K>, Lane, Result<Reading, String>);

/// A reconcile that has ended. It has no result if it was cancelled, or has panicked.
pub(super) struct Reconciled<K: Kind, Failure> {
    key: Key<K>,
    object: Arc<K>,
    span: Span,
    took: Duration,
    result: Option<Result<Action, Failure>>,
}

impl<K: Kind> Shift<K> {
    pub fn new(
        term: Arc<TermState>,
        backlog: Backlog<Key<K>>,
        settings: &WarmSettings,
        store: &Store<K>,
    ) -> Self {
        let (requeues, due) = Requeues::new(store.clone());
        Self {
            // The drain can be that of other work, so having none of its own does not end this controller's part.
            last_phase: if settings.while_draining { TermPhase::Closed } else { TermPhase::Draining },
            backlog,
            requeues,
            due: due.boxed(),
            reads: JoinSet::new(),
            freshness: if settings.source.is_some() { Freshness::new() } else { Freshness::CaughtUp },
            last_reading: None,
            pace: Pace::new(settings.first_pass, store.len(), &term),
            warned: false,
            term,
        }
    }
}

impl<K, E, Failure, R> Runner<K, E, Failure, R>
where
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
{
    /// Returns when there will be more to do even if nothing happens.
    pub fn fill_workers(&mut self, shift: &mut Shift<K>) -> Instant {
        let (workers, while_draining) = (self.settings.workers, self.settings.while_draining);
        let mut next_turn = None;
        // The first read goes alone: it can make all others needless, and they would delay it.
        while self.workers.len() + shift.reads.len() < workers
            && shift.reads.len() < if shift.freshness.awaits_horizon() { 1 } else { MOST_READS }
        {
            let pass_workers = match (shift.term.ending(), while_draining) {
                (None, false) => workers,
                (None, true) => workers.div_ceil(2),
                // The successor makes a pass of its own.
                (Some(_), true) => 0,
                (Some(_), false) => break,
            };
            let has_room =
                shift.backlog.taken_from_pass() < pass_workers && shift.reads.len() < MOST_READS / 2;
            let is_paced = has_room && !self.settings.first_pass.is_zero() && self.pass_is_paced(shift);
            next_turn = shift.pace.next_turn().filter(|_| is_paced);
            let Some((key, lane)) = shift.backlog.take(has_room && next_turn.is_none()) else {
                break;
            };
            if self.consider(shift, key, lane) && lane == Lane::Pass && is_paced {
                shift.pace.take_turn();
            }
        }
        [next_turn, shift.backlog.first_hold_ends()]
            .into_iter()
            .flatten()
            .fold(self.intake.next_tick(), Instant::min)
    }

    /// Whether there is a next object in the pass, which the last leader has had its chance at.
    fn pass_is_paced(&self, shift: &Shift<K>) -> bool {
        let intake = &self.intake;
        shift.backlog.first_in_pass().is_some_and(|key| match intake.roster.changed_at(key) {
            Some(seen) => !shift.pace.is_unattended(seen),
            None => !intake.store.get(key).is_some_and(|copy| shift.pace.looks_unattended(copy.meta())),
        })
    }

    /// Reconciles an object that a worker has taken, or reads it, or lets the worker go. Returns whether it keeps it.
    fn consider(&mut self, shift: &mut Shift<K>, key: Key<K>, lane: Lane) -> bool {
        let intake = &mut self.intake;
        let Some(copy) = intake.store.get(&key) else {
            shift.backlog.finish(&key);
            if lane != Lane::Pass {
                self.report_missing(ObjectRef::clone(&key));
            }
            return false;
        };
        let version = ObjectVersion::of(&*copy);
        if let Some(until) = intake.awaits_trigger(&key, version, &mut shift.backlog) {
            shift.backlog.hold(key, until);
            return false;
        }
        let source = self.settings.source.clone();
        if source.as_ref().is_some_and(Source::is_confirmed) {
            shift.freshness.on_version(version.max(intake.roster.newest_version()));
        }
        match (shift.freshness.judge(&key, &*copy), source) {
            (Age::Fresh, _) | (_, None) => self.begin(shift, key, copy),
            (Age::Unread, Some(source)) => {
                let earlier = shift.last_reading;
                shift.reads.spawn(async move {
                    let reading =
                        persist(|first| source.read(&*copy, &key.dyntype, earlier.filter(|_| first))).await;
                    (key, lane, reading)
                });
            }
            (Age::Behind(lag), Some(source)) => {
                if lag >= LONGEST_LAG {
                    let hint = if source.is_confirmed() { String::new() } else { format!("; {ELSEWHERE}") };
                    self.stall(shift, &key, format!("has lacked a change of it for {lag:.0?}{hint}"));
                }
                shift.backlog.hold(key, Instant::now() + (lag / 8).clamp(SHORTEST_PAUSE, LONGEST_LAG));
                return false;
            }
        }
        true
    }

    pub fn on_read(&mut self, shift: &mut Shift<K>, (key, lane, reading): Read<K>) {
        match reading {
            Ok(reading) => {
                shift.last_reading = shift.last_reading.max(Some(reading.horizon));
                shift.freshness.on_reading(key.clone(), reading);
            }
            Err(cause) => self.stall(shift, &key, format!("cannot be compared with the API server: {cause}")),
        }
        self.consider(shift, key, lane);
    }

    fn stall(&self, shift: &mut Shift<K>, key: &Key<K>, what: String) {
        let (settings, object) = (&self.settings, Name::in_ref(key));
        let why =
            format!("{object} is not reconciled, since the cache of the {} controller {what}", settings.name);
        let why = why.escape_debug().to_string();
        if settings.gates != Gates::Nothing {
            shift.term.enter().inspect(|term| term.give_up(Reason::CacheStale, &why));
        } else if !std::mem::replace(&mut shift.warned, true) {
            self.telemetry.warn(Reason::CacheStale, why);
        }
    }

    fn begin(&mut self, shift: &mut Shift<K>, key: Key<K>, object: Arc<K>) {
        let Self { settings, intake, .. } = self;
        let began = Instant::now();
        let admitted = shift.term.enter_for(intake.roster.expected(&key).filter(|_| settings.while_draining));
        // What this term refuses is owed by the next, as everything is.
        let Some(term) = admitted else { return shift.backlog.finish(&key) };
        shift.requeues.set(&key, Ok(Action::await_change()));
        intake.roster.on_reconcile_begun(&key, ObjectVersion::of(&*object));
        let span = shift.backlog.begin(&key).filter(|span| !span.is_none());
        let span = span.unwrap_or_else(|| {
            let reason = ReconcileReason::BulkReconcile;
            tracing::info_span!(target: "kube_runtime::controller", "reconciling object", "object.ref" = %key, object.reason = %reason)
        });
        let activity = term.track(format!("the reconcile of {} {}", settings.name, Name::in_ref(&key)));
        let called = span.in_scope(|| term.call(|| self.reconciler.reconcile(object.clone())));
        let Some(reconciling) = called.flatten() else { return shift.backlog.finish(&key) };
        self.workers.spawn(async move {
            let caught = term.catching(reconciling.instrument(span.clone())).await;
            drop(activity);
            let result = caught.map_err(|panic| term.fail(panic)).ok().flatten();
            Reconciled { key, object, span, took: began.elapsed(), result }
        });
    }

    pub fn finish(
        &mut self,
        shift: &mut Shift<K>,
        Reconciled { key, object, span, took, result }: Reconciled<K, Failure>,
    ) {
        // One that was cancelled would have taken longer, so it can only show that its object is slow.
        if result.is_some() || took > LONGEST_LATECOMER {
            self.intake.roster.on_reconcile_ended(&key, took);
        }
        shift.backlog.finish(&key);
        let Some(result) = result else { return };
        let name = &self.settings.name;
        self.telemetry.stats().count_reconcile(name, result.is_ok());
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
        shift.requeues.set(&key, next);
        self.report(outcome);
    }
}

/// As in kube, to report it is up to the error policy. This line is not queued, since it would lose its span.
fn log_failure(controller: &str, error: &(dyn std::error::Error + 'static)) {
    let reason = Reason::ReconcileFailed.as_str();
    tracing::debug!(target: "kube_handover", reason, controller, error = with_causes(error), "a reconcile has failed");
}
