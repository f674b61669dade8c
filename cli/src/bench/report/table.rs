//! The report for a terminal.

use super::{Report, Row, figures, time};
use crate::{bench::scenario::SIGTERM, text};

pub const HEADINGS: [&str; 12] = [
    "SCENARIO",
    "CONTENDER",
    "N",
    "GAP",
    "P99",
    "MAX",
    "× FLOOR",
    "FROM SIGNAL",
    "RELEASE",
    "WATCH EVENT",
    "ACQUIRE",
    "OVERLAPS",
];

pub fn print(report: &Report) -> anyhow::Result<()> {
    text::print(&format!("{}\n", setting(report)))?;
    text::print_table([HEADINGS.map(String::from)].into_iter().chain(report.rows.iter().map(cells)))?;
    cost_of_a_rollout(report).map_or(Ok(()), |cost| text::print(&format!("\n{cost}")))
}

/// What the run was made on.
pub fn setting(report: &Report) -> String {
    let version = text::escape(report.server_version.as_deref().unwrap_or("of unknown version"));
    let build = if report.optimised { "" } else { " This is a debug build, so its times say little." };
    format!("API server {version}; candidates on {} cores.{build}", report.cores)
}

pub fn cells(row: &Row) -> [String; 12] {
    [
        Some(row.scenario.to_owned()),
        Some(row.contender.clone()),
        Some(row.samples.to_string()),
        row.gap_ms.map(|gap| time(gap.median)),
        row.gap_ms.and_then(|gap| gap.p99).map(time),
        row.gap_ms.map(|gap| time(gap.max)),
        row.ratio_to_floor.map(|ratio| figures(ratio.median)),
        row.since_signal_ms.map(|since| time(since.median)),
        row.split.map(|split| time(split.release_ms)),
        row.split.map(|split| time(split.watch_event_ms)),
        row.split.map(|split| time(split.acquire_ms)),
        Some(row.overlaps.to_string()),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

fn cost_of_a_rollout(report: &Report) -> Option<String> {
    let gap = |contender| report.row(SIGTERM, contender)?.gap_ms;
    let ours = [("library", "with the library"), ("run", "under `run`")]
        .into_iter()
        .filter_map(|(contender, words)| Some(format!("about {} {words}", time(gap(contender)?.median))))
        .reduce(|first, second| format!("{first} and {second}"))?;
    let lease_seconds = report.rows.iter().find(|row| row.scenario == SIGTERM.name)?.lease_seconds;
    let without = match gap("no-release") {
        Some(gap) => format!("about {}", time(gap.median)),
        None => format!("up to the lease duration, {lease_seconds} s"),
    };
    Some(format!(
        "When a rollout replaces the leader here, nobody works for {ours}.\n\
         With an elector that does not release its Lease, that would be {without}."
    ))
}
