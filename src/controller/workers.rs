//! A controller's workers, which all of its shifts share, and what an object has to pass before it is reconciled.

use std::{sync::Arc, time::Duration};

use kube::runtime::{
    controller::{self, Action, ReconcileReason},
    reflector::ObjectRef,
};
use tokio::{task::JoinSet, time::Instant};
use tracing::{Instrument, Span};

use super::{
    backlog::Lane,
    freshness::{Age, LONGEST_LAG},
    intake::Intake,
    object::{Key, Kind, Name, ObjectVersion},
    posts::{Posts, ShiftId},
    reads::{ELSEWHERE, Reading, Source, persist},
    reconciler::Reconciler,
    requeues::Retry,
    runner::{Results, WarmSettings},
    shift::{Offer, Shift},
};
use crate::{
    Reason, error::with_causes, proto::admission::LONGEST_LATECOMER, replica::probes::Gates,
    telemetry::Telemetry, term::TermState,
};

/// A copy that is behind is looked at again with its trigger. A deletion has none.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Workers<K: Kind, E: 'static, Failure, R> {
    pub settings: WarmSettings,
    pub telemetry: Telemetry,
    pub results: Results<K, E>,
    reconciler: R,
    tasks: JoinSet<Done<K, Failure>>,
    /// How many of the tasks are reads.
    reads: usize,
    /// The shard whose shift is the next to be asked.
    next_shard: usize,
}

/// What a worker has done for an object.
pub(super) struct Done<K: Kind, Failure>(ShiftId, Key<K>, Deed<K, Failure>);

enum Deed<K, Failure> {
    /// What the API server has said of an object from this lane, unless the shift has ended first.
    Read(Lane, Option<Result<Reading, String>>),
    Reconciled(Reconciled<K, Failure>),
}

/// A reconcile that has ended. It has no result if it was cancelled, or has panicked.
struct Reconciled<K, Failure> {
    object: Arc<K>,
    span: Span,
    took: Duration,
    result: Option<Result<Action, Failure>>,
}

