//! Following one Lease, and its shards if it is divided: by watch, or by polling where that is forbidden or broken.

use std::time::Duration;

use futures::{
    StreamExt,
    future::try_join_all,
    stream::{self, LocalBoxStream},
};
use kube_handover::{
    Reason,
    internals::{Leases, RequestError},
};
use kube_handover_proto::{
    Record, ShardIndex, WatchEvent,
    commands::{Divided, Observation, Verdict},
};
use tokio::time::{Instant, sleep, timeout};

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// What each further Lease adds to that.
const POLL_PER_SHARD: Duration = Duration::from_millis(10);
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
    /// The Lease, and then its shards.
    Read(Result<Vec<Observation>, RequestError>),
    Watched(WatchEvent),
}

pub struct Follower {
    pub observation: Observation,
    /// Why the last read failed, if it did.
    pub trouble: Option<RequestError>,
    /// By shard. After a change of their count it is empty until they have been read.
    shards: Vec<Observation>,
    leases: Leases,
    name: String,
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
        let mut follower = Self {
            observation,
            trouble: None,
            shards: Vec::new(),
            leases: leases.clone(),
            name: name.to_owned(),
            began: Instant::now(),
            changes: stream::pending().boxed_local(),
        };
        let shards = window.retry(async || read(leases, &follower.names()[1..]).await).await?;
        follower.adopt(shards);
        Ok(follower)
    }

    pub fn now(&self) -> kube_handover_proto::Instant {
        kube_handover_proto::Instant(self.began.elapsed())
    }

    pub fn is_divided(&self) -> bool {
        self.count() > 0
    }

    /// `None` also while the shards have yet to be read.
    pub fn divided(&self) -> Option<Divided<'_>> {
        Divided::of(&self.observation, |shard| self.shards.get(usize::from(shard)))
    }

    /// Waits for a change, or for a moment, since silence changes verdicts too. Returns whether a term began.
    pub async fn step(&mut self) -> bool {
        let Ok(Some(change)) = timeout(TICK, self.changes.next()).await else { return false };
        let (now, count) = (self.now(), self.count());
        let (began, read) = match change {
            LeaseChange::Read(Ok(mut read)) => {
                self.trouble = None;
                (self.observation.update(now, read.remove(0).record().cloned()), read)
            }
            LeaseChange::Read(Err(error)) => {
                self.trouble = Some(error);
                return false;
            }
            LeaseChange::Watched(WatchEvent::Changed(record)) => (self.on_event(record, Some), Vec::new()),
            LeaseChange::Watched(WatchEvent::Deleted(record)) => {
                (self.on_event(record, |_| None), Vec::new())
            }
            LeaseChange::Watched(_) => return false,
        };
        if self.count() != count {
            self.adopt(Vec::new());
        } else if self.shards.len() < read.len() {
            self.adopt(read);
        } else {
            self.shards
                .iter_mut()
                .zip(read)
                .for_each(|(shard, read)| _ = shard.update(now, read.record().cloned()));
        }
        began
    }

    /// Watches for as long as `judge` needs. An outage meanwhile is an error, not the holder's silence.
    pub async fn until<T>(&mut self, judge: impl Fn(&Self) -> Option<T>) -> Result<T, RequestError> {
        loop {
            let (judged, is_blind) = (judge(self), self.is_divided() && self.shards.is_empty());
            match (self.trouble.take_if(|_| judged.is_some() || is_blind), judged) {
                (Some(error), _) => return Err(error),
                (None, Some(judged)) => return Ok(judged),
                (None, None) => self.step().await,
            };
        }
    }

    /// That of the Lease itself, whatever its shards do.
    pub async fn verdict(&mut self) -> Result<Verdict, RequestError> {
        self.until(|follower| follower.observation.verdict(follower.now())).await
    }

    fn count(&self) -> u16 {
        self.observation.record().and_then(Record::division).map_or(0, |division| division.layout.count)
    }

    fn names(&self) -> Vec<String> {
        let shards = (0..self.count()).map(|shard| ShardIndex(shard).lease(&self.name));
        std::iter::once(self.name.clone()).chain(shards).collect()
    }

    /// Returns whether a term of the Lease itself began.
    fn on_event(&mut self, record: Record, state: fn(Record) -> Option<Record>) -> bool {
        let (now, name) = (self.now(), record.name().unwrap_or_default());
        let is_whole = name == self.name;
        let observation = match ShardIndex::in_lease(name) {
            _ if is_whole => Some(&mut self.observation),
            Some((divided, shard)) if divided == self.name => self.shards.get_mut(usize::from(shard)),
            _ => None,
        };
        let is_news = |it: &&mut Observation| it.record().is_none_or(|known| known.version < record.version);
        let Some(observation) = observation.filter(is_news) else { return false };
        self.trouble = None;
        observation.update(now, state(record)) && is_whole
    }

    /// Follows these shards from now on. If the Lease has more, it reads until it has them.
    fn adopt(&mut self, shards: Vec<Observation>) {
        self.shards = shards.into_iter().map(|shard| shard.begun_at(self.now())).collect();
        let (names, is_complete) = (self.names(), self.shards.len() == usize::from(self.count()));
        let pause = POLL_PERIOD + POLL_PER_SHARD * self.count().into();
        // Each watch lasts until anything goes wrong. The read that follows names the trouble.
        let rounds = stream::repeat((self.leases.clone(), names)).enumerate();
        let changes = rounds.flat_map(move |(round, (leases, names))| {
            let events = is_complete.then(|| leases.watch((names.len() == 1).then(|| &*names[0])));
            let watched = stream::unfold(Box::pin(stream::iter(events).flatten()), async |mut events| {
                Some((LeaseChange::Watched(timeout(WATCH_SILENCE, events.next()).await.ok()??), events))
            });
            watched.chain(stream::once(async move {
                if is_complete || round > 0 {
                    sleep(pause).await;
                }
                LeaseChange::Read(read(&leases, &names).await)
            }))
        });
        self.changes = changes.boxed_local();
    }
}

async fn read(leases: &Leases, names: &[String]) -> Result<Vec<Observation>, RequestError> {
    try_join_all(names.iter().map(|name| leases.get(name))).await
}
