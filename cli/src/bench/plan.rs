//! The scenarios, and which contenders take part in each with how many samples.

use std::time::Duration;

use super::harness::{Contender, Timings, Trigger};

/// Each differs from `sigterm` in one factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(into = "String")]
pub enum Scenario {
    /// SIGTERM to the leader, with one standby
    Sigterm,
    /// A 60 s lease, 40 s deadline and 10 s retry period
    #[value(name = "lease-60")]
    Lease60,
    /// A 180 s lease, 120 s deadline and 3 s retry period
    #[value(name = "lease-180")]
    Lease180,
    /// After 100 s in which nothing happened
    Idle,
    /// `kube-handover prestop` instead of the signal
    Prestop,
    /// A command that takes 5 s to start, cold and on warm standby
    SlowStart,
    /// SIGKILL, so that the Lease has to expire
    Crash,
    /// SIGKILL and an immediate restart, with --crash-takeover
    CrashTakeover,
    /// The standby that is next in line has been killed
    DeadSuccessor,
    /// 10 standbys
    #[value(name = "standbys-10")]
    Standbys10,
    /// 100 standbys (heavy)
    #[value(name = "standbys-100")]
    Standbys100,
    /// 1 ms of added round trip
    #[value(name = "rtt-1")]
    Rtt1,
    /// 10 ms of added round trip
    #[value(name = "rtt-10")]
    Rtt10,
    /// 50 ms of added round trip
    #[value(name = "rtt-50")]
    Rtt50,
    /// Requests while idle and in a handover, counted by a proxy
    Requests,
    /// Acquires that fail among 100 standbys, counted by a proxy (heavy)
    FailedAcquires,
    /// The memory of `run` over 1,000 terms (heavy)
    Terms,
    /// 100 and 1,000 Leases in one process (heavy)
    ManyLeases,
}

impl From<Scenario> for String {
    fn from(scenario: Scenario) -> Self {
        scenario.to_string()
    }
}

impl std::fmt::Display for Scenario {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// Stages run one after another, and the series of one stage take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    LeaseDurations,
    Triggers,
    SlowStart,
    RoundTrips,
    Crowd,
    /// Acquires fail once a handover outlasts the head start, so this count needs the machine to itself.
    CountedCrowd,
    Idle,
    /// Whatever takes seconds or is only counted, so that no neighbour can disturb it.
    Slow,
}

pub const LEASE_60: Timings = Timings::seconds(60, 40, 10);
const LEASE_180: Timings = Timings::seconds(180, 120, 3);

impl Scenario {
    pub const QUICK: [Self; 2] = [Self::Sigterm, Self::Lease180];

    /// Too much load to put on a cluster unasked.
    pub fn is_heavy(self) -> bool {
        matches!(self, Self::Standbys100 | Self::FailedAcquires | Self::Terms | Self::ManyLeases)
    }

    pub fn admits(self, contender: &Contender) -> bool {
        use Contender::{Command, Floor, Library, NoRelease, Run, RunWarm};
        match self {
            Self::SlowStart => matches!(contender, Floor | Run | RunWarm),
            _ if *contender == RunWarm => false,
            Self::Sigterm => true,
            Self::Lease60 | Self::Lease180 => *contender != Contender::FloorWithSpawn,
            Self::Crash | Self::Requests => !contender.is_floor() && *contender != NoRelease,
            Self::Idle | Self::Standbys10 | Self::Rtt1 | Self::Rtt10 | Self::Rtt50 => {
                matches!(contender, Floor | Library | Run | Command { .. })
            }
            Self::Prestop => matches!(contender, Floor | Run),
            Self::CrashTakeover | Self::DeadSuccessor => matches!(contender, Library | Run),
            Self::Standbys100 => matches!(contender, Floor | Library),
            Self::FailedAcquires | Self::ManyLeases => *contender == Library,
            Self::Terms => *contender == Run,
        }
    }

    pub fn standbys(self) -> usize {
        match self {
            Self::DeadSuccessor => 2,
            Self::Standbys10 => 10,
            Self::Standbys100 | Self::FailedAcquires => 100,
            _ => 1,
        }
    }

    pub fn added_round_trip(self) -> Option<Duration> {
        match self {
            Self::Rtt1 => Some(Duration::from_millis(1)),
            Self::Rtt10 => Some(Duration::from_millis(10)),
            Self::Rtt50 => Some(Duration::from_millis(50)),
            _ => None,
        }
    }

