//! Starting a program that dies with this thread, without copying this process first.
//!
//! Only the child can ask for the parent-death signal. std runs code there only after a `fork`, whose copy of the
//! address space would be made and thrown away inside the gap. So this does as `posix_spawn` does: the child
//! borrows our memory, and this thread sleeps until the `exec`.

use std::{
    convert::Infallible,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::fd::BorrowedFd,
    ptr,
    sync::atomic::{AtomicI32, Ordering},
};

use rustix::{
    io::FdFlags,
    process::{Pid, WaitOptions},
};

use super::{Tether, die_with, disposition};

/// In bytes. `execvpe` builds a path on it, and for a script without `#!` a copy of the argument list besides.
const STACK: usize = 64 << 10;

/// The process group that the program runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessGroup {
    Ours,
    Own,
    OwnSession,
}

/// How the program is bound to this process.
pub struct Ties<'a> {
    pub group: ProcessGroup,
    pub tether: Option<&'a Tether>,
    /// Inherited, like the standard streams.
    pub keep_open: &'a [BorrowedFd<'a>],
}

/// All that the child needs, since it must not allocate, lock or unwind.
struct Launch<'a> {
    program: *const c_char,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    parent: Pid,
    ties: Ties<'a>,
    signal_mask: libc::sigset_t,
    error: AtomicI32,
}

/// Looks `program` up in `PATH`.
pub fn spawn(program: &CStr, words: &[CString], environment: &[CString], ties: Ties) -> io::Result<Pid> {
    let list = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    // Its items give it the alignment of a stack.
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>() + words.len());
    let plan = Launch {
        program: program.as_ptr(),
        arguments: list(words),
        environment: list(environment),
        parent: rustix::process::getpid(),
        ties,
        // None of our handlers may run in the child.
        signal_mask: block_all_signals(),
        error: AtomicI32::new(0),
    };
    let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    // SAFETY: the call returns only once the child has left our memory, so its stack and the plan outlive their use.
    let pid = unsafe { libc::clone(child, top.cast(), flags, ptr::from_ref(&plan).cast_mut().cast()) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    set_signal_mask(&plan.signal_mask);
    match (pid?, plan.error.load(Ordering::Acquire)) {
        (pid, 0) => Ok(pid),
        (pid, error) => {
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))?;
            Err(io::Error::from_raw_os_error(error))
        }
    }
}

extern "C" fn child(plan: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a plan, and sleeps for as long as this runs.
    let plan = unsafe { &*plan.cast::<Launch>() };
    let Err(error) = become_program(plan);
    plan.error.store(error.raw_os_error().unwrap_or(libc::EINVAL), Ordering::Release);
    127
}

fn become_program(plan: &Launch) -> io::Result<Infallible> {
    die_with(plan.parent)?;
    let Ties { group, tether, keep_open } = plan.ties;
    match group {
        ProcessGroup::Ours => {}
        ProcessGroup::Own => rustix::process::setpgid(None, None)?,
        ProcessGroup::OwnSession => _ = rustix::process::setsid()?,
    }
    if let Some(tether) = tether {
        let pid = rustix::process::getpid().as_raw_pid();
        tether.tie(if group == ProcessGroup::Ours { pid } else { -pid })?;
    }
    for descriptor in keep_open {
        rustix::io::fcntl_setfd(descriptor, FdFlags::empty())?;
    }
    for signal in 1..=libc::SIGRTMAX() {
        let handled = disposition(signal).is_some_and(|now| now != libc::SIG_DFL && now != libc::SIG_IGN);
        // It is Rust's runtime that ignores SIGPIPE, and not whoever started us.
        if handled || signal == libc::SIGPIPE {
            // SAFETY: the default action needs no handler, and the child's table of actions is its own.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
    set_signal_mask(&plan.signal_mask);
    // SAFETY: both lists end in a null pointer, and their strings are borrowed by `spawn`.
    unsafe { libc::execvpe(plan.program, plan.arguments.as_ptr().cast(), plan.environment.as_ptr().cast()) };
    Err(io::Error::last_os_error())
}

/// Returns this thread's mask as it was.
fn block_all_signals() -> libc::sigset_t {
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: all zeroes is a valid set, and the calls write only to these two.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        before.assume_init()
    }
}

fn set_signal_mask(mask: &libc::sigset_t) {
    // SAFETY: it only reads the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}
