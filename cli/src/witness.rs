//! `witness`: a sidecar that releases for a holder in its own pod, once that holder's container is dead.

use std::process::ExitCode;

use anyhow::anyhow;
use kube_handover::{Election, Reason, internals};
use tracing::{info, warn};

use crate::cluster;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease that another container of this pod elects on, with crash takeover
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: String,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover witness --lease worker    # as an init container with `restartPolicy: Always`";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let witness = internals::as_witness(Election::new(cluster.config()?, &args.lease));
    witness.validate()?;
    info!(reason = Reason::Witnessing.as_str(), lease = args.lease, "waiting for a holder in this pod");
    if !rustix::process::getpid().is_init() {
        warn!(
            reason = Reason::CannotWitness.as_str(),
            "this process is not PID 1: with shareProcessNamespace or hostPID, every crash is left to the restart"
        );
    }
    witness.serve().await.map_err(|error| anyhow!(internals::with_causes(&error)))?;
    Ok(ExitCode::SUCCESS)
}