impl<K, E, Failure, R> Workers<K, E, Failure, R>
where
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
{
    pub fn new(settings: WarmSettings, telemetry: Telemetry, results: Results<K, E>, reconciler: R) -> Self {
        Self { settings, telemetry, results, reconciler, tasks: JoinSet::new(), reads: 0, next_shard: 0 }
    }

    /// Returns whether the controller has a part in `term`.
    pub fn begin_in(&mut self, term: &Arc<TermState>) -> bool {
        term.enter().and_then(|term| term.call(|| self.reconciler.begin(&term))).is_some()
    }

    /// The shifts take turns at the free workers. Returns when there will be more to do even if nothing happens.
    pub fn fill(&mut self, posts: &mut Posts<K>, intake: &mut Intake<K>) -> Instant {
        let WarmSettings { workers, while_draining, .. } = self.settings;
        let pass_workers = if while_draining { workers.div_ceil(2) } else { workers };
        let (mut wake, mut asked_in_vain) = (intake.next_tick(), 0);
        let mut in_passes: usize = posts.shifts().map(|shift| shift.backlog.taken_from_pass()).sum();
        while self.tasks.len() < workers && asked_in_vain < posts.count() {
            (self.next_shard, asked_in_vain) = ((self.next_shard + 1) % posts.count(), asked_in_vain + 1);
            let Some(shift) = posts.shift_at(self.next_shard) else { continue };
            let in_other_passes = in_passes - shift.backlog.taken_from_pass();
            match shift.offer(in_passes < pass_workers, self.reads, &self.settings, intake) {
                Offer::Object { key, lane, is_paced } => {
                    if self.consider(shift, key, lane, intake) && is_paced {
                        shift.pace.take_turn();
                    }
                    (in_passes, asked_in_vain) = (in_other_passes + shift.backlog.taken_from_pass(), 0);
                }
                Offer::Later(turn) => wake = wake.min(turn),
                Offer::Nothing => {}
            }
        }
        posts.shifts().filter_map(|shift| shift.backlog.first_hold_ends()).fold(wake, Instant::min)
    }

    /// `None` while no worker is busy.
    pub async fn next_done(&mut self) -> Option<Done<K, Failure>> {
        loop {
            // A task fails only as its runtime ends.
            if let Ok(done) = self.tasks.join_next().await? {
                return Some(done);
            }
        }
    }

    /// The same, but `None` once only reads are left.
    pub async fn next_reconciled(&mut self) -> Option<Done<K, Failure>> {
        if self.tasks.len() > self.reads { self.next_done().await } else { None }
    }

    pub fn on_done(
        &mut self,
        Done(id, key, deed): Done<K, Failure>,
        posts: &mut Posts<K>,
        intake: &mut Intake<K>,
    ) {
        match deed {
            Deed::Reconciled(reconciled) => self.finish(posts.shift(id), key, reconciled, intake),
            Deed::Read(lane, reading) => {
                self.reads -= 1;
                let Some((shift, reading)) = posts.shift(id).zip(reading) else { return };
                shift.reads -= 1;
                match reading {
                    Ok(reading) => {
                        shift.last_reading = shift.last_reading.max(Some(reading.horizon));
                        shift.freshness.on_reading(key.clone(), reading);
                    }
                    Err(cause) => {
                        self.stall(shift, &key, format!("cannot be compared with the API server: {cause}"))
                    }
                }
                self.consider(shift, key, lane, intake);
            }
        }
    }

    /// Reconciles an object that a worker has taken, or reads it, or lets the worker go. Returns whether it keeps it.
    fn consider(&mut self, shift: &mut Shift<K>, key: Key<K>, lane: Lane, intake: &mut Intake<K>) -> bool {
        let Some(copy) = intake.store.get(&key) else {
            shift.backlog.finish(&key);
            if lane != Lane::Pass {
                self.results.missing(ObjectRef::clone(&key));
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
            (Age::Fresh, _) | (_, None) => self.begin(shift, key, copy, intake),
            (Age::Unread, Some(source)) => {
                let (id, earlier, term) = (shift.id, shift.last_reading, shift.term.clone());
                let last_phase = self.settings.last_phase();
                (self.reads, shift.reads) = (self.reads + 1, shift.reads + 1);
                self.tasks.spawn(async move {
                    let reading =
                        persist(|first| source.read(&*copy, &key.dyntype, earlier.filter(|_| first)));
                    let reading = term.before(last_phase, reading).await;
                    Done(id, key, Deed::Read(lane, reading))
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

    fn begin(&mut self, shift: &mut Shift<K>, key: Key<K>, object: Arc<K>, intake: &mut Intake<K>) {
        let (settings, id, began) = (&self.settings, shift.id, Instant::now());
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
        let called = span.in_scope(|| term.call(|| self.reconciler.reconcile(id.0, object.clone())));
        let Some(reconciling) = called.flatten() else { return shift.backlog.finish(&key) };
        self.tasks.spawn(async move {
            let caught = term.catching(reconciling.instrument(span.clone())).await;
            drop(activity);
            let result = caught.map_err(|panic| term.fail(panic)).ok().flatten();
            Done(id, key, Deed::Reconciled(Reconciled { object, span, took: began.elapsed(), result }))
        });
    }

    /// `shift` is `None` if that has ended meanwhile.
    fn finish(
        &mut self,
        mut shift: Option<&mut Shift<K>>,
        key: Key<K>,
        Reconciled { object, span, took, result }: Reconciled<K, Failure>,
        intake: &mut Intake<K>,
    ) {
        // One that was cancelled would have taken longer, so it can only show that its object is slow.
        if result.is_some() || took > LONGEST_LATECOMER {
            intake.roster.on_reconcile_ended(&key, took);
        }
        shift.iter_mut().for_each(|shift| shift.backlog.finish(&key));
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
        if let Some(shift) = shift {
            shift.requeues.set(&key, next);
        }
        self.results.report(outcome);
    }
}

/// As in kube, to report it is up to the error policy. This line is not queued, since it would lose its span.
fn log_failure(controller: &str, error: &(dyn std::error::Error + 'static)) {
    let reason = Reason::ReconcileFailed.as_str();
    tracing::debug!(target: "kube_handover", reason, controller, error = with_causes(error), "a reconcile has failed");
}
