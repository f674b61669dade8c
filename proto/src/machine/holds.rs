//! Whose work may still be running, and until when by our own clock.

use std::time::Duration;

use super::view::Seen;
use crate::{Identity, Instant, Mark, MarkState, Record, Serial, Tenure, Timings};

/// A term that has to be waited out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Hold {
    /// `None` if we cannot say whose it is. Then only time or an operator ends it.
    holder: Option<Identity>,
    /// `None` for another elector's term.
    term: Option<Serial>,
    /// Its `leaseTransitions`.
    transitions: Option<i32>,
    /// When we last saw a sign of life, or could have missed one.
    since: Instant,
    /// The longest that we have seen recorded for it.
    duration: Duration,
    /// How often its holder renews.
    rhythm: Duration,
}

impl Hold {
    fn expiry(&self) -> Instant {
        self.since + self.duration
    }

    fn is_of(&self, holder: &Identity) -> bool {
        self.holder.as_ref() == Some(holder)
    }

    /// Whether `record` dates from before this term: a copy that somebody has written back, as backup tools do.
    fn is_newer_than(&self, record: &Record) -> bool {
        match record.current_mark().filter(|mark| mark.state != MarkState::Forced && self.is_of(&mark.holder))
        {
            Some(mark) => Some(mark.term) < self.term,
            // A count that is far below has wrapped.
            None => self
                .transitions
                .zip(record.spec.transitions)
                .is_some_and(|(own, found)| (1..i32::MAX / 2).contains(&own.saturating_sub(found))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Holds {
    /// The term that the Lease shows.
    recorded: Option<Hold>,
    /// A term that left the Lease without ending. What others do with the Lease says nothing about it.
    vanished: Option<Hold>,
    /// When the Lease last changed in a way that matters here.
    changed: Instant,
    /// Until then another elector that was replaced at expiry may still release, whoever holds the Lease by then.
    stray_release_until: Instant,
}

impl Holds {
    /// From when nobody else can be working.
    pub fn free_at(&self, me: &Identity) -> Instant {
        let recorded = self.recorded.iter().filter(|hold| !hold.is_of(me));
        recorded.chain(&self.vanished).map(Hold::expiry).fold(self.changed, Instant::max)
    }

    /// When the term that the Lease shows runs out, also if it is our own.
    pub fn recorded_expiry(&self) -> Instant {
        self.recorded.as_ref().map_or(Instant::default(), Hold::expiry)
    }

    /// The last sign of life of the term that the Lease shows.
    pub fn last_heard(&self) -> Option<Instant> {
        self.recorded.as_ref().map(|hold| hold.since)
    }

    /// From when no vanished term can be working.
    pub fn accounted_for_at(&self) -> Instant {
        self.vanished.as_ref().map_or(Instant::default(), Hold::expiry)
    }

    /// When a renewal is missing, counting from the last sign of life or from `checked`.
    pub fn overdue_at(&self, checked: Instant) -> Option<Instant> {
        let hold = self.recorded.as_ref().or(self.vanished.as_ref())?;
        Some(hold.since.max(checked) + hold.rhythm.saturating_add(hold.rhythm / 2))
    }

    pub fn on_record(&mut self, before: &Seen, record: &Record, now: Instant, own: &Timings) {
        let broken = before.is_broken_by(record);
        let previous = before.record().filter(|_| !broken);
        if broken {
            self.vanish(before.record(), now, own);
        } else if previous.is_some_and(|previous| same_pulse(previous, record)) {
            // Labels and hints are no sign of life, but a longer duration still counts.
            if let Some(hold) = self.recorded.as_mut().or(self.vanished.as_mut()) {
                hold.duration = hold.duration.max(record.duration().unwrap_or_default());
                hold.term = hold.term.max(record.current_mark().map(|mark| mark.term));
            }
            return;
        } else if previous.is_none() && record.holder().is_none() {
            self.restart_vanished(now);
        }
        self.changed = now;
        let was_marked = previous.is_some_and(|previous| previous.mark.is_some())
            || self.recorded.as_ref().is_some_and(|hold| hold.term.is_some());
        let tenure = record.tenure();
        let last_open = self
            .recorded
            .as_ref()
            .or(self.vanished.as_ref().filter(|_| matches!(tenure, Tenure::Released(_))));
        let outdated = last_open.is_some_and(|hold| hold.is_newer_than(record));
        if outdated {
            self.vanish(previous, now, own);
        }
        match tenure {
            Tenure::Held(holder) => {
                self.on_holder(holder, now);
                self.record(holder, record, now, own);
                // A term that is back on the Lease is waited for there. An earlier one of its holder will not do.
                let term = record.current_mark().map(|mark| mark.term);
                let is_back = |hold: &Hold| hold.is_of(holder) && hold.term <= term;
                let back = self.vanished.take_if(|hold| is_back(hold) || hold.expiry() <= now);
                if let (Some(hold), Some(back)) = (&mut self.recorded, back.filter(|back| back.is_of(holder)))
                {
                    hold.duration = hold.duration.max(back.duration);
                    hold.term = hold.term.max(back.term);
                }
            }
            Tenure::Cleared(mark) => {
                if let Some(mark) = mark {
                    self.record(&mark.holder, record, now, own);
                }
                self.vanish(Some(record), now, own);
            }
            // No elector removes our mark, so whoever emptied the holder was not releasing.
            Tenure::Released(None) if was_marked && record.mark.is_none() => self.vanish(previous, now, own),
            Tenure::Released(None) if self.recorded.is_some() && now < self.stray_release_until => {
                self.vanish(previous, now, own)
            }
            Tenure::Released(mark) => {
                self.recorded = None;
                self.vanished.take_if(|hold| mark.is_some_and(|mark| ends(mark, hold)));
            }
            Tenure::Forced if outdated => {}
            Tenure::Forced => (self.recorded, self.vanished) = (None, None),
        }
    }

    /// The watch showed the deletion, so the last state seen is the last that there was.
    pub fn on_deletion(&mut self, before: &Seen, now: Instant, own: &Timings) {
        if self.recorded.is_some() || self.vanished.is_some() {
            self.vanish(before.record(), now, own);
        }
        self.changed = now;
    }

    /// A read found nothing. Somebody can have taken the Lease since we last saw it.
    pub fn on_not_found(&mut self, before: &Seen, now: Instant, own: &Timings) {
        if before.record().is_some() {
            self.vanish(before.record(), now, own);
        }
        self.changed = now;
    }

    /// client-go tries to renew for its deadline, and then to release for as long again. Both are below its duration.
    fn on_holder(&mut self, holder: &Identity, now: Instant) {
        let replaced = self.recorded.as_ref().filter(|hold| hold.term.is_none() && !hold.is_of(holder));
        // We may have seen its last renewal later than its successor did.
        if let Some(hold) = replaced.filter(|hold| now.since(hold.since) >= hold.duration / 2) {
            self.stray_release_until = hold.expiry() + hold.duration;
        }
    }

    fn record(&mut self, holder: &Identity, record: &Record, now: Instant, own: &Timings) {
        let earlier = self.recorded.take().filter(|hold| hold.is_of(holder));
        let mark = record.current_mark();
        let recorded = record.duration().unwrap_or(own.lease_duration);
        let duration = earlier.as_ref().map_or(recorded, |hold| hold.duration.max(recorded));
        let observed = earlier.as_ref().map_or(Duration::ZERO, |hold| now.since(hold.since));
        let rhythm = mark.map_or(observed.max(own.retry_period), Mark::retry_period);
        self.recorded = Some(Hold {
            holder: Some(holder.clone()),
            term: earlier.and_then(|hold| hold.term).max(mark.map(|mark| mark.term)),
            transitions: record.spec.transitions.max(mark.map(|mark| mark.transitions)),
            since: now,
            duration,
            rhythm: rhythm.min(duration / 2).max(Duration::from_millis(200)),
        });
    }

    /// Whoever held the Lease last is no longer on it, and has not said that the work has stopped.
    fn vanish(&mut self, last: Option<&Record>, now: Instant, own: &Timings) {
        let mut hold = match (self.recorded.take(), self.vanished.take()) {
            (Some(hold), Some(other)) if other.expiry() > now => Hold {
                holder: hold.holder.filter(|holder| other.is_of(holder)),
                term: hold.term.max(other.term),
                transitions: hold.transitions.max(other.transitions),
                duration: hold.duration.max(other.duration),
                ..hold
            },
            (Some(hold), _) | (None, Some(hold)) => hold,
            (None, None) => Hold {
                holder: None,
                term: None,
                transitions: None,
                since: now,
                duration: own.lease_duration,
                rhythm: own.retry_period,
            },
        };
        hold.since = now;
        hold.duration = hold.duration.max(last.and_then(Record::duration).unwrap_or_default());
        self.vanished = Some(hold);
    }

    fn restart_vanished(&mut self, now: Instant) {
        if let Some(hold) = &mut self.vanished {
            hold.since = now;
        }
    }
}

fn ends(release: &Mark, hold: &Hold) -> bool {
    hold.is_of(&release.holder) && hold.term <= Some(release.term)
}

/// Whether nothing shows that a holder has written between two states of one object.
fn same_pulse(before: &Record, after: &Record) -> bool {
    before.holder() == after.holder()
        && before.spec.renewed == after.spec.renewed
        && before.spec.acquired == after.spec.acquired
        && before.spec.transitions == after.spec.transitions
        && (after.holder().is_some() || before.mark == after.mark)
}
