//! The project's targets, each against what this run measured. One that the run did not cover is left out.

use serde::Serialize;

use super::{Idle, ManyLeases, Report, Row, Terms, Timings, figures, time};
use crate::bench::{plan::Scenario, statistics::Ratio};

/// A few pages that an allocator may touch late. A leak of 300 bytes a term is more.
const FLAT_MB: f64 = 0.25;
/// Of a process with many Leases, its watches included.
const MOST_CONNECTIONS: usize = 100;

#[derive(Serialize)]
pub struct Target {
    pub name: String,
    pub limit: String,
    pub measured: String,
    /// Whether the figure itself is within the limit, however uncertain it is.
    pub met: bool,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Missed,
    CannotTell,
}

impl Target {
    /// A miss says nothing when this build is slower or larger than the one that the target is set for.
    fn excused_if(mut self, handicapped: bool) -> Self {
        if handicapped && self.verdict == Verdict::Missed {
            self.verdict = Verdict::CannotTell;
        }
        self
    }

    /// Leaves the verdict standing only if both ends of the interval agree.
    fn unsure_unless(mut self, ratio: &Ratio, [low_meets, high_meets]: [bool; 2]) -> Self {
        if !ratio.is_sound || low_meets != self.met || high_meets != self.met {
            self.verdict = Verdict::CannotTell;
        }
        self
    }
}

fn target(name: impl Into<String>, limit: impl Into<String>, measured: String, met: bool) -> Target {
    let verdict = if met { Verdict::Met } else { Verdict::Missed };
    Target { name: name.into(), limit: limit.into(), measured, met, verdict }
}

fn with_interval(value: f64, [low, high]: [f64; 2]) -> String {
    format!("{}× ({}–{})", figures(value), figures(low), figures(high))
}

fn ratio_at_most(name: &str, limit: f64, ratio: &Ratio, value: f64, interval: [f64; 2]) -> Target {
    target(name, format!("≤ {limit}×"), with_interval(value, interval), value <= limit)
        .unsure_unless(ratio, interval.map(|end| end <= limit))
}

fn times_at_most(name: &str, limit: f64, ratio: f64) -> Target {
    target(name, format!("≤ {limit}×"), format!("{ratio:.2}×"), ratio <= limit)
}

fn none(name: impl Into<String>, count: usize) -> Target {
    target(name, "0", count.to_string(), count == 0)
}

pub fn judge(report: &Report) -> Vec<Target> {
    let ratio = |scenario, contender| report.row(scenario, contender)?.ratio_to_floor;
    let median = |name, scenario, contender, limit| median_gap(report, name, scenario, contender, limit);
    let p99 = ratio(Scenario::Sigterm, "library").and_then(|ratio| {
        let target =
            ratio_at_most("library: p99 gap to the floor's", 2.0, &ratio, ratio.p99?, ratio.p99_interval?);
        Some(target.excused_if(!report.optimised))
    });
    let failed = report.row(Scenario::FailedAcquires, "library").and_then(|row| row.failed_acquires);
    let mut targets = vec![
        Some(none("overlaps", report.overlaps)),
        median("library: median gap to the floor's", Scenario::Sigterm, "library", 1.25),
        p99,
        median("run: median gap to the floor's", Scenario::Sigterm, "run", 1.5),
        median("run-warm, slow start: median gap to the floor's", Scenario::SlowStart, "run-warm", 1.5),
        median("library, 180 s lease: median gap to the floor's", Scenario::Lease180, "library", 1.5),
        median("run, 180 s lease: median gap to the floor's", Scenario::Lease180, "run", 2.0),
        median("library, 100 standbys: median gap to the floor's", Scenario::Standbys100, "library", 2.0),
        failed.map(|failed| none("library, 100 standbys: failed acquires", failed)),
    ];
    for contender in ["library", "run"] {
        targets.push(against_best_peer(report, contender));
        for scenario in [Scenario::Lease60, Scenario::Lease180, Scenario::Idle] {
            let both = ratio(Scenario::Sigterm, contender).zip(ratio(scenario, contender));
            targets.push(both.map(|(usual, here)| unchanged(contender, scenario, &usual, &here)));
        }
        targets.push(dead_successor(report, contender));
        targets.push(report.row(Scenario::Requests, contender).and_then(standby_requests));
    }
    targets.extend(report.row(Scenario::Idle, "run").into_iter().flat_map(|row| footprint(report, row)));
    targets.push(report.terms.as_ref().map(flat));
    targets.extend(report.many_leases.iter().flat_map(many_leases).map(Some));
    targets.into_iter().flatten().collect()
}

