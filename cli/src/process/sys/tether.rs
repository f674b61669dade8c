//! Having the kernel kill COMMAND's process group when this process ends.
//!
//! The parent-death signal reaches only COMMAND, and is cleared when that changes its user. A pipe can do more: when one
//! end is closed, the kernel sends a signal of our choice to the owner of the other end, with the rights of whoever
//! named that owner. We hold both ends, and set up each, since either may be closed first.

use std::{
    ffi::c_int,
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    fs::{OFlags, fcntl_setfl},
    pipe::{PipeFlags, pipe_with},
};

/// libc lacks this `fcntl` command. Its number is the same on every architecture that Kubernetes runs on.
const F_SETSIG: c_int = 10;

/// Dropping a tether kills its owner. The kernel remembers the process and not its id, so a reused id is never hit.
pub struct Tether([OwnedFd; 2]);

impl Tether {
    pub fn new() -> io::Result<Self> {
        let tether = Self(pipe_with(PipeFlags::CLOEXEC)?.into());
        tether.set(F_SETSIG, libc::SIGKILL)?;
        tether.0.iter().try_for_each(|end| fcntl_setfl(end, OFlags::ASYNC))?;
        Ok(tether)
    }

    /// `owner` is a process or, if negative, a process group.
    pub(super) fn tie(&self, owner: c_int) -> io::Result<()> {
        self.set(libc::F_SETOWN, owner)
    }

    fn set(&self, what: c_int, value: c_int) -> io::Result<()> {
        // SAFETY: the descriptors are open, and both commands take an integer.
        let failed = self.0.iter().any(|end| unsafe { libc::fcntl(end.as_raw_fd(), what, value) } == -1);
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
