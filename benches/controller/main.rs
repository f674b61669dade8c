//! What a controller's user sees of a handover, between separate processes on a real API server.
//!
//! `cargo bench --bench controller` prints Markdown. With `-- --quick` it is a short trial.

mod handovers;
mod renewals;

use std::{env, time::Duration};

use kube_handover::BoxError;
use kube_handover_lab::{Access, Cluster, Process, command};

struct Size {
    objects: usize,
    rounds: usize,
    hardship: Duration,
}

const FULL: Size = Size { objects: 10_000, rounds: 7, hardship: Duration::from_secs(30) };
const QUICK: Size = Size { objects: 500, rounds: 2, hardship: Duration::from_secs(6) };

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["replica", start, name] => return handovers::replica(serde_json::from_str(start)?, name).await,
        ["sufferer", hardship, seconds] => {
            return renewals::sufferer(
                serde_json::from_str(hardship)?,
                Duration::from_secs(seconds.parse()?),
            )
            .await;
        }
        // `cargo test --all-targets` starts a bench target too, without this flag.
        _ if !arguments.contains(&"--bench") => return Ok(()),
        _ => {}
    }
    let size = if arguments.contains(&"--quick") { QUICK } else { FULL };
    let cluster = Cluster::start().await;
    handovers::measure(&cluster.namespace().await, &size).await?;
    renewals::measure(&cluster, size.hardship).await
}

/// Starts this program again, in another part.
fn copy(
    access: &Access,
    part: &str,
    case: impl serde::Serialize,
    argument: &str,
) -> Result<Process, BoxError> {
    let mut copy = command(env::current_exe()?);
    copy.env("KUBECONFIG", access.kubeconfig()).args([part, &serde_json::to_string(&case)?, argument]);
    Ok(Process::spawn(&mut copy))
}

/// Waits for the line that begins with `label`, and returns the number after it.
async fn reported(process: &Process, label: &str) -> Result<u64, BoxError> {
    Ok(process.line(label).await.text.trim_start_matches(label).trim().parse()?)
}