    pub fn counts_requests(self) -> bool {
        matches!(self, Self::Requests | Self::FailedAcquires)
    }

    /// The stage, samples and Leases of a contender that hands over in milliseconds. None if it has no samples.
    fn size(self) -> Option<(Stage, usize, usize)> {
        Some(match self {
            Self::Sigterm => (Stage::LeaseDurations, 200, 4),
            Self::Lease60 => (Stage::LeaseDurations, 100, 6),
            Self::Lease180 => (Stage::LeaseDurations, 100, 2),
            Self::Prestop | Self::CrashTakeover | Self::DeadSuccessor | Self::Standbys10 => {
                (Stage::Triggers, 30, 2)
            }
            Self::Rtt1 | Self::Rtt10 | Self::Rtt50 => (Stage::RoundTrips, 20, 2),
            Self::SlowStart => (Stage::SlowStart, 48, 6),
            Self::Standbys100 => (Stage::Crowd, 30, 1),
            Self::Idle => (Stage::Idle, 20, 20),
            Self::Crash => (Stage::Slow, 18, 3),
            Self::Requests => (Stage::Slow, 1, 1),
            Self::FailedAcquires => (Stage::CountedCrowd, 20, 1),
            Self::Terms | Self::ManyLeases => return None,
        })
    }
}

/// One contender's handovers in one scenario.
#[derive(Clone)]
pub struct Series {
    pub scenario: Scenario,
    pub contender: Contender,
    pub stage: Stage,
    pub timings: Timings,
    pub trigger: Trigger,
    /// How long the candidates are left alone before each handover.
    pub idle: Duration,
    pub samples: usize,
    /// The samples are shared out among so many Leases, side by side.
    pub leases: usize,
}

pub struct Plan {
    pub scenarios: Vec<Scenario>,
    pub contenders: Vec<Contender>,
    pub timings: Timings,
    pub samples: Option<usize>,
    pub idle: Duration,
    pub quick: bool,
}

impl Plan {
    pub fn includes(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
            && self.contenders.iter().any(|contender| scenario.admits(contender))
    }

    pub fn series(&self) -> Vec<Series> {
        let pairs =
            self.scenarios.iter().flat_map(|&scenario| self.contenders.iter().map(move |c| (scenario, c)));
        pairs.filter_map(|(scenario, contender)| self.one_series(scenario, contender)).collect()
    }

    fn one_series(&self, scenario: Scenario, contender: &Contender) -> Option<Series> {
        let (mut stage, mut samples, mut leases) = scenario.size().filter(|_| scenario.admits(contender))?;
        let is_fast = contender.is_built_in() && *contender != Contender::NoRelease;
        let has_long_lease = matches!(scenario, Scenario::Lease60 | Scenario::Lease180);
        if !is_fast && stage != Stage::Slow {
            if self.quick && has_long_lease {
                return None;
            }
            (samples, leases) = match scenario {
                Scenario::Sigterm => (30, 3),
                Scenario::Lease60 => (9, 3),
                _ => (5, 5),
            };
            // Somebody's own elector may be as fast as ours, so it takes turns with the floor.
            if !matches!(contender, Contender::Command { .. }) || has_long_lease {
                stage = Stage::Slow;
            }
        }
        // Its gap is the start itself, which a few samples show.
        if scenario == Scenario::SlowStart && *contender == Contender::Run {
            (samples, leases) = (6, 1);
        }
        if self.quick {
            samples = samples.min(if is_fast && stage != Stage::Slow { 12 } else { 2 });
            leases = leases.max(samples.div_ceil(6)).min(samples);
        }
        samples = self.samples.unwrap_or(samples);
        Some(Series {
            scenario,
            contender: contender.clone(),
            stage,
            timings: match scenario {
                Scenario::Lease60 => LEASE_60,
                Scenario::Lease180 => LEASE_180,
                _ => self.timings,
            },
            trigger: match scenario {
                Scenario::Prestop if !contender.is_floor() => Trigger::PreStop,
                Scenario::Crash => Trigger::Crash,
                Scenario::CrashTakeover => Trigger::CrashAndRestart,
                _ => Trigger::Sigterm,
            },
            idle: match scenario {
                Scenario::Idle => self.idle,
                // Long enough to see several of the rarest requests.
                Scenario::Requests => self.idle * 12 / 5,
                _ => Duration::ZERO,
            },
            samples,
            leases: leases.min(samples),
        })
    }
}
