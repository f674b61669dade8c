//! The scenarios, and which contenders take part in each with how many samples.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};

use super::harness::{
    Kind::{self, Command, Floor, FloorWithSpawn, Library, NoRelease, Peer, Run},
    Setup, Timings, Trigger,
};

/// Each differs from [`SIGTERM`] in one factor.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// Who takes part.
    pub kinds: &'static [Kind],
    pub stage: Stage,
    /// For a contender that hands over in milliseconds.
    pub fast: Size,
    /// For one that may take seconds.
    pub slow: Size,
    /// In place of those of the command line.
    pub timings: Option<Timings>,
    pub trigger: Trigger,
    pub standbys: usize,
    /// The least time from a standby's start to the signal. It lets the standby's first requests finish.
    pub settle: Duration,
    pub prelude: Prelude,
}

/// Stages run one after another, and the series of one stage take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Fast(&'static str),
    /// Whatever takes seconds or is only counted, so that no neighbour can disturb it.
    Slow,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub samples: usize,
    /// The samples are shared out among so many Leases, side by side.
    pub leases: usize,
}

/// What happens before each handover.
#[derive(Clone, Copy, PartialEq)]
pub enum Prelude {
    Nothing,
    Idle,
    KillNextInLine,
}

pub const SIGTERM: Scenario = Scenario {
    name: "sigterm",
    about: "SIGTERM to the leader, with one standby",
    kinds: &[Floor, FloorWithSpawn, Library, Run, NoRelease, Command, Peer],
    stage: Stage::Fast("lease durations"),
    fast: Size { samples: 200, leases: 4 },
    slow: Size { samples: 30, leases: 3 },
    timings: None,
    trigger: Trigger::Sigterm,
    standbys: 1,
    settle: Duration::from_millis(300),
    prelude: Prelude::Nothing,
};
pub const LEASE_60: Scenario = Scenario {
    name: "lease-60",
    about: "A 60 s lease, 40 s deadline and 10 s retry period",
    kinds: &[Floor, Library, Run, NoRelease, Command, Peer],
    fast: Size { samples: 100, leases: 6 },
    slow: Size { samples: 9, leases: 3 },
    timings: Some(Timings::seconds(60, 40, 10)),
    ..SIGTERM
};
pub const LEASE_180: Scenario = Scenario {
    name: "lease-180",
    about: "A 180 s lease, 120 s deadline and 3 s retry period",
    fast: Size { samples: 100, leases: 2 },
    slow: Size { samples: 5, leases: 5 },
    timings: Some(Timings::seconds(180, 120, 3)),
    ..LEASE_60
};
pub const STANDBYS_10: Scenario = Scenario {
    name: "standbys-10",
    about: "10 standbys",
    kinds: &[Floor, Library, Run, Command],
    stage: Stage::Fast("successors"),
    fast: Size { samples: 30, leases: 2 },
    slow: Size { samples: 5, leases: 5 },
    standbys: 10,
    ..SIGTERM
};
pub const IDLE: Scenario = Scenario {
    name: "idle",
    about: "After a while in which nothing happened",
    stage: Stage::Fast("idle"),
    fast: Size { samples: 20, leases: 20 },
    standbys: 1,
    prelude: Prelude::Idle,
    ..STANDBYS_10
};
pub const DEAD_SUCCESSOR: Scenario = Scenario {
    name: "dead-successor",
    about: "The standby that is next in line has been killed",
    kinds: &[Library, Run],
    standbys: 2,
    prelude: Prelude::KillNextInLine,
    ..STANDBYS_10
};
const CRASH_TAKEOVER: Scenario = Scenario {
    name: "crash-takeover",
    about: "SIGKILL and an immediate restart, with --crash-takeover",
    kinds: &[Library, Run],
    trigger: Trigger::CrashAndRestart,
    standbys: 1,
    ..STANDBYS_10
};
const CRASH: Scenario = Scenario {
    name: "crash",
    about: "SIGKILL, so that the Lease has to expire",
    kinds: &[Library, Run, Command, Peer],
    stage: Stage::Slow,
    slow: Size { samples: 18, leases: 3 },
    trigger: Trigger::Crash,
    ..SIGTERM
};

pub const ALL: [Scenario; 8] =
    [SIGTERM, LEASE_60, LEASE_180, IDLE, CRASH, CRASH_TAKEOVER, DEAD_SUCCESSOR, STANDBYS_10];
pub(super) const QUICK: [Scenario; 2] = [SIGTERM, LEASE_180];

impl PartialEq for Scenario {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Scenario {
    /// The value parser for `--only`.
    pub fn names(scenarios: &[Self]) -> PossibleValuesParser {
        scenarios.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about)).into()
    }
}

/// One contender's handovers in one scenario.
#[derive(Clone)]
pub struct Series {
    pub scenario: Scenario,
    pub setup: Setup,
    pub stage: Stage,
    /// For [`Prelude::Idle`].
    pub idle: Duration,
    pub size: Size,
}
