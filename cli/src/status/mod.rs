//! `status`: who leads, and why that is or is not healthy.

mod handovers;
mod list;
mod output;
mod report;
mod trials;

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use kube_handover::internals::Leases;
use kube_handover_proto::commands::Verdict;

pub use self::report::LeaseReport;
use self::{
    handovers::HandoverEvent,
    output::{FormatFlags, OutputFormat, or_dash, span},
};
use crate::{
    cluster,
    follow::{Follower, RetryWindow},
    lease_name, text,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease [default: all in the namespace]
    #[arg(value_parser = lease_name::parse)]
    name: Option<String>,
    #[command(flatten)]
    format: FormatFlags,
    /// Print a line for each change, with the gap between leaders
    #[arg(short, long, requires = "name", conflicts_with_all = ["all_namespaces", "selector"])]
    watch: bool,
    #[command(flatten)]
    list: list::Flags,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover status -n kube-system
  kube-handover status -A -l app=shop -o wide
  kube-handover status lease/worker -o json
  kube-handover status worker --watch";

/// `status NAME -o json`.
#[derive(serde::Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    report: &'a LeaseReport,
    /// `None` if Events cannot be listed.
    handovers: Option<Vec<HandoverEvent>>,
}

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let leases = cluster.leases(args.name.as_deref())?;
    match &args.name {
        Some(name) if args.watch => watch(&leases, name, args.format).await?,
        Some(name) => describe(&leases, name, args.format).await?,
        None => list::main(&leases, args.list, args.format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn describe(leases: &Leases, name: &str, format: FormatFlags) -> anyhow::Result<()> {
    let mut follower = Follower::start(leases, name, &mut RetryWindow::new(Duration::ZERO)).await?;
    if format.is_names() && follower.observation.record().is_some() {
        return text::print(&lease_name::qualified(name));
    }
    let verdict = follower.verdict().await?;
    let report = LeaseReport::new(leases.namespace(), name, &follower.observation, follower.now(), verdict);
    let (lease, remedy) = (format!("{}/{name}", report.namespace), or_dash(&report.remedy));
    if format.is_data() {
        format.print_data(&Description {
            report: &report,
            handovers: handovers::last(leases, name).await.ok(),
        })?;
    }
    if verdict == Verdict::Absent {
        bail!("the Lease {lease} is absent (not found): {remedy}");
    } else if format.is_data() {
        return Ok(());
    } else if format.is_rows() {
        return format.print_list(&[report], false);
    }
    let rows = [
        ["Lease:".into(), lease],
        ["Holder:".into(), or_dash(&report.holder)],
        ["Revision:".into(), or_dash(&report.revision)],
        ["Next:".into(), or_dash(&report.next)],
        ["Offered:".into(), span(report.next_age_seconds, " ago")],
        ["Age:".into(), span(report.age_seconds, "")],
        ["Renewed:".into(), span(report.last_renewal_seconds, " ago")],
        ["Duration:".into(), span(report.lease_duration_seconds, "")],
        ["Verdict:".into(), format!("{}: {}", report.verdict, report.message)],
        ["Reason:".into(), report.reason.into()],
        ["Remedy:".into(), remedy],
    ];
    let trials = report.trials.iter().map(|trial| ["Trial:".into(), trial.message.clone()]);
    text::print_table(
        rows.into_iter().chain(trials).chain(handovers::rows(&handovers::last(leases, name).await)),
    )
}

async fn watch(leases: &Leases, name: &str, format: FormatFlags) -> anyhow::Result<()> {
    let mut follower = Follower::start(leases, name, &mut RetryWindow::new(Duration::MAX)).await?;
    let (mut shown, mut new_term, mut was_blind) = (None, false, false);
    loop {
        if let Some(error) = follower.trouble.as_ref().filter(|_| !was_blind) {
            tracing::warn!(reason = error.reason.as_str(), "{error}");
        }
        was_blind = follower.trouble.is_some();
        if let Some(verdict) = follower.observation.verdict(follower.now()).filter(|_| !was_blind) {
            let mut report =
                LeaseReport::new(leases.namespace(), name, &follower.observation, follower.now(), verdict);
            report.gap_seconds = follower.observation.gap().filter(|_| new_term).map(report::seconds);
            let state =
                Some((report.reason, report.holder.clone(), report.next.clone(), report.trials.clone()));
            if new_term || state != shown {
                shown = state;
                print_change(&report, format)?;
            }
        }
        new_term = follower.step().await;
    }
}

fn print_change(report: &LeaseReport, format: FormatFlags) -> anyhow::Result<()> {
    match format.output {
        OutputFormat::Json => return format.print_data(report),
        OutputFormat::Yaml => return text::print("---").and_then(|()| format.print_data(report)),
        OutputFormat::Name => return text::print(&lease_name::qualified(&report.name)),
        OutputFormat::Text | OutputFormat::Wide => {}
    }
    let mut line = format!("{:.3}  {}: {}", jiff::Timestamp::now(), report.verdict, report.message);
    let gap = report.gap_seconds.map(|gap| span(Some(gap), ""));
    for (label, value) in [("revision", &report.revision), ("next", &report.next), ("gap", &gap)] {
        line.extend(value.as_ref().map(|value| format!(", {label} {value}")));
    }
    text::print(&text::escape(&(line + &report.last_trial())))
}
