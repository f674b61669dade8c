//! `step-down`: moves leadership, and reports where it went.

mod empty;
mod nominate;
mod trace;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use futures::future::OptionFuture;
use kube_handover::internals::Leases;
use kube_handover_proto::{
    Identity, Record,
    commands::{CannotAsk, Ordered, Verdict},
};

use crate::{
    clock, cluster, duration,
    follow::{Follower, RetryWindow},
    lease_name,
    status::LeaseReport,
    text,
};

/// How often an order is written. An attempt is repeated only if another write, such as a renewal, came first.
const ATTEMPTS: usize = 20;
/// How long `--force` waits for a successor. It outlasts the poll of a client-go standby.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease
    #[arg(value_parser = lease_name::parse)]
    name: String,
    /// Hand over to this standby, and leave the leader alone if it does not answer
    #[arg(long, value_name = "POD", value_parser = nominate::pod, conflicts_with = "force")]
    to: Option<Identity>,
    /// Move all shards away from this replica, as before its node is drained
    #[arg(long, value_name = "POD", value_parser = nominate::pod, conflicts_with = "to")]
    from: Option<Identity>,
    /// How long that replica then takes only shards that no other does. 0 gives it its share again [default: 15m]
    #[arg(long = "for", value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(requires = "from", conflicts_with = "force")]
    reserve: Option<Duration>,
    /// Declare the holder dead, whoever it is, and release for it. If it is alive, two will work at once
    #[arg(long)]
    force: bool,
    /// How long to wait for the new leader [default: 1m, or 8s with --force]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover step-down worker
  kube-handover step-down worker --to worker-7d4b9-x2x7p
  kube-handover step-down worker --force    # its node is switched off
  kube-handover step-down consumer-shard-3
  kube-handover step-down consumer --from consumer-7d4b9-x2x7p";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let leases = cluster.leases(Some(&args.name))?;
    let timeout = args.timeout.unwrap_or(if args.force { SUCCESSOR_WAIT } else { Duration::from_secs(60) });
    // Logging in is not part of the timeout.
    leases.client().await?;
    let mut window = RetryWindow::new(timeout);
    let mut follower = Follower::start(&leases, &args.name, &mut window).await?;
    if let Some(pod) = &args.from {
        let emptied = empty::replica(&args, pod, &leases, &mut follower, &mut window).await;
        let lease = format!("{}/{}", leases.namespace(), args.name);
        return emptied
            .map(|()| ExitCode::SUCCESS)
            .with_context(|| format!("cannot move the shards of {lease}"));
    }
    if args.force && follower.is_divided() {
        ensure!(
            matches!(follower.verdict().await?, Verdict::Overdue { .. }),
            "replicas still renew the Lease, and this would cancel the work of all shards; for one that is dead, \
             add --from POD"
        );
    }
    let first = follower.observation.record().cloned().unwrap_or_default();
    if let Some(holder) =
        first.holder().filter(|holder| args.to.as_ref().is_some_and(|pod| holder.goes_by(pod)))
    {
        let verdict = follower.verdict().await?;
        let report =
            LeaseReport::new(leases.namespace(), &args.name, &follower.observation, follower.now(), verdict);
        ensure!(
            matches!(verdict, Verdict::Healthy | Verdict::Flapping),
            "that pod holds the Lease already, but {}",
            report.message
        );
        return text::print(&format!("{holder:?} leads already")).map(|()| ExitCode::SUCCESS);
    }
    let (ordered, at) = (Ordered::term_of(&first), jiff::Timestamp::now());
    let written = match &args.to {
        Some(pod) => nominate::order(&leases, &args.name, pod, first.clone(), timeout, &mut window)
            .await
            .map(|()| true),
        None => order(&leases, &args.name, args.force, &ordered, first.clone(), &mut window).await,
    };
    let written = written
        .with_context(|| format!("cannot hand over the Lease {}/{}", leases.namespace(), args.name))?;

    let trace = (args.force && written).then(|| trace::leave(&leases, &args.name, &first, at));
    let mut started = Vec::new();
    let (serving, _) =
        tokio::join!(successor(&mut follower, &ordered, &window, &mut started), OptionFuture::from(trace));
    let waited = duration::show(timeout);
    let failed = |pod: &Identity| started.iter().any(|it| it.goes_by(pod));
    if let Some((leader, transitions)) = serving {
        let how = match (first.holder() == Some(&leader), transitions - first.transitions()) {
            (false, _) => "is the new leader",
            // Its own release and acquisition count once.
            (true, 0 | 1) => "leads again: no other candidate took over",
            (true, _) => "leads again, after the Lease had changed hands meanwhile",
        };
        return match args.to.filter(|pod| !leader.goes_by(pod)) {
            Some(pod) if failed(&pod) => {
                bail!("{pod:?} took the Lease, but did not come to serve: {leader:?} {how}")
            }
            Some(pod) => bail!("{pod:?} did not take the Lease: {leader:?} {how}"),
            None => text::print(&format!("{leader:?} {how}")).map(|()| ExitCode::SUCCESS),
        };
    }
    let outcome = match started.last() {
        Some(last) => format!("{last:?} took the Lease, but has not served within {waited}"),
        None if args.force => format!("no candidate took the Lease within {waited}"),
        None => format!("no new leader within {waited}"),
    };
    if args.force {
        return text::print(&format!("released; {outcome}")).map(|()| ExitCode::SUCCESS);
    }
    let verdict = follower.verdict().await?;
    let report =
        LeaseReport::new(leases.namespace(), &args.name, &follower.observation, follower.now(), verdict);
    bail!("{outcome}: {}; {}", report.message, report.remedy.as_deref().unwrap_or("the request stands"))
}

