//! `prestop`: makes the electors of this container hand over.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail};
use kube_handover::internals::prestop::{self, HandOver, Report};

use crate::{duration, text};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only the electors of this Lease [default: all]
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: Option<String>,
    /// Stop waiting after this long; the drain goes on [default: until it is done]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover prestop --lease worker --timeout 8s

  lifecycle:
    preStop:
      exec:
        command: [/kube-handover, prestop]";

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let limit = args.timeout.unwrap_or(Duration::MAX);
    let reports = tokio::time::timeout(limit, prestop::hand_over(args.lease.as_deref()))
        .await
        .map_err(|_| anyhow!("timed out after {}; the handover goes on", duration::show(limit)))?
        .context("cannot look for electors in /proc/net/unix")?;
    if reports.is_empty() {
        let of = args.lease.map(|lease| format!(" of the Lease {lease:?}")).unwrap_or_default();
        bail!("no elector{of} found in this container, running as this user");
    }
    let mut failures = Vec::new();
    for Report { lease, result } in reports {
        match result {
            HandOver::Standby => text::print(&text::escape(&format!("{lease}: not leading")))?,
            HandOver::Released => text::print(&text::escape(&format!("{lease}: released")))?,
            HandOver::NotReleased => {
                failures.push(format!("{lease}: the work has stopped, but the Lease was not released"))
            }
            HandOver::Ended => failures.push(format!("{lease}: the elector ended before it could answer")),
        }
    }
    if !failures.is_empty() {
        bail!(failures.join("; "));
    }
    Ok(ExitCode::SUCCESS)
}
