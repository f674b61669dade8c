//! One term as its work sees it: whether it is valid, and how much work is still inside.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Reason,
    clock::Clock,
    machine::{Identity, Instant, Version},
    sync::lock,
};

#[derive(Debug)]
pub(crate) struct Gate {
    pub token: Version,
    pub identity: Identity,
    pub clock: Clock,
    pub stopping: CancellationToken,
    pub lost: CancellationToken,
    pub forced: CancellationToken,
    /// The term is stopping, every pass is gone, and there will be no more.
    pub drained: CancellationToken,
    /// When the process will be ended if the term has not been given up.
    pub abort_at: watch::Sender<Option<Instant>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// `None` once it is over.
    valid_until: Option<Instant>,
    ending: Option<Reason>,
    passes: usize,
}

/// Work that is inside a term. The release waits for it.
#[derive(Debug)]
pub(crate) struct Pass(Arc<Gate>);

impl Gate {
    pub fn new(token: Version, identity: Identity, clock: Clock, valid_until: Instant) -> Self {
        Self {
            token,
            identity,
            clock,
            stopping: CancellationToken::new(),
            lost: CancellationToken::new(),
            forced: CancellationToken::new(),
            drained: CancellationToken::new(),
            abort_at: watch::Sender::new(None),
            state: Mutex::new(State { valid_until: Some(valid_until), ending: None, passes: 0 }),
        }
    }

    /// It asks the clock, so it is right straight after a pause.
    pub fn is_valid(&self) -> bool {
        lock(&self.state).is_valid(self.clock)
    }

    pub fn ending(&self) -> Option<Reason> {
        let state = lock(&self.state);
        state.ending.or((!state.is_valid(self.clock)).then_some(Reason::DeadlinePassed))
    }

    /// Admits new work, unless the term is ending.
    pub fn enter(self: &Arc<Self>) -> Option<Pass> {
        let mut state = lock(&self.state);
        (state.ending.is_none() && state.is_valid(self.clock)).then(|| {
            state.passes += 1;
            Pass(self.clone())
        })
    }

    /// Returns `false` if somebody can have seen the term as over. Then it stays over.
    pub fn extend(&self, until: Instant) -> bool {
        let mut state = lock(&self.state);
        state.valid_until = state.is_valid(self.clock).then_some(until);
        state.valid_until.is_some()
    }

    pub fn stop(&self, reason: Reason) {
        let empty = {
            let mut state = lock(&self.state);
            state.ending.get_or_insert(reason);
            state.passes == 0
        };
        self.stopping.cancel();
        if empty {
            self.drained.cancel();
        }
    }

    pub fn invalidate(&self) {
        lock(&self.state).valid_until = None;
    }

    pub fn lose(&self, reason: Reason) {
        self.invalidate();
        self.lost.cancel();
        self.stop(reason);
    }

    /// Returns whether there was any work left to force.
    pub fn force(&self) -> bool {
        let working = lock(&self.state).passes > 0;
        if working {
            self.forced.cancel();
        }
        working
    }
}

impl State {
    fn is_valid(&self, clock: Clock) -> bool {
        self.valid_until.is_some_and(|until| clock.instant() < until)
    }
}

impl Pass {
    pub fn gate(&self) -> &Arc<Gate> {
        &self.0
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.passes -= 1;
        if state.passes == 0 && state.ending.is_some() {
            drop(state);
            self.0.drained.cancel();
        }
    }
}
