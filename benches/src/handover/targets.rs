//! The project's targets, each against what this run measured. One that the run did not cover is left out.

use kube_handover_cli::bench::{
    harness::{Kind, Timings},
    report::{Report, figures, time},
    scenario::{DEAD_SUCCESSOR, IDLE, LEASE_60, LEASE_180, SIGTERM, Scenario},
    statistics::{Summary, median, p99},
};
use kube_handover_proto::LONGEST_HEAD_START;

use super::{
    STANDBYS_100,
    findings::Findings,
    idling::Idling,
    many_leases::ManyLeases,
    requests::{Count, FAILED_ACQUIRES},
    slow_start::SLOW_START,
    terms::Terms,
};
use crate::{
    interval::{Interval, Statistic},
    target::Target,
};

/// A few pages that an allocator may touch late. A leak of 300 bytes a term is more.
const FLAT_MB: f64 = 0.25;
/// Of a process with many Leases, its watches included.
const MOST_CONNECTIONS: usize = 100;

pub fn judge(findings: &Findings) -> Vec<Target> {
    let report = &findings.report;
    let mut targets = vec![Target::count_at_most("overlaps", 0, report.overlaps)];
    for (name, scenario, contender, statistic, limit) in [
        ("library: median gap", SIGTERM, "library", median as Statistic, 1.25),
        ("library: p99 gap", SIGTERM, "library", p99, 2.0),
        ("run: median gap", SIGTERM, "run", median, 1.5),
        ("run-warm, slow start: median gap", SLOW_START, "run-warm", median, 1.5),
        ("library, 180 s lease: median gap", LEASE_180, "library", median, 1.5),
        ("run, 180 s lease: median gap", LEASE_180, "run", median, 2.0),
        ("library, 100 standbys: median gap", STANDBYS_100, "library", median, 2.0),
    ] {
        let ratio = to_the_floor(report, scenario, contender, statistic);
        targets.extend(
            ratio.map(|ratio| Target::interval_at_most(format!("{name} to the floor's"), limit, ratio)),
        );
    }
    for contender in ["library", "run"] {
        targets.extend(against_best_peer(report, contender));
        targets.extend(
            [LEASE_60, LEASE_180, IDLE].into_iter().filter_map(|it| unchanged(report, it, contender)),
        );
        let gap = |scenario| report.row(scenario, contender)?.gap_ms;
        let gaps = gap(SIGTERM).zip(gap(DEAD_SUCCESSOR));
        targets.extend(gaps.into_iter().flat_map(|(usual, gap)| dead_successor(contender, usual, gap)));
        targets.extend(
            findings.requests.iter().filter(|count| count.contender == contender).filter_map(requests),
        );
    }
    targets.extend(findings.idling.iter().filter(|idling| idling.contender == "run").flat_map(footprint));
    targets.extend(findings.terms.as_ref().map(flat));
    targets.extend(findings.many_leases.iter().flat_map(many_leases));
    targets
}

fn to_the_floor(
    report: &Report,
    scenario: Scenario,
    contender: &str,
    statistic: Statistic,
) -> Option<Interval> {
    Interval::of(
        statistic,
        &report.row(scenario, contender)?.gaps_ms,
        &report.row(scenario, "floor")?.gaps_ms,
    )
}

/// A peer's gap grows with the lease, so this target holds for the default one.
fn against_best_peer(report: &Report, contender: &str) -> Option<Target> {
    let ours = report.row(SIGTERM, contender);
    let ours = ours.filter(|row| row.lease_seconds == Timings::DEFAULT.lease_duration.as_secs_f64())?;
    let peers = report.rows.iter().filter(|row| row.scenario == SIGTERM.name && row.kind == Kind::Peer);
    let times = peers.filter_map(|row| Some((row, row.since_signal_ms?.median)));
    let (best, _) = times.min_by(|a, b| a.1.total_cmp(&b.1))?;
    let name = format!("{contender}: faster than the best peer, {}, from the signal", best.contender);
    Some(Target::interval_at_least(
        name,
        100.0,
        Interval::of(median, &best.since_signal, &ours.since_signal)?,
    ))
}

