//! A COMMAND that is to be done, and not kept running: `--wait-timeout` and `--once`.

use std::time::Duration;

use kube_handover::{Leadership, Reason, internals};

use super::supervisor::CommandEnd;
use crate::duration;

/// `EX_TEMPFAIL` of sysexits.h.
const GAVE_UP: u8 = 75;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Exit 75 if another holder is still at work after this long. 0 runs COMMAND only if nobody else is at work
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    pub wait_timeout: Option<Duration>,
    /// Exit with this in place of 75 when --wait-timeout has passed. With 0, a skipped run counts as a success
    #[arg(long, value_name = "N", default_value_t = GAVE_UP, requires = "wait_timeout")]
    skipped_exit_code: u8,
    /// Never start COMMAND a second time, and fail unless it has run to its own end
    #[arg(long)]
    pub once: bool,
}

impl Flags {
    pub fn is_one(&self) -> bool {
        self.once || self.wait_timeout.is_some()
    }

    pub fn limit_wait(&self, leadership: &Leadership) {
        self.wait_timeout.into_iter().for_each(|time| internals::give_up_after(leadership, time));
    }

    /// `code` is 0 for a requested stop that went well, and `stopped` takes its place.
    pub fn exit_code(
        &self,
        leadership: &Leadership,
        ending: Option<CommandEnd>,
        code: u8,
        stopped: u8,
    ) -> u8 {
        match ending {
            Some(CommandEnd::ByItself(_)) => code,
            _ if internals::gave_up(leadership) => self.skipped_exit_code,
            _ if !self.once && code == 0 => stopped,
            _ if !self.once => code,
            Some(_) => code.max(1),
            None => {
                report_cut_short(None);
                code.max(1)
            }
        }
    }
}

/// Logs that a job under `--once` did not finish. `cause` is `None` if the stop came before any term knew of it.
pub fn report_cut_short(cause: Option<Reason>) {
    let cause = cause.unwrap_or(Reason::Shutdown).as_str();
    tracing::error!(
        reason = "cut_short",
        cause,
        "the command has not run to its end, and --once makes that a failure"
    );
}
