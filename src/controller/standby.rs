//! A warm controller's life: it follows the changes all the time, and acts on them in each term.

use std::{
    convert::Infallible, fmt::Debug, future::ready, hash::Hash, panic::AssertUnwindSafe, pin::pin, sync::Arc,
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc};
use kube::{
    Resource,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
    },
};
use serde::de::DeserializeOwned;

use super::{
    reconciler::Reconciler,
    sweep::{Recent, Sweep},
};
use crate::{
    Error, Leadership, Reason,
    driver::Gate,
    error::{panic_message, with_causes},
    journal::{Entry, Journal},
    setbacks::Setbacks,
};

/// What a controller gets from its election.
#[derive(Clone)]
pub(crate) struct Crew {
    pub leadership: Leadership,
    pub journal: Journal,
    pub setbacks: Arc<Setbacks>,
}

/// A candidate without its controller would hold the Lease and do nothing, so the election ends with it.
pub(super) async fn run<K>(controller: Controller<K>, reconciler: Reconciler<K>, crew: Crew)
where
    K: Clone + Resource + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
{
    let (name, journal) = (reconciler.name, crew.journal.clone());
    let nothing = |_, _| ready(Ok::<_, Infallible>(Action::await_change()));
    let results = controller.run(nothing, |_, never, _| match *never {}, Arc::new(()));
    let changes = results.filter_map(move |result| {
        if let Err(controller::Error::QueueError(error)) = &result {
            let text =
                format!("a watch of the {name} controller has failed: {}", with_causes(error).escape_debug());
            journal.record(Entry::Warning(Reason::WatchFailed, text));
        }
        ready(result.ok().map(|(object, _)| object))
    });
    let standby =
        Standby { changes: changes.boxed(), recent: Recent::new(), reconciler: Arc::new(reconciler) };
    match AssertUnwindSafe(standby.run(&crew)).catch_unwind().await {
        Ok(_) => crew.leadership.board.terminate(Reason::WorkFinished),
        Err(payload) => crew.setbacks.end_election(Error::Panicked(panic_message(payload.as_ref()))),
    }
}

struct Standby<K: Resource<DynamicType: Eq + Hash> + 'static, Changes> {
    changes: Changes,
    recent: Recent<K>,
    reconciler: Arc<Reconciler<K>>,
}

/// Each step returns `None` once the changes have ended.
impl<K, Changes> Standby<K, Changes>
where
    K: Clone + Resource + Send + Sync + 'static,
    K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
    Changes: Stream<Item = ObjectRef<K>> + Unpin,
{
    async fn run(mut self, crew: &Crew) -> Option<Infallible> {
        loop {
            let gate = self.stand_by(&crew.leadership).await?;
            self.lead(gate, crew.setbacks.clone()).await?;
        }
    }

    async fn stand_by(&mut self, leadership: &Leadership) -> Option<Arc<Gate>> {
        // When the election is ending, the cache stays current for the reconciles that are draining.
        let mut winning = pin!(async {
            match leadership.term().await {
                Some(term) => term.gate().clone(),
                None => std::future::pending().await,
            }
        });
        loop {
            tokio::select! {
                biased;
                gate = &mut winning => return Some(gate),
                change = self.changes.next() => self.recent.push(change?),
            }
        }
    }

    async fn lead(&mut self, gate: Arc<Gate>, setbacks: Arc<Setbacks>) -> Option<()> {
        let (queue, queued) = mpsc::unbounded();
        let mut stopping = pin!(gate.stopping.clone().cancelled_owned());
        let mut done = self.reconciler.clone().work_on(queued, gate, setbacks).boxed();
        let mut sweep = Sweep::new(&self.recent, &self.reconciler.store, self.reconciler.workers);
        loop {
            while let Some(object) = sweep.next_due() {
                let _ = queue.unbounded_send(object);
            }
            tokio::select! {
                () = &mut stopping => return Some(()),
                object = done.next() => sweep.on_done(&object?),
                change = self.changes.next() => {
                    let object = change?;
                    sweep.on_queued(&object);
                    self.recent.push(object.clone());
                    let _ = queue.unbounded_send(object);
                }
            }
        }
    }
}
