//! A bystander's verdict on a Lease.
//!
//! The holder's clock may be anywhere, so its `renewTime` never shows death by itself. It counts when the
//! API server's own stamp on that write agrees. Otherwise only watching for a renewal tells.

use std::{collections::VecDeque, time::Duration};

use crate::{
    Identity, Instant, Invitation, LONGEST_HEAD_START, LONGEST_PLAUSIBLE_DURATION, MarkState, Record, Tenure,
    Timestamp, Timings, WallTime,
};

/// The API server's times are in whole seconds.
const RESOLUTION: Duration = Duration::from_secs(1);
/// The longest silence that passes for the rhythm of an elector that does not publish it, and the
/// longest that a verdict is put off.
const LONGEST_RHYTHM: Duration = Duration::from_secs(20);
const FLAP_WINDOW: Duration = Duration::from_secs(60);
/// More than a rollout causes.
const FLAP_TERMS: usize = 5;
/// From this many transitions on, their average over the Lease's life means something.
const FLAP_TRANSITIONS: u32 = 10;
const FLAP_CRASHES: u32 = 3;

/// What the API server's own clock says about a read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerTimes {
    pub now: WallTime,
    pub created: Option<WallTime>,
    /// When it last stored a new `renewTime`.
    pub renewal_stored: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// The holder renews, and its work does not serve yet.
    Starting,
    /// The holder renews, and its Service does not reach it.
    Unrouted,
    Draining,
    Released,
    NeverHeld,
    Absent,
    /// A standby that saw the last renewal can take it after `free_in`.
    Overdue {
        silence: Duration,
        free_in: Duration,
    },
    /// A third party emptied the holder. Standbys wait for the whole duration.
    Cleared(Duration),
    Flapping,
    ImplausibleDuration(Duration),
}

/// One Lease, from a first read on. The default is one that is absent.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    record: Option<Record>,
    began: Instant,
    server: ServerTimes,
    /// When a holder was last seen to acquire or renew.
    pulse: Option<Instant>,
    /// The first of this term's pulses that showed it neither starting, unrouted nor draining.
    healthy_since: Option<Instant>,
    /// When the last holder's work is known to have ended, or was last known to go on.
    idle_since: Option<Instant>,
    gap: Option<Duration>,
    /// Of the terms whose predecessor is not known to have ended well.
    term_starts: VecDeque<Instant>,
}

impl Observation {
    pub fn new(now: Instant, record: Option<Record>, server: ServerTimes) -> Self {
        Self { record, began: now, server, ..Self::default() }
    }

    /// For a first read that was made at `now`, and not at the instant zero.
    pub fn begun_at(self, now: Instant) -> Self {
        Self { began: now, ..self }
    }

    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// Takes the next state of the Lease. Returns whether it begins a term.
    pub fn update(&mut self, now: Instant, record: Option<Record>) -> bool {
        let before = std::mem::replace(&mut self.record, record).unwrap_or_default();
        let Some(record) = self.record.as_ref().filter(|record| record.holder().is_some()) else {
            (self.pulse, self.healthy_since) = (None, None);
            if before.holder().is_some() {
                self.idle_since = Some(now);
            }
            return false;
        };
        let new_term = before.holder() != record.holder() || before.spec.acquired != record.spec.acquired;
        if new_term {
            self.gap = self.idle_since.map(|since| now.since(since));
        }
        if new_term && !ended_well(record) {
            self.term_starts.push_front(now);
            self.term_starts.truncate(FLAP_TERMS);
        }
        if new_term || before.spec.renewed != record.spec.renewed {
            (self.pulse, self.idle_since) = (Some(now), Some(now));
            let since = self.healthy_since.filter(|_| !new_term).unwrap_or(now);
            self.healthy_since = self.is_healthy().then_some(since);
        }
        new_term
    }

    /// The time from the release, or the last renewal, before the present term to its start, if both were seen.
    pub fn gap(&self) -> Option<Duration> {
        self.gap
    }

    /// Whether the holder has been seen to acquire or renew, and is neither starting nor on its way out.
    pub fn has_live_leader(&self) -> bool {
        self.pulse.is_some() && !self.is_draining() && !self.is_starting()
    }

    /// How long the present term was seen to be healthy. It counts only up to the last renewal, since a holder
    /// that has crashed leaves a healthy record behind.
    pub fn healthy_for(&self) -> Option<Duration> {
        Some(self.pulse?.since(self.healthy_since?)).filter(|_| self.is_healthy())
    }

    /// Whether the holder is neither serving yet nor on its way out.
    pub fn is_starting(&self) -> bool {
        self.record.as_ref().is_some_and(Record::is_starting) && !self.is_draining()
    }

