//! Being a parent and a PID 1, for `run` and `release-after`.
//!
//! All of it must run on the main thread. Orphans are handed to that thread, the parent-death signal
//! follows it, and children of other threads (credential plugins) are left to their own parents.

mod children;
pub mod copy;
pub mod errand;
mod family;
mod keeper;
pub mod probe;
mod search;
mod signals;
mod sys;

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    io,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::PathBuf,
    process::ExitStatus,
};

use anyhow::Context;
pub use family::{FamilyState, ProcessFamily};
pub use keeper::Report;
use rustix::process::Pid;
pub use signals::{Received, SignalEvent, Signals};
pub use sys::tie_to_parent;

use crate::stop_signal::StopSignal;

/// What a shell reports for SIGKILL.
pub const KILLED: u8 = 128 + libc::SIGKILL as u8;
/// Keepers, which watch over an action, an exec probe or a shard's copy of COMMAND, are this binary again.
const THIS_BINARY: &str = "/proc/self/exe";

/// Fails at the start, and not in a term, if no keeper can be started. `user` names what needs one.
pub fn check_keeper(user: &str) -> anyhow::Result<()> {
    std::fs::metadata(THIS_BINARY).map(drop).with_context(|| format!("{user} needs {THIS_BINARY}"))
}

/// A variable's name, with the value that a child gets, or `None` to keep the child from inheriting it.
pub type EnvOverride = (&'static str, Option<String>);

/// COMMAND, and how to stop it.
#[derive(Clone, clap::Args)]
pub struct CommandLine {
    /// The image's STOPSIGNAL, such as QUIT. It stops this process as SIGTERM does, and COMMAND is stopped with it
    #[arg(long, value_name = "SIG")]
    pub stop_signal: Option<StopSignal>,
    /// The program, and its arguments as they are
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl CommandLine {
    /// `None` if there are no words.
    pub fn new(words: Vec<String>) -> Option<Self> {
        (!words.is_empty())
            .then(|| Self { stop_signal: None, words: words.into_iter().map(Into::into).collect() })
    }

    pub fn stops_on(&self) -> StopSignal {
        self.stop_signal.unwrap_or(StopSignal::TERM)
    }

    /// What COMMAND gets for a request to stop that has come as `signal`.
    pub fn stop_for(&self, signal: Received) -> Received {
        self.stop_signal.filter(|stop| stop.number() != signal.number).map_or(signal, Into::into)
    }

    fn program(&self) -> &OsStr {
        &self.words[0]
    }

    /// Starts COMMAND with `variables` and our environment, less our own settings. It dies with this thread.
    fn spawn(&self, variables: &[EnvOverride], ties: sys::Ties) -> Result<Pid, CannotStart> {
        self.spawn_from(self.program(), variables, ties)
    }

    /// As `spawn`, but runs `program`, with COMMAND's first word as its `argv[0]`.
    fn spawn_from(
        &self,
        program: &OsStr,
        variables: &[EnvOverride],
        ties: sys::Ties,
    ) -> Result<Pid, CannotStart> {
        let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours));
        let inherited = inherited.filter(|(name, _)| !crate::variables::is_setting(name));
        let added = variables.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into())));
        let entries = inherited.chain(added).map(|(name, value)| [name, value].join(OsStr::new("=")));
        let spawn = || {
            let program = CString::new(program.as_encoded_bytes())?;
            sys::spawn(&program, &c_strings(self.words.iter().cloned())?, &c_strings(entries)?, ties)
        };
        spawn().map_err(|cause| CannotStart { program: program.to_owned(), cause })
    }

    /// Checks that the program exists, so that a typo shows now and not when this standby has to take over.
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
#[error("cannot start {:?}", crate::secrets::program(&self.program.to_string_lossy()))]
pub struct CannotStart {
    program: OsString,
    #[source]
    cause: io::Error,
}

impl CannotStart {
    /// As in a shell: 127 for a missing program, and 126 for one that cannot be run.
    pub fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

pub fn log_start(pid: i32) {
    tracing::info!(reason = "command_started", pid, "started the command");
}

/// Why COMMAND or its descendants got SIGKILL.
#[derive(Clone, Copy)]
pub enum KillCause {
    DrainTimeout,
    SecondSignal,
    LeaseLost,
    Stalled,
    PromoteInDoubt,
    DemoteFailed,
    KeeperDied,
}

impl KillCause {
    pub fn log(self, code: Option<u8>) {
        let (cause, why) = match self {
            Self::DrainTimeout => ("drain_timeout", "it did not stop within the drain timeout"),
            Self::SecondSignal => ("second_signal", "a second signal forced the stop"),
            Self::LeaseLost => ("lease_lost", "the Lease is lost, and another may soon work"),
            Self::Stalled => ("stalled", "it has not started in time, or no longer answers"),
            Self::PromoteInDoubt => ("promote_in_doubt", "a promote could yet take effect"),
            Self::DemoteFailed => ("demote_failed", "nothing else shows that its work has stopped"),
            Self::KeeperDied => ("keeper_died", "the process that watched it has died"),
        };
        tracing::warn!(reason = "command_killed", cause, code, "killed the command or a descendant: {why}");
    }
}

/// A process's exit code as a shell reports it.
fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
