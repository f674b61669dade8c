//! What a run found. `-o json` prints these types as they are.

pub mod table;

use anyhow::ensure;
use serde::Serialize;

use super::{
    harness::{Handover, Kind},
    scenario::{Scenario, Series},
    statistics::{Summary, median},
};

#[derive(Serialize)]
pub struct Report {
    pub server_version: Option<String>,
    pub cores: usize,
    /// A debug build's times say little.
    pub optimised: bool,
    pub rows: Vec<Row>,
    pub overlaps: usize,
    /// What could not be measured to the end, and why.
    pub failures: Vec<String>,
}

impl Report {
    pub fn new(server_version: Option<String>, mut rows: Vec<Row>) -> Self {
        let floors = rows.iter().filter(|row| row.kind == Kind::Floor);
        let floors: Vec<_> = floors.map(|row| (row.scenario, row.gap_ms)).collect();
        for row in rows.iter_mut().filter(|row| row.kind != Kind::Floor) {
            let floor = floors.iter().find(|(scenario, _)| *scenario == row.scenario).and_then(|it| it.1);
            row.ratio_to_floor = row.gap_ms.zip(floor).map(|(gap, floor)| Ratio {
                median: gap.median / floor.median,
                p99: gap.p99.zip(floor.p99).map(|(gap, floor)| gap / floor),
            });
        }
        let failure =
            |row: &Row| Some(format!("{}, {}: {}", row.scenario, row.contender, row.failure.as_ref()?));
        Self {
            server_version,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            optimised: !cfg!(debug_assertions),
            overlaps: rows.iter().map(|row| row.overlaps).sum(),
            failures: rows.iter().filter_map(failure).collect(),
            rows,
        }
    }

    pub fn row(&self, scenario: Scenario, contender: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.scenario == scenario.name && row.contender == contender)
    }

    /// Fails if work overlapped, or if something could not be measured.
    pub fn ensure_sound(&self) -> anyhow::Result<()> {
        ensure!(self.overlaps == 0, "two candidates worked at once, {} times", self.overlaps);
        ensure!(self.failures.is_empty(), "not everything was measured: {}", self.failures.join("; "));
        Ok(())
    }
}

/// The raw findings of one series.
#[derive(Default)]
pub struct Observations {
    pub handovers: Vec<Handover>,
    pub splits: Vec<Split>,
    pub overlaps: usize,
}

/// How many times the floor's gap a contender's is.
#[derive(Clone, Copy, Serialize)]
pub struct Ratio {
    pub median: f64,
    pub p99: Option<f64>,
}

/// A gap's parts. They end when the release is sent, when the acquire is sent, and when the work starts.
#[derive(Clone, Copy, Serialize)]
pub struct Split {
    pub release_ms: f64,
    pub watch_event_ms: f64,
    pub acquire_ms: f64,
}

#[derive(Serialize)]
pub struct Row {
    pub scenario: &'static str,
    pub contender: String,
    pub lease_seconds: f64,
    pub samples: usize,
    pub overlaps: usize,
    /// From the old work's end to the new work's start.
    pub gap_ms: Option<Summary>,
    pub since_signal_ms: Option<Summary>,
    pub ratio_to_floor: Option<Ratio>,
    /// The median of each part.
    pub split: Option<Split>,
    pub failure: Option<String>,
    /// Every sample of the gap.
    pub gaps_ms: Vec<f64>,
    #[serde(skip)]
    pub since_signal: Vec<f64>,
    #[serde(skip)]
    pub kind: Kind,
}

impl Row {
    pub fn new(series: &Series, seen: &Observations, failure: Option<anyhow::Error>) -> Self {
        let gaps_ms: Vec<_> = seen.handovers.iter().map(Handover::gap_ms).collect();
        let since_signal: Vec<_> = seen.handovers.iter().map(Handover::since_signal_ms).collect();
        let part = |part: fn(&Split) -> f64| median(&seen.splits.iter().map(part).collect::<Vec<_>>());
        let split = || {
            Some(Split {
                release_ms: part(|split| split.release_ms)?,
                watch_event_ms: part(|split| split.watch_event_ms)?,
                acquire_ms: part(|split| split.acquire_ms)?,
            })
        };
        Self {
            scenario: series.scenario.name,
            contender: series.setup.contender.name.clone(),
            lease_seconds: series.setup.timings.lease_duration.as_secs_f64(),
            samples: gaps_ms.len(),
            overlaps: seen.overlaps,
            gap_ms: Summary::of(&gaps_ms),
            since_signal_ms: Summary::of(&since_signal),
            ratio_to_floor: None,
            split: split(),
            failure: failure.map(|error| format!("{error:#}")),
            gaps_ms,
            since_signal,
            kind: series.setup.contender.kind,
        }
    }
}

/// About three figures, in milliseconds or seconds.
pub fn time(millis: f64) -> String {
    let (value, unit) = if millis.abs() < 999.5 { (millis, "ms") } else { (millis / 1e3, "s") };
    format!("{} {unit}", figures(value))
}

pub fn figures(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}
