//! An exhaustive check of the machine within stated bounds: every order of messages, and every
//! placing of a few faults.

mod layouts;
mod state;

use std::{
    fmt::{Debug, Write},
    hash::Hash,
    time::Duration,
};

use stateright::{Checker, HasDiscoveries, Model, Property};

pub use self::layouts::Change;
use self::state::{Event, Move, State};
use kube_handover_proto::{TIME_TO_RELEASE, Timings};

use crate::scenario::secs;

/// Short, so that a lease can run out within the horizon. The forced stop comes at 2 s.
const TIMINGS: Timings = Timings {
    lease_duration: secs(3),
    renew_deadline: secs(2),
    retry_period: secs(1),
    drain_timeout: secs(2),
    hook_budgets: Duration::ZERO,
    release_timeout: TIME_TO_RELEASE,
};

/// Faults begin up to and including the leader's first renewal.
const FAULTS_UNTIL: Duration = secs(1);
/// Long enough for a lease to run out after the last fault.
const HORIZON: Duration = Duration::from_millis(4200);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Bounds {
    #[arg(long)]
    pub candidates: usize,
    /// How many faults, signals and edits there can be in one history
    #[arg(long)]
    pub faults: u8,
    /// Begin with a race for an absent Lease, and not with a leader that is about to renew
    #[arg(long)]
    pub race: bool,
}

impl Model for Bounds {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self)]
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        state.moves(self, moves);
    }

    fn next_state(&self, state: &State, step: Move) -> Option<State> {
        Some(state.after(step))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("one worker", |_, state| state.workers() <= 1),
            Property::<Self>::always("release follows the work", |_, state| {
                !state.shows(Event::ReleaseAtWork)
            }),
            Property::<Self>::always("a term waits for the hooks of the last", |_, state| {
                !state.shows(Event::BeginAmidHooks)
            }),
            Property::<Self>::always("tokens grow", |_, state| !state.shows(Event::OldToken)),
            Property::<Self>::always("an ended term stays ended", |_, state| !state.shows(Event::Revival)),
            Property::<Self>::always("the successor goes first", |_, state| !state.shows(Event::QueueJumped)),
            Property::<Self>::sometimes("the successor leads", |_, state| state.shows(Event::SuccessorLeads)),
            Property::<Self>::sometimes("a lease runs out", |_, state| state.shows(Event::TakeoverAtExpiry)),
            Property::<Self>::sometimes("a dead holder is released for", |_, state| {
                state.shows(Event::ReleaseForDead)
            }),
            Property::<Self>::sometimes("a Lease is written back", |_, state| state.shows(Event::WriteBack)),
            Property::<Self>::sometimes("a process is ended", |_, state| state.shows(Event::Abort)),
        ];
        let eventful = self.faults > 0 && self.candidates > 1;
        properties.retain(|property| eventful || property.expectation == stateright::Expectation::Always);
        properties
    }
}

/// Explores every state within `bounds`. Gives their number, or the moves that break a property.
pub fn check<M>(bounds: M) -> Result<usize, String>
where
    M: Model<State: Clone + Hash + PartialEq + Send + Sync, Action: Clone + Debug + PartialEq>
        + Copy
        + Send
        + Sync
        + 'static,
{
    let checker = bounds.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    let mut faults = String::new();
    for property in bounds.properties() {
        match (property.expectation, checker.discovery(property.name)) {
            (stateright::Expectation::Always, Some(path)) => {
                return Err(format!("\"{}\" is broken by {:?}", property.name, path.into_actions()));
            }
            (stateright::Expectation::Sometimes, None) => {
                _ = writeln!(faults, "\"{}\" never happens", property.name)
            }
            _ => {}
        }
    }
    if faults.is_empty() { Ok(checker.unique_state_count()) } else { Err(faults) }
}