/// The first later holder that serves, and the Lease's transitions by then. Those seen before that go into `started`.
async fn successor(
    follower: &mut Follower,
    ordered: &Ordered,
    window: &RetryWindow,
    started: &mut Vec<Identity>,
) -> Option<(Identity, i32)> {
    while !window.is_over() {
        follower.step().await;
        let Some(record) = follower.observation.record().filter(|record| ordered.is_succeeded_in(record))
        else {
            continue;
        };
        let holder = record.holder()?.clone();
        if !record.current_mark().is_some_and(|mark| mark.starting || mark.unrouted) {
            return Some((holder, record.transitions()));
        }
        if started.last() != Some(&holder) {
            started.push(holder);
        }
    }
    None
}

/// Returns whether a write of its own was, or may have been, applied.
async fn order(
    leases: &Leases,
    name: &str,
    force: bool,
    ordered: &Ordered,
    mut record: Record,
    window: &mut RetryWindow,
) -> anyhow::Result<bool> {
    if force {
        let holder = record.holder().map_or("the last holder".into(), |holder| format!("{holder:?}"));
        tracing::warn!(
            reason = "forced_release",
            "warning: declaring {holder} dead; if it still runs, its work overlaps with its successor's"
        );
    }
    let (mut conflicts, mut in_doubt) = (0, false);
    while conflicts < ATTEMPTS {
        let write = if force {
            ordered.force(&record, clock::now())
        } else {
            ordered.request(&record).map_err(|why| refusal(why, &record))?
        };
        let Some(write) = write else { return Ok(in_doubt) };
        match leases.write(name, write).await {
            Ok(true) => return Ok(true),
            Ok(false) => conflicts += 1,
            // The write may have been applied. The order is for one term only, so it can be given twice.
            Err(error) => {
                in_doubt = true;
                window.bear(error).await?
            }
        }
        let seen = window.retry(async || leases.get(name).await).await?;
        record = seen.record().cloned().unwrap_or_default();
    }
    bail!("it changed under each of {ATTEMPTS} attempts")
}

fn refusal(why: CannotAsk, record: &Record) -> anyhow::Error {
    match why {
        CannotAsk::NoHolder if record.version.is_none() => anyhow!("it does not exist"),
        CannotAsk::NoHolder | CannotAsk::Divided(_) => anyhow!(why),
        CannotAsk::NotOurs(_) => anyhow!("{why}; stop its pod, or pass --force if it is certainly dead"),
    }
}
