//! Spreading the first pass over a window.

use std::time::Duration;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use tokio::time::Instant;

use crate::term::TermState;

/// For a change that was on its way to the last leader, and for the whole seconds of an object's timestamps.
const MARGIN: Duration = Duration::from_secs(1);
/// Timers are late by about this much, which must not stretch a window of many objects.
const CATCHING_UP: Duration = Duration::from_millis(10);
/// It keeps the sums of times from overflowing.
const LONGEST_WINDOW: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Pace {
    interval: Duration,
    next: Instant,
    began: Instant,
    /// For so long before `began`, a change may have found no leader.
    unattended: Duration,
}

impl Pace {
    pub fn new(window: Duration, objects: usize, term: &TermState) -> Self {
        let interval = window.min(LONGEST_WINDOW).div_f64(objects.max(1) as f64);
        let (began, unattended) = term.unattended;
        Self { interval, next: Instant::now(), began, unattended: unattended.saturating_add(MARGIN) }
    }

    /// When the next object has its turn, if that is yet to come.
    pub fn next_turn(&self) -> Option<Instant> {
        Some(self.next).filter(|next| *next > Instant::now())
    }

    /// Turns that nobody could take are not made up for in a burst.
    pub fn take_turn(&mut self) {
        let late = Instant::now().saturating_duration_since(self.next);
        self.next += late.saturating_sub(CATCHING_UP) + self.interval;
    }

    /// Whether the last leader may not have got to a change that was seen at this time.
    pub fn is_unattended(&self, seen: Instant) -> bool {
        self.began.saturating_duration_since(seen) <= self.unattended
    }

    /// The same by the object's own timestamps, for a change that came before our first list. A wrong clock costs
    /// time, or lets too many go at once.
    pub fn looks_unattended(&self, meta: &ObjectMeta) -> bool {
        let writes = meta.managed_fields.iter().flatten().map(|fields| &fields.time);
        let last = writes
            .chain([&meta.creation_timestamp, &meta.deletion_timestamp])
            .flatten()
            .map(|time| time.0)
            .max();
        let age = last.map(|last| Timestamp::now().duration_since(last).try_into().unwrap_or(Duration::ZERO));
        age.is_some_and(|age| age <= self.unattended.saturating_add(self.began.elapsed()))
    }
}
