//! `status`: who leads, and why that is or is not healthy.

mod handovers;
mod list;
mod output;
mod report;
mod shards;
mod trials;

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use kube_handover::internals::Leases;
use kube_handover_proto::{SHARD_OF, ShardIndex};

pub use self::report::LeaseReport;
use self::{
    handovers::HandoverEvent,
    output::{FormatFlags, OutputFormat, or_dash, span},
    shards::ShardsReport,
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
    let mut report = follower.until(|follower| judge(leases, name, follower)).await?;
    let of_a_shard = follower.observation.record().filter(|record| record.label(SHARD_OF).is_some());
    if let Some((record, (divided, _))) = of_a_shard.zip(ShardIndex::in_lease(name))
        && let Ok(whole) = leases.get(divided).await
    {
        report.mark_if_unused(record, whole.record());
    }
    let (lease, remedy) = (format!("{}/{name}", report.namespace), or_dash(&report.remedy));
    if format.is_data() {
        format.print_data(&Description {
            report: &report,
            handovers: handovers::last(leases, name).await.ok(),
        })?;
    }
    if follower.observation.record().is_none() {
        bail!("the Lease {lease} is absent (not found): {remedy}");
    } else if format.is_data() {
        return Ok(());
    } else if format.is_rows() {
        return format.print_list(&[report], false);
    }
    let head = [["Lease:".into(), lease], ["Holder:".into(), or_dash(&report.holder)]];
    let term = [
        ["Revision:".into(), or_dash(&report.revision)],
        ["Next:".into(), or_dash(&report.next)],
        ["Offered:".into(), span(report.next_age_seconds, " ago")],
        ["Age:".into(), span(report.age_seconds, "")],
        ["Renewed:".into(), span(report.last_renewal_seconds, " ago")],
        ["Duration:".into(), span(report.lease_duration_seconds, "")],
    ];
    let verdict = [
        ["Verdict:".into(), format!("{}: {}", report.verdict, report.message)],
        ["Reason:".into(), report.reason.into()],
        ["Remedy:".into(), remedy],
    ];
    let trials = report.trials.iter().map(|trial| ["Trial:".into(), trial.message.clone()]);
    let Some(shards) = &report.shards else {
        let handovers = handovers::rows(&handovers::last(leases, name).await);
        return text::print_table(head.into_iter().chain(term).chain(verdict).chain(trials).chain(handovers));
    };
    text::print_table(head.into_iter().chain(verdict).chain(trials))?;
    text::print("")?;
    text::print_table(shards.replica_rows())?;
    text::print("")?;
    format.print_list(&shards.leases, false)
}

/// `None` until it has been watched for long enough.
fn judge(leases: &Leases, name: &str, follower: &Follower) -> Option<LeaseReport> {
    let (observation, now) = (&follower.observation, follower.now());
    if follower.is_divided() {
        return LeaseReport::of_divided(leases.namespace(), name, &follower.divided()?, now);
    }
    Some(LeaseReport::new(leases.namespace(), name, observation, now, observation.verdict(now)?))
}

async fn watch(leases: &Leases, name: &str, format: FormatFlags) -> anyhow::Result<()> {
    let mut follower = Follower::start(leases, name, &mut RetryWindow::new(Duration::MAX)).await?;
    let (mut shown, mut new_term, mut was_blind) = (None, false, false);
    loop {
        if let Some(error) = follower.trouble.as_ref().filter(|_| !was_blind) {
            tracing::warn!(reason = error.reason.as_str(), "{error}");
        }
        was_blind = follower.trouble.is_some();
        if let Some(mut report) = judge(leases, name, &follower).filter(|_| !was_blind) {
            report.gap_seconds = follower.observation.gap().filter(|_| new_term).map(report::seconds);
            let shards =
                report.shards.iter().filter(|_| report.reason != "layout_change").flat_map(|it| &it.leases);
            let holders = Vec::from_iter(shards.chain([&report]).map(|it| (it.reason, it.holder.clone())));
            let next = report.shards.as_ref().map_or(report.next.clone(), ShardsReport::change);
            let state = Some((holders, next, report.trials.clone()));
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
