//! A warm controller's life: it follows the changes all the time, and has a shift in each term.

use std::{
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt,
    channel::mpsc,
    future,
    stream::{self, BoxStream, Fuse, FusedStream},
};
use kube::runtime::{
    controller::{self, Action},
    reflector::{ObjectRef, Store},
    watcher,
};
use tokio::{
    runtime::Handle,
    time::{sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Warm,
    intake::{Duty, Intake},
    object::Kind,
    quiet::Quiet,
    reads::{BETWEEN_LOOKS, Source},
    reconciler::Reconciler,
    shift::Shift,
    triggers::{self, Trigger},
};
use crate::{
    BoxError, Check, Error, Leadership, Reason,
    error::with_causes,
    replica::probes::{CheckId, Gates},
    term::TermState,
};

const TIME_TO_SYNC: Duration = Duration::from_secs(1);
const TIME_TO_CONFIRM: Duration = Duration::from_secs(30);

pub(super) type Outcome<K, E> = Result<(ObjectRef<K>, Action), controller::Error<E, watcher::Error>>;

pub(super) struct Settings {
    pub name: Arc<str>,
    pub workers: usize,
    pub while_draining: bool,
    pub first_pass: Duration,
    pub gates: Gates,
    /// `None` where there are no objects to read, as beside Leases in memory.
    pub source: Option<Source>,
}

/// What a controller keeps from one term to the next.
pub(super) struct Standby<K: Kind, E: 'static> {
    pub settings: Settings,
    pub leadership: Leadership,
    pub intake: Intake<K>,
    pub changes: Fuse<BoxStream<'static, Result<Trigger<K>, watcher::Error>>>,
    results: mpsc::UnboundedSender<Outcome<K, E>>,
}

/// A controller's line in `/readyz`, for as long as it is there.
struct Listed {
    leadership: Leadership,
    name: Arc<str>,
    id: CheckId,
}

impl Listed {
    /// A candidate without its controller would hold the Lease and do nothing.
    fn fail(&self, error: Error) {
        self.leadership.lease.telemetry.warn(Reason::WorkFailed, error.to_string().escape_debug());
        self.leadership.lease.shutdown.fail(error);
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        // Any other drop is the application's way to remove a controller.
        if std::thread::panicking() {
            self.fail(Error::Panicked(format!("in the task that polls the {} controller", self.name)));
        }
        self.leadership.replica.checklist.remove(self.id);
    }
}

/// Adds the controller's check at once. All else happens as the stream is polled, until the election is over.
pub(super) fn run<K: Kind, E: std::error::Error + 'static, Failure: Send + 'static>(
    warm: Warm<K>,
    leadership: Leadership,
    mut reconciler: impl Reconciler<K, E, Failure>,
) -> impl Stream<Item = Outcome<K, E>> {
    let Warm { controller, workers, while_draining, first_pass, name, gates, cluster } = warm;
    let (replica, lease) = (leadership.replica.clone(), leadership.lease.clone());
    let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
    let name: Arc<str> = names.find(|name| !replica.checklist.has(name)).unwrap_or_default().into();
    let source = cluster.or_else(|| lease.upstream.has_objects.then(|| leadership.client())).map(Source::new);
    let intake = Intake::new(controller.store());
    let vetting = Vetting {
        store: controller.store(),
        dyntype: intake.dyntype.clone(),
        source: source.clone(),
        synced: CancellationToken::new(),
        passed: CancellationToken::new(),
    };
    let check = Check::ready_made(&*name, Ok(vetting.clone()), Vetting::attempt);
    let check = check.timeout(TIME_TO_CONFIRM).gates(gates);
    let listed =
        Listed { leadership: leadership.clone(), name: name.clone(), id: replica.checklist.add(&check) };
    lease.telemetry.stats().reconciles.entry(name.clone()).or_default();

    let (results, received) = mpsc::unbounded();
    let workers = if workers == 0 { usize::MAX } else { workers.into() };
    let mut standby = Standby {
        settings: Settings { name, workers, while_draining, first_pass, gates, source },
        leadership: leadership.clone(),
        intake,
        changes: triggers::changes(controller).boxed().fuse(),
        results,
    };
    let life = async move {
        let (listed, quiet) = (listed, Quiet::of_current());
        let checking = replica.repeat(listed.id, check, lease.telemetry.clone(), Handle::current());
        let upkeep = future::join(checking, lease.upstream.clone().keep_warm());
        let terms = async {
            let syncing = lease.shutdown.begun.run_until_cancelled(vetting.store.wait_until_ready());
            if standby.stand_by(&quiet, syncing).await.flatten().is_some_and(|synced| synced.is_ok()) {
                standby.intake.on_synced();
                vetting.synced.cancel();
            }
            while let Some(term) =
                standby.stand_by(&quiet, next_term(&leadership, &vetting.passed)).await.flatten()
            {
                Shift::work(&mut standby, &mut reconciler, term).await;
            }
        };
        let ended = tokio::select! {
            ended = AssertUnwindSafe(terms).catch_unwind() => ended,
            never = upkeep.then(|_| future::pending()) => never,
        };
        match ended {
            Ok(()) if gates == Gates::Nothing => {}
            Ok(()) => lease.shutdown.begin(Reason::WorkFinished),
            Err(payload) => listed.fail(Error::of_panic(payload)),
        }
    };
    stream::select(received, life.into_stream().filter_map(|()| future::ready(None)))
}

