//! The flags that `bench` shares with `cargo bench --bench handover`, and the plan that they ask for.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};
use kube_handover::Election;

use super::{
    harness::{Contender, Kind, Setup, Timings},
    scenario::{QUICK, Scenario, Series, Size, Stage},
};
use crate::{duration, text};

#[derive(clap::Args)]
pub struct Options {
    /// Fewer scenarios and samples, in about a minute
    #[arg(long)]
    quick: bool,
    /// Run only these contenders, such as floor,library,run
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    contenders: Vec<String>,
    /// Add an elector of your own, as a shell command
    #[arg(long, value_name = "NAME=COMMAND", value_parser = plugged_in)]
    command: Vec<Contender>,
    /// Handovers for each contender and scenario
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
    /// The wait in the idle scenario
    #[arg(long, value_name = "DURATION", default_value = "100s", value_parser = duration::parse, allow_hyphen_values = true)]
    idle: Duration,
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
}

fn plugged_in(text: &str) -> anyhow::Result<Contender> {
    let (name, line) = text.split_once('=').context("it needs the form NAME=COMMAND")?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(is_plain && !name.is_empty(), "NAME is made of letters, digits, '-', '_' and '.'");
    ensure!(!line.trim().is_empty(), "COMMAND is empty");
    Ok(Contender::command(name, line.to_owned()))
}

impl Options {
    /// The series to run: in the scenarios that `only` names, of the built-in contenders, the `peers` and the commands.
    pub fn plan(
        &self,
        scenarios: &[Scenario],
        only: &[String],
        peers: Vec<Contender>,
    ) -> anyhow::Result<Vec<Series>> {
        Election::new(kube::Config::new("http://localhost".parse()?), "bench")
            .lease_duration(self.lease_duration)
            .renew_deadline(self.renew_deadline)
            .retry_period(self.retry_period)
            .validate()?;
        let contenders = self.chosen_contenders(peers)?;
        let wanted = scenarios.iter().filter(|scenario| match only {
            [] => !self.quick || QUICK.contains(scenario),
            names => names.iter().any(|name| name == scenario.name),
        });
        let plan: Vec<_> = wanted
            .flat_map(|&scenario| contenders.iter().filter_map(move |it| self.series(scenario, it)))
            .collect();
        ensure!(!plan.is_empty(), "none of these contenders takes part in any of these scenarios");
        self.save.as_deref().map(ensure_writable).transpose()?;
        Ok(plan)
    }

    /// Saves and prints the report, as the flags say.
    pub fn publish(
        &self,
        report: &impl serde::Serialize,
        print_table: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(report)?;
        if let Some(path) = &self.save {
            std::fs::write(path, &json).with_context(|| cannot_write(path))?;
        }
        match self.output {
            Output::Table => print_table(),
            Output::Json => text::print(&json),
        }
    }

    fn chosen_contenders(&self, peers: Vec<Contender>) -> anyhow::Result<Vec<Contender>> {
        let mut all = Contender::built_in();
        for added in peers.into_iter().chain(self.command.clone()) {
            ensure!(all.iter().all(|it| it.name != added.name), "two contenders are named {:?}", added.name);
            all.push(added);
        }
        let names: Vec<_> = all.iter().map(|it| it.name.clone()).collect();
        for name in &self.contenders {
            ensure!(names.contains(name), "there is no contender {name:?}, only {}", names.join(", "));
        }
        all.retain(|it| self.contenders.is_empty() || self.contenders.contains(&it.name));
        Ok(all)
    }

    fn series(&self, scenario: Scenario, contender: &Contender) -> Option<Series> {
        let has_long_lease = scenario.timings.is_some();
        let may_be_slow = matches!(contender.kind, Kind::NoRelease | Kind::Command | Kind::Peer);
        if !scenario.kinds.contains(&contender.kind) || (self.quick && may_be_slow && has_long_lease) {
            return None;
        }
        // Somebody's own elector may be as fast as ours, so it takes turns with the floor.
        let takes_turns = !may_be_slow || (contender.kind == Kind::Command && !has_long_lease);
        let is_fast = !may_be_slow && scenario.stage != Stage::Slow;
        let Size { mut samples, mut leases } = if is_fast { scenario.fast } else { scenario.slow };
        if self.quick {
            samples = samples.min(if is_fast { 12 } else { 2 });
            leases = leases.max(samples.div_ceil(6)).min(samples);
        }
        let samples = self.samples.unwrap_or(samples);
        let Self { lease_duration, renew_deadline, retry_period, idle, .. } = *self;
        let timings = scenario.timings.unwrap_or(Timings { lease_duration, renew_deadline, retry_period });
        Some(Series {
            scenario,
            setup: Setup { trigger: scenario.trigger, ..Setup::new(contender.clone(), timings) },
            stage: if takes_turns { scenario.stage } else { Stage::Slow },
            idle,
            size: Size { samples, leases: leases.min(samples) },
        })
    }
}

/// It is better to learn of a bad path before a run than after it.
pub fn ensure_writable(path: &Path) -> anyhow::Result<()> {
    File::options().append(true).create(true).open(path).map(drop).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}
