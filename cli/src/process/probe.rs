//! Running an exec probe's command apart from COMMAND's family.
//!
//! Each attempt has a keeper: this binary again, as the subreaper of that command alone. So not even an orphan of a
//! probe comes to us. The keeper is the child of a thread of its own, whose children the family does not see. When the
//! command has exited, or nobody reads its output any more, the keeper kills and reaps all that is left.

use std::{
    env,
    io::{self, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, ExitCode, ExitStatus, Stdio},
    thread,
};

use anyhow::Context;
use kube_handover::internals::Miss;
use tokio::{
    io::{AsyncReadExt, Interest},
    net::unix::pipe,
    sync::oneshot,
};

use super::{CommandLine, ProcessFamily, SignalEvent, Signals, THIS_BINARY};
use crate::stop_signal::StopSignal;

/// The name under which this binary is a keeper.
pub const KEEPER: &str = "kube-handover-probe";
/// The keeper's exit code if the command has run and failed. Any other code but 0 is a failure of the keeper itself.
const FAILED: u8 = 3;
/// How many bytes from the end of the command's output a failure quotes.
const QUOTED: usize = 300;

/// Runs the command once. Dropping the future kills the command and its descendants.
pub async fn attempt(command: &CommandLine) -> Result<(), Miss> {
    match outcome(command).await {
        Ok((status, _)) if status.success() => Ok(()),
        Ok((status, output)) if status.code() == Some(FAILED.into()) => Err(Miss::Failed(output)),
        Ok((status, output)) if output.is_empty() => Err(Miss::Inconclusive(status.to_string())),
        Ok((_, output)) => Err(Miss::Inconclusive(output)),
        Err(error) => Err(Miss::Inconclusive(format!("cannot start a process: {error}"))),
    }
}

async fn outcome(command: &CommandLine) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut keeper = Command::new(THIS_BINARY);
    keeper.arg0(KEEPER).args(&command.words).process_group(0);
    keeper.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    for (name, _) in env::vars_os().filter(|(name, _)| crate::variables::is_setting(name)) {
        keeper.env_remove(name);
    }
    let (exited, status) = oneshot::channel();
    thread::Builder::new().name("exec-probe".into()).spawn(move || exited.send(keeper.status()))?;

    let mut output = Vec::new();
    while (&mut reader).take(1 << 16).read_buf(&mut output).await? > 0 {
        output.drain(..output.len().saturating_sub(QUOTED));
    }
    Ok((status.await.map_err(io::Error::other)??, String::from_utf8_lossy(&output).trim().to_owned()))
}

/// The keeper's `main`.
pub fn keep() -> ExitCode {
    crate::block_on(run_to_the_end()).unwrap_or_else(|error| {
        _ = write!(io::stderr(), "{error:#}");
        ExitCode::FAILURE
    })
}

async fn run_to_the_end() -> anyhow::Result<ExitCode> {
    let command = CommandLine::new(env::args().skip(1).collect()).context("there is no command")?;
    let (mut signals, family) = (Signals::listen(StopSignal::TERM)?, ProcessFamily::adopt_orphans()?);
    // This copy of stdout only tells when its reader has gone. It stays blocking, since the command shares it.
    let output = pipe::Sender::from_owned_fd_unchecked(io::stdout().as_fd().try_clone_to_owned()?)?;
    family.start(&command, &[], None)?;
    while family.has_command() {
        tokio::select! {
            event = family.next(&mut signals) => if let SignalEvent::Stop(_) = event { break },
            _ = output.ready(Interest::ERROR) => break,
        }
    }
    let code = family.state().code;
    family.kill_and_reap(&mut signals).await;
    Ok(match code {
        Some(0) => ExitCode::SUCCESS,
        Some(code) => {
            _ = write!(io::stderr(), "(exit code {code})");
            FAILED.into()
        }
        None => ExitCode::FAILURE,
    })
}
