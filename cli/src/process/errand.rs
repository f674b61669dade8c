//! A short-lived program beside COMMAND, and telling whether it has left a process behind.
//!
//! It has a keeper: this binary again, as the subreaper of that program alone. So its orphans stay with the keeper,
//! and those that come to us are COMMAND's. The keeper reports how the program has ended, and exits once nobody is left.

use std::{
    env,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    process::{ExitCode, ExitStatus},
};

use anyhow::Context;
use kube_handover::internals::with_causes;
use rustix::process::{Pid, getpid, set_child_subreaper};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{
    CommandLine, EnvOverride, THIS_BINARY, exit_code,
    sys::{self, ProcessGroup, Reaped, Tether, Ties},
};

/// The name under which this binary is a keeper.
pub const KEEPER: &str = "kube-handover-action";

/// Dropping an errand kills the keeper, and so the program's process group.
pub struct Errand {
    keeper: Pid,
    /// Whether the keeper has exited, which it does once the program and all its descendants have.
    pub is_over: bool,
    _tether: Option<Tether>,
}

#[derive(Serialize, Deserialize)]
pub enum ErrandReport {
    NotStarted(String),
    Exited { code: u8, has_left_anyone: bool },
}

pub struct PendingReport(pipe::Receiver);

impl PendingReport {
    /// `None` if the keeper has died first.
    pub async fn read(mut self) -> Option<ErrandReport> {
        let mut json = Vec::new();
        self.0.read_to_end(&mut json).await.ok()?;
        serde_json::from_slice(&json).ok()
    }
}

impl Errand {
    pub fn start(
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> anyhow::Result<(Self, PendingReport)> {
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        let report = PendingReport(pipe::Receiver::from_owned_fd(reader.into())?);
        let words = [KEEPER.into(), writer.as_raw_fd().to_string().into()];
        let keeper = CommandLine { stop_signal: None, words: [&words[..], &command.words].concat() };
        let (tether, keep_open) =
            (Tether::new().ok(), Vec::from_iter(keep_open.into_iter().chain([writer.as_fd()])));
        let ties = Ties { group: ProcessGroup::Own, tether: tether.as_ref(), keep_open: &keep_open };
        let keeper = keeper.spawn_from(THIS_BINARY.as_ref(), variables, ties)?;
        Ok((Self { keeper, is_over: false, _tether: tether }, report))
    }

    pub fn on_reaped(&mut self, pid: Pid, status: ExitStatus) {
        self.is_over |= pid == self.keeper && status.success();
    }
}

/// The keeper's `main`.
pub fn keep() -> ExitCode {
    let mut words = env::args_os().skip(1);
    let pipe = words.next().and_then(|number| sys::inherited(number.to_str()?.parse().ok()?));
    let command = CommandLine { stop_signal: None, words: words.collect() };
    let Some(pipe) = pipe.filter(|_| !command.words.is_empty()) else { return ExitCode::FAILURE };
    let tether = Tether::new().ok();
    let report = match start(&command, tether.as_ref()) {
        Ok(pid) => wait_for(pid),
        Err(error) => Some(ErrandReport::NotStarted(with_causes(error.as_ref()))),
    };
    if report.is_none_or(|report| serde_json::to_writer(File::from(pipe), &report).is_err()) {
        return ExitCode::FAILURE;
    }
    while !matches!(sys::reap_next(), Reaped::NoChildren) {}
    ExitCode::SUCCESS
}

fn start(command: &CommandLine, tether: Option<&Tether>) -> anyhow::Result<Pid> {
    set_child_subreaper(Some(getpid())).context("cannot adopt its orphans (PR_SET_CHILD_SUBREAPER)")?;
    Ok(command.spawn(&[], Ties { group: ProcessGroup::Own, tether, keep_open: &[] })?)
}

fn wait_for(program: Pid) -> Option<ErrandReport> {
    let code = loop {
        match sys::reap_next() {
            Reaped::Child(pid, status) if pid == program => break exit_code(status),
            Reaped::Child(..) | Reaped::AllRunning => {}
            Reaped::NoChildren => return None,
        }
    };
    loop {
        match sys::reap_one() {
            Reaped::Child(..) => {}
            rest => {
                return Some(ErrandReport::Exited {
                    code,
                    has_left_anyone: matches!(rest, Reaped::AllRunning),
                });
            }
        }
    }
}
