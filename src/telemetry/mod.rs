//! What happens in one replica, on its way to the log and the counts.
//!
//! A subscriber can block, on a full pipe for one. So entries are written by a thread of their own,
//! and are dropped when it falls far behind.

mod continuity;
mod lines;
mod stats;

use std::{
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, Ordering},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

use tokio::sync::oneshot;
use tracing::Dispatch;

pub use self::stats::{Durations, Stats};
pub(crate) use self::{
    continuity::{Continuity, Figures},
    lines::describe_standing,
};
use crate::{
    Reason,
    names::LeaseName,
    proto::{ForceCause, Identity, Notice, Outcome, ShardIndex, Version},
    runtime::is_silent,
    sync::lock,
};

const BACKLOG: usize = 4096;
const TIME_TO_FLUSH: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// A standby has a new reason to wait. `free_in` is how long, if nobody renews.
    Waiting {
        reason: Reason,
        holder: Option<Identity>,
        free_in: Duration,
    },
    Began {
        token: Version,
        gap: Duration,
    },
    Stopping(Reason),
    Lost(Reason),
    Forced(ForceCause),
    /// The term is over. `drain` runs from the request to stop to the end of the hooks before the release.
    Closed {
        reason: Reason,
        outcome: Outcome,
        drain: Duration,
    },
    Hook {
        name: Arc<str>,
        took: Duration,
        during: Reason,
    },
    Machine(Notice),
    /// The text must be safe to print.
    Warning(Reason, String),
    /// Like a warning, for what needs no action.
    Note(Reason, String),
    LastResort,
    Finished,
}

/// Logs and counts for one replica, and never blocks.
#[derive(Clone, Default)]
pub(crate) struct Telemetry {
    ledger: Arc<Ledger>,
    /// The shard whose Lease its lines name.
    shard: Option<ShardIndex>,
}

#[derive(Default)]
struct Ledger {
    stats: Mutex<Stats>,
    origin: OnceLock<Origin>,
}

struct Origin {
    lease: String,
    identity: Identity,
    /// The subscriber of whoever started the election.
    dispatch: Dispatch,
}

enum Job {
    Write(Telemetry, Entry),
    Flush(oneshot::Sender<()>),
}

static DROPPED: AtomicU64 = AtomicU64::new(0);

static WRITER: LazyLock<SyncSender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = sync_channel(BACKLOG);
    // Without the thread the channel is closed, and the election goes on unlogged.
    let _ = std::thread::Builder::new()
        .name("handover-log".into())
        .spawn(move || jobs.into_iter().for_each(Job::run));
    sender
});

impl Job {
    fn run(self) {
        let (telemetry, entry) = match self {
            Self::Write(telemetry, entry) => (telemetry, entry),
            Self::Flush(done) => return drop(done),
        };
        let origin = telemetry.ledger.origin.get();
        let (lease, identity) = origin.map_or(("", ""), |it| (&it.lease, it.identity.as_str()));
        let lease = telemetry.shard.map_or_else(|| lease.to_owned(), |shard| shard.lease(lease));
        let write = || {
            lines::dropped(DROPPED.swap(0, Ordering::Relaxed));
            lines::write(&lease, identity, entry);
        };
        match origin.map(|origin| &origin.dispatch).filter(|dispatch| !is_silent(dispatch)) {
            Some(dispatch) => tracing::dispatcher::with_default(dispatch, write),
            None => write(),
        }
    }
}

impl Telemetry {
    /// From now on its lines name this Lease and candidate, and go to the caller's subscriber.
    pub fn start(&self, lease: &LeaseName, identity: Identity) {
        let dispatch = tracing::dispatcher::get_default(Dispatch::clone);
        let _ = self.ledger.origin.set(Origin { lease: lease.to_string(), identity, dispatch });
    }

    pub fn of_shard(&self, shard: ShardIndex) -> Self {
        Self { ledger: self.ledger.clone(), shard: Some(shard) }
    }

    pub fn record(&self, entry: Entry) {
        self.stats().count(&entry);
        if WRITER.try_send(Job::Write(self.clone(), entry)).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn warn(&self, reason: Reason, text: impl ToString) {
        self.record(Entry::Warning(reason, text.to_string()));
    }

    pub fn stats(&self) -> MutexGuard<'_, Stats> {
        lock(&self.ledger.stats)
    }

    /// Waits briefly for the entries so far, since the process may be about to exit.
    pub async fn flush() {
        let _ = tokio::time::timeout(TIME_TO_FLUSH, Self::written()).await;
    }

    /// Resolves once the entries so far are written.
    pub fn written() -> oneshot::Receiver<()> {
        let (done, written) = oneshot::channel();
        let _ = WRITER.try_send(Job::Flush(done));
        written
    }
}