    /// Whether the holder says that its Service does not reach it.
    pub fn is_unrouted(&self) -> bool {
        let mark = self.record.as_ref().and_then(Record::current_mark);
        mark.is_some_and(|mark| mark.unrouted && mark.state == MarkState::Leading)
    }

    fn is_healthy(&self) -> bool {
        self.has_live_leader() && !self.is_unrouted()
    }

    /// How long the holder has led, by its own clock as far as possible.
    pub fn term_age(&self, now: Instant) -> Option<Duration> {
        let spec = &self.record.as_ref().filter(|record| record.holder().is_some())?.spec;
        let (acquired, renewed) = (wall_time(&spec.acquired)?, wall_time(&spec.renewed)?);
        Some(between(acquired, renewed).saturating_add(self.silence(now)))
    }

    /// The next in line, unless it has let its turn pass. Nothing shows that it still runs, so it comes with the
    /// age of its entry, where that is recorded.
    pub fn next_in_line(&self, now: Instant) -> Option<(&Identity, Option<Duration>)> {
        let record = self.record.as_ref()?;
        let has_turn = match record.tenure() {
            Tenure::Held(_) | Tenure::Cleared(_) => {
                self.silence(now) <= record.duration()? + LONGEST_HEAD_START
            }
            _ => self.idle_since.is_some_and(|released| now.since(released) <= LONGEST_HEAD_START),
        };
        let next = &record
            .next_entry()
            .filter(|next| has_turn && next.invitation != Some(Invitation::Open))?
            .candidate;
        let stamps =
            wall_time(&record.successor.as_ref()?.content()?.since).zip(wall_time(&record.spec.renewed));
        let silence = record.holder().map_or(Duration::ZERO, |_| self.silence(now));
        Some((next, stamps.map(|(since, renewed)| between(since, renewed).saturating_add(silence))))
    }

    /// How long ago the holder last renewed, at least.
    pub fn silence(&self, now: Instant) -> Duration {
        let (by_holder, by_server) = self.silence_before();
        match self.pulse {
            Some(pulse) => now.since(pulse),
            None => {
                now.since(self.began) + by_server.unwrap_or_default().min(by_holder.unwrap_or(Duration::MAX))
            }
        }
    }

    /// `None` until it has been watched for long enough.
    pub fn verdict(&self, now: Instant) -> Option<Verdict> {
        let Some(record) = &self.record else { return Some(Verdict::Absent) };
        let duration = record.duration().unwrap_or(Timings::default().lease_duration);
        let (silence, tolerance) = (self.silence(now), tolerance(record, duration));
        Some(match record.tenure() {
            // A division lasts for several lease durations, and its shards show one.
            Tenure::Held(_) | Tenure::Cleared(_)
                if duration > LONGEST_PLAUSIBLE_DURATION && record.division().is_none() =>
            {
                Verdict::ImplausibleDuration(duration)
            }
            Tenure::Cleared(_) => Verdict::Cleared(duration),
            Tenure::Held(_) if silence > tolerance => {
                Verdict::Overdue { silence, free_in: duration.saturating_sub(silence) }
            }
            Tenure::Held(_) if !self.is_vouched_for(tolerance) && now.since(self.began) <= LONGEST_RHYTHM => {
                return None;
            }
            _ if self.is_flapping(now, record) => Verdict::Flapping,
            Tenure::Held(_) if self.is_draining() => Verdict::Draining,
            Tenure::Held(_) if self.is_starting() => Verdict::Starting,
            Tenure::Held(_) if self.is_unrouted() => Verdict::Unrouted,
            Tenure::Held(_) => Verdict::Healthy,
            _ if record.spec.acquired.is_none()
                && record.spec.renewed.is_none()
                && record.transitions() == 0 =>
            {
                Verdict::NeverHeld
            }
            Tenure::Released(_) | Tenure::Forced => Verdict::Released,
        })
    }

    fn is_draining(&self) -> bool {
        self.record
            .as_ref()
            .and_then(Record::current_mark)
            .is_some_and(|mark| mark.state == MarkState::Draining)
    }

    /// The age of the last renewal at the first read: by the holder's stamp, and by the server's.
    /// A stamp from the future says nothing.
    fn silence_before(&self) -> (Option<Duration>, Option<Duration>) {
        let age = |stamp: WallTime| {
            (stamp <= self.server.now + 2 * RESOLUTION).then(|| between(stamp, self.server.now))
        };
        let renewed = self.record.as_ref().and_then(|record| wall_time(&record.spec.renewed));
        (renewed.and_then(age), self.server.renewal_stored.and_then(age))
    }

    fn is_vouched_for(&self, tolerance: Duration) -> bool {
        let (by_holder, by_server) = self.silence_before();
        self.pulse.is_some()
            || by_holder.is_some_and(|age| age.max(by_server.unwrap_or_default()) <= tolerance)
    }

