//! One of several copies of COMMAND. Its keeper is to it what this process is to a COMMAND that runs alone.

use std::{
    os::{fd::BorrowedFd, unix::net},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use kube_handover::internals::with_causes;
use tokio::{io::AsyncReadExt, net::UnixStream, time::Instant};

use super::{
    CommandLine, EnvOverride, FamilyState, KILLED, ProcessFamily, Received, Signals, family,
    keeper::{self, Keeper, Report},
    log_start,
};
use crate::stop_signal::StopSignal;

/// The name under which this binary is a copy's keeper.
pub const KEEPER: &str = "kube-handover-shard";
/// A keeper that has not begun a kill by then is killed itself.
const TIME_TO_KILL: Duration = Duration::from_millis(100);

/// Dropping it kills the copy and its descendants.
pub struct CommandCopy<'a> {
    family: &'a ProcessFamily,
    keeper: Keeper,
    care: Care,
    pub state: FamilyState,
    /// Why it has ended, if that was not COMMAND's doing.
    pub trouble: Option<String>,
}

/// Who sees to it that nobody is left.
#[derive(Clone, Copy)]
enum Care {
    Keeper,
    /// It has been told to kill, and has until then.
    KeeperUntil(Instant),
    /// The keeper is dead, and all that it has kept is being killed here.
    Ours,
}

impl<'a> CommandCopy<'a> {
    pub fn start(
        family: &'a ProcessFamily,
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> anyhow::Result<Self> {
        let keeper = Keeper::start(KEEPER, family::group(), command, variables, keep_open)?;
        family.0.send_modify(|children| children.on_keeper_started(keeper.pid, keeper.orders.clone()));
        let state = FamilyState { code: None, is_alive: true, was_killed: false };
        Ok(Self { family, keeper, care: Care::Keeper, state, trouble: None })
    }

    pub fn terminate(&self, signal: Received) {
        self.keeper.orders.forward(signal);
    }

    pub fn kill(&mut self) {
        self.keeper.orders.kill();
        if let Care::Keeper = self.care {
            self.care = Care::KeeperUntil(Instant::now() + TIME_TO_KILL);
        }
    }

    /// Waits for news, which may change the state. Cancel-safe.
    pub async fn follow(&mut self) {
        let report = match self.care {
            Care::Keeper => self.keeper.report().await,
            Care::KeeperUntil(limit) => {
                tokio::time::timeout_at(limit, self.keeper.report()).await.ok().flatten()
            }
            Care::Ours => {
                self.family.until(|strays| !strays.is_alive).await;
                return self.state.is_alive = false;
            }
        };
        match report {
            Some(Report::Started { pid }) => log_start(pid),
            Some(Report::Killing) => self.care = Care::Keeper,
            Some(Report::Exited { code, .. }) => self.state.code = Some(code),
            Some(Report::Gone { was_killed }) => {
                (self.state.is_alive, self.state.was_killed) = (false, was_killed)
            }
            Some(Report::NotStarted(why)) => {
                (self.state.code, self.state.is_alive, self.trouble) = (Some(1), false, Some(why))
            }
            None => {
                self.take_over();
                (self.state.code, self.state.was_killed) = (self.state.code.or(Some(KILLED)), true);
                self.trouble = Some("the process that watched the command has died".into());
            }
        }
    }

    fn take_over(&mut self) {
        self.care = Care::Ours;
        self.family.0.send_modify(|children| children.kill_keeper(self.keeper.pid));
    }
}

impl Drop for CommandCopy<'_> {
    fn drop(&mut self) {
        if self.state.is_alive {
            self.take_over();
        }
    }
}

/// The keeper's `main`.
pub fn keep() -> ExitCode {
    let Some((socket, command)) = keeper::charge() else { return ExitCode::FAILURE };
    crate::block_on(look_after(&command, &socket)).unwrap_or(ExitCode::FAILURE)
}

async fn look_after(command: &CommandLine, socket: &net::UnixStream) -> anyhow::Result<ExitCode> {
    let start = || {
        socket.set_nonblocking(true)?;
        let orders = UnixStream::from_std(socket.try_clone()?)?;
        // It acts on none of these. What is meant for the command comes as an order.
        let signals = Signals::listen(StopSignal::TERM).context("cannot listen for signals")?;
        let family = ProcessFamily::adopt_orphans()?;
        anyhow::Ok((family.start(command, &[], None)?, family, signals, orders))
    };
    let (pid, family, mut signals, mut orders) = match start() {
        Ok(started) => started,
        Err(error) => {
            Report::NotStarted(with_causes(error.as_ref())).send(socket)?;
            return Ok(ExitCode::FAILURE);
        }
    };
    Report::Started { pid: pid.as_raw_pid() }.send(socket)?;
    let mut has_exited = false;
    while family.state().is_alive {
        tokio::select! {
            _ = family.next(&mut signals) => {}
            order = orders.read_u8() => match order {
                Ok(order) => family.forward(keeper::ordered(order)),
                Err(_) => {
                    family.kill();
                    // The kill goes on even if nobody is left to hear of it.
                    _ = Report::Killing.send(socket);
                    family.kill_and_reap(&mut signals).await;
                }
            },
        }
        if let FamilyState { code: Some(code), is_alive, .. } = family.state()
            && !std::mem::replace(&mut has_exited, true)
        {
            Report::Exited { code, has_left_anyone: is_alive }.send(socket)?;
        }
    }
    Report::Gone { was_killed: family.state().was_killed }.send(socket)?;
    Ok(ExitCode::SUCCESS)
}
