//! COMMAND and everything that descends from it.
//!
//! As a subreaper this process adopts every orphan, also after `setsid`, so "no children" means "no
//! descendants". Only children are signalled by their ids, because nobody else can reap them and so those
//! cannot be reused. Grandchildren get their turn when they are adopted.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
    process::ExitStatus,
};

use anyhow::Context;
use rustix::process::{Pid, geteuid, getpid, getppid, set_child_subreaper};
use tracing::warn;

use super::{
    CannotStart, CommandLine, EnvOverride, Received, SignalEvent, Signals,
    errand::{Errand, PendingReport},
    search::{self, Sweep},
    sys::{self, ProcessGroup, Reaped, Tether, Ties},
};

#[derive(Default)]
pub struct ProcessFamily {
    /// COMMAND itself, until it is reaped.
    command: Option<Pid>,
    /// COMMAND's id, which a sweep still needs after COMMAND is reaped.
    founder: Option<Pid>,
    status: Option<ExitStatus>,
    tether: Option<Tether>,
    /// The running action. It belongs to the family, and so does what it leaves behind.
    errand: Option<Errand>,
    /// Children that were there before COMMAND, as after `helper & exec kube-handover ...`.
    strangers: HashSet<Pid>,
    /// Children that have been asked to stop. Many programs take a second signal as an order to abort.
    asked_to_stop: HashSet<Pid>,
    /// The searches for children where /proc is no help: the oldest, which always runs to its end, and one that began
    /// after the last change in the family. The flag says whether the search has found anyone.
    sweeps: Vec<(Sweep, bool)>,
    killing: bool,
    alive: bool,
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
    pub fn note_strangers(&mut self) {
        self.strangers = HashSet::from_iter(if self.reap_all() { search::children() } else { Vec::new() });
    }

    pub fn start(
        &mut self,
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> Result<Pid, CannotStart> {
        let strangers = std::mem::take(&mut self.strangers);
        let tether = Tether::new().inspect_err(|error| {
            warn!(reason = "command_may_outlive", %error, "a command that changes its user will not die with this process");
        });
        *self = Self { strangers, tether: tether.ok(), ..Self::default() };
        let ties = Ties { group: group(), tether: self.tether.as_ref(), keep_open: keep_open.as_slice() };
        let pid = command.spawn(variables, ties)?;
        (self.command, self.founder, self.alive) = (Some(pid), Some(pid), true);
        Ok(pid)
    }

    /// Starts a second program while COMMAND runs, in place of the last one.
    pub fn start_errand(
        &mut self,
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> anyhow::Result<PendingReport> {
        let (errand, report) = Errand::start(command, variables, keep_open)?;
        self.errand = Some(errand);
        Ok(report)
    }

    pub fn errand_has_left_anyone(&self) -> bool {
        self.errand.as_ref().is_some_and(|errand| !errand.is_over)
    }

    /// Kills what is left of the errand's process group.
    pub fn end_errand(&mut self) {
        self.errand = None;
    }

    /// How COMMAND itself ended, once it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Whether COMMAND or any descendant is left.
    pub fn is_alive(&self) -> bool {
        self.alive
    }

    /// Whether [`kill`](Self::kill) found anyone to kill.
    pub fn was_killed(&self) -> bool {
        self.killing
    }

    /// Waits for a signal or a change in the family, and looks after the family meanwhile. Cancel-safe.
    pub async fn next(&mut self, signals: &mut Signals) -> SignalEvent {
        tokio::select! {
            biased;
            event = signals.next() => {
                if let SignalEvent::ChildChanged = event {
                    self.reap();
                }
                event
            }
            () = tokio::task::yield_now(), if !self.sweeps.is_empty() => {
                self.sweep();
                SignalEvent::ChildChanged
            }
        }
    }

    /// Whether COMMAND itself runs.
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Passes a signal on to COMMAND, if it runs and the terminal has not sent it the same.
    pub fn forward(&self, signal: Received) {
        let has_it = |pid: &Pid| signal.from_terminal && sys::is_in_our_group(*pid);
        self.command.filter(|pid| !has_it(pid)).into_iter().for_each(|pid| send(pid, signal.number));
    }

    /// Asks COMMAND to stop, once. Stopping its children is its own business while it lives.
    pub fn terminate(&mut self, signal: Received) {
        if self.command.is_some_and(|pid| self.asked_to_stop.insert(pid)) {
            self.forward(signal);
        }
    }

    /// Kills COMMAND's process group and every child now, and every orphan that follows.
    pub fn kill(&mut self) {
        self.reap();
        if self.alive {
            (self.killing, self.tether, self.errand) = (true, None, None);
            self.command.into_iter().for_each(|pid| send(pid, libc::SIGKILL));
            self.reap();
        }
    }

    /// Reaps the children that have ended, and signals whatever COMMAND has left behind.
    fn reap(&mut self) {
        self.alive &= self.reap_all();
        if !self.alive || (self.command.is_some() && !self.killing) {
            return self.sweeps.clear();
        }
        match search::listed_children().map(|children| self.stop_ours(children)) {
            Some(found) if found || !self.strangers.is_empty() => {
                self.alive = found;
                self.sweeps.clear();
            }
            // The kernel has said that there is a child, and /proc can hide one.
            _ => {
                self.sweeps.truncate(1);
                self.sweeps.extend(self.founder.map(|founder| (Sweep::around(founder), false)));
                self.sweep();
            }
        }
    }

    fn sweep(&mut self) {
        let mut sweeps = std::mem::take(&mut self.sweeps);
        for (sweep, found) in &mut sweeps {
            *found |= self.stop_ours(sweep.step());
        }
        // Nothing was reaped since the last sweep began. So if that sweep has met only strangers, the family is gone.
        if sweeps.last().is_some_and(|(sweep, found)| sweep.is_done() && !found) {
            self.alive = false;
        }
        sweeps.retain(|(sweep, _)| !sweep.is_done());
        self.sweeps = sweeps;
    }

    /// Returns whether any of `children` is of the family.
    fn stop_ours(&mut self, mut children: Vec<Pid>) -> bool {
        children.retain(|pid| !self.strangers.contains(pid));
        for &pid in &children {
            if self.killing {
                send(pid, libc::SIGKILL);
            } else if self.asked_to_stop.insert(pid) {
                send(pid, libc::SIGTERM);
            }
        }
        !children.is_empty()
    }

    /// Returns whether any child is left.
    fn reap_all(&mut self) -> bool {
        loop {
            match sys::reap_one() {
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
                Reaped::Child(pid, status) => {
                    self.strangers.remove(&pid);
                    self.asked_to_stop.remove(&pid);
                    self.errand.iter_mut().for_each(|errand| errand.on_reaped(pid, status));
                    if self.command.take_if(|command| *command == pid).is_some() {
                        self.status = Some(status);
                    }
                }
            }
        }
    }
}

fn send(pid: Pid, signal: i32) {
    if let Err(error) = sys::send(pid, signal) {
        warn!(reason = "signal_refused", pid = pid.as_raw_pid(), signal, %error, "cannot signal a child");
    }
}

/// An init such as dumb-init signals our whole process group, so in that COMMAND would get each signal twice.
fn group() -> ProcessGroup {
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
