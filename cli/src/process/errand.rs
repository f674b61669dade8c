//! A short-lived program beside COMMAND, and telling whether it has left a process behind.

use std::{collections::HashSet, os::fd::BorrowedFd, process::ExitStatus};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process_group},
};

use super::{
    CannotStart, CommandLine, Variable, search,
    sys::{Group, Tether, Ties},
};

/// Dropping it kills its process group.
pub struct Errand {
    pid: Pid,
    pub status: Option<ExitStatus>,
    /// Our children from before its start, if /proc shows them.
    elders: Option<HashSet<Pid>>,
    _tether: Option<Tether>,
}

impl Errand {
    pub fn start(
        command: &CommandLine,
        variables: &[Variable],
        keep_open: Option<BorrowedFd>,
    ) -> Result<Self, CannotStart> {
        let (elders, tether) = (search::listed_children().map(HashSet::from_iter), Tether::new().ok());
        let pid = command.spawn(variables, Ties { group: Group::Own, tether: tether.as_ref(), keep_open })?;
        Ok(Self { pid, status: None, elders, _tether: tether })
    }

    pub fn on_reaped(&mut self, pid: Pid, status: ExitStatus) {
        self.elders.iter_mut().for_each(|elders| _ = elders.remove(&pid));
        if pid == self.pid {
            self.status.get_or_insert(status);
        }
    }

    /// Once it has exited, whatever it has left descends from a new child of ours, also after `setsid`.
    /// An orphan of COMMAND's looks the same, which errs on the safe side.
    pub fn has_left_anyone(&self) -> bool {
        let children = self.elders.as_ref().zip(search::listed_children());
        children.is_some_and(|(elders, children)| children.iter().any(|child| !elders.contains(child)))
            || test_kill_process_group(self.pid) != Err(Errno::SRCH)
    }
}
