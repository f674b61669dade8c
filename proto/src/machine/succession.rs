//! Choosing the successor: the newest ready standby goes first, or among jobs the oldest, unless an operator has invited another.

use std::time::Duration;

use super::step::{Step, doubled};
use crate::{Annotation, Identity, Instant, Invitation, Layout, Record, Successor};

const NEWCOMER_ATTEMPTS: u8 = 4;
const NEWCOMER_DELAY: Duration = Duration::from_millis(100);
const OFFER_DELAY: Duration = Duration::from_millis(250);
/// It doubles with each offer that has left no entry, so that a crowd does not keep a slow server busy.
const OFFER_SPREAD: Duration = Duration::from_secs(2);
const WIDEST_OFFER_SPREAD: Duration = Duration::from_secs(64);
/// A job that has just come waits so long before it offers itself, and one that has waited for n seconds an (n + 1)th of it.
const JOB_DELAY: Duration = Duration::from_secs(1);
/// An offer can lose to a renewal. After so many, a job backs off like any other standby.
const JOB_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Succession {
    once: bool,
    /// Only for a job.
    waiting_since: Option<Instant>,
    /// How often we may still write ourselves over another's entry, as the newest candidate.
    newcomer_attempts: u8,
    /// Whether we have stood before, which makes a newcomer that records itself now at least as new as we are.
    stood: bool,
    offer_at: Option<Instant>,
    /// Our offers since we last saw an entry.
    offers: u32,
    gives_way_until: Instant,
}

impl Succession {
    pub fn new(once: bool) -> Self {
        Self {
            once,
            waiting_since: None,
            newcomer_attempts: if once { 0 } else { NEWCOMER_ATTEMPTS },
            stood: false,
            offer_at: None,
            offers: 0,
            gives_way_until: Instant::default(),
        }
    }

    pub fn give_way(&mut self, until: Instant) {
        self.gives_way_until = self.gives_way_until.max(until);
    }

    /// Unlike [`give_way`](Self::give_way), it can also shorten the time.
    pub fn give_way_only(&mut self, until: Instant) {
        self.gives_way_until = until;
    }

    pub fn gives_way(&self, step: &mut Step) -> bool {
        !step.reached(self.gives_way_until)
    }

    pub fn on_record(&mut self, now: Instant, before: Option<&Record>, record: &Record, me: &Identity) {
        // An offer that went out with the arrival of a slow renewal would race the next, which goes out then too.
        self.offer_at.take_if(|at| *at < now);
        let entry = record.successor.as_ref().and_then(Annotation::content);
        if entry.is_some() {
            self.offers = 0;
        }
        let entered = entry.is_some_and(|entry| entry.newcomer)
            && before.is_some_and(|before| before.successor != record.successor);
        if (entered && self.stood) || record.holder() == Some(me) {
            self.newcomer_attempts = 0;
        }
    }

    /// Whether to record ourselves now. `term` is the Lease, if a live holder of ours has it.
    pub fn is_due(&mut self, step: &mut Step, term: Option<&Record>, me: &Identity) -> bool {
        let first_look = !std::mem::replace(&mut self.stood, true);
        let waited = self.once.then(|| step.now.since(*self.waiting_since.get_or_insert(step.now)));
        if term.is_some_and(|record| invites(record, me)) {
            return true;
        }
        let promised = term.is_some_and(|record| record.step_down.is_some() && record.has_chosen_successor());
        if promised || term.is_some_and(Record::is_slow) {
            self.offer_at = None;
            return false;
        }
        let newcomer = self.newcomer_attempts > 0;
        if !term.is_some_and(|record| record.next_in_line().is_none_or(|next| newcomer && next != me)) {
            self.offer_at = None;
            return false;
        }
        let at = *self.offer_at.get_or_insert_with(|| match (waited, first_look, newcomer) {
            (Some(waited), ..) if self.offers < JOB_ATTEMPTS => {
                step.now + JOB_DELAY.div_f64(waited.as_secs_f64() + 1.0)
            }
            (_, true, _) => step.now,
            (_, false, true) => step.now + NEWCOMER_DELAY + step.jitter(NEWCOMER_DELAY),
            (_, false, false) => {
                step.now + OFFER_DELAY + step.jitter(doubled(OFFER_SPREAD, self.offers, WIDEST_OFFER_SPREAD))
            }
        });
        step.reached(at)
    }

    pub fn offer(&mut self, candidate: Identity, layout: Option<Layout>, base: &Record) -> Successor {
        let invitation = invites(base, &candidate).then_some(Invitation::Accepted);
        let newcomer = self.newcomer_attempts != 0 || invitation.is_some();
        self.newcomer_attempts = self.newcomer_attempts.saturating_sub(1);
        self.offers = self.offers.saturating_add(1);
        self.offer_at = None;
        Successor { candidate, newcomer, since: base.spec.renewed.clone(), invitation, layout }
    }
}

pub(super) fn invites(record: &Record, me: &Identity) -> bool {
    record
        .next_entry()
        .is_some_and(|entry| entry.invitation == Some(Invitation::Open) && me.goes_by(&entry.candidate))
}
