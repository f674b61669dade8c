//! The named pieces of work that are in progress in a term, and ending the term when one has stalled.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::runtime::Handle;

use super::{TermPhase, TermState};
use crate::{
    Reason,
    proto::{Input, Instant},
    runtime::Clock,
    sync::lock,
};

/// It runs beside the driver, since the work may have blocked the application's runtime.
pub(super) async fn watch(term: Arc<TermState>, limit: Duration, application: Handle) {
    let stalled = async {
        loop {
            let (name, idle) = term.activities.stalest().unwrap_or_default();
            if idle >= limit {
                return format!("{name:?} has made no progress for {idle:.1?}: ending the term");
            }
            // A runtime that runs nothing begins no work either, and would pass for idle.
            let turn = term.activities.begin("the application's runtime".into());
            application.spawn(async move { drop(turn) });
            tokio::time::sleep((limit - idle).min(limit / 4)).await;
        }
    };
    if let Some(text) = term.before(TermPhase::Drained, stalled).await {
        term.telemetry().warn(Reason::WorkStalled, text);
        term.inbox.tell(Input::End(Reason::WorkStalled));
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Activities {
    clock: Clock,
    open: Arc<Mutex<Open>>,
}

#[derive(Debug, Default)]
struct Open {
    issued: u64,
    /// The name of each, and its last sign of progress.
    by_number: HashMap<u64, (String, Instant)>,
}

/// One piece of work, until it is dropped.
#[derive(Debug)]
pub(crate) struct Ticket {
    activities: Activities,
    number: u64,
}

impl Activities {
    pub fn new(clock: Clock) -> Self {
        Self { clock, open: Arc::default() }
    }

    pub fn begin(&self, name: String) -> Ticket {
        let mut open = lock(&self.open);
        open.issued += 1;
        let number = open.issued;
        open.by_number.insert(number, (name, self.clock.instant()));
        Ticket { activities: self.clone(), number }
    }

    /// The one that has gone longest without progress, and how long that is.
    pub fn stalest(&self) -> Option<(String, Duration)> {
        let open = lock(&self.open);
        let (name, progress) = open.by_number.values().min_by_key(|(_, progress)| *progress)?;
        Some((name.clone(), self.clock.instant().since(*progress)))
    }
}

impl Ticket {
    pub fn progress(&self) {
        if let Some((_, progress)) = lock(&self.activities.open).by_number.get_mut(&self.number) {
            *progress = self.activities.clock.instant();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.activities.open).by_number.remove(&self.number);
    }
}
