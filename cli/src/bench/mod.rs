//! `kube-handover bench`: what a handover costs on a cluster, beside the least that it could.

mod arguments;
pub mod candidate;
pub mod harness;
mod measure;
mod plan;
mod report;
mod statistics;

use std::{fs::File, path::Path, process::ExitCode};

use anyhow::{Context, ensure};
pub use arguments::Args;
use arguments::{Hidden, Output};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::{block_on, cluster, text};

/// Whether the command line names a cluster. The current context may be production, so it is never enough.
pub fn names_a_cluster(cluster: &cluster::Flags) -> bool {
    cluster.kubeconfig.is_some() || cluster.context.as_ref().is_some_and(|name| !name.is_empty())
}

pub fn main(args: &Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    ensure!(
        names_a_cluster(cluster),
        "bench never picks a cluster by itself; name one with --kubeconfig or --context"
    );
    let config = cluster.config()?;
    if let Some(Hidden::Candidate(candidate)) = &args.hidden {
        return block_on(candidate::main(candidate, config)).map(|()| ExitCode::SUCCESS);
    }
    let plan = args.plan(&config)?;
    // Better to learn of a bad path now than after the run.
    for path in args.save.iter().chain(&args.chart) {
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    }
    allow_many_descriptors();
    let report = block_on(async {
        let site = harness::Site::open(config).await?;
        site.use_for(measure::run(&site, &plan)).await
    })?;
    let json = serde_json::to_string_pretty(&report)?;
    if let Some(path) = &args.save {
        std::fs::write(path, &json).with_context(|| cannot_write(path))?;
    }
    match args.output {
        Output::Table => text::print(&report::table::render(&report)?)?,
        Output::Json => text::print(&json)?,
    }
    if let Some(path) = &args.chart {
        std::fs::write(path, report::chart::render(&report)?).with_context(|| cannot_write(path))?;
    }
    ensure!(report.overlaps == 0, "two candidates worked at once, {} times", report.overlaps);
    ensure!(report.failures.is_empty(), "not everything was measured: {}", report.failures.join("; "));
    Ok(ExitCode::SUCCESS)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

/// Hundreds of candidates have pipes here, and one of them has a thousand watches.
fn allow_many_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If it stays low, the scenario that needs more says so.
    _ = setrlimit(Resource::Nofile, limit);
}
