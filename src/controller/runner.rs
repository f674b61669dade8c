//! A warm controller's life: it follows the changes all the time, and has a shift in each term that it is handed.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    channel::mpsc,
    future::OptionFuture,
    stream::{BoxStream, Fuse, FusedStream},
};
use kube::runtime::{
    controller::{self, Action},
    reflector::ObjectRef,
    watcher,
};
use tokio::{task::JoinSet, time::sleep_until};

use super::{
    backlog::Backlog,
    intake::{Duty, Intake},
    object::{Key, Kind},
    quiet::Quiet,
    reads::Source,
    reconciler::Reconciler,
    shift::{Reconciled, Shift},
    triggers::Trigger,
};
use crate::{Reason, error::with_causes, replica::probes::Gates, telemetry::Telemetry, term::TermState};

pub(super) type ReconcileResult<K, E> = Result<(ObjectRef<K>, Action), controller::Error<E, watcher::Error>>;

pub(super) struct WarmSettings {
    pub name: Arc<str>,
    pub workers: usize,
    pub while_draining: bool,
    pub first_pass: Duration,
    pub gates: Gates,
    /// `None` where there are no objects to read, as beside Leases in memory.
    pub source: Option<Source>,
}

/// What a controller has once for each replica: its cache and its workers.
pub(super) struct Runner<K: Kind, E: 'static, Failure, R> {
    pub settings: WarmSettings,
    pub telemetry: Telemetry,
    pub intake: Intake<K>,
    pub changes: Fuse<BoxStream<'static, Result<Trigger<K>, watcher::Error>>>,
    pub reconciler: R,
    pub workers: JoinSet<Reconciled<K, Failure>>,
    pub results: mpsc::UnboundedSender<ReconcileResult<K, E>>,
}

/// What the replica tells its controller.
pub(super) enum Cue {
    CacheSynced,
    Term(Arc<TermState>),
}

impl<K, E, Failure, R> Runner<K, E, Failure, R>
where
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
{
    /// Runs until the `cues` end, or the changes do.
    pub async fn run(mut self, cues: impl Stream<Item = Cue>) {
        let (mut cues, quiet) = (pin!(cues), Quiet::of_current());
        let mut backlog = self.intake.roster.first_pass();
        while !self.changes.is_terminated() {
            let change = poll_fn(|context| quiet.during(|| self.changes.poll_next_unpin(context)));
            tokio::select! {
                biased;
                cue = cues.next() => match cue {
                    None => return,
                    Some(Cue::CacheSynced) => self.intake.on_synced(),
                    Some(Cue::Term(term)) if self.begin_in(&term) => {
                        self.work(term, backlog).await;
                        backlog = self.intake.roster.first_pass();
                    }
                    Some(Cue::Term(_)) => {}
                },
                () = sleep_until(self.intake.next_tick()) => self.intake.tick(Duty::Standby, &mut backlog),
                change = change => change.into_iter().for_each(|it| self.note(it, Duty::Standby, &mut backlog)),
            }
        }
    }

    fn begin_in(&mut self, term: &Arc<TermState>) -> bool {
        term.enter().and_then(|term| term.call(|| self.reconciler.begin(&term))).is_some()
    }

    /// Returns once the term takes no more reconciles, and those that it has taken have ended.
    async fn work(&mut self, term: Arc<TermState>, backlog: Backlog<Key<K>>) {
        let duty = if self.settings.first_pass.is_zero() { Duty::Leader } else { Duty::PacedLeader };
        let mut shift = Shift::new(term, backlog, &self.settings, &self.intake.store);
        let mut end = pin!(shift.term.reaches(shift.last_phase));
        loop {
            let over = shift.term.phase() >= shift.last_phase || self.changes.is_terminated();
            if over && self.workers.is_empty() {
                return;
            }
            let wake = (!over).then(|| self.fill_workers(&mut shift));
            tokio::select! {
                () = &mut end, if !over => {}
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => {
                    self.intake.tick(duty, &mut shift.backlog);
                    shift.backlog.end_holds(tokio::time::Instant::now());
                }
                Some(Ok(read)) = shift.reads.join_next(), if !over => self.on_read(&mut shift, read),
                Some(ended) = self.workers.join_next() => ended.into_iter().for_each(|it| self.finish(&mut shift, it)),
                Some(requeue) = shift.due.next() => {
                    let missing = self.intake.note_requeue(requeue, &mut shift.backlog);
                    missing.into_iter().for_each(|object| self.report_missing(object));
                }
                change = self.changes.next(), if !self.changes.is_terminated() => {
                    change.into_iter().for_each(|change| self.note(change, duty, &mut shift.backlog));
                }
            }
        }
    }

    fn note(
        &mut self,
        change: Result<Trigger<K>, watcher::Error>,
        duty: Duty,
        backlog: &mut Backlog<Key<K>>,
    ) {
        match change.map(|trigger| self.intake.note(trigger, duty, backlog)) {
            Ok(Some(missing)) if duty != Duty::Standby => self.report_missing(missing),
            Ok(_) => {}
            Err(error) => {
                self.intake.on_watch_failed();
                let (name, cause) = (self.settings.name.escape_debug(), with_causes(&error));
                let text = format!("a watch of the {name} controller has failed: {}", cause.escape_debug());
                self.telemetry.warn(Reason::WatchFailed, text);
                self.report(Err(controller::Error::QueueError(error)));
            }
        }
    }

    pub fn report_missing(&self, object: ObjectRef<K>) {
        self.report(Err(controller::Error::ObjectNotFound(object.erase().into())));
    }

    pub fn report(&self, result: ReconcileResult<K, E>) {
        let _ = self.results.unbounded_send(result);
    }
}
