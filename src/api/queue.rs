//! The turns that a process's requests take, so that many Leases need few connections.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// So many prompt requests run at once. It bounds the connections of a process with many Leases.
pub(super) const SLOTS: usize = 32;
/// A request that takes longer gives up its slot, so that hung requests cannot hold up the rest.
const SLOT_TIME: Duration = Duration::from_millis(500);
/// Each request that takes over a slot opens a connection, which slows a struggling server further.
/// So the time grows with the number of requests that are overdue, up to this.
const LONGEST_SLOT_TIME: Duration = Duration::from_secs(2);
/// Below the machine's shortest patience.
const REPORT_EVERY: Duration = Duration::from_millis(400);
/// So many requests at once are a rush, as when many Leases change hands.
const RUSH: usize = 4;
const LOOK_FOR_LULL_EVERY: Duration = Duration::from_millis(50);
/// A rush that never ends must not silence whoever waits for it.
const LONGEST_WAIT_FOR_LULL: Duration = Duration::from_millis(250);

pub(crate) struct RequestQueue {
    size: usize,
    slots: Arc<Semaphore>,
    /// Each request that has outlasted its slot holds a clone.
    overdue: Arc<()>,
    successes: AtomicU64,
}

impl RequestQueue {
    pub fn new(size: usize) -> Self {
        Self { size, slots: Semaphore::new(size).into(), overdue: Arc::default(), successes: 0.into() }
    }

    /// Calls `held_back` now and then during a wait, and at its end, if requests ahead have succeeded meanwhile.
    pub async fn slot(&self, held_back: impl Fn()) -> Slot {
        let mut acquiring = pin!(self.slots.clone().acquire_owned());
        let mut seen = self.successes.load(Relaxed);
        loop {
            let acquired = timeout(REPORT_EVERY, &mut acquiring).await;
            let successes = self.successes.load(Relaxed);
            if std::mem::replace(&mut seen, successes) != successes {
                held_back();
            }
            if let Ok(permit) = acquired {
                return Slot { _permit: permit.ok(), overdue: Arc::downgrade(&self.overdue) };
            }
        }
    }

    pub fn succeeded(&self) {
        self.successes.fetch_add(1, Relaxed);
    }

    pub async fn lull(&self) {
        let lull = async {
            while self.size - self.slots.available_permits() >= RUSH {
                sleep(LOOK_FOR_LULL_EVERY).await;
            }
        };
        let _ = timeout(LONGEST_WAIT_FOR_LULL, lull).await;
    }
}

pub(crate) struct Slot {
    _permit: Option<OwnedSemaphorePermit>,
    overdue: Weak<()>,
}

impl Slot {
    pub async fn during<T>(self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        let rounds = self.overdue.strong_count().saturating_sub(1) / SLOTS;
        let time = SLOT_TIME.saturating_mul(1 + rounds as u32).min(LONGEST_SLOT_TIME);
        if let Ok(output) = timeout(time, &mut request).await {
            return output;
        }
        let _overdue = self.overdue.upgrade();
        drop(self);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_to_a_silent_server_go_out_ever_more_slowly_but_never_stop() {
        let (queue, sent) = (Arc::new(RequestQueue::new(SLOTS)), Arc::new(AtomicU64::new(0)));
        for _ in 0..1000 {
            let (queue, sent) = (queue.clone(), sent.clone());
            tokio::spawn(async move {
                let slot = queue.slot(|| ()).await;
                sent.fetch_add(1, Relaxed);
                slot.during(std::future::pending::<()>()).await;
            });
        }
        sleep(Duration::from_millis(10_250)).await;
        let before = sent.load(Relaxed);
        sleep(LONGEST_SLOT_TIME).await;
        assert_eq!(sent.load(Relaxed) - before, SLOTS as u64);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_is_reported_only_while_others_succeed() {
        let (queue, reports) = (RequestQueue::new(1), Cell::new(0));
        let report = || reports.set(reports.get() + 1);
        queue.succeeded();
        let ahead = queue.slot(report).await;
        let server = async {
            sleep(REPORT_EVERY * 5 / 2).await;
            assert_eq!(reports.get(), 0);
            queue.succeeded();
            sleep(REPORT_EVERY * 3).await;
            assert_eq!(reports.get(), 1);
            queue.succeeded();
            drop(ahead);
        };
        tokio::join!(queue.slot(report), server);
        assert_eq!(reports.get(), 2, "the end of the wait is reported too");
    }

    #[tokio::test(start_paused = true)]
    async fn a_rush_is_waited_for_but_not_for_ever() {
        let (queue, begun) = (RequestQueue::new(SLOTS), Instant::now());
        let mut slots = join_all((0..RUSH).map(|_| queue.slot(|| ()))).await;
        queue.lull().await;
        assert_eq!(begun.elapsed(), LONGEST_WAIT_FOR_LULL);
        slots.pop();
        queue.lull().await;
        assert_eq!(begun.elapsed(), LONGEST_WAIT_FOR_LULL);
    }
}
