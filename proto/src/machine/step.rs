//! One turn of the machine.

use std::time::Duration;

use crate::{Action, Connection, Instant, Notice, Now, Request, RequestId, WallTime};

/// The time, the outbox and the alarm of one turn.
///
/// Every wait goes through [`Step::reached`], which sets the alarm as it answers. So there is no
/// separate table of timers that could disagree with the conditions.
pub(super) struct Step<'a> {
    pub now: Instant,
    pub wall: WallTime,
    pub wake: Option<Instant>,
    pub last_id: RequestId,
    random: fastrand::Rng,
    actions: &'a mut Vec<Action>,
}

impl<'a> Step<'a> {
    pub fn new(now: Now, seed: u64, last_id: RequestId, actions: &'a mut Vec<Action>) -> Self {
        let random = fastrand::Rng::with_seed(seed ^ now.instant.0.as_nanos() as u64);
        Self { now: now.instant, wall: now.wall, wake: None, last_id, random, actions }
    }

    pub fn reached(&mut self, at: Instant) -> bool {
        if self.now < at {
            self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
        }
        self.now >= at
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn notice(&mut self, notice: Notice) {
        self.act(Action::Notice(notice));
    }

    pub fn send(&mut self, request: Request, connection: Connection) -> RequestId {
        self.last_id.0 += 1;
        self.act(Action::Send(self.last_id, request, connection));
        self.last_id
    }

    pub fn jitter(&mut self, up_to: Duration) -> Duration {
        up_to / 1024 * self.random.u32(..=1024)
    }
}

/// `first`, doubled `times` times, up to `limit`.
pub(crate) fn doubled(first: Duration, times: u32, limit: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(limit)
}