/// Each is compared with the floor of its own scenario, which takes the machine's drift out.
fn unchanged(report: &Report, scenario: Scenario, contender: &str) -> Option<Target> {
    let [usual, here] = [SIGTERM, scenario].map(|scenario| to_the_floor(report, scenario, contender, median));
    let name = format!("{contender}, {}: the same as sigterm, within noise", scenario.name);
    Some(Target::within_noise(name, usual?, here?))
}

/// The others wait out its head start. That is 100 ms on a quiet server, and one slow request can stretch it to its ceiling.
fn dead_successor(contender: &str, usual: Summary, gap: Summary) -> [Target; 2] {
    let ceiling_ms = LONGEST_HEAD_START.as_secs_f64() * 1e3;
    [("median", gap.median, 150.0), ("greatest", gap.max, ceiling_ms + 50.0)].map(|(which, gap, limit)| {
        let (name, cost) = (format!("{contender}: the {which} cost of a dead successor"), gap - usual.median);
        Target::new(name, format!("≤ {}", time(limit)), time(cost), cost <= limit)
    })
}

fn requests(count: &Count) -> Option<Target> {
    let contender = &count.contender;
    if count.scenario == FAILED_ACQUIRES.name {
        let name = format!("{contender}, 100 standbys: failed acquires");
        return Some(Target::count_at_most(name, 0, count.failed_acquires?));
    }
    let [_, rate] = count.per_minute?;
    Some(Target::new(
        format!("{contender}: an idle standby's requests a minute"),
        "≤ 3",
        figures(rate),
        rate <= 3.0,
    ))
}

fn footprint(Idling { leader, standby, .. }: &Idling) -> [Target; 2] {
    let (mb, cpu) =
        (leader.resident_mb.max(standby.resident_mb), leader.cpu_percent.max(standby.cpu_percent));
    [
        Target::new("run: resident memory", "< 10 MB", format!("{mb:.1} MB"), mb < 10.0),
        Target::new("run: share of a core when idle", "< 0.1%", format!("{cpu:.3}%"), cpu < 0.1),
    ]
}

fn flat(terms: &Terms) -> Target {
    let growth = terms.late.resident_mb - terms.early.resident_mb;
    let name = format!("run: growth from term {} to term {}", terms.early_terms, terms.terms);
    Target::new(name, format!("< {FLAT_MB} MB"), format!("{growth:.2} MB"), growth < FLAT_MB)
}

fn many_leases(ManyLeases { few, many }: &ManyLeases) -> [Target; 6] {
    let name = |what: &str| format!("{} Leases: {what}", many.leases);
    let from_few = |what: &str| name(&format!("{what}, to that for {}", few.leases));
    let linear = many.leases as f64 / few.leases as f64;
    let to_bare_writes = many.handover_ms / many.bare_writes_ms;
    [
        Target::count_at_most(name(&format!("lost in {} s", many.soak_seconds)), 0, many.lost),
        Target::ratio_at_most(name("handover, to two bare writes for each"), 2.0, to_bare_writes),
        Target::count_at_most(
            name("threads, as many as for a tenth of them"),
            few.leader.threads,
            many.leader.threads,
        ),
        Target::count_at_most(name("connections"), MOST_CONNECTIONS, many.leader.tcp_connections),
        Target::ratio_at_most(from_few("handover time"), linear, many.handover_ms / few.handover_ms),
        Target::ratio_at_most(from_few("memory"), linear, many.leader.resident_mb / few.leader.resident_mb),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Verdict::{Met, Missed};

    #[test]
    fn a_dead_successor_may_seldom_cost_the_longest_head_start_and_never_more() {
        let verdicts = |gaps: [f64; 3]| {
            let [usual, gap] = [[10.0; 3], gaps].map(|gaps| Summary::of(&gaps).unwrap());
            dead_successor("run", usual, gap).map(|target| target.verdict)
        };
        assert_eq!(verdicts([120.0, 155.0, 1030.0]), [Met, Met]);
        assert_eq!(verdicts([120.0, 165.0, 170.0]), [Missed, Met]);
        assert_eq!(verdicts([120.0, 125.0, 1100.0]), [Met, Missed]);
    }
}
