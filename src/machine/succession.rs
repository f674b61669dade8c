//! Choosing the successor: the newest ready standby goes first.

use std::time::Duration;

use super::{Identity, Instant, Record, step::Step};

const HEAD_START: Duration = Duration::from_millis(100);
/// The others come over this many milliseconds, so that a dead successor does not cause a stampede.
const SPREAD_MILLIS: u64 = 20;
const NEWCOMER_ATTEMPTS: u8 = 4;
const NEWCOMER_DELAY: Duration = Duration::from_millis(100);
const OFFER_DELAY: Duration = Duration::from_millis(250);
const OFFER_SPREAD: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Succession {
    /// How often we may still write ourselves over another's entry, as the newest candidate.
    newcomer_attempts: u8,
    /// Whether we have stood before, which makes whoever records itself now at least as new as we are.
    stood: bool,
    offer_at: Option<Instant>,
}

impl Succession {
    pub fn new() -> Self {
        Self { newcomer_attempts: NEWCOMER_ATTEMPTS, stood: false, offer_at: None }
    }

    /// How long we leave a free Lease to the next in line.
    pub fn head_start(record: Option<&Record>, me: &Identity, seed: u64) -> Duration {
        match record.filter(|record| record.holder() != Some(me)).and_then(Record::next_in_line) {
            Some(next) if next != me => HEAD_START + Duration::from_millis(seed % SPREAD_MILLIS),
            _ => Duration::ZERO,
        }
    }

    pub fn on_record(&mut self, before: Option<&Record>, record: &Record, me: &Identity) {
        let entered =
            record.successor.is_some() && before.is_some_and(|before| before.successor != record.successor);
        if (entered && self.stood) || record.holder() == Some(me) {
            self.newcomer_attempts = 0;
        }
    }

    /// Whether to record ourselves now. `term` is the Lease, if a live holder of ours has it.
    pub fn is_due(&mut self, step: &mut Step, term: Option<&Record>, me: &Identity) -> bool {
        let first_look = !std::mem::replace(&mut self.stood, true);
        let newcomer = self.newcomer_attempts > 0;
        if !term.is_some_and(|record| record.next_in_line().is_none_or(|next| newcomer && next != me)) {
            self.offer_at = None;
            return false;
        }
        let at = *self.offer_at.get_or_insert_with(|| match (first_look, newcomer) {
            (true, _) => step.now,
            (false, true) => step.now + NEWCOMER_DELAY + step.jitter(NEWCOMER_DELAY),
            (false, false) => step.now + OFFER_DELAY + step.jitter(OFFER_SPREAD),
        });
        step.reached(at)
    }

    pub fn on_offer(&mut self) {
        self.newcomer_attempts = self.newcomer_attempts.saturating_sub(1);
        self.offer_at = None;
    }
}
