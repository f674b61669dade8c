//! Ties COMMAND's life to a term.
//!
//! The election drops its work future on a loss, when COMMAND is still running. So that future only
//! passes the [`Term`] here, and the supervisor keeps it, and with it the Lease, until every
//! descendant is gone.

mod warm;

use std::{
    convert::Infallible,
    os::fd::BorrowedFd,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::Fuse};
use kube_handover::{Election, Leadership, Reason, Term, internals};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Args, health::ProgramHealth};
use crate::{
    duration,
    process::{self, CannotStart, EnvOverride, KillCause, ProcessFamily, Received, SignalEvent, Signals},
};

const IDENTITY: &str = "KUBE_HANDOVER_IDENTITY";
const TOKEN: &str = "KUBE_HANDOVER_TOKEN";
/// How long the exit waits for processes that SIGKILL has not ended yet.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// Kubernetes' default grace period. A pod cannot see its own.
const USUAL_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// How the last COMMAND ended, where that decides the exit code.
#[derive(Clone, Copy)]
pub enum CommandEnd {
    ByItself(u8),
    /// On a requested stop. Dying of that very request counts as 0.
    Stopped(u8),
    Killed,
}

/// Why the term ends as `work_failed`.
#[derive(Debug, thiserror::Error)]
pub enum CommandFailure {
    #[error("the command exited with code {0}")]
    Exited(u8),
    #[error("the command cannot be started")]
    NotStarted,
}

/// The election's work.
pub struct Work(mpsc::UnboundedSender<Assignment>);

struct Assignment {
    term: Term,
    /// Ends the election's work when COMMAND itself has exited: with a failure, or well if it is dropped.
    running: oneshot::Sender<CommandFailure>,
}

impl Work {
    pub fn run(&self, term: Term) -> impl Future<Output = Result<(), CommandFailure>> + use<> {
        let (running, exited) = oneshot::channel();
        _ = self.0.send(Assignment { term, running });
        exited.map(|failure| failure.map_or(Ok(()), Err))
    }
}

pub struct Supervisor<'a> {
    args: &'a Args,
    health: &'a ProgramHealth,
    leadership: Leadership,
    shutdown: CancellationToken,
    force: CancellationToken,
    /// The first request to stop, or the usual signal until there is one.
    request: Received,
    /// Until when this standby gives way after a possible `STOPSIGNAL`. It warns once in that time.
    giving_way: Option<Instant>,
    /// The last term was ended by `prestop`: that is the requested stop, and its SIGTERM comes later.
    prestopped: bool,
    assignments: mpsc::UnboundedReceiver<Assignment>,
    signals: Signals,
    family: ProcessFamily,
    /// When COMMAND was last started.
    started: Instant,
    /// The current term. It is a field, so that it outlives a cancelled [`serve`](Self::serve).
    term: Option<Term>,
    ending: Result<Option<CommandEnd>, CannotStart>,
}

impl<'a> Supervisor<'a> {
    /// The first request to stop ends the election, and the second forces it.
    pub fn new(
        args: &'a Args,
        health: &'a ProgramHealth,
        signals: Signals,
        election: Election,
    ) -> anyhow::Result<(Self, Election, Work)> {
        let (work, assignments) = mpsc::unbounded_channel();
        let (shutdown, force) = (CancellationToken::new(), CancellationToken::new());
        let election = election
            .shutdown_on(shutdown.clone().cancelled_owned())
            .force_on(force.clone().cancelled_owned());
        let mut supervisor = Self {
            args,
            health,
            leadership: election.leadership(),
            shutdown,
            force,
            request: args.command.stops_on().into(),
            giving_way: None,
            prestopped: false,
            assignments,
            signals,
            family: ProcessFamily::adopt_orphans()?,
            started: Instant::now(),
            term: None,
            ending: Ok(None),
        };
        if args.promote.is_some() {
            supervisor.start_passive()?;
        }
        Ok((supervisor, election, Work(work)))
    }

