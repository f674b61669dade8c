//! Following one Lease: by watch, or by polling where that is forbidden or broken.

use std::time::Duration;

use futures::{
    Stream, StreamExt,
    stream::{self, LocalBoxStream},
};
use kube_handover::{
    Reason,
    internals::{Leases, RequestError},
};
use kube_handover_proto::{
    Record, WatchEvent,
    commands::{Observation, Verdict},
};
use tokio::time::{Instant, sleep, timeout};

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// A watch that is silent for this long may be dead, and is replaced after a read.
const WATCH_SILENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(200);

/// For how long a command tries again while the API server is out.
pub struct RetryWindow {
    began: Instant,
    limit: Duration,
    has_failed: bool,
}

impl RetryWindow {
    pub fn new(limit: Duration) -> Self {
        Self { began: Instant::now(), limit, has_failed: false }
    }

    pub fn is_over(&self) -> bool {
        self.began.elapsed() >= self.limit
    }

    /// Pauses if another attempt is worth it, and else gives the error back.
    pub async fn bear(&mut self, error: RequestError) -> Result<(), RequestError> {
        let may_pass = match error.reason {
            Reason::ApiUnreachable | Reason::ApiError | Reason::Throttled => true,
            // An API server that is starting does not know its users and their Roles yet.
            Reason::Forbidden | Reason::Unauthorized => self.has_failed,
            _ => false,
        };
        if !may_pass || self.is_over() {
            return Err(error);
        }
        if !std::mem::replace(&mut self.has_failed, true) {
            tracing::warn!(reason = error.reason.as_str(), "{error}; trying again");
        }
        sleep(POLL_PERIOD).await;
        Ok(())
    }

    pub async fn retry<T>(
        &mut self,
        attempt: impl AsyncFn() -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        loop {
            match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => self.bear(error).await?,
            }
        }
    }
}

enum LeaseChange {
    Read(Result<Option<Record>, RequestError>),
    Watched(WatchEvent),
}

pub struct Follower {
    pub observation: Observation,
    /// Why the last read failed, if it did.
    pub trouble: Option<RequestError>,
    began: Instant,
    changes: LocalBoxStream<'static, LeaseChange>,
}

impl Follower {
    /// Reads the Lease, and tells a missing namespace from a missing Lease. The watch begins with the first `step`.
    pub async fn start(leases: &Leases, name: &str, window: &mut RetryWindow) -> Result<Self, RequestError> {
        let observation = window.retry(async || leases.get(name).await).await?;
        if observation.record().is_none() {
            window.retry(async || leases.check_namespace().await).await?;
        }
        let changes = changes(leases.clone(), name.to_owned()).boxed_local();
        Ok(Self { observation, trouble: None, began: Instant::now(), changes })
    }

    pub fn now(&self) -> kube_handover_proto::Instant {
        kube_handover_proto::Instant(self.began.elapsed())
    }

    /// Waits for a change, or for a moment, since silence changes verdicts too. Returns whether a term began.
    pub async fn step(&mut self) -> bool {
        let Ok(Some(change)) = timeout(TICK, self.changes.next()).await else { return false };
        let is_news =
            |record: &Record| self.observation.record().is_none_or(|known| known.version < record.version);
        let record = match change {
            LeaseChange::Read(Ok(record)) => record,
            LeaseChange::Watched(WatchEvent::Changed(record)) if is_news(&record) => Some(record),
            LeaseChange::Watched(WatchEvent::Deleted(record)) if is_news(&record) => None,
            LeaseChange::Watched(_) => return false,
            LeaseChange::Read(Err(error)) => {
                self.trouble = Some(error);
                return false;
            }
        };
        self.trouble = None;
        self.observation.update(self.now(), record)
    }

    /// Watches for as long as the verdict needs. An outage meanwhile is an error, not the holder's silence.
    pub async fn verdict(&mut self) -> Result<Verdict, RequestError> {
        loop {
            if let Some(verdict) = self.observation.verdict(self.now()) {
                return self.trouble.take().map_or(Ok(verdict), Err);
            }
            self.step().await;
        }
    }
}

/// Each watch lasts until anything goes wrong. The read that follows names the trouble.
fn changes(leases: Leases, name: String) -> impl Stream<Item = LeaseChange> {
    stream::repeat((leases, name)).flat_map(|(leases, name)| {
        let watched = stream::unfold(Box::pin(leases.watch(&name)), async |mut events| {
            Some((LeaseChange::Watched(timeout(WATCH_SILENCE, events.next()).await.ok()??), events))
        });
        watched.chain(stream::once(async move {
            sleep(POLL_PERIOD).await;
            LeaseChange::Read(leases.get(&name).await.map(|seen| seen.record().cloned()))
        }))
    })
}
