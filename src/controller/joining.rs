//! A controller as a part of its replica: its check, the terms that it is handed, and what its end means.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, future, stream};
use kube::runtime::reflector::Store;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Warm,
    intake::Intake,
    object::Kind,
    reads::{BETWEEN_LOOKS, Source},
    reconciler::Reconciler,
    runner::{Cue, ReconcileResult, Results, Runner, WarmSettings},
    triggers,
    workers::Workers,
};
use crate::{
    BoxError, Check, Error, Leadership, Reason,
    candidate::Undividable,
    replica::{
        Replica,
        probes::{CheckId, Gates},
    },
    term::{TermPhase, TermState},
};

const TIME_TO_SYNC: Duration = Duration::from_secs(1);
const TIME_TO_CONFIRM: Duration = Duration::from_secs(30);

/// A controller's line in `/readyz`, for as long as it is there.
struct ControllerCheck {
    replica: Arc<Replica>,
    name: Arc<str>,
    id: CheckId,
}

impl ControllerCheck {
    /// A candidate without its controller would hold the Lease and do nothing.
    fn fail(&self, error: Error) {
        self.replica.commons.telemetry.warn(Reason::WorkFailed, error.to_string().escape_debug());
        self.replica.commons.shutdown.fail(error);
    }
}

impl Drop for ControllerCheck {
    fn drop(&mut self) {
        // Any other drop is the application's way to remove a controller.
        if std::thread::panicking() {
            self.fail(Error::Panicked(format!("in the task that polls the {} controller", self.name)));
        }
        self.replica.checklist.remove(self.id);
    }
}

/// Adds the controller's check at once. All else happens as the stream is polled, until the election is over.
pub(super) fn join<
    K: Kind,
    E: std::error::Error + 'static,
    Failure: Send + 'static,
    R: Reconciler<K, E, Failure>,
>(
    warm: Warm<K>,
    leadership: Leadership,
    reconciler: R,
) -> impl Stream<Item = ReconcileResult<K, E>> {
    let Warm { controller, workers, while_draining, first_pass, name, gates, cluster } = warm;
    let (replica, commons) = (leadership.replica.clone(), leadership.replica.commons.clone());
    if R::IS_FOR_ONE_TERM {
        replica.refuse_with_shards(Undividable::Stream);
    }
    let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}-{number}")));
    let name: Arc<str> = names.find(|name| !replica.checklist.has(name)).unwrap_or_default().into();
    let source =
        cluster.or_else(|| commons.upstream.has_objects.then(|| leadership.client())).map(Source::new);
    let intake = Intake::new(controller.store(), first_pass);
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
        ControllerCheck { replica: replica.clone(), name: name.clone(), id: replica.checklist.add(&check) };
    commons.telemetry.stats().reconciles.entry(name.clone()).or_default();

    let (results, received) = mpsc::unbounded();
    let workers = if workers == 0 { usize::MAX } else { workers.into() };
    let settings = WarmSettings { name, workers, while_draining, first_pass, gates, source };
    let workers = Workers::new(settings, commons.telemetry.clone(), Results(results), reconciler);
    let runner = Runner::new(intake, triggers::changes(controller).boxed(), workers);
    let life = async move {
        let listed = listed;
        let checking = replica.repeat(listed.id, check, Handle::current());
        let upkeep = future::join(checking, commons.upstream.clone().keep_warm());
        let ended = tokio::select! {
            ended = AssertUnwindSafe(runner.run(cues(leadership, vetting))).catch_unwind() => ended,
            never = upkeep.then(|_| future::pending()) => never,
        };
        match ended {
            Ok(()) if gates == Gates::Nothing => {}
            Ok(()) => commons.shutdown.begin(Reason::WorkFinished),
            Err(payload) => listed.fail(Error::of_panic(payload)),
        }
    };
    stream::select(received, life.into_stream().filter_map(|()| future::ready(None)))
}

/// The sync of the cache, and once the controller's check has passed, each term. They end with the election.
fn cues<K: Kind>(leadership: Leadership, vetting: Vetting<K>) -> impl Stream<Item = Cue> + Send {
    let begun = leadership.replica.commons.shutdown.begun.clone();
    let Vetting { store, synced, passed, .. } = vetting;
    let ending = begun.clone();
    let sync = async move {
        ending.run_until_cancelled(store.wait_until_ready()).await?.ok()?;
        synced.cancel();
        Some(Cue::CacheSynced)
    };
    let terms = async move {
        // The shards can be set until the election starts.
        let replica = &leadership.replica;
        begun.run_until_cancelled(future::join(passed.cancelled(), replica.started.cancelled())).await;
        let sharding = replica.commons.sharding.get().cloned().map(Cue::Sharded);
        let terms = stream::select_all(leadership.shards().into_iter().map(|shard| terms(shard).boxed()));
        stream::iter(sharding).chain(terms.map(Cue::Term))
    };
    sync.into_stream().filter_map(future::ready).chain(terms.flatten_stream())
}

/// Each term of one shard, once.
fn terms(shard: Leadership) -> impl Stream<Item = Arc<TermState>> {
    stream::unfold((shard, None::<Arc<TermState>>), async |(mut shard, last)| {
        future::OptionFuture::from(last.map(|last| last.reaches(TermPhase::Draining))).await;
        if let Some(term) = shard.term().await.map(|term| term.state().clone()) {
            return Some((term.clone(), (shard, Some(term))));
        }
        // The cache stays current for whatever is still draining.
        while shard.changed().await.is_some() {}
        None
    })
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