    pub async fn serve(&mut self) -> Infallible {
        let warm = self.args.promote.as_ref().zip(self.args.demote.as_ref());
        loop {
            tokio::select! {
                biased;
                event = self.family.next(&mut self.signals) => {
                    self.on_signal(event);
                    if warm.is_some() {
                        self.leave_if_exited();
                    }
                }
                Some(assignment) = self.assignments.recv() => {
                    match warm {
                        Some((promote, demote)) => self.lead_warm(assignment, promote, demote).await,
                        None => self.lead(assignment).await,
                    }
                    // The election ends by itself, unless the term happened to be ending at that moment.
                    if !matches!(self.ending, Ok(None)) && !self.prestopped {
                        self.shutdown.cancel();
                    }
                }
            }
        }
    }

    /// Stops whatever still runs. Call it once the election has returned.
    pub async fn finish(mut self) -> Result<Option<CommandEnd>, CannotStart> {
        self.stop_passive().await;
        self.family.kill();
        let reaped = async {
            while self.family.is_alive() {
                let event = self.family.next(&mut self.signals).await;
                self.on_signal(event);
            }
        };
        if tokio::time::timeout(LAST_WAIT, reaped).await.is_err() {
            tracing::error!(reason = "command_unkillable", "SIGKILL has not ended the command");
            std::mem::forget(self.term); // Dropping it would say that the work has stopped.
            return Ok(Some(CommandEnd::Killed));
        }
        self.ending
    }

    pub fn request(&self) -> Received {
        self.request
    }

    fn ask_to_stop(&mut self) {
        self.family.terminate(self.args.command.stop_for(self.request));
    }

    fn on_signal(&mut self, event: SignalEvent) {
        match event {
            SignalEvent::Stop(signal) => {
                self.request = signal;
                self.shutdown.cancel();
            }
            SignalEvent::Hurry(_) => self.force.cancel(),
            SignalEvent::Other(signal) if self.family.has_command() => self.family.forward(signal),
            SignalEvent::Other(signal) => self.give_way(signal),
            SignalEvent::ChildChanged => {}
        }
    }

    /// The signal may be the image's `STOPSIGNAL`. Then SIGKILL will follow, and must not meet a leader.
    fn give_way(&mut self, signal: Received) {
        let Args { command, drain_timeout, release_timeout, .. } = self.args;
        let (Some(signal), None) = (signal.as_stop_signal(), command.stop_signal) else { return };
        let period = USUAL_GRACE_PERIOD.max([drain_timeout, release_timeout].into_iter().flatten().sum());
        internals::give_way(&self.leadership, period);
        if self.giving_way.is_none_or(|until| until <= Instant::now()) {
            self.giving_way = Some(Instant::now() + period);
            let period = duration::show(period);
            warn!(
                reason = "signal_dropped",
                "a standby got SIG{signal}, and lets all others go first for {period}; if that is the image's STOPSIGNAL, pass --stop-signal {signal}"
            );
        }
    }

