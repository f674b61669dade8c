//! COMMAND and everything that descends from it, for all terms that have to do with it.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
};

use anyhow::Context;
use rustix::process::{Pid, geteuid, getpid, getppid, set_child_subreaper};
use tokio::sync::watch;
use tracing::warn;

use super::{
    CannotStart, CommandLine, EnvOverride, Received, SignalEvent, Signals,
    children::Children,
    sys::{self, ProcessGroup, Tether, Ties},
};

#[derive(Default)]
pub struct ProcessFamily(pub(super) watch::Sender<Children>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FamilyState {
    /// The exit code of COMMAND itself, once it has ended.
    pub code: Option<u8>,
    /// Whether COMMAND or any descendant is left.
    pub is_alive: bool,
    /// Whether a kill has found anyone to kill.
    pub was_killed: bool,
}

impl ProcessFamily {
    pub fn adopt_orphans() -> anyhow::Result<Self> {
        // PID 1 does so anyway, also in a sandbox that knows no subreapers.
        if getpid().is_init() {
            return Ok(Self::default());
        }
        set_child_subreaper(Some(getpid())).context(
            "cannot adopt the command's orphans (PR_SET_CHILD_SUBREAPER); run this as the container's PID 1",
        )?;
        if is_root_of_a_user_namespace() {
            warn!(
                reason = "command_may_outlive",
                "in a user namespace, a command that changes its user dies with this process only if this is PID 1"
            );
        }
        Ok(Self::default())
    }

    /// Call before each start, once the previous COMMAND's family is gone. Without /proc it can take a second.
    pub fn note_strangers(&self) {
        self.0.send_modify(Children::note_strangers);
    }

    pub fn start(
        &self,
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> Result<Pid, CannotStart> {
        let tether = Tether::new().inspect_err(|error| {
            warn!(reason = "command_may_outlive", %error, "a command that changes its user will not die with this process");
        });
        let ties = Ties { group: group(), tether: tether.as_ref().ok(), keep_open: keep_open.as_slice() };
        let pid = command.spawn(variables, ties)?;
        self.0.send_modify(|children| children.on_started(pid, tether.ok()));
        Ok(pid)
    }

    pub fn state(&self) -> FamilyState {
        self.0.borrow().state()
    }

    /// Whether COMMAND itself runs, or any copy of it.
    pub fn has_command(&self) -> bool {
        self.0.borrow().has_command()
    }

    /// Somebody has to call [`next`](Self::next) meanwhile.
    pub async fn until(&self, holds: impl Fn(FamilyState) -> bool) {
        _ = self.0.subscribe().wait_for(|children| holds(children.state())).await;
    }

    /// Waits for a signal or a change in the family, and looks after the family meanwhile. Cancel-safe.
    pub async fn next(&self, signals: &mut Signals) -> SignalEvent {
        let may_sweep = async {
            _ = self.0.subscribe().wait_for(Children::is_sweeping).await;
            tokio::task::yield_now().await;
        };
        tokio::select! {
            biased;
            event = signals.next() => {
                if let SignalEvent::ChildChanged = event {
                    self.0.send_modify(Children::reap);
                }
                event
            }
            () = may_sweep => {
                self.0.send_modify(Children::sweep);
                SignalEvent::ChildChanged
            }
        }
    }

    /// Passes a signal on to COMMAND or each copy of it, unless the terminal has sent it the same.
    pub fn forward(&self, signal: Received) {
        self.0.borrow().forward(signal);
    }

    /// Asks COMMAND to stop, once. Stopping its children is its own business while it lives.
    pub fn terminate(&self, signal: Received) {
        self.0.send_modify(|children| children.terminate(signal));
    }

    /// Kills COMMAND's process group and every child now, and every orphan that follows.
    pub fn kill(&self) {
        self.0.send_modify(Children::kill);
    }

    /// Kills, and returns once nobody is left.
    pub async fn kill_and_reap(&self, signals: &mut Signals) {
        self.kill();
        while self.state().is_alive {
            self.next(signals).await;
        }
    }
}

/// An init such as dumb-init signals our whole process group, so in that COMMAND would get each signal twice.
pub(super) fn group() -> ProcessGroup {
    let has_terminal = io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
    if !has_terminal {
        ProcessGroup::Own
    } else if getppid().is_some_and(Pid::is_init) && sys::leads_session() {
        // No shell does job control here. From another session, the terminal can still be read as stdin.
        ProcessGroup::OwnSession
    } else {
        // Only the foreground group may read the terminal, and Ctrl-Z has to stop the work together with us.
        ProcessGroup::Ours
    }
}

/// The [`Tether`] reaches another user's process only for the machine's own root.
fn is_root_of_a_user_namespace() -> bool {
    let is_mapped = |map: String| !map.split_whitespace().take(2).eq(["0", "0"]);
    geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").is_ok_and(is_mapped)
}
