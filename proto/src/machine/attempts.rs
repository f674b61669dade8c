//! When to send a request, and when to send it again.

use std::time::Duration;

use super::step::{Step, doubled};
use crate::{Action, Connection, Failure, Instant, Notice, Reason, Request, RequestId, Timings, Verb};

const FIRST_BACKOFF: Duration = Duration::from_millis(300);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The oldest attempt, which a slow server answers first, and the newest three.
const MOST_FLIGHTS: usize = 4;
/// So many attempts in a row go out at once when the Lease keeps changing under them.
const BURST: u32 = 5;
const SPACING_AFTER_BURST: Duration = Duration::from_millis(40);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flight<T> {
    pub purpose: T,
    id: RequestId,
    pub verb: Verb,
    pub made: Instant,
    /// When it left the process, as far as is known.
    sent: Instant,
    connection: Connection,
    /// Whether its success would still give us what we want.
    useful: bool,
}

impl<T> Flight<T> {
    /// How long its answer took, unless that includes making a connection.
    pub fn latency(&self, now: Instant) -> Option<Duration> {
        (self.connection == Connection::Warm).then(|| now.since(self.sent))
    }
}

/// A candidate's reads, or its writes: those in flight, and how the last ones went.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Attempts<T> {
    flights: Vec<Flight<T>>,
    last_sent: Instant,
    in_a_row: u32,
    failures: u32,
    backoff: Option<Backoff>,
    trouble: Option<(Verb, Reason)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Backoff {
    from: Instant,
    pause: Duration,
    /// A conflict is cured by a newer view, which a refusal is not.
    conflict: bool,
}

impl<T> Attempts<T> {
    pub fn new() -> Self {
        Self {
            flights: Vec::new(),
            last_sent: Instant::default(),
            in_a_row: 0,
            failures: 0,
            backoff: None,
            trouble: None,
        }
    }

    pub fn trouble(&self) -> Option<Reason> {
        self.trouble.map(|(_, reason)| reason)
    }

    /// The connection for another attempt, if it is time for one. Backoff never runs past `limit`.
    pub fn turn(&self, step: &mut Step, timings: &Timings, limit: Option<Instant>) -> Option<Connection> {
        let unanswered = self.flights.iter().any(|flight| flight.useful);
        let spacing = match unanswered {
            true => timings.patience(),
            false if self.in_a_row >= BURST => SPACING_AFTER_BURST,
            false => Duration::ZERO,
        };
        let rested = self.backoff.map_or(Instant::default(), |Backoff { from, pause, .. }| {
            from + limit.map_or(pause, |limit| pause.min(limit.since(from) / 2).max(FIRST_BACKOFF))
        });
        let connection = if unanswered { Connection::New } else { Connection::Warm };
        step.reached(rested.max(self.last_sent + spacing)).then_some(connection)
    }

    /// Whether an attempt is under way, and there is still patience with it.
    pub fn is_awaited(&self, step: &mut Step, timings: &Timings) -> bool {
        self.flights.iter().any(|flight| flight.useful) && !step.reached(self.last_sent + timings.patience())
    }

    pub fn send(&mut self, step: &mut Step, purpose: T, request: Request, connection: Connection) {
        let verb = request.verb();
        if connection == Connection::New && self.trouble.is_none() {
            self.trouble = Some((verb, Reason::ApiSlow));
            step.notice(Notice::Slow);
        }
        if self.flights.len() >= MOST_FLIGHTS {
            let dropped = self.flights.iter().position(|flight| !flight.useful).unwrap_or(1);
            step.act(Action::Cancel(self.flights.remove(dropped).id));
        }
        let id = step.send(request, connection);
        self.flights.push(Flight {
            purpose,
            id,
            verb,
            made: step.now,
            sent: step.now,
            connection,
            useful: true,
        });
        self.last_sent = step.now;
        self.in_a_row = (self.in_a_row + 1).min(BURST);
    }

    /// Patience with this attempt starts anew. Returns whether it is one that still counts.
    pub fn on_held_back(&mut self, id: RequestId, now: Instant) -> bool {
        let Some(flight) = self.flights.iter_mut().find(|flight| flight.id == id && flight.useful) else {
            return false;
        };
        (flight.sent, self.last_sent) = (now, now);
        true
    }

    pub fn hang_up(&mut self, step: &mut Step) {
        self.flights.drain(..).for_each(|flight| step.act(Action::Cancel(flight.id)));
    }

    /// Hangs up on attempts that are too old to keep a term alive.
    pub fn expire(&mut self, step: &mut Step, timings: &Timings) {
        let lifetime = timings.renew_deadline.max(Duration::from_secs(10));
        self.flights.retain(|flight| {
            let expired = step.reached(flight.made + lifetime);
            if expired {
                step.act(Action::Cancel(flight.id));
            }
            !expired
        });
    }

    /// The attempts under way no longer count. They are left to finish, which keeps their connections.
    pub fn supersede(&mut self) {
        self.flights.iter_mut().for_each(|flight| flight.useful = false);
        self.backoff.take_if(|backoff| backoff.conflict);
    }

    /// Something else is wanted now, and it does not wait for the failures of what came before.
    pub fn start_over(&mut self) {
        self.supersede();
        (self.in_a_row, self.failures, self.backoff) = (0, 0, None);
    }

    pub fn is_in_flight(&self, id: RequestId) -> bool {
        self.flights.iter().any(|flight| flight.id == id)
    }

    pub fn answered(&mut self, id: RequestId) -> Option<Flight<T>> {
        let index = self.flights.iter().position(|flight| flight.id == id)?;
        Some(self.flights.remove(index))
    }

    /// Returns whether this ends a time of trouble.
    pub fn succeeded(&mut self, step: &mut Step, flight: &Flight<T>, timings: &Timings) -> bool {
        (self.in_a_row, self.failures, self.backoff) = (0, 0, None);
        let prompt = step.now.since(flight.sent) < timings.patience();
        let recovered = self.trouble.take_if(|(_, reason)| prompt || *reason != Reason::ApiSlow).is_some();
        if recovered {
            step.notice(Notice::Recovered);
        }
        recovered
    }

    pub fn conflicted(&mut self, step: &mut Step, timings: &Timings) {
        self.back_off(step, timings, Duration::ZERO, true);
    }

    pub fn failed(&mut self, step: &mut Step, flight: &Flight<T>, failure: Failure, timings: &Timings) {
        if flight.useful {
            let asked = failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
            self.back_off(step, timings, asked, false);
        }
        self.report(step, flight.verb, failure);
    }

    /// A read has found no change. If conflicts keep coming even so, they are refusals in disguise.
    pub fn on_view_confirmed(&mut self, step: &mut Step, verb: Verb) {
        if self.failures > 1 && self.backoff.is_some_and(|backoff| backoff.conflict) {
            self.report(step, verb, Failure::baseless_conflict());
        }
    }

    fn report(&mut self, step: &mut Step, verb: Verb, failure: Failure) {
        let trouble = Some((verb, failure.reason));
        if std::mem::replace(&mut self.trouble, trouble) != trouble {
            step.notice(Notice::Failed(verb, failure));
        }
    }

    fn back_off(&mut self, step: &mut Step, timings: &Timings, at_least: Duration, conflict: bool) {
        let longest = timings.retry_period.clamp(Duration::from_secs(1), Duration::from_secs(5));
        let pause = doubled(FIRST_BACKOFF, self.failures, longest);
        let pause = pause.max(at_least) + step.jitter(pause / 4);
        self.failures = (self.failures + 1).min(BURST);
        self.backoff = Some(Backoff { from: step.now, pause, conflict });
    }
}
