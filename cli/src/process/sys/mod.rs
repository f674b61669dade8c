//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

mod spawn;
mod tether;

use std::{
    io,
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions},
};

pub use self::{
    spawn::{ProcessGroup, Ties, spawn},
    tether::Tether,
};

/// Children of every kind, of this thread only.
const OUR_CHILDREN: u32 = (libc::__WALL | libc::__WNOTHREAD) as u32;
/// [`OUR_CHILDREN`], without blocking.
const WAIT_FLAGS: u32 = OUR_CHILDREN | libc::WNOHANG as u32;

pub enum Reaped {
    Child(Pid, ExitStatus),
    AllRunning,
    NoChildren,
}

pub fn reap_one() -> Reaped {
    reap(WAIT_FLAGS)
}

/// Blocks until a child has ended, or none is left.
pub fn reap_next() -> Reaped {
    reap(OUR_CHILDREN)
}

fn reap(flags: u32) -> Reaped {
    match rustix::process::wait(WaitOptions::from_bits_retain(flags)) {
        Ok(Some((pid, status))) => Reaped::Child(pid, ExitStatus::from_raw(status.as_raw())),
        Err(Errno::CHILD) => Reaped::NoChildren,
        // Only ECHILD proves that the work has stopped.
        Ok(None) | Err(_) => Reaped::AllRunning,
    }
}

pub fn is_child(pid: Pid) -> bool {
    let peek = WaitIdOptions::from_bits_retain(WAIT_FLAGS) | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::Pid(pid), peek).is_ok()
}

/// Takes a number, since rustix's `Signal` leaves out the real-time ones.
pub fn send(pid: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: kill takes two integers and touches no memory.
    match unsafe { libc::kill(pid.as_raw_pid(), signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Takes over a descriptor that our parent has left open for us. Call it once, before anything is opened.
pub fn inherited(number: RawFd) -> Option<OwnedFd> {
    // SAFETY: fcntl touches no memory, and succeeds only for an open descriptor, which nothing here owns yet.
    unsafe {
        (libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) == 0).then(|| OwnedFd::from_raw_fd(number))
    }
}

/// A session or group whose leader is outside our PID namespace has the number 0, on which rustix panics.
pub fn leads_session() -> bool {
    // SAFETY: the calls take and give integers.
    unsafe { libc::getsid(0) == libc::getpid() }
}

pub fn is_in_our_group(process: Pid) -> bool {
    // SAFETY: the calls take and give integers.
    unsafe { libc::getpgid(process.as_raw_pid()) == libc::getpgrp() }
}

/// For this thread. Call it after the last child has been started, which would inherit that.
pub fn block_signals_but(signal: i32) {
    // SAFETY: all zeroes is a valid set, and the calls write only to it.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
    }
}

pub fn is_ignored(signal: i32) -> bool {
    disposition(signal) == Some(libc::SIG_IGN)
}

fn disposition(signal: i32) -> Option<libc::sighandler_t> {
    // SAFETY: all zeroes is a valid sigaction, and with no new action the call only writes to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, std::ptr::null(), &mut current) == 0).then_some(current.sa_sigaction)
    }
}

/// Makes the command die with this thread.
pub fn tie_to_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    // SAFETY: between fork and exec the closure makes system calls only: no allocation, no lock.
    unsafe { command.pre_exec(move || Ok(die_with(parent)?)) };
}

fn die_with(parent: Pid) -> Result<(), Errno> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before the line above.
    if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH) }
}