    async fn lead(&mut self, Assignment { term, running }: Assignment) {
        let (mut stopping, mut forced) = (pin!(term.stopping().fuse()), pin!(term.forced().fuse()));
        self.family.note_strangers();
        if self.shutdown.is_cancelled() || !term.is_valid() || term.end_reason().is_some() {
            // Returning any sooner would pass for work that is done.
            return stopping.await;
        }
        self.prestopped = false;
        if let Err(error) = self.start(&term_variables(&term, &term.token().to_string())) {
            internals::diagnose(&term, &internals::with_causes(&error));
            self.ending = Err(error);
            _ = running.send(CommandFailure::NotStarted);
            return;
        }
        self.term = Some(term.clone());

        let health = self.health;
        let mut watching = pin!(health.watch(&term, self.started.into(), health.start_limit()).fuse());
        let (mut running, mut asked, mut killed_for) = (Some(running), false, None);
        while self.family.is_alive() {
            tokio::select! {
                biased;
                () = &mut stopping => {
                    asked |= running.is_some();
                    self.prestopped = asked && self.term.as_ref().and_then(Term::end_reason) == Some(Reason::PreStop);
                    self.ask_to_stop();
                }
                () = &mut forced => {
                    killed_for = Some(self.why_forced());
                    self.family.kill();
                }
                event = self.family.next(&mut self.signals) => self.on_signal(event),
                () = &mut watching => {}
            }
            // The election now counts the drain timeout for what COMMAND has left behind.
            if let Some(status) = self.family.status()
                && let Some(running) = running.take()
            {
                asked |= self.shutdown.is_cancelled();
                // After a freeze only the clock knows that a successor may have worked beside it.
                asked |= self.args.job.once && self.term.as_ref().is_some_and(|term| !term.is_valid());
                let exited = CommandFailure::Exited(process::exit_code(status));
                internals::diagnose(&term, &exited.to_string());
                if !asked && !status.success() {
                    _ = running.send(exited);
                }
            }
            if running.is_none() || asked {
                // Ending the checks also kills a probe's command, whose timeout nothing would watch any more.
                watching.set(Fuse::terminated());
            }
            self.ending = Ok(self.ending(asked));
        }
        if self.args.job.once && asked {
            super::job::report_cut_short(self.term.as_ref().and_then(Term::end_reason));
            self.shutdown.cancel();
            self.ending = Ok(self.ending(asked));
        }
        self.term = None;
        self.log_end(killed_for);
    }

    fn log_end(&self, killed_for: Option<KillCause>) {
        let code = self.family.status().map(process::exit_code);
        match killed_for.filter(|_| self.family.was_killed()) {
            Some(cause) => cause.log(code),
            None => info!(reason = "command_exited", code, "the command and its descendants have exited"),
        }
    }

    fn why_forced(&self) -> KillCause {
        if self.force.is_cancelled() {
            KillCause::SecondSignal
        } else if self.term.as_ref().and_then(Term::end_reason) == Some(Reason::WorkStalled) {
            KillCause::Stalled
        } else if self.term.as_ref().is_some_and(Term::is_valid) {
            KillCause::DrainTimeout
        } else {
            KillCause::LeaseLost
        }
    }

    fn proof_of_life(&self) -> Option<BorrowedFd<'static>> {
        self.args.crash_takeover.then(internals::alive_socket).and_then(Result::ok)
    }

    fn start(&mut self, variables: &[EnvOverride]) -> Result<(), CannotStart> {
        let proof_of_life = self.proof_of_life();
        let pid = self.family.start(&self.args.command, variables, proof_of_life)?;
        self.started = Instant::now();
        info!(reason = "command_started", pid = pid.as_raw_pid(), "started the command");
        Ok(())
    }

    fn ending(&self, asked: bool) -> Option<CommandEnd> {
        let code = self.family.status().map(process::exit_code);
        let requests = [libc::SIGTERM, libc::SIGINT, self.args.command.stops_on().number()];
        match code {
            // COMMAND's own code stands, even if its descendants had to be killed.
            Some(code) if !asked => Some(CommandEnd::ByItself(code)),
            // After a loss or a step-down this process stands by, and may yet stop well.
            _ if asked && !self.shutdown.is_cancelled() && !self.prestopped => None,
            _ if self.family.was_killed() => Some(CommandEnd::Killed),
            Some(code) if requests.contains(&(i32::from(code) - 128)) => Some(CommandEnd::Stopped(0)),
            code => code.map(CommandEnd::Stopped),
        }
    }
}

fn term_variables<'a>(term: &'a Term, token: &'a str) -> [EnvOverride<'a>; 2] {
    [(IDENTITY, Some(term.identity())), (TOKEN, Some(token))]
}
