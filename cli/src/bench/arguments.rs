//! The command line of `bench`, and the plan that it asks for.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};
use kube_handover::Election;

use super::{
    candidate,
    harness::{Contender, Timings},
    plan::{Plan, Scenario},
};
use crate::duration;

const PEERS: [&str; 3] = ["kube-leader-election", "kubert", "kube-lease-manager"];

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
pub struct Args {
    #[command(subcommand)]
    pub(super) hidden: Option<Hidden>,
    /// Fewer scenarios and samples, in about a minute
    #[arg(long)]
    quick: bool,
    /// Include the scenarios that put real load on the API server
    #[arg(long)]
    heavy: bool,
    /// Run only these scenarios
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Run only these contenders, such as floor,library,run
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    contenders: Vec<String>,
    /// Add an elector of your own, as a shell command
    #[arg(long, value_name = "NAME=COMMAND", value_parser = plugged_in)]
    command: Vec<Contender>,
    /// Add the Rust peers, from the folder that the `peers` workspace was built into
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// Add client-go, from a folder with kube-scheduler, kube-controller-manager or both
    #[arg(long, value_name = "DIR")]
    client_go: Option<PathBuf>,
    /// Handovers for each contender and scenario; also the number of terms, and of many Leases
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    samples: Option<usize>,
    /// The lease duration, where the scenario sets none
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse, allow_hyphen_values = true)]
    lease_duration: Duration,
    /// The renew deadline, likewise
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse, allow_hyphen_values = true)]
    renew_deadline: Duration,
    /// The retry period, likewise
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse, allow_hyphen_values = true)]
    retry_period: Duration,
    /// The wait in the idle scenario; requests are counted for 2.4 times as long, and many Leases held for 3
    #[arg(long, value_name = "DURATION", default_value = "100s", value_parser = duration::parse, allow_hyphen_values = true)]
    idle: Duration,
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub(super) output: Output,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) save: Option<PathBuf>,
    /// Draw the sigterm scenario into this file, as SVG
    #[arg(long, value_name = "FILE")]
    pub(super) chart: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Hidden {
    #[command(hide = true)]
    Candidate(candidate::Args),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Table,
    Json,
}

fn plugged_in(text: &str) -> anyhow::Result<Contender> {
    let (name, line) = text.split_once('=').context("it needs the form NAME=COMMAND")?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(is_plain && !name.is_empty(), "NAME is made of letters, digits, '-', '_' and '.'");
    ensure!(!line.trim().is_empty(), "COMMAND is empty");
    Ok(Contender::Command { name: name.to_owned(), line: line.to_owned() })
}

impl Args {
    pub(super) fn plan(&self, config: &kube::Config) -> anyhow::Result<Plan> {
        let Self { lease_duration, renew_deadline, retry_period, .. } = *self;
        Election::new(config.clone(), "bench")
            .lease_duration(lease_duration)
            .renew_deadline(renew_deadline)
            .retry_period(retry_period)
            .validate()?;
        let plan = Plan {
            scenarios: self.scenarios(),
            contenders: self.chosen_contenders()?,
            timings: Timings { lease_duration, renew_deadline, retry_period },
            samples: self.samples,
            idle: self.idle,
            quick: self.quick,
        };
        let has_work = !plan.series().is_empty()
            || plan.includes(Scenario::Terms)
            || plan.includes(Scenario::ManyLeases);
        ensure!(has_work, "none of these contenders takes part in any of these scenarios");
        ensure!(
            self.chart.is_none() || plan.includes(Scenario::Sigterm),
            "--chart needs the sigterm scenario"
        );
        Ok(plan)
    }

    fn scenarios(&self) -> Vec<Scenario> {
        let wanted = |scenario: &Scenario| match (self.only.is_empty(), self.quick) {
            (false, _) => self.only.contains(scenario),
            (true, true) => Scenario::QUICK.contains(scenario),
            (true, false) => self.heavy || !scenario.is_heavy(),
        };
        Scenario::value_variants().iter().copied().filter(wanted).collect()
    }

    fn chosen_contenders(&self) -> anyhow::Result<Vec<Contender>> {
        let mut all = Contender::BUILT_IN.to_vec();
        if let Some(folder) = &self.peers {
            let found = PEERS.map(|name| {
                Some(Contender::Peer { name, program: program(folder, &format!("peer-{name}"))? })
            });
            ensure!(found.iter().any(Option::is_some), "{folder:?} holds no peer, such as peer-kubert");
            all.extend(found.into_iter().flatten());
        }
        if let Some(folder) = &self.client_go {
            let scheduler = program(folder, "kube-scheduler").map(Contender::Scheduler);
            let manager = program(folder, "kube-controller-manager").map(Contender::ControllerManager);
            ensure!(
                scheduler.is_some() || manager.is_some(),
                "{folder:?} holds neither kube-scheduler nor kube-controller-manager"
            );
            all.extend(scheduler.into_iter().chain(manager));
        }
        for command in &self.command {
            ensure!(
                all.iter().all(|other| other.name() != command.name()),
                "two contenders are named {:?}",
                command.name()
            );
            all.push(command.clone());
        }
        let names: Vec<_> = all.iter().map(Contender::name).collect();
        for name in &self.contenders {
            ensure!(
                names.contains(&name.as_str()),
                "there is no contender {name:?}, only {}",
                names.join(", ")
            );
        }
        all.retain(|contender| {
            self.contenders.is_empty() || self.contenders.iter().any(|name| name == contender.name())
        });
        Ok(all)
    }
}

fn program(folder: &Path, name: &str) -> Option<PathBuf> {
    std::path::absolute(folder.join(name)).ok().filter(|path| path.is_file())
}
