//! `cargo bench --bench controller`: what a controller's user sees of a handover, between separate processes.

mod audit;
mod buckets;
mod changes;
mod chart;
mod handovers;
mod objects;
mod renewals;
mod replica;
mod rollouts;
mod shards;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use kube_handover::BoxError;
use kube_handover_cli::bench::{options::ensure_writable, report::time, statistics::Summary};
use kube_handover_lab::{Access, Cluster, Process, command};
use serde::{Deserialize, Serialize};

use self::{objects::Objects, rollouts::Contender};
use crate::{part, target::Target};

const LONGEST_P99_MS: f64 = 100.0;

#[derive(Parser)]
struct Options {
    /// What to measure. The default is everything
    sections: Vec<Section>,
    /// A short trial, whose figures mean little
    #[arg(long)]
    quick: bool,
    /// Whose rollouts to measure
    #[arg(long, value_delimiter = ',', default_value = "warm,cold")]
    contenders: Vec<Contender>,
    /// Draw the waits across a rollout into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// The wait of a change, in calm and across a rollout
    Waits,
    /// Renewals while the application is in trouble
    Renewals,
    /// The successor's first reconcile, its first pass and its memory
    First,
    /// Five replicas with shards, and with buckets that they race for
    Shards,
}

struct Size {
    /// A first pass over the fewer has to outlast a round of the handovers.
    objects: [usize; 2],
    handovers: usize,
    /// From the standby's first look at the Lease to the stop: midway between two of the peer's, which are 5 s apart.
    until_stop: Duration,
    rollout: Duration,
    hardship: Duration,
    /// At the second count only the watches are counted.
    shards: [u16; 2],
    sharded_objects: usize,
    /// Six replicas hear of each, which is too much for a busy machine at the full rate.
    sharded_changes_a_second: u32,
    /// The full one holds a whole number of each period of requests.
    idle: Duration,
}

const FULL: Size = Size {
    objects: [10_000, 100_000],
    handovers: 21,
    until_stop: Duration::from_millis(7500),
    rollout: Duration::from_secs(12),
    hardship: Duration::from_secs(20),
    shards: [20, 60],
    sharded_objects: 10_000,
    sharded_changes_a_second: changes::A_SECOND,
    idle: Duration::from_secs(40),
};
const QUICK: Size = Size {
    objects: [6_000, 12_000],
    handovers: 2,
    until_stop: Duration::from_millis(2500),
    rollout: Duration::from_secs(6),
    hardship: Duration::from_secs(6),
    shards: [5, 10],
    sharded_objects: 1_000,
    sharded_changes_a_second: 10,
    idle: Duration::from_secs(10),
};

/// What a copy of this program is started as.
#[derive(Serialize, Deserialize)]
enum Part {
    Replica(replica::Settings),
    Cache,
    Sufferer(renewals::Hardship, Duration),
}

impl Part {
    fn start(self, access: &Access) -> Result<Process, BoxError> {
        let [program, arguments @ ..] = part::command_line(&self)?;
        Ok(Process::spawn(command(program).args(arguments).envs(access.environment())))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), BoxError> {
    match part::given()? {
        Some(Part::Replica(settings)) => replica::run(settings).await,
        Some(Part::Cache) => replica::cache_alone().await,
        Some(Part::Sufferer(hardship, time)) => renewals::sufferer(hardship, time).await,
        None => match crate::begin() {
            Some(options) => measure(options).await,
            None => Ok(()),
        },
    }
}

async fn measure(options: Options) -> Result<(), BoxError> {
    let size = if options.quick { QUICK } else { FULL };
    let wanted = |section| options.sections.is_empty() || options.sections.contains(&section);
    if options.chart.is_some() && !wanted(Section::Waits) {
        return Err("--chart needs the section `waits`".into());
    }
    options.chart.as_deref().map(ensure_writable).transpose()?;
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
    if wanted(Section::Shards) {
        shards::measure(&cluster, &size).await?;
    }
    Ok(())
}

fn wait_target(name: String, p99: f64) -> Target {
    Target::new(name, format!("< {LONGEST_P99_MS} ms"), time(p99), p99 < LONGEST_P99_MS)
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

fn summary(samples: impl IntoIterator<Item = Duration>) -> Result<Summary, &'static str> {
    Summary::of(&Vec::from_iter(samples.into_iter().map(millis))).ok_or("there are no samples")
}

/// The median, the p99 if there is one, and the longest.
fn spread(summary: Summary) -> String {
    Vec::from_iter([Some(summary.median), summary.p99, Some(summary.max)].into_iter().flatten().map(time))
        .join(" / ")
}
