//! Runs a plan, stage by stage.

mod history;
mod series;
mod turns;

use std::collections::BTreeSet;

use futures::future::join_all;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{harness::Site, report::Row, scenario::Series};

/// Gives a row for each series, in the order of the plan.
pub async fn run(site: &Site, plan: &[Series]) -> anyhow::Result<Vec<Row>> {
    let samples: usize = plan.iter().map(|series| series.size.samples).sum();
    let progress = &ProgressBar::new(samples as u64)
        .with_style(ProgressStyle::with_template("{elapsed_precise} {bar:30} {percent:>3}% {wide_msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let (turns, mut rows) = (&turns::Turns::default(), Vec::new());
    for stage in BTreeSet::from_iter(plan.iter().map(|series| series.stage)) {
        let chosen = plan.iter().enumerate().filter(|(_, series)| series.stage == stage);
        announce(progress, chosen.clone().map(|(_, series)| series.scenario.name).collect());
        let measured =
            chosen.map(async |(place, it)| (place, series::measure(site, it, turns, progress).await));
        rows.extend(join_all(measured).await);
    }
    rows.sort_by_key(|(place, _)| *place);
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

fn announce(progress: &ProgressBar, scenarios: BTreeSet<&str>) {
    let names = Vec::from_iter(scenarios).join(", ");
    if progress.is_hidden() {
        tracing::info!("measuring {names}");
    }
    progress.set_message(names);
}
