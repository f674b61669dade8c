//! Whether the Lease has had a working leader, as far as one candidate can tell. It only counts, and decides nothing.

use std::{mem, time::Duration};

use crate::proto::{Cause, Chronicle, Handover, Identity, Instant, Now, Record, Timestamp, Timings};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub working_since: Option<Instant>,
    pub leaderless: Duration,
    pub terms: u64,
    pub expiries: u64,
    pub late_renewals: u64,
    pub transitions: Option<u32>,
}

/// A time without a leader is counted once, by the candidate whose work ends it. So the counts of replicas add up.
pub(crate) struct Continuity {
    pub figures: Figures,
    chronicle: Chronicle,
    me: Identity,
    /// Half of the time that a renewal has, from being due to the deadline.
    little_time: Duration,
    is_late: bool,
    /// When we last knew of anybody's work, ours included, and how long ago that work was by then.
    last_work: (Instant, Duration),
}

impl Continuity {
    pub fn new(me: Identity, timings: &Timings, now: Instant) -> Self {
        Self {
            figures: Figures::default(),
            chronicle: Chronicle::default(),
            me,
            little_time: timings.validity().saturating_sub(timings.retry_period) / 2,
            is_late: false,
            last_work: (now, Duration::ZERO),
        }
    }

    /// How the present term began. `None` for a Lease's first.
    pub fn handover(&self) -> Option<&Handover> {
        self.chronicle.handover()
    }

    /// Takes the machine's view of the Lease after each input.
    pub fn on_record(&mut self, now: Now, record: Option<&Record>) {
        let sign = self.chronicle.observe(now.instant, record);
        let Some(record) = record else { return };
        self.figures.transitions = Some(record.transitions().unsigned_abs());
        // Our own record does not show the hooks before the work.
        let Some(sign) = sign.filter(|_| record.holder() != Some(&self.me)) else { return };
        // What came before our first look is known only by the clock of whoever wrote last.
        if let Some(written) = sign.predates_us.as_ref().and_then(Timestamp::wall_time) {
            let age = now.wall.0.saturating_sub(written.0).try_into().unwrap_or_default();
            self.last_work = (now.instant, Duration::from_micros(age));
        } else if sign.shows_work {
            self.last_work = (now.instant, Duration::ZERO);
        }
    }

    /// A term of ours begins. Returns for how long no leader is known to have taken on every change, which one that
    /// drains no longer does.
    pub fn on_begin(&mut self, now: Instant) -> Duration {
        let handover = self.chronicle.handover();
        let waited_out = |it: &Handover| {
            matches!(it.cause, Cause::Expired | Cause::Cleared | Cause::Deleted)
                && it.from.as_ref() != Some(&self.me)
        };
        self.figures.terms += 1;
        self.figures.expiries += u64::from(handover.is_some_and(waited_out));
        self.since_last_work(now).saturating_add(handover.and_then(|it| it.drain).unwrap_or_default())
    }

    /// Takes the time to the deadline, if there is a valid term.
    pub fn on_time_left(&mut self, left: Option<Duration>) {
        let is_late = left.is_some_and(|left| left < self.little_time);
        self.figures.late_renewals += u64::from(!mem::replace(&mut self.is_late, is_late) && is_late);
    }

    /// The candidate has a valid term that has got past its hooks and its start.
    pub fn on_working(&mut self, now: Instant) {
        if self.figures.working_since.is_none() {
            self.figures.working_since = Some(now);
            self.figures.leaderless = self.figures.leaderless.saturating_add(self.since_last_work(now));
        }
        self.last_work = (now, Duration::ZERO);
    }

    /// Until now, one leader or another layout has had the objects of this shard.
    pub fn on_other_layout(&mut self, now: Instant) {
        self.last_work = (now, Duration::ZERO);
    }

    pub fn on_not_working(&mut self) {
        self.figures.working_since = None;
    }

    fn since_last_work(&self, now: Instant) -> Duration {
        let (seen, age) = self.last_work;
        now.since(seen).saturating_add(age)
    }
}
