//! How long the next in line is waited for. Where requests are slow, a fixed time would turn into a race.

use std::time::Duration;

use crate::{Instant, Record};

/// On a quiet server.
const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(1);
/// The others come over this many milliseconds, so that a dead successor does not cause a stampede.
const SPREAD_MILLIS: u64 = 20;
/// The most that a next in line who has gone can delay a handover.
pub const LONGEST_HEAD_START: Duration = LONGEST.saturating_add(Duration::from_millis(SPREAD_MILLIS));
/// The successor needs an event and a write, and either can be slower than the slowest that we have seen.
const DELAYS_ALLOWED: u32 = 4;
const HALF_LIFE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct HeadStart {
    /// What the worst recent delay called for, and when that was.
    peak: (Duration, Instant),
    last_renewal: Option<Instant>,
}

impl HeadStart {
    /// One that an operator has `chosen` gets the longest: who leads then matters more than how soon.
    pub fn length(&self, now: Instant, seed: u64, chosen: bool) -> Duration {
        if chosen {
            return LONGEST + Duration::from_millis(seed % SPREAD_MILLIS);
        }
        SHORTEST + self.extension(now) + Duration::from_millis(seed % SPREAD_MILLIS)
    }

    /// What recent delays add to a wait that is long enough on a quiet server.
    pub fn extension(&self, now: Instant) -> Duration {
        let (called_for, at) = self.peak;
        let halvings = now.since(at).div_duration_f32(HALF_LIFE) as u32;
        (called_for / 2u32.saturating_pow(halvings)).saturating_sub(SHORTEST)
    }

    pub fn on_delay(&mut self, now: Instant, delay: Duration) {
        let called_for = delay.saturating_mul(DELAYS_ALLOWED).min(LONGEST);
        if called_for > SHORTEST + self.extension(now) {
            self.peak = (called_for, now);
        }
    }

    /// A standby sends next to nothing. But a holder of ours renews to a rhythm that it publishes, so the lateness
    /// of each renewal on the watch measures the very path of a handover.
    pub fn on_record(&mut self, now: Instant, before: Option<&Record>, record: &Record, watching: bool) {
        let same_term = before.filter(|before| before.mark == record.mark && watching);
        let Some((before, mark)) = same_term.zip(record.holder().and(record.current_mark())) else {
            self.last_renewal = None;
            return;
        };
        if before.spec.renewed != record.spec.renewed
            && let Some(last) = self.last_renewal.replace(now)
        {
            self.on_delay(now, now.since(last + mark.retry_period()));
        }
    }
}