    fn is_flapping(&self, now: Instant, record: &Record) -> bool {
        let seen = self.term_starts.get(FLAP_TERMS - 1).is_some_and(|start| now.since(*start) < FLAP_WINDOW);
        let transitions = record.transitions().unsigned_abs();
        let life =
            self.server.created.map(|created| between(created, self.server.now) + now.since(self.began));
        let all_its_life = !ended_well(record)
            && transitions >= FLAP_TRANSITIONS
            && life.is_some_and(|life| life / transitions < FLAP_WINDOW);
        let crashing = record.current_mark().is_some_and(|mark| mark.crashes >= FLAP_CRASHES);
        seen || ((all_its_life || crashing) && self.term_age(now).is_some_and(|age| age < FLAP_WINDOW))
    }
}

fn ended_well(record: &Record) -> bool {
    record.current_mark().is_some_and(|mark| mark.ended_well)
}

/// The longest silence of a healthy holder: one missed renewal, or the usual renew deadline.
fn tolerance(record: &Record, duration: Duration) -> Duration {
    let by_rhythm = record.current_mark().map(|mark| mark.retry_period() * 2 + RESOLUTION);
    by_rhythm.unwrap_or((duration * 2 / 3).min(LONGEST_RHYTHM)).min(duration)
}

fn wall_time(stamp: &Option<Timestamp>) -> Option<WallTime> {
    stamp.as_ref()?.wall_time()
}

