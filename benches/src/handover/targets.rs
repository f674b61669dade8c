//! The targets for gaps, each against what this run measured. One that the run did not cover is left out.

use kube_handover_cli::bench::{
    harness::{Kind, Timings},
    report::{Report, time},
    scenario::{DEAD_SUCCESSOR, IDLE, LEASE_60, LEASE_180, SIGTERM, Scenario},
    statistics::{Summary, median, p99},
};
use kube_handover_proto::LONGEST_HEAD_START;

use super::{STANDBYS_100, slow_start::SLOW_START};
use crate::{
    interval::{Interval, Statistic},
    target::Target,
};

pub fn judge(report: &Report) -> Vec<Target> {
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
    }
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
