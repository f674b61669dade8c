//! COMMAND and everything that descends from it.
//!
//! As a subreaper this process adopts every orphan, also after `setsid`, so "no children" means "no
//! descendants". Only children are ever signalled, because nobody else can reap them and so their ids
//! cannot be reused. Grandchildren get their turn when they are adopted.

use std::{collections::HashSet, fs, io, os::fd::BorrowedFd, process::ExitStatus};

use rustix::process::{Pid, getpid, set_child_subreaper};

use super::{
    CannotStart, CommandLine,
    sys::{self, Reaped},
};

/// The kernel's `PID_MAX_LIMIT`.
const HIGHEST_PID: i32 = 1 << 22;

#[derive(Default)]
pub struct Family {
    /// COMMAND itself, until it is reaped.
    command: Option<Pid>,
    status: Option<ExitStatus>,
    /// Children that were there before COMMAND, as after `helper & exec kube-handover ...`.
    strangers: HashSet<Pid>,
    /// Children that have had their SIGTERM. Many programs take a second one as an order to abort.
    asked_to_stop: HashSet<Pid>,
    killing: bool,
    alive: bool,
}

impl Family {
    pub fn adopt_orphans() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self::default())
    }

    /// Starts COMMAND. The previous one's family must be gone.
    pub fn start(
        &mut self,
        command: &CommandLine,
        variables: &[(&str, &str)],
        keep_open: Option<BorrowedFd>,
    ) -> Result<Pid, CannotStart> {
        let strangers = if self.reap_all() { children().collect() } else { HashSet::new() };
        *self = Self { strangers, ..Self::default() };
        let pid = command.spawn(variables, keep_open)?;
        (self.command, self.alive) = (Some(pid), true);
        Ok(pid)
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

    /// Passes a signal on to COMMAND, if it runs.
    pub fn forward(&self, signal: i32) {
        self.command.into_iter().for_each(|pid| send(pid, signal));
    }

    /// Sends COMMAND its one SIGTERM. Stopping its children is its own business while it lives.
    pub fn terminate(&mut self) {
        if self.command.is_some_and(|pid| self.asked_to_stop.insert(pid)) {
            self.forward(libc::SIGTERM);
        }
    }

    /// Kills every child now, and every orphan that follows.
    pub fn kill(&mut self) {
        self.reap();
        if self.alive {
            self.killing = true;
            self.forward(libc::SIGKILL);
            self.reap();
        }
    }

    /// Call on every SIGCHLD. Whatever COMMAND has left behind is told to stop.
    pub fn reap(&mut self) {
        self.alive &= self.reap_all();
        if !self.alive || (self.command.is_some() && !self.killing) {
            return;
        }
        let ours = |pid: &Pid| !self.strangers.contains(pid);
        let mut left: Vec<_> = children().filter(ours).collect();
        if left.is_empty() && self.strangers.is_empty() {
            // The kernel has said that there is a child, and /proc can hide one.
            left = children_among(1..=HIGHEST_PID).filter(ours).collect();
        }
        self.alive = !left.is_empty();
        for pid in left {
            if self.killing {
                send(pid, libc::SIGKILL);
            } else if self.asked_to_stop.insert(pid) {
                send(pid, libc::SIGTERM);
            }
        }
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
        tracing::warn!(reason = "signal_refused", pid = pid.as_raw_pid(), signal, %error, "cannot signal a child");
    }
}

/// This thread's children, zombies included. /proc only narrows the search; the kernel confirms each one.
fn children() -> impl Iterator<Item = Pid> {
    let candidates: Box<dyn Iterator<Item = i32>> = match listed_processes() {
        Some(listed) => Box::new(listed.into_iter()),
        None => Box::new(1..=HIGHEST_PID),
    };
    children_among(candidates)
}

fn children_among(candidates: impl Iterator<Item = i32>) -> impl Iterator<Item = Pid> {
    candidates.filter_map(Pid::from_raw).filter(|&pid| sys::is_child(pid))
}

/// `None` if /proc is missing, or belongs to another PID namespace.
fn listed_processes() -> Option<Vec<i32>> {
    if fs::read_link("/proc/self").ok()?.to_str()?.parse() != Ok(std::process::id()) {
        return None;
    }
    let entries = fs::read_dir("/proc").ok()?.collect::<io::Result<Vec<_>>>().ok()?;
    Some(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
