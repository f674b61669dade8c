//! Runs a plan, stage by stage.

mod history;
mod many_leases;
mod series;
mod terms;
mod turns;

use std::collections::BTreeSet;

use futures::future::{OptionFuture, join_all};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    harness::Site,
    plan::{Plan, Scenario, Stage},
    report::Report,
};

/// Progress is counted in samples, and a soak's second counts as one.
fn progress_bar(length: usize) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed_precise} {bar:30} {percent:>3}% {wide_msg}")?;
    Ok(ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub async fn run(site: &Site, plan: &Plan) -> anyhow::Result<Report> {
    let all = plan.series();
    let terms = plan.includes(Scenario::Terms).then(|| plan.samples.unwrap_or(terms::TERMS));
    let many = plan.includes(Scenario::ManyLeases).then(|| many_leases::Size::of(plan));
    let samples: usize = all.iter().map(|series| series.samples).sum();
    let progress = progress_bar(samples + terms.unwrap_or(0) + many.map_or(0, |size| size.soak_seconds()))?;
    let turns = turns::Turns::default();
    let mut report = Report::new(site.version().await, plan);
    let run_stage = async |stage| {
        let chosen = all.iter().filter(|series| series.stage == stage);
        let mut scenarios: BTreeSet<_> = chosen.clone().map(|series| series.scenario).collect();
        let long = [Scenario::Terms, Scenario::ManyLeases];
        scenarios
            .extend(long.into_iter().filter(|&scenario| stage == Stage::Slow && plan.includes(scenario)));
        announce(&progress, &scenarios);
        join_all(chosen.map(|series| series::measure(site, series, &turns, &progress))).await
    };
    let fast: BTreeSet<_> =
        all.iter().map(|series| series.stage).filter(|&stage| stage != Stage::Slow).collect();
    for stage in fast {
        report.rows.extend(run_stage(stage).await);
    }
    let (rows, terms, soaked) = futures::join!(
        run_stage(Stage::Slow),
        OptionFuture::from(terms.map(|terms| terms::measure(site, plan.timings, terms, &progress))),
        OptionFuture::from(many.map(|size| many_leases::soak(site, size, &progress))),
    );
    report.rows.extend(rows);
    report.terms = report.keep(Scenario::Terms, terms);
    // These handovers are timed, so they wait until everything else is over.
    if let Some(soaked) = report.keep(Scenario::ManyLeases, soaked) {
        let measured = many_leases::measure(soaked).await;
        report.many_leases = report.keep(Scenario::ManyLeases, Some(measured));
    }
    Ok(report.concluded())
}

fn announce(progress: &ProgressBar, scenarios: &BTreeSet<Scenario>) {
    let names = scenarios.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if progress.is_hidden() && !names.is_empty() {
        tracing::info!("measuring {names}");
    }
    progress.set_message(names);
}