fn median_gap(
    report: &Report,
    name: &str,
    scenario: Scenario,
    contender: &str,
    limit: f64,
) -> Option<Target> {
    let row = report.row(scenario, contender)?;
    let ratio = row.ratio_to_floor?;
    // A dynamically linked command exits and starts more slowly, so `run` must also miss a floor that pays for that.
    let with_spawn =
        report.row(Scenario::Sigterm, "floor+spawn").and_then(|it| Ratio::of(&row.gaps_ms, &it.gaps_ms));
    let misses_anyway = with_spawn.is_some_and(|ratio| ratio.is_sound && ratio.interval[0] > limit);
    let may_be_the_linking = contender == "run" && !report.statically_linked && !misses_anyway;
    let target = ratio_at_most(name, limit, &ratio, ratio.median, ratio.interval);
    Some(target.excused_if(!report.optimised || may_be_the_linking))
}

fn against_best_peer(report: &Report, contender: &str) -> Option<Target> {
    let peers = report.rows.iter().filter(|row| row.scenario == Scenario::Sigterm && row.is_peer);
    let times = peers.filter_map(|row| Some((row, row.since_signal_ms?.median)));
    let (best, _) =
        times.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| report.timings == Timings::DEFAULT)?;
    let ratio = Ratio::of(&best.since_signal, &report.row(Scenario::Sigterm, contender)?.since_signal)?;
    let name = format!("{contender}: faster than the best peer, from the signal");
    let measured = format!("{}, {}", with_interval(ratio.median, ratio.interval), best.contender);
    let target = target(name, "≥ 100×", measured, ratio.median >= 100.0)
        .unsure_unless(&ratio, ratio.interval.map(|end| end >= 100.0));
    Some(target.excused_if(!report.optimised || (contender == "run" && !report.statically_linked)))
}

/// Each is compared with the floor of its own scenario, which takes the machine's drift out.
fn unchanged(contender: &str, scenario: Scenario, usual: &Ratio, here: &Ratio) -> Target {
    let [limit, measured] = [usual, here].map(|ratio| with_interval(ratio.median, ratio.interval));
    let name = format!("{contender}, {scenario}: the same as sigterm, within noise");
    let mut target = target(name, limit, measured, here.is_within_noise_of(usual));
    if !usual.is_sound || !here.is_sound {
        target.verdict = Verdict::CannotTell;
    }
    target
}

fn dead_successor(report: &Report, contender: &str) -> Option<Target> {
    let usual = report.row(Scenario::Sigterm, contender)?.gap_ms?.median;
    let cost = report.row(Scenario::DeadSuccessor, contender)?.gap_ms?.max - usual;
    Some(target(
        format!("{contender}: the most that a dead successor cost"),
        "≤ 150 ms",
        time(cost),
        cost <= 150.0,
    ))
}

fn standby_requests(row: &Row) -> Option<Target> {
    let rate = row.idle_standby?.requests_per_minute?;
    Some(target(
        format!("{}: an idle standby's requests a minute", row.contender),
        "≤ 3",
        figures(rate),
        rate <= 3.0,
    ))
}

fn footprint(report: &Report, row: &Row) -> [Option<Target>; 2] {
    let worse = |of: fn(Idle) -> Option<f64>| Some(of(row.idle_leader?)?.max(of(row.idle_standby?)?));
    [
        worse(|idle| idle.resident_mb)
            .map(|mb| target("run: resident memory", "< 10 MB", format!("{mb:.1} MB"), mb < 10.0))
            .map(|target| target.excused_if(!report.optimised || !report.statically_linked)),
        worse(|idle| idle.cpu_percent)
            .map(|cpu| target("run: share of a core when idle", "< 0.1%", format!("{cpu:.3}%"), cpu < 0.1)),
    ]
}

fn flat(terms: &Terms) -> Target {
    let growth = terms.late.resident_mb - terms.early.resident_mb;
    let name = format!("run: growth from term {} to term {}", terms.early_terms, terms.terms);
    target(name, format!("< {FLAT_MB} MB"), format!("{growth:.2} MB"), growth < FLAT_MB)
}

fn many_leases(ManyLeases { few, many }: &ManyLeases) -> [Target; 6] {
    let name = |what: &str| format!("{} Leases: {what}", many.leases);
    let from_few = |what: &str| name(&format!("{what}, to that for {}", few.leases));
    let linear = many.leases as f64 / few.leases as f64;
    let at_most = |what, limit: usize, count: usize| {
        target(name(what), format!("≤ {limit}"), count.to_string(), count <= limit)
    };
    [
        none(name(&format!("lost in {} s", many.soak_seconds)), many.lost),
        times_at_most(
            &name("handover, to two bare writes for each"),
            2.0,
            many.handover_ms / many.bare_writes_ms,
        ),
        at_most("threads, as many as for a tenth of them", few.leader.threads, many.leader.threads),
        at_most("connections", MOST_CONNECTIONS, many.leader.tcp_connections),
        times_at_most(&from_few("handover time"), linear, many.handover_ms / few.handover_ms),
        times_at_most(&from_few("memory"), linear, many.leader.resident_mb / few.leader.resident_mb),
    ]
}
