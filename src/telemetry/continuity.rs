//! Whether the Lease has had a working leader, as far as one candidate can tell. It only counts, and decides nothing.

use std::{mem, time::Duration};

use crate::proto::{Identity, Instant, Now, Record, Tenure, Timestamp, Timings};

/// What the candidate itself is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Standby,
    /// It has a valid term, whose work has not begun, or is starting.
    Preparing,
    Working,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub working_since: Option<Instant>,
    pub leaderless: Duration,
    pub expiries: u64,
    pub late_renewals: u64,
    pub transitions: Option<u32>,
}

/// A time without a leader is counted once, by the candidate whose work ends it. So the counts of replicas add up.
pub(crate) struct Continuity {
    pub figures: Figures,
    me: Identity,
    /// Half of the time that a renewal has, from being due to the deadline.
    little_time: Duration,
    is_late: bool,
    /// When we last had a sign of anybody's work, and how old it was by then.
    last_work: (Instant, Duration),
    /// How long the last term took to stop, if its release says.
    last_drain: Duration,
    renewed: Option<Timestamp>,
    /// As of the last record. The release of such a term is no sign of work either.
    starting: bool,
    unreleased: bool,
}

impl Continuity {
    pub fn new(me: Identity, timings: &Timings, now: Instant) -> Self {
        Self {
            figures: Figures::default(),
            me,
            little_time: timings.validity().saturating_sub(timings.retry_period) / 2,
            is_late: false,
            last_work: (now, Duration::ZERO),
            last_drain: Duration::ZERO,
            renewed: None,
            starting: false,
            unreleased: false,
        }
    }

    /// For how long no leader is known to have taken on every change. One that drains no longer does.
    pub fn unattended(&self, now: Instant) -> Duration {
        let (seen, age) = self.last_work;
        now.since(seen).saturating_add(age).saturating_add(self.last_drain)
    }

    /// Takes the time to the deadline, if there is a valid term.
    pub fn on_time_left(&mut self, left: Option<Duration>) {
        let is_late = left.is_some_and(|left| left < self.little_time);
        self.figures.late_renewals += u64::from(!mem::replace(&mut self.is_late, is_late) && is_late);
    }

    pub fn on_state(&mut self, now: Now, record: Option<&Record>, duty: Duty) {
        if let Some(record) = record {
            if duty == Duty::Standby && record.holder() != Some(&self.me) {
                self.on_record_of_another(now, record);
            }
            self.starting = is_starting(record);
            self.renewed.clone_from(&record.spec.renewed);
            self.figures.transitions = Some(record.transitions().unsigned_abs());
        }
        if duty != Duty::Standby {
            self.figures.expiries += u64::from(mem::take(&mut self.unreleased));
        }
        if duty != Duty::Working {
            self.figures.working_since = None;
            return;
        }
        let (seen, age) = mem::replace(&mut self.last_work, (now.instant, Duration::ZERO));
        if self.figures.working_since.is_none() {
            self.figures.working_since = Some(now.instant);
            self.figures.leaderless = self.figures.leaderless.saturating_add(now.instant.since(seen) + age);
        }
    }

    fn on_record_of_another(&mut self, now: Now, record: &Record) {
        self.unreleased = matches!(record.tenure(), Tenure::Held(_) | Tenure::Cleared(_));
        let drain = record.current_mark().and_then(|mark| mark.ending.as_ref()?.drain_millis);
        self.last_drain = Duration::from_millis(drain.unwrap_or_default());
        if self.figures.transitions.is_none() {
            // What came before our first look is known only by the clock of whoever wrote last.
            let written = record.spec.renewed.as_ref().and_then(Timestamp::wall_time);
            let age = written.and_then(|written| now.wall.0.saturating_sub(written.0).try_into().ok());
            self.last_work = (now.instant, age.map_or(Duration::ZERO, Duration::from_micros));
        } else if record.spec.renewed != self.renewed && self.shows_work(record) {
            self.last_work = (now.instant, Duration::ZERO);
        }
    }

    /// Whether work went on until this was written. A release for a dead holder comes any time after its work.
    fn shows_work(&self, record: &Record) -> bool {
        match record.tenure() {
            Tenure::Held(_) => !is_starting(record),
            Tenure::Released(mark) => !self.starting && mark.is_none_or(|mark| mark.ended_well),
            Tenure::Forced | Tenure::Cleared(_) => false,
        }
    }
}

fn is_starting(record: &Record) -> bool {
    record.current_mark().is_some_and(|mark| mark.starting)
}
