//! Splits a gap at the timestamps that the release and the acquire carry.
//!
//! The writes are replayed from the API server's watch cache afterwards. A watch that stood open would cost
//! every handover one more event.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use tokio::time::Instant;

use crate::bench::{
    harness::{Handover, Moment, in_time, millis_between},
    report::Split,
};

/// The cache keeps at least 75 s.
const REPLAY_EVERY: Duration = Duration::from_secs(40);

pub struct History {
    api: Api<Lease>,
    lease: String,
    version: String,
    replayed: Instant,
    writes: Vec<LeaseSpec>,
}

impl History {
    pub async fn from_now(api: Api<Lease>, lease: &str) -> Self {
        let mut history = Self {
            api,
            lease: lease.to_owned(),
            version: String::new(),
            replayed: Instant::now(),
            writes: Vec::new(),
        };
        history.catch_up().await;
        history
    }

    pub fn is_due(&self) -> bool {
        self.replayed.elapsed() > REPLAY_EVERY
    }

    /// Writes that cannot be had any more leave their handovers without a split.
    pub async fn catch_up(&mut self) {
        self.replayed = Instant::now();
        let Ok(lease) = in_time(self.api.get(&self.lease)).await else { return };
        let since = std::mem::replace(&mut self.version, lease.resource_version().unwrap_or_default());
        if !since.is_empty() && since != self.version {
            _ = in_time(self.replay(&since)).await;
        }
    }

    async fn replay(&mut self, since: &str) -> kube::Result<()> {
        let selector = WatchParams::default().fields(&format!("metadata.name={}", self.lease));
        let mut events = self.api.watch(&selector, since).await?.boxed();
        while let Some(event) = events.try_next().await? {
            if let WatchEvent::Modified(lease) = event {
                self.writes.extend(lease.spec);
                if lease.metadata.resource_version.as_ref() == Some(&self.version) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// None if there was no release, or it carried no time.
    pub fn split(&self, handover: &Handover) -> Option<Split> {
        let within = |at: &Moment| (handover.signalled..=handover.started).contains(at);
        let is_free = |spec: &&LeaseSpec| spec.holder_identity.as_deref().is_none_or(str::is_empty);
        let (releases, holds): (Vec<_>, Vec<_>) = self.writes.iter().partition(is_free);
        let released = releases.iter().filter_map(|spec| Some(spec.renew_time.as_ref()?.0)).find(within)?;
        let acquired = holds.iter().filter_map(|spec| Some(spec.acquire_time.as_ref()?.0)).find(within)?;
        Some(Split {
            release_ms: millis_between(handover.stopped, released),
            watch_event_ms: millis_between(released, acquired),
            acquire_ms: millis_between(acquired, handover.started),
        })
    }
}
