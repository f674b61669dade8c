//! This process's children: which are COMMAND's, reaping them, and stopping those that COMMAND leaves behind.
//!
//! As a subreaper this process adopts every orphan, also after `setsid`, so "no children" means "no
//! descendants". Only children are signalled by their ids, because nobody else can reap them and so those
//! cannot be reused. Grandchildren get their turn when they are adopted.

use std::collections::{HashMap, HashSet};

use rustix::process::Pid;
use tracing::warn;

use super::{
    FamilyState, Received, exit_code,
    keeper::Orders,
    search::{self, Sweep},
    sys::{self, Reaped, Tether},
};

#[derive(Default)]
pub(super) struct Children {
    /// COMMAND itself, until it is reaped.
    command: Option<Pid>,
    /// COMMAND's id, which a sweep still needs after COMMAND is reaped.
    founder: Option<Pid>,
    code: Option<u8>,
    tether: Option<Tether>,
    /// Each has a copy of COMMAND, and is left alone for as long as it looks after that.
    keepers: HashMap<Pid, Orders>,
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

impl Children {
    pub fn note_strangers(&mut self) {
        self.strangers = HashSet::from_iter(if self.reap_all() { search::children() } else { Vec::new() });
    }

    pub fn on_started(&mut self, pid: Pid, tether: Option<Tether>) {
        let (strangers, command) = (std::mem::take(&mut self.strangers), Some(pid));
        *self = Self { strangers, tether, command, founder: command, alive: true, ..Self::default() };
    }

    pub fn on_keeper_started(&mut self, keeper: Pid, orders: Orders) {
        self.keepers.insert(keeper, orders);
    }

    pub fn state(&self) -> FamilyState {
        FamilyState { code: self.code, is_alive: self.alive, was_killed: self.killing }
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some() || !self.keepers.is_empty()
    }

    pub fn is_sweeping(&self) -> bool {
        !self.sweeps.is_empty()
    }

    pub fn forward(&self, signal: Received) {
        self.command
            .filter(|pid| !signal.has_reached(*pid))
            .into_iter()
            .for_each(|pid| send(pid, signal.number));
        self.keepers.values().for_each(|orders| orders.forward(signal));
    }

    pub fn terminate(&mut self, signal: Received) {
        if self.command.is_some_and(|pid| self.asked_to_stop.insert(pid)) {
            self.forward(signal);
        }
    }

    pub fn kill(&mut self) {
        self.reap();
        if self.alive {
            (self.killing, self.tether) = (true, None);
            self.command.into_iter().for_each(|pid| send(pid, libc::SIGKILL));
            self.reap();
        }
    }

    /// Kills a keeper, and then whatever it has kept, since that comes to us.
    pub fn kill_keeper(&mut self, keeper: Pid) {
        self.keepers.remove(&keeper);
        (self.founder, self.alive, self.killing) = (Some(keeper), true, true);
        self.reap();
    }

    /// Reaps the children that have ended, and signals whatever COMMAND has left behind.
    pub fn reap(&mut self) {
        self.alive &= self.reap_all();
        if !self.alive || (self.command.is_some() && !self.killing) {
            return self.sweeps.clear();
        }
        match search::listed_children().map(|children| self.stop_ours(children)) {
            Some(found) if found || !self.strangers.is_empty() || !self.keepers.is_empty() => {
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

    pub fn sweep(&mut self) {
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
        children.retain(|pid| !self.strangers.contains(pid) && !self.keepers.contains_key(pid));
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
                    self.keepers.remove(&pid);
                    if self.command.take_if(|command| *command == pid).is_some() {
                        self.code = Some(exit_code(status));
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
