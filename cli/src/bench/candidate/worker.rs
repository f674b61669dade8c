//! The command under `run`, whose work is to wait for SIGTERM.

use std::{env, io, process::ExitCode};

use signal_hook::{consts::SIGTERM, iterator::Signals};

use super::{say, say_at};
use crate::bench::harness::Moment;

/// The argument that makes this binary the command under `run`.
pub const WORKER: &str = "bench-worker";

/// Works until SIGTERM, if the binary was started as [`WORKER`].
///
/// This comes before argument parsing and logging, which would count as part of `run`'s gap.
pub fn work_if_asked() -> Option<ExitCode> {
    let started = Moment::now();
    let worked = (env::args_os().nth(1)? == WORKER).then(|| work(started))?;
    Some(worked.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn work(started: Moment) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM])?;
    let shard = env::var("KUBE_HANDOVER_SHARD").ok().and_then(|shard| shard.parse().ok()).unwrap_or(0);
    say_at("started", started, shard);
    signals.forever().next();
    say("stopped", shard);
    Ok(())
}
