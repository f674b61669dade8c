//! Keeping one watch open, and noticing when it has silently died.

use std::time::Duration;

use super::step::{Step, doubled};
use crate::{Action, Connection, Failure, Instant, Notice, Reason, Request, RequestId, Verb, Version};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const PAUSE_WHEN_FORBIDDEN: Duration = Duration::from_secs(30);
/// How long the watch may trail a reply before it counts as dead. It doubles, so a slow watch is kept.
const LAG: Duration = Duration::from_secs(1);
const TIME_TO_OPEN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum WatchState {
    Closed { until: Instant, connection: Connection },
    Opening { id: RequestId, sent: Instant },
    Open { id: RequestId, sent: Instant },
}

/// An API server that is starting forbids everything, until it has read its Roles. So the verb counts as missing
/// only if a watch is forbidden again after another request has got through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Permission {
    Assumed,
    Refused,
    RefusedWhileOthersPass,
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Watch {
    state: WatchState,
    delivered: Version,
    /// A version that a reply showed before the watch did, and when.
    owed: Option<(Version, Instant)>,
    failures: u32,
    lags: u32,
    permission: Permission,
}

impl Watch {
    pub fn new() -> Self {
        let state = WatchState::Closed { until: Instant::default(), connection: Connection::Warm };
        Self {
            state,
            delivered: Version::default(),
            owed: None,
            failures: 0,
            lags: 0,
            permission: Permission::Assumed,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, WatchState::Open { .. })
    }

    pub fn is_forbidden(&self) -> bool {
        self.permission != Permission::Assumed
    }

    pub fn id(&self) -> Option<RequestId> {
        match self.state {
            WatchState::Opening { id, .. } | WatchState::Open { id, .. } => Some(id),
            WatchState::Closed { .. } => None,
        }
    }

    pub fn drive(&mut self, step: &mut Step) {
        let lag = doubled(LAG, self.lags, LONGEST_PAUSE);
        let dead_at = match (&self.state, self.owed) {
            (WatchState::Closed { .. }, _) | (WatchState::Open { .. }, None) => None,
            (_, Some((_, since))) => Some(since + lag),
            (WatchState::Opening { sent, .. }, None) => Some(*sent + TIME_TO_OPEN),
        };
        if dead_at.is_some_and(|at| step.reached(at)) {
            self.lags = (self.lags + 1).min(3);
            self.replace(step);
        }
        if let WatchState::Closed { until, connection } = self.state
            && step.reached(until)
        {
            self.state = WatchState::Opening { id: step.send(Request::Watch, connection), sent: step.now };
            (self.delivered, self.owed) = (Version::default(), None);
            step.reached(step.now + TIME_TO_OPEN);
        }
    }

    /// Gives up on the stream: whatever it still holds is older than the view.
    pub fn replace(&mut self, step: &mut Step) {
        if let Some(id) = self.id() {
            step.act(Action::Cancel(id));
            self.state = WatchState::Closed { until: step.now, connection: Connection::New };
        }
    }

    pub fn expect(&mut self, version: Version, now: Instant) {
        if version > self.delivered {
            self.owed.get_or_insert((version, now));
        }
    }

    pub fn on_held_back(&mut self, id: RequestId, now: Instant) {
        if matches!(self.state, WatchState::Opening { id: opening, .. } if opening == id) {
            self.state = WatchState::Opening { id, sent: now };
            self.owed = self.owed.map(|(version, _)| (version, now));
        }
    }

    pub fn on_open(&mut self) {
        if let WatchState::Opening { id, sent } = self.state {
            self.state = WatchState::Open { id, sent };
            self.permission = Permission::Assumed;
        }
    }

    pub fn on_event(&mut self, version: Version) {
        if self.delivered != Version::default() && self.owed.is_none() {
            self.lags = 0;
        }
        self.delivered = version;
        self.owed.take_if(|(owed, _)| *owed <= version);
    }

    pub fn on_end(&mut self, step: &mut Step, failure: Option<Failure>) {
        let lasted =
            matches!(self.state, WatchState::Open { sent, .. } if step.now.since(sent) >= LONGEST_PAUSE);
        let asked = failure.as_ref().and_then(|failure| failure.retry_after).unwrap_or_default();
        let forbidden = failure.filter(|failure| failure.reason == Reason::Forbidden);
        if forbidden.is_some() && self.permission == Permission::Assumed {
            self.permission = Permission::Refused;
        }
        let pause = match forbidden {
            Some(failure) if self.permission != Permission::Refused => {
                if std::mem::replace(&mut self.permission, Permission::Missing) != Permission::Missing {
                    step.notice(Notice::Failed(Verb::Watch, failure));
                }
                PAUSE_WHEN_FORBIDDEN
            }
            _ if lasted => {
                self.failures = 0;
                Duration::ZERO
            }
            _ => {
                let pause = doubled(FIRST_PAUSE, self.failures, LONGEST_PAUSE);
                self.failures = (self.failures + 1).min(3);
                pause.max(asked.min(PAUSE_WHEN_FORBIDDEN))
            }
        };
        let until = step.now + pause + step.jitter(pause / 4);
        self.state = WatchState::Closed { until, connection: Connection::Warm };
    }

    pub fn on_other_success(&mut self) {
        if self.permission == Permission::Refused && self.id().is_none() {
            self.permission = Permission::RefusedWhileOthersPass;
        }
    }

    /// Another request has got through after failures, so the watch need not sit out its pause.
    pub fn hurry(&mut self, now: Instant) {
        if let WatchState::Closed { until, .. } = &mut self.state {
            *until = now.min(*until);
        }
    }
}
