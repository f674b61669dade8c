//! Finding this thread's children, zombies included. Only the kernel's answer for a single id is trusted.

use std::{collections::BTreeSet, fs, io};

use rustix::process::Pid;

use super::sys;

/// The kernel's `PID_MAX_LIMIT`.
const HIGHEST_PID: i32 = 1 << 22;
/// How many ids a sweep asks about in one step, which takes about a millisecond.
const STRIDE: i32 = 1024;

/// Every child. Without /proc this asks about each possible id, which is slow.
pub fn children() -> Vec<Pid> {
    listed_children().unwrap_or_else(|| children_among(1..=HIGHEST_PID))
}

/// The children that /proc shows. `None` if it is missing or does not show us, or no descriptor is left to read it.
pub fn listed_children() -> Option<Vec<Pid>> {
    let is_ours = fs::read_link("/proc/self").ok()?.to_str()?.parse() == Ok(std::process::id());
    let entries = fs::read_dir("/proc").ok()?.collect::<io::Result<Vec<_>>>().ok()?;
    // Where the kernel has this file, it also names the children that `hidepid` keeps out of the listing.
    let hidden = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let listed = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let listed =
        BTreeSet::from_iter(listed.chain(hidden.split_whitespace().filter_map(|id| id.parse().ok())))
            .into_iter();
    if is_ours {
        return Some(children_among(listed));
    }
    let all_ids = listed.map(ids_in_every_namespace).collect::<Option<Vec<_>>>()?;
    Some(children_among(BTreeSet::from_iter(all_ids.into_iter().flatten()).into_iter()))
}

/// For a /proc that belongs to an outer PID namespace. A process that has gone has no ids.
fn ids_in_every_namespace(listed: i32) -> Option<Vec<i32>> {
    match fs::read(format!("/proc/{listed}/status")) {
        Ok(status) => {
            let status = String::from_utf8_lossy(&status);
            let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
            Some(ids.split_whitespace().filter_map(|id| id.parse().ok()).collect())
        }
        Err(error) => matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)).then(Vec::new),
    }
}

fn children_among(candidates: impl Iterator<Item = i32>) -> Vec<Pid> {
    candidates.filter_map(Pid::from_raw).filter(|&pid| sys::is_child(pid)).collect()
}

/// Asks about every possible id, a few at a time, the likeliest first.
///
/// Ids are given out in rising order, and start again at the bottom. So COMMAND's descendants are near above its own id,
/// or near above 0.
pub struct Sweep {
    command: i32,
    distance: i32,
}

impl Sweep {
    pub fn around(command: Pid) -> Self {
        Self { command: command.as_raw_pid(), distance: 0 }
    }

    pub fn step(&mut self) -> Vec<Pid> {
        let near = self.distance..self.distance + STRIDE;
        self.distance = near.end;
        let above = near.clone().map(|distance| self.command + distance).filter(|id| *id <= HIGHEST_PID);
        children_among(above.chain(near.filter(|id| *id < self.command)))
    }

    pub fn is_done(&self) -> bool {
        self.distance > self.command.max(HIGHEST_PID - self.command)
    }
}
