//! `kube-handover bench`: what a handover costs on a cluster, beside the least that it could.
//!
//! The project's own benchmarks in `benches/` add scenarios, contenders and targets to the public modules here.

pub mod candidate;
pub mod harness;
pub mod measure;
pub mod options;
pub mod report;
pub mod scenario;
pub mod statistics;

use std::process::ExitCode;

use anyhow::ensure;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::{harness::Site, options::Options, report::Report, scenario::Scenario};
use crate::{block_on, cluster};

const PROTOCOL: &str = "\
A command finds its cluster in KUBECONFIG, and its settings in BENCH_NAMESPACE, BENCH_LEASE, BENCH_IDENTITY, \
BENCH_LEASE_DURATION, BENCH_RENEW_DEADLINE and BENCH_RETRY_PERIOD (in seconds). It prints `ready` once it stands \
for election, and `started` and `stopped` when its work does, each with an optional Unix time in nanoseconds. \
It exits on SIGTERM.

Examples:
  kube-handover bench --context staging -n scratch --quick
  kube-handover bench --kubeconfig lab.yaml --only sigterm --command mine=./my-elector -o json";

#[derive(clap::Args)]
#[group(id = "bench")]
#[command(after_help = PROTOCOL, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    hidden: Option<Hidden>,
    /// Run only these scenarios
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',', value_parser = Scenario::names(&scenario::ALL))]
    only: Vec<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Hidden {
    #[command(hide = true)]
    Candidate(candidate::Args),
}

/// Whether the command line names a cluster. The current context may be production, so it is never enough.
pub(crate) fn names_a_cluster(cluster: &cluster::Flags) -> bool {
    cluster.kubeconfig.is_some() || cluster.context.as_ref().is_some_and(|name| !name.is_empty())
}

pub(crate) fn main(args: &Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    ensure!(
        names_a_cluster(cluster),
        "bench never picks a cluster by itself; name one with --kubeconfig or --context"
    );
    let config = cluster.config()?;
    if let Some(Hidden::Candidate(candidate)) = &args.hidden {
        return block_on(candidate::main(candidate, config)).map(|()| ExitCode::SUCCESS);
    }
    let plan = args.options.plan(&scenario::ALL, &args.only, Vec::new())?;
    allow_many_descriptors();
    let report = block_on(async {
        let site = Site::open(config, std::env::current_exe()?).await?;
        site.use_for(async { Ok(Report::new(site.version().await, measure::run(&site, &plan).await?)) }).await
    })?;
    args.options.publish(&report, || report::table::print(&report))?;
    report.ensure_sound().map(|()| ExitCode::SUCCESS)
}

/// Hundreds of candidates have pipes here.
fn allow_many_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If it stays low, the scenario that needs more says so.
    _ = setrlimit(Resource::Nofile, limit);
}
