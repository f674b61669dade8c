//! A warm controller's life: it follows the changes all the time, and has a shift in each term that it is handed.

use std::{
    future::{poll_fn, ready},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    channel::mpsc,
    stream::{self, BoxStream, Fuse, FusedStream, SelectAll},
};
use kube::{
    ResourceExt,
    runtime::{
        controller::{self, Action},
        reflector::ObjectRef,
        watcher,
    },
};
use tokio::time::{Instant, sleep_until};

use super::{
    intake::Intake,
    object::Kind,
    posts::{Posts, ShiftId},
    quiet::Quiet,
    reads::Source,
    reconciler::Reconciler,
    requeues::Requeues,
    roster::Roster,
    shift::Shift,
    triggers::Trigger,
    workers::Workers,
};
use crate::{Reason, candidate::Sharding, error::with_causes, replica::probes::Gates, term::TermState};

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
    intake: Intake<K>,
    changes: Fuse<BoxStream<'static, Result<Trigger<K>, watcher::Error>>>,
    posts: Posts<K>,
    /// Each shift's requeues as they fall due, and then `None` for its end.
    shift_news: SelectAll<BoxStream<'static, (ShiftId, Option<Trigger<K>>)>>,
    workers: Workers<K, E, Failure, R>,
}

/// What the replica tells its controller.
pub(super) enum Cue {
    CacheSynced,
    /// It comes before any term.
    Sharded(Sharding),
    Term(Arc<TermState>),
}

/// Where a controller's results go.
pub(super) struct Results<K: Kind, E: 'static>(pub mpsc::UnboundedSender<ReconcileResult<K, E>>);

impl<K, E, Failure, R> Runner<K, E, Failure, R>
where
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
{
    pub fn new(
        mut intake: Intake<K>,
        changes: BoxStream<'static, Result<Trigger<K>, watcher::Error>>,
        workers: Workers<K, E, Failure, R>,
    ) -> Self {
        let posts = Posts::new(None, &mut intake.roster);
        Self { intake, changes: changes.fuse(), posts, shift_news: SelectAll::new(), workers }
    }

    /// Runs until the `cues` end, or the changes do, and then until the reconciles in flight have.
    pub async fn run(mut self, cues: impl Stream<Item = Cue>) {
        let (mut cues, quiet) = (pin!(cues), Quiet::of_current());
        while !self.changes.is_terminated() {
            let wake = self.workers.fill(&mut self.posts, &mut self.intake);
            let is_standby = self.shift_news.is_empty();
            let change = poll_fn(|context| match is_standby {
                true => quiet.during(|| self.changes.poll_next_unpin(context)),
                false => self.changes.poll_next_unpin(context),
            });
            tokio::select! {
                cue = cues.next() => match cue {
                    None => break,
                    Some(cue) => self.on_cue(cue),
                },
                () = sleep_until(wake) => {
                    self.intake.tick(&mut self.posts);
                    self.posts.shifts().for_each(|shift| shift.backlog.end_holds(Instant::now()));
                }
                Some(done) = self.workers.next_done() => self.workers.on_done(done, &mut self.posts, &mut self.intake),
                Some((id, news)) = self.shift_news.next() => self.on_shift_news(id, news),
                change = change => change.into_iter().for_each(|change| self.note(change)),
            }
        }
        // With no shift left, nothing more begins.
        self.posts = Posts::new(None, &mut Roster::new());
        while let Some(done) = self.workers.next_reconciled().await {
            self.workers.on_done(done, &mut self.posts, &mut self.intake);
        }
    }

    fn on_cue(&mut self, cue: Cue) {
        match cue {
            Cue::CacheSynced => self.intake.on_synced(),
            Cue::Sharded(sharding) => self.posts = Posts::new(Some(sharding), &mut self.intake.roster),
            Cue::Term(term) if self.workers.begin_in(&term) => self.begin_shift(term),
            Cue::Term(_) => {}
        }
    }

    fn begin_shift(&mut self, term: Arc<TermState>) {
        let (store, settings) = (&self.intake.store, &self.workers.settings);
        let id = ShiftId(term.shard_index(), term.token);
        let paced = if settings.first_pass.is_zero() { Vec::new() } else { store.state() };
        let objects = paced
            .iter()
            .filter(|object| term.covers(object.meta().namespace.as_deref(), &object.name_any()))
            .count();
        let (requeues, due) = Requeues::new(store.clone());
        let news =
            due.map(Some).take_until(term.reaches(settings.last_phase())).chain(stream::once(ready(None)));
        self.shift_news.push(news.map(move |news| (id, news)).boxed());
        self.posts.begin(id.0, &self.intake.roster, |backlog| {
            Shift::new(id, term, backlog, requeues, objects, settings)
        });
    }

    fn on_shift_news(&mut self, id: ShiftId, news: Option<Trigger<K>>) {
        match (news, self.posts.shift(id)) {
            (Some(requeue), Some(shift)) => {
                let missing = self.intake.note_requeue(requeue, id.0, &mut shift.backlog);
                missing.into_iter().for_each(|object| self.workers.results.missing(object));
            }
            (Some(_), None) => {}
            (None, _) => self.posts.end(id, &self.intake.roster),
        }
    }

    fn note(&mut self, change: Result<Trigger<K>, watcher::Error>) {
        let Workers { settings, telemetry, results, .. } = &self.workers;
        match change.map(|trigger| self.intake.note(trigger, &mut self.posts)) {
            Ok(Some(missing)) if self.posts.is_working(self.posts.shard_of(&missing)) => {
                results.missing(missing)
            }
            Ok(_) => {}
            Err(error) => {
                self.intake.on_watch_failed();
                let (name, cause) = (settings.name.escape_debug(), with_causes(&error));
                let text = format!("a watch of the {name} controller has failed: {}", cause.escape_debug());
                telemetry.warn(Reason::WatchFailed, text);
                results.report(Err(controller::Error::QueueError(error)));
            }
        }
    }
}

impl<K: Kind, E: 'static> Results<K, E> {
    pub fn missing(&self, object: ObjectRef<K>) {
        self.report(Err(controller::Error::ObjectNotFound(object.erase().into())));
    }

    pub fn report(&self, result: ReconcileResult<K, E>) {
        let _ = self.0.unbounded_send(result);
    }
}
