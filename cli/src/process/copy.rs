//! One of several copies of COMMAND. Its keeper is to it what this process is to a COMMAND that runs alone.

use std::{
    io::{self, Read},
    os::{fd::BorrowedFd, unix::net::UnixStream},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use kube_handover::internals::with_causes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::Instant;

use super::{
    CommandLine, EnvOverride, FamilyState, KILLED, ProcessFamily, Received,
    children::Children,
    family,
    keeper::{self, Keeper, Report},
    log_start, sys,
};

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

/// The keeper's `main`. It has no runtime, since a replica can have a hundred of them.
pub fn keep() -> ExitCode {
    let Some((socket, command)) = keeper::charge() else { return ExitCode::FAILURE };
    let outcome = match start(&command) {
        Ok((family, pid, child_changed)) => {
            Report::Started { pid }.send(&socket).and_then(|()| look_after(&family, &socket, &child_changed))
        }
        Err(error) => Report::NotStarted(with_causes(error.as_ref())).send(&socket),
    };
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Gives COMMAND's family and id, and a socket that gets a byte for each SIGCHLD.
fn start(command: &CommandLine) -> anyhow::Result<(ProcessFamily, i32, UnixStream)> {
    let (child_changed, handler) = UnixStream::pair().context("cannot make a socket")?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, handler)?;
    let family = ProcessFamily::adopt_orphans()?;
    let pid = family.start(command, &[], None)?;
    // What is meant for COMMAND comes as an order.
    sys::block_signals_but(libc::SIGCHLD);
    Ok((family, pid.as_raw_pid(), child_changed))
}

fn look_after(
    family: &ProcessFamily,
    mut socket: &UnixStream,
    mut child_changed: &UnixStream,
) -> io::Result<()> {
    let (mut takes_orders, mut has_exited, mut byte) = (true, false, [0]);
    while family.state().is_alive {
        let mut sources = [child_changed, socket].map(|source| PollFd::new(source, PollFlags::IN));
        let (polled, is_sweeping) =
            (&mut sources[..1 + usize::from(takes_orders)], family.0.borrow().is_sweeping());
        rustix::io::retry_on_intr(|| poll(polled, is_sweeping.then_some(&Timespec::default())))?;
        let [has_changed, has_order] = sources.map(|source| !source.revents().is_empty());
        if has_changed {
            child_changed.read_exact(&mut byte)?;
            family.0.send_modify(Children::reap);
        } else if is_sweeping {
            family.0.send_modify(Children::sweep);
        }
        if has_order && socket.read_exact(&mut byte).is_ok() {
            family.forward(keeper::ordered(byte[0]));
        } else if has_order {
            family.kill();
            takes_orders = false;
            Report::Killing.send(socket)?;
        }
        if let FamilyState { code: Some(code), is_alive, .. } = family.state()
            && !std::mem::replace(&mut has_exited, true)
        {
            Report::Exited { code, has_left_anyone: is_alive }.send(socket)?;
        }
    }
    Report::Gone { was_killed: family.state().was_killed }.send(socket)
}
