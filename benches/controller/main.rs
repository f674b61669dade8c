//! What a controller's user sees of a handover, between separate processes on a real API server.
//!
//! `cargo bench --bench controller` prints Markdown. With `-- --quick` it is a short trial.

mod audit;
mod changes;
mod chart;
mod figures;
mod floor;
mod handovers;
mod objects;
mod renewals;
mod replica;
mod rollouts;
mod work;

use std::{env, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use kube_handover::BoxError;
use kube_handover_lab::{Access, Cluster, Process, command};
use serde::{Deserialize, Serialize};

use self::{objects::Objects, rollouts::Contender};

#[derive(Parser)]
struct Options {
    /// What to measure. The default is everything
    sections: Vec<Section>,
    /// A short trial, whose figures mean little
    #[arg(long)]
    quick: bool,
    /// Whose rollouts to measure
    #[arg(long, value_delimiter = ',', default_value = "draining,cold")]
    contenders: Vec<Contender>,
    /// Draw the waits across a rollout into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// The wait of a change, in calm and across a rollout
    Waits,
    /// Renewals while the application is in trouble
    Renewals,
    /// The successor's first reconcile, its first pass and its memory
    First,
}

struct Size {
    /// A first pass over the fewer has to outlast a round of the handovers.
    objects: [usize; 2],
    handovers: usize,
    /// From the standby's first look at the Lease to the stop: midway between two of the peer's, which are 5 s apart.
    until_stop: Duration,
    rollout: Duration,
    hardship: Duration,
}

const FULL: Size = Size {
    objects: [10_000, 100_000],
    handovers: 21,
    until_stop: Duration::from_millis(7500),
    rollout: Duration::from_secs(12),
    hardship: Duration::from_secs(20),
};
const QUICK: Size = Size {
    objects: [6_000, 12_000],
    handovers: 2,
    until_stop: Duration::from_millis(2500),
    rollout: Duration::from_secs(6),
    hardship: Duration::from_secs(6),
};

/// What a copy of this program is started as.
#[derive(Serialize, Deserialize)]
enum Part {
    Replica(replica::Settings),
    Cache,
    Sufferer(renewals::Hardship, Duration),
}

const PART: &str = "BENCH_PART";

impl Part {
    fn start(self, access: &Access) -> Result<Process, BoxError> {
        let mut copy = command(env::current_exe()?);
        Ok(Process::spawn(copy.envs(access.environment()).env(PART, serde_json::to_string(&self)?)))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    match env::var(PART).ok().map(|part| serde_json::from_str(&part)).transpose()? {
        Some(Part::Replica(settings)) => replica::run(settings).await,
        Some(Part::Cache) => replica::cache_alone().await,
        Some(Part::Sufferer(hardship, time)) => renewals::sufferer(hardship, time).await,
        None if env::args().any(|argument| argument == "--bench") => measure(Options::parse()).await,
        // `cargo test --all-targets` starts a bench target too, without that flag.
        None => Ok(()),
    }
}

async fn measure(options: Options) -> Result<(), BoxError> {
    let size = if options.quick { QUICK } else { FULL };
    let wanted = |section| options.sections.is_empty() || options.sections.contains(&section);
    if options.chart.is_some() && !wanted(Section::Waits) {
        return Err("--chart needs the section `waits`".into());
    }
    let cluster = Cluster::start().await;
    let fewer = Objects::create(&cluster, size.objects[0]).await?;
    if wanted(Section::Waits) {
        let rollouts = rollouts::measure(&fewer, &options.contenders, &size).await?;
        if let Some(file) = &options.chart {
            std::fs::write(file, chart::render(&rollouts, &size)?)?;
        }
    }
    if wanted(Section::Renewals) {
        renewals::measure(&cluster, size.hardship).await?;
    }
    if wanted(Section::First) {
        handovers::measure(&cluster, &fewer, &size).await?;
    }
    Ok(())
}
