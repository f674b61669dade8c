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
    pub met: bool,
}

fn target(name: impl Into<String>, limit: impl Into<String>, measured: String, met: bool) -> Target {
    Target { name: name.into(), limit: limit.into(), measured, met }
}

fn times_at_most(name: &str, limit: f64, ratio: f64) -> Target {
    target(name, format!("≤ {limit}×"), format!("{ratio:.2}×"), ratio <= limit)
}

fn none(name: impl Into<String>, count: usize) -> Target {
    target(name, "0", count.to_string(), count == 0)
}

pub fn judge(report: &Report) -> Vec<Target> {
    let ratio = |scenario, contender| report.row(scenario, contender)?.ratio_to_floor;
    let median = |name, scenario, contender, limit| {
        Some(times_at_most(name, limit, ratio(scenario, contender)?.median))
    };
    let p99 = ratio(Scenario::Sigterm, "library").and_then(|ratio| ratio.p99);
    let failed = report.row(Scenario::FailedAcquires, "library").and_then(|row| row.failed_acquires);
    let mut targets = vec![
        Some(none("overlaps", report.overlaps)),
        median("library: median gap to the floor's", Scenario::Sigterm, "library", 1.25),
        p99.map(|p99| times_at_most("library: p99 gap to the floor's", 2.0, p99)),
        median("run: median gap to the floor's", Scenario::Sigterm, "run", 1.5),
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
    targets.extend(report.row(Scenario::Idle, "run").into_iter().flat_map(footprint));
    targets.push(report.terms.as_ref().map(flat));
    targets.extend(report.many_leases.iter().flat_map(many_leases).map(Some));
    targets.into_iter().flatten().collect()
}

fn against_best_peer(report: &Report, contender: &str) -> Option<Target> {
    let peers = report.rows.iter().filter(|row| row.scenario == Scenario::Sigterm && row.is_peer);
    let times = peers.filter_map(|row| Some((&row.contender, row.since_signal_ms?.median)));
    let (best, theirs) =
        times.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| report.timings == Timings::DEFAULT)?;
    let factor = theirs / report.row(Scenario::Sigterm, contender)?.since_signal_ms?.median;
    let name = format!("{contender}: faster than the best peer, from the signal");
    Some(target(name, "≥ 100×", format!("{}× ({best})", figures(factor)), factor >= 100.0))
}

/// Each is compared with the floor of its own scenario, which takes the machine's drift out.
fn unchanged(contender: &str, scenario: Scenario, usual: &Ratio, here: &Ratio) -> Target {
    let show =
        |Ratio { median, interval: [low, high], .. }: &Ratio| format!("{median:.2}× ({low:.2}–{high:.2})");
    let name = format!("{contender}, {scenario}: the same as sigterm, within noise");
    target(name, show(usual), show(here), here.is_within_noise_of(usual))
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

fn footprint(row: &Row) -> [Option<Target>; 2] {
    let worse = |of: fn(Idle) -> Option<f64>| Some(of(row.idle_leader?)?.max(of(row.idle_standby?)?));
    [
        worse(|idle| idle.resident_mb)
            .map(|mb| target("run: resident memory", "< 10 MB", format!("{mb:.1} MB"), mb < 10.0)),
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
