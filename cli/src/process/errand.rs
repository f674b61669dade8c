//! A short-lived program beside COMMAND, and telling whether it has left a process behind.
//!
//! Its orphans stay with its keeper, so those that come to us are COMMAND's. The keeper itself is of COMMAND's family.

use std::{os::fd::BorrowedFd, process::ExitCode};

use anyhow::Context;
use futures::FutureExt;
use kube_handover::internals::with_causes;
use rustix::process::{Pid, getpid, set_child_subreaper};

use super::{
    CommandLine, EnvOverride, exit_code,
    keeper::{self, Keeper, Report},
    sys::{self, ProcessGroup, Reaped, Tether, Ties},
};

/// The name under which this binary is an errand's keeper.
pub const KEEPER: &str = "kube-handover-action";

/// Dropping an errand kills the program's process group.
pub struct Errand(Keeper);

impl Errand {
    pub fn start(
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> anyhow::Result<Self> {
        Keeper::start(KEEPER, ProcessGroup::Own, command, variables, keep_open).map(Self)
    }

    /// That the program was not started, or has exited. `None` if the keeper has died first.
    pub async fn outcome(&mut self) -> Option<Report> {
        self.0.report().await
    }

    /// After the outcome: whether all that the program has left behind has ended since.
    pub fn has_ended(mut self) -> bool {
        matches!(tokio::task::unconstrained(self.0.report()).now_or_never(), Some(Some(Report::Gone { .. })))
    }
}

/// The keeper's `main`.
pub fn keep() -> ExitCode {
    let Some((socket, command)) = keeper::charge() else { return ExitCode::FAILURE };
    let tether = Tether::new().ok();
    let report = match start(&command, tether.as_ref()) {
        Ok(pid) => wait_for(pid),
        Err(error) => Some(Report::NotStarted(with_causes(error.as_ref()))),
    };
    if report.is_none_or(|report| report.send(&socket).is_err()) {
        return ExitCode::FAILURE;
    }
    while !matches!(sys::reap_next(), Reaped::NoChildren) {}
    Report::Gone { was_killed: false }.send(&socket).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn start(command: &CommandLine, tether: Option<&Tether>) -> anyhow::Result<Pid> {
    set_child_subreaper(Some(getpid())).context("cannot adopt its orphans (PR_SET_CHILD_SUBREAPER)")?;
    Ok(command.spawn(&[], Ties { group: ProcessGroup::Own, tether, keep_open: &[] })?)
}

fn wait_for(program: Pid) -> Option<Report> {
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
                return Some(Report::Exited { code, has_left_anyone: matches!(rest, Reaped::AllRunning) });
            }
        }
    }
}
