//! `wait`: succeeds once a leader is seen to be alive, or one for each shard.

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use kube_handover_proto::{
    Instant, Record,
    commands::{Observation, Verdict},
};

use crate::{
    cluster, duration,
    follow::{Follower, RetryWindow},
    status::LeaseReport,
    text,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease; it need not exist yet
    #[arg(value_parser = crate::lease_name::parse)]
    name: String,
    /// Wait for a leader that publishes this revision
    #[arg(long, value_name = "R")]
    revision: Option<String>,
    /// Wait until one term has been seen to be healthy for this long
    #[arg(long, value_name = "D", default_value = "0s", value_parser = duration::parse, allow_hyphen_values = true)]
    stable_for: Duration,
    /// How long to wait [default: 1m more than --stable-for]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
/// Without it, a shard whose work keeps crashing would pass at its next acquisition.
const SHARD_STABLE_FOR: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
Examples:
  kube-handover wait worker
  kube-handover wait worker --revision v1.4.2 --timeout 5m
  kube-handover wait worker --revision v1.4.2 --stable-for 30s";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let timeout = args.timeout.unwrap_or(args.stable_for + USUAL_TIMEOUT);
    ensure!(args.stable_for.is_zero() || args.stable_for < timeout, "--timeout must be above --stable-for");
    let leases = cluster.leases(Some(&args.name))?;
    // Logging in is not part of the timeout.
    leases.client().await?;
    let mut window = RetryWindow::new(timeout);
    let mut follower = Follower::start(&leases, &args.name, &mut window).await?;
    loop {
        match live_leaders(&args, &follower) {
            Ok(leader) => return text::print(&leader).map(|()| ExitCode::SUCCESS),
            Err(failed) if window.is_over() => {
                bail!("timed out after {}: {failed}", duration::show(timeout))
            }
            Err(_) => follower.step().await,
        };
    }
}

/// Says who leads, or which check fails.
fn live_leaders(args: &Args, follower: &Follower) -> Result<String, String> {
    if let Some(error) = &follower.trouble {
        return Err(error.to_string());
    } else if !follower.is_divided() {
        return live_leader(args, args.stable_for, &follower.observation, follower.now());
    }
    let divided = follower.divided().ok_or("the shards have not been read")?;
    if divided.division.closing.is_some() {
        return Err("the shards are being closed, so that another count or one leader can follow".into());
    }
    for (shard, observation) in divided.shards.iter().enumerate() {
        live_leader(args, args.stable_for.max(SHARD_STABLE_FOR), observation, follower.now())
            .map_err(|failed| format!("shard {shard}: {failed}"))?;
    }
    let at = args.revision.as_ref().map(|revision| format!(" at revision {revision:?}")).unwrap_or_default();
    Ok(format!("each of {} shards has a leader{at}", divided.shards.len()))
}

fn live_leader(
    args: &Args,
    stable_for: Duration,
    observation: &Observation,
    now: Instant,
) -> Result<String, String> {
    let verdict = observation.verdict(now);
    // Only the remedy, which is not shown here, needs the Lease's names.
    let report = |verdict| LeaseReport::new("", "", observation, now, verdict);
    let explain = |verdict| report(verdict).message;
    let Some(holder) = observation.record().and_then(Record::holder) else {
        return Err(format!("no leader: {}", verdict.map(explain).unwrap_or_default()));
    };
    let revision =
        observation.record().and_then(Record::current_mark).and_then(|mark| mark.revision.as_deref());
    let at = revision.map(|revision| format!(" at revision {revision:?}")).unwrap_or_default();
    match (&args.revision, observation.healthy_for()) {
        (Some(wanted), _) if revision != Some(wanted) => {
            let at = if revision.is_some() { &at } else { " with no revision" };
            let trial = report(Verdict::Healthy).last_trial();
            Err(text::escape(&format!("{holder:?} holds the Lease{at}, not {wanted:?}{trial}")))
        }
        // A shard can fall silent while another is waited for.
        (_, Some(_)) if let Some(overdue @ Verdict::Overdue { .. }) = verdict => Err(explain(overdue)),
        (_, Some(healthy)) if healthy >= stable_for => Ok(format!("{holder:?} leads{at}")),
        (_, Some(healthy)) => Err(format!(
            "{holder:?} leads{at}, but this term was seen to be healthy for only {} of {}",
            duration::show(healthy),
            duration::show(stable_for)
        )),
        _ if verdict == Some(Verdict::Draining) => Err(explain(Verdict::Draining)),
        _ if observation.is_starting() => Err(explain(Verdict::Starting)),
        _ if observation.is_unrouted() => Err(explain(Verdict::Unrouted)),
        _ => Err(format!("{holder:?} holds the Lease, but no renewal was seen")),
    }
}
