//! Being a parent and a PID 1, for `run` and `release-after`.
//!
//! All of it must run on the main thread. Orphans are handed to that thread, the parent-death signal
//! follows it, and children of other threads (credential plugins) are left to their own parents.

mod family;
mod signals;
mod sys;

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    io,
    os::{
        fd::BorrowedFd,
        unix::{fs::PermissionsExt, process::ExitStatusExt},
    },
    path::PathBuf,
    process::ExitStatus,
};

pub use family::Family;
use rustix::process::Pid;
pub use signals::{Event, Signals};
pub use sys::tie_to_parent;

/// COMMAND and its arguments.
#[derive(clap::Args)]
pub struct CommandLine {
    /// The program, and its arguments as they are
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl CommandLine {
    fn program(&self) -> &OsStr {
        &self.words[0]
    }

    /// Starts it with our environment and `variables`, to die with this thread.
    fn spawn(&self, variables: &[(&str, &str)], keep_open: Option<BorrowedFd>) -> Result<Pid, CannotStart> {
        let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours));
        let added = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let entries = inherited.chain(added).map(|(name, value)| [name, value].join(OsStr::new("=")));
        let spawn = || sys::spawn(&c_strings(self.words.iter().cloned())?, &c_strings(entries)?, keep_open);
        spawn().map_err(|cause| CannotStart { program: self.program().to_owned(), cause })
    }

    /// Finds a typo now, and not on the day that this standby has to take over.
    pub fn check(&self) -> Result<(), CannotStart> {
        let program = self.program();
        let places: Vec<PathBuf> = match env::var_os("PATH") {
            _ if program.is_empty() => Vec::new(),
            _ if program.as_encoded_bytes().contains(&b'/') => vec![program.into()],
            Some(path) => env::split_paths(&path).map(|folder| folder.join(program)).collect(),
            None => return Ok(()), // Only the C library knows its default.
        };
        let mut cause = libc::ENOENT;
        for file in places.iter().filter_map(|place| place.metadata().ok()) {
            if file.is_file() && file.permissions().mode() & 0o111 != 0 {
                return Ok(());
            }
            cause = libc::EACCES;
        }
        Err(CannotStart { program: program.to_owned(), cause: io::Error::from_raw_os_error(cause) })
    }
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.into_encoded_bytes())?)).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start {program:?}")]
pub struct CannotStart {
    program: OsString,
    #[source]
    cause: io::Error,
}

impl CannotStart {
    /// A shell's codes.
    pub fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// A process's exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