/// The controller's check: its cache is synced, and the reads of a term will go to where it is filled from.
#[derive(Clone)]
struct Vetting<K: Kind> {
    store: Store<K>,
    dyntype: Arc<OnceLock<K::DynamicType>>,
    source: Option<Source>,
    synced: CancellationToken,
    passed: CancellationToken,
}

impl<K: Kind> Vetting<K> {
    async fn attempt(self) -> Result<(), BoxError> {
        timeout(TIME_TO_SYNC, self.synced.cancelled()).await.map_err(|_| "the cache is not synced")?;
        if let Some(source) = self.source.as_ref().filter(|_| !self.store.is_empty()) {
            let dyntype = loop {
                match self.dyntype.get() {
                    Some(dyntype) => break dyntype,
                    None => sleep(BETWEEN_LOOKS).await,
                }
            };
            source.confirm(&self.store, dyntype).await?;
        }
        self.passed.cancel();
        Ok(())
    }
}

/// Waits until the controller's check has passed and a term has begun. `None` once the election is over.
async fn next_term(leadership: &Leadership, passed: &CancellationToken) -> Option<Arc<TermState>> {
    leadership.lease.shutdown.begun.run_until_cancelled(passed.cancelled()).await;
    if let Some(term) = leadership.term().await {
        return Some(term.state().clone());
    }
    // The cache stays current for whatever is still draining.
    let _ = leadership.lease.snapshot.subscribe().wait_for(|it| it.reason == Reason::Stopped).await;
    None
}

impl<K: Kind, E> Standby<K, E> {
    /// Follows the changes until `event`. `None` once they have ended.
    async fn stand_by<T>(&mut self, quiet: &Quiet, event: impl Future<Output = T>) -> Option<T> {
        let mut event = pin!(event);
        while !self.changes.is_terminated() {
            let change = poll_fn(|context| quiet.during(|| self.changes.poll_next_unpin(context)));
            tokio::select! {
                biased;
                output = &mut event => return Some(output),
                () = sleep_until(self.intake.next_tick()) => self.intake.tick(Duty::Standby),
                change = change => self.note(change?, Duty::Standby),
            }
        }
        None
    }

    pub fn note(&mut self, change: Result<Trigger<K>, watcher::Error>, duty: Duty) {
        match change.map(|trigger| self.intake.note(trigger, duty)) {
            Ok(Some(missing)) if duty != Duty::Standby => self.report_missing(missing),
            Ok(_) => {}
            Err(error) => {
                self.intake.on_watch_failed();
                let (name, cause) = (self.settings.name.escape_debug(), with_causes(&error));
                let text = format!("a watch of the {name} controller has failed: {}", cause.escape_debug());
                self.leadership.lease.telemetry.warn(Reason::WatchFailed, text);
                self.report(Err(controller::Error::QueueError(error)));
            }
        }
    }

    pub fn note_requeue(&mut self, requeue: Trigger<K>) {
        self.intake.note_requeue(requeue).into_iter().for_each(|missing| self.report_missing(missing));
    }

    pub fn report_missing(&self, object: ObjectRef<K>) {
        self.report(Err(controller::Error::ObjectNotFound(object.erase().into())));
    }

    pub fn report(&self, outcome: Outcome<K, E>) {
        let _ = self.results.unbounded_send(outcome);
    }
}