fn between(earlier: WallTime, later: WallTime) -> Duration {
    Duration::from_micros(later.0.saturating_sub(earlier.0).max(0).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::{Annotation, Mark, Successor};

    const YEAR: i64 = 365 * 24 * 3600;

    fn after(seconds: u64) -> Instant {
        Instant(Duration::from_secs(seconds))
    }

    /// Read at the server's second 0, of a day-old Lease.
    fn read(record: Record, stored: Option<i64>) -> Observation {
        let server = ServerTimes { now: at(0), created: Some(at(-86_400)), renewal_stored: stored.map(at) };
        Observation::new(after(0), Some(record), server)
    }

    fn overdue(silence: u64, free_in: u64) -> Option<Verdict> {
        Some(Verdict::Overdue {
            silence: Duration::from_secs(silence),
            free_in: Duration::from_secs(free_in),
        })
    }

    #[test]
    fn one_read_is_enough_where_both_clocks_agree() {
        let verdict = |record, stored| read(record, Some(stored)).verdict(after(0));
        assert_eq!(verdict(foreign("a", -9), -9), Some(Verdict::Healthy));
        assert_eq!(verdict(foreign("a", -11), -11), overdue(11, 4));
        assert_eq!(verdict(foreign("a", -99), -99), overdue(99, 0));
        assert_eq!(verdict(ours("a", -6, MarkState::Leading), -6), overdue(6, 9));
        assert_eq!(verdict(ours("a", -1, MarkState::Draining), -1), Some(Verdict::Draining));
    }

    #[test]
    fn a_skewed_holder_is_judged_by_watching() {
        for (skew, stored) in [(-YEAR, Some(0)), (-YEAR, None), (YEAR, Some(0)), (YEAR, None)] {
            let mut observation = read(foreign("a", skew), stored);
            assert_eq!(observation.verdict(after(10)), None);
            assert_eq!(observation.verdict(after(11)), overdue(11, 4));
            observation.update(after(2), Some(renewed(foreign("a", skew), skew + 2)));
            assert_eq!(observation.verdict(after(11)), Some(Verdict::Healthy));
            assert_eq!(observation.term_age(after(3)), Some(Duration::from_secs(3)));
        }
    }

    #[test]
    fn a_lease_without_a_holder_says_why() {
        let verdict = |record| read(record, None).verdict(after(0));
        let mut cleared = ours("a", 0, MarkState::Leading);
        cleared.spec.holder = None;
        assert_eq!(verdict(cleared), Some(Verdict::Cleared(Duration::from_secs(15))));
        assert_eq!(verdict(Record::default()), Some(Verdict::NeverHeld));
        assert_eq!(verdict(foreign("a", 0).released(at(0), None)), Some(Verdict::Released));
    }

    #[test]
    fn a_duration_at_the_limit_is_implausible() {
        let mut record = foreign("a", -YEAR);
        record.spec.duration_seconds = Some(i32::MAX);
        let expected = Verdict::ImplausibleDuration(Duration::from_secs(i32::MAX as u64));
        assert_eq!(read(record, None).verdict(after(0)), Some(expected));
    }

    #[test]
    fn many_short_terms_are_flapping() {
        let mut observation = read(foreign("a", 0), Some(0));
        for second in 1..=5 {
            assert_eq!(observation.verdict(after(second)), Some(Verdict::Healthy));
            assert!(observation.update(after(second), Some(foreign("a", second as i64))));
        }
        assert_eq!(observation.verdict(after(5)), Some(Verdict::Flapping));

        let mut record = foreign("a", 0);
        record.spec.transitions = Some(2000);
        assert_eq!(read(record.clone(), Some(0)).verdict(after(0)), Some(Verdict::Flapping));
        record.spec.acquired = Some(at(-600).into());
        assert_eq!(read(record, Some(0)).verdict(after(0)), Some(Verdict::Healthy));
    }

    #[test]
    fn terms_that_end_well_are_no_flapping_however_short() {
        for (ended_well, expected) in [(true, Verdict::Healthy), (false, Verdict::Flapping)] {
            let term = |second: i64, transitions| {
                let mut record = ours("a", second, MarkState::Leading);
                let mark = Mark { ended_well, transitions, ..record.current_mark().unwrap().clone() };
                (record.mark, record.spec.transitions) = (Some(Annotation::new(mark)), Some(transitions));
                record
            };
            assert_eq!(read(term(0, 2000), Some(0)).verdict(after(0)), Some(expected));
            let mut observation = read(term(0, 0), Some(0));
            for second in 1..=5 {
                assert!(observation.update(after(second), Some(term(second as i64, second as i32))));
            }
            assert_eq!(observation.verdict(after(5)), Some(expected));
        }
    }

    #[test]
    fn the_next_in_line_comes_with_its_age_until_it_has_let_its_turn_pass() {
        let with_next = |record, since: Option<i64>| {
            let next = Successor {
                candidate: "b".into(),
                newcomer: false,
                since: since.map(|since| at(since).into()),
                invitation: None,
                layout: None,
            };
            Record { successor: Some(Annotation::new(next)), ..record }
        };
        let age = |observation: &Observation, now| {
            observation.next_in_line(after(now)).map(|(_, age)| age.map(|age| age.as_secs()))
        };
        let held = ours("a", -1, MarkState::Leading);
        assert_eq!(age(&read(with_next(held.clone(), None), Some(-1)), 0), Some(None));
        let mut observation = read(with_next(held, Some(-600)), Some(-1));
        assert_eq!((age(&observation, 0), age(&observation, 16)), (Some(Some(600)), None));

        let released = with_next(ours("", 0, MarkState::Released), Some(-600));
        assert_eq!(age(&read(released.clone(), Some(0)), 0), None);
        observation.update(after(0), Some(released));
        assert_eq!((age(&observation, 1), age(&observation, 2)), (Some(Some(600)), None));
    }

    #[test]
    fn health_counts_from_the_end_of_one_terms_start_to_its_last_renewal() {
        let healthy = |term, second| renewed(ours("a", term, MarkState::Leading), second);
        let starting = |term, second| {
            let record = healthy(term, second);
            let mark = Mark { starting: true, ..record.current_mark().unwrap().clone() };
            Record { mark: Some(Annotation::new(mark)), ..record }
        };
        let mut observation = read(starting(0, 0), Some(0));
        assert_eq!(observation.verdict(after(0)), Some(Verdict::Starting));
        assert_eq!(observation.verdict(after(6)), overdue(6, 9));
        for (second, record, expected) in [
            (2, starting(0, 2), None),
            (3, healthy(0, 3), Some(0)),
            (5, healthy(0, 5), Some(2)),
            (6, Record { version: None, ..healthy(0, 5) }, Some(2)),
            (7, healthy(7, 7), Some(0)),
            (9, healthy(7, 9), Some(2)),
            (10, renewed(ours("a", 7, MarkState::Draining), 10), None),
            (11, starting(11, 11), None),
        ] {
            observation.update(after(second), Some(record));
            assert_eq!(observation.healthy_for().map(|time| time.as_secs()), expected, "at {second}");
        }
    }

    #[test]
    fn only_a_write_by_a_staying_holder_shows_a_live_leader() {
        let mut observation = read(foreign("a", 0), Some(0));
        observation.update(after(1), Some(Record { version: None, ..foreign("a", 0) }));
        assert!(!observation.has_live_leader(), "a label is no renewal");
        observation.update(after(2), Some(renewed(ours("a", 0, MarkState::Draining), 2)));
        assert!(!observation.has_live_leader());
        observation.update(after(3), Some(foreign("", 3)));
        assert!(!observation.has_live_leader());
        observation.update(after(7), Some(foreign("b", 7)));
        assert!(observation.has_live_leader());
        assert_eq!(observation.gap(), Some(Duration::from_secs(4)));
    }
}
