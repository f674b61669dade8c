//! Ties COMMAND's life to a term, or with shards to several at once.
//!
//! The election drops its work future on a loss, when COMMAND is still running. So that future only
//! passes the [`Term`] here, and the supervisor keeps it, and with it the Lease, until every
//! descendant is gone.

mod cold;
mod warm;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use kube_handover::{Election, Leadership, Reason, Shard, Term, internals};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, info, warn};

use super::{Args, action::WarmActions, health::ProgramHealth, standby::Failing};
use crate::{
    duration,
    process::{
        CannotStart, EnvOverride, FamilyState, KillCause, ProcessFamily, Received, SignalEvent, Signals,
    },
};

const IDENTITY: &str = "KUBE_HANDOVER_IDENTITY";
const TOKEN: &str = "KUBE_HANDOVER_TOKEN";
const SHARD: &str = "KUBE_HANDOVER_SHARD";
const SHARD_COUNT: &str = "KUBE_HANDOVER_SHARD_COUNT";
/// How long the exit waits for processes that SIGKILL has not ended yet.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// Kubernetes' default grace period. A pod cannot see its own.
const USUAL_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// How the last COMMAND ended, where that decides the exit code. Among copies, the greatest does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommandEnd {
    /// On a requested stop. Dying of that very request counts as 0.
    Stopped(u8),
    Killed,
    ByItself(u8),
}

/// How the terms of one shard, or of the one Lease, are checked and switched.
pub struct Duty {
    pub health: ProgramHealth,
    pub actions: Option<WarmActions>,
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

pub struct Assignment {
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

pub fn assignments() -> (Work, mpsc::UnboundedReceiver<Assignment>) {
    let (work, assignments) = mpsc::unbounded_channel();
    (Work(work), assignments)
}

pub struct Supervisor<'a> {
    args: &'a Args,
    /// By shard.
    duties: Vec<Duty>,
    standby: Failing,
    leadership: Leadership,
    shutdown: CancellationToken,
    force: CancellationToken,
    /// The first request to stop, or the usual signal until there is one.
    request: Cell<Received>,
    /// Until when this standby gives way after a possible `STOPSIGNAL`. It warns once in that time.
    giving_way: Cell<Option<Instant>>,
    /// The last signal that was passed on, and when.
    forwarded: Cell<Option<(Received, Instant)>>,
    family: ProcessFamily,
    /// When a warm COMMAND was started.
    began: Instant,
    /// Why a warm COMMAND was killed, until that is logged.
    killed_for: Cell<Option<KillCause>>,
    /// The terms whose work may go on. They are here, so that they outlive a cancelled [`serve`](Self::serve).
    terms: RefCell<BTreeMap<Option<Shard>, Term>>,
    /// By the shard, for a copy of COMMAND.
    endings: RefCell<BTreeMap<Option<Shard>, Option<CommandEnd>>>,
    cannot_start: Cell<Option<CannotStart>>,
}

impl<'a> Supervisor<'a> {
    /// The first request to stop ends the election, and the second forces it.
    pub fn new(
        args: &'a Args,
        duties: Vec<Duty>,
        standby: Failing,
        election: Election,
    ) -> anyhow::Result<(Self, Election)> {
        let (shutdown, force) = (CancellationToken::new(), CancellationToken::new());
        let election = election
            .shutdown_on(shutdown.clone().cancelled_owned())
            .force_on(force.clone().cancelled_owned());
        let supervisor = Self {
            args,
            duties,
            standby,
            leadership: election.leadership(),
            shutdown,
            force,
            request: Cell::new(args.command.stops_on().into()),
            giving_way: Cell::default(),
            forwarded: Cell::default(),
            family: ProcessFamily::adopt_orphans()?,
            began: Instant::now(),
            killed_for: Cell::default(),
            terms: RefCell::default(),
            endings: RefCell::default(),
            cannot_start: Cell::default(),
        };
        if args.promote.is_some() || args.shards.is_some() {
            supervisor.family.note_strangers();
        }
        if args.promote.is_some() {
            supervisor.start_passive()?;
        }
        Ok((supervisor, election))
    }

    pub async fn serve(
        &self,
        signals: &mut Signals,
        mut assignments: mpsc::UnboundedReceiver<Assignment>,
    ) -> Infallible {
        let mut leading = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                event = self.family.next(signals) => self.on_signal(event),
                Some(()) = leading.next() => {}
                Some(assignment) = assignments.recv() => leading.push(self.lead(assignment)),
            }
            if self.args.promote.is_some() && self.terms.borrow().is_empty() {
                self.leave_if_exited();
            }
        }
    }

    /// Stops whatever still runs. Call it once the election has returned.
    pub async fn finish(self, signals: &mut Signals) -> Result<Option<CommandEnd>, CannotStart> {
        self.stop_passive(signals).await;
        if tokio::time::timeout(LAST_WAIT, self.family.kill_and_reap(signals)).await.is_err() {
            tracing::error!(reason = "command_unkillable", "SIGKILL has not ended the command");
            std::mem::forget(self.terms); // Dropping them would say that the work has stopped.
            return Ok(Some(CommandEnd::Killed));
        }
        self.cannot_start.take().map_or(Ok(self.ending()), Err)
    }

    pub fn request(&self) -> Received {
        self.request.get()
    }

    async fn lead(&self, assignment: Assignment) {
        let shard = assignment.term.shard();
        let Duty { health, actions } = &self.duties[shard.map_or(0, |shard| shard.index().into())];
        // At this level the lines name their shard whatever is logged.
        let span = shard.map_or(Span::none(), |shard| tracing::error_span!("term", shard = shard.index()));
        match actions {
            Some(actions) => self.lead_warm(assignment, health, actions).instrument(span).await,
            None => self.lead_cold(assignment, health).instrument(span).await,
        }
    }

    fn hold(&self, term: &Term) {
        self.terms.borrow_mut().insert(term.shard(), term.clone());
    }

    /// Says that the term's work has stopped.
    fn let_go(&self, term: &Term) {
        self.terms.borrow_mut().remove(&term.shard());
    }

    fn stop_signal(&self) -> Received {
        self.args.command.stop_for(self.request.get())
    }

    fn on_signal(&self, event: SignalEvent) {
        match event {
            SignalEvent::Stop(signal) => {
                self.request.set(signal);
                self.shutdown.cancel();
            }
            SignalEvent::Hurry(_) => self.force.cancel(),
            SignalEvent::Other(signal) if self.family.has_command() => {
                self.forwarded.set(Some((signal, Instant::now())));
                self.family.forward(signal);
            }
            SignalEvent::Other(signal) => self.give_way(signal),
            SignalEvent::ChildChanged => {}
        }
    }

    /// A copy has exited. If it has done so on a signal, this process would otherwise go on as if nothing had come.
    fn give_way_if_signalled(&self) {
        if let Some((signal, _)) = self.forwarded.take().filter(|(_, at)| at.elapsed() < USUAL_GRACE_PERIOD) {
            self.give_way(signal);
        }
    }

    /// The signal may be the image's `STOPSIGNAL`. Then SIGKILL will follow, and must not meet a leader.
    fn give_way(&self, signal: Received) {
        let Args { command, drain_timeout, release_timeout, .. } = self.args;
        let (Some(signal), None) = (signal.as_stop_signal(), command.stop_signal) else { return };
        let period = USUAL_GRACE_PERIOD.max([drain_timeout, release_timeout].into_iter().flatten().sum());
        internals::give_way(&self.leadership, period);
        if self.giving_way.get().is_none_or(|until| until <= Instant::now()) {
            self.giving_way.set(Some(Instant::now() + period));
            let period = duration::show(period);
            warn!(
                reason = "signal_dropped",
                "after SIG{signal}, this replica lets all others go first for {period}; if that is the image's STOPSIGNAL, pass --stop-signal {signal}"
            );
        }
    }

    fn why_forced(&self, term: &Term) -> KillCause {
        if self.force.is_cancelled() {
            KillCause::SecondSignal
        } else if term.end_reason() == Some(Reason::WorkStalled) {
            KillCause::Stalled
        } else if term.is_valid() {
            KillCause::DrainTimeout
        } else {
            KillCause::LeaseLost
        }
    }

    fn proof_of_life(&self) -> Option<BorrowedFd<'static>> {
        self.args.crash_takeover.then(internals::alive_socket).and_then(Result::ok)
    }

    fn start(&self, variables: &[EnvOverride]) -> Result<(), CannotStart> {
        let pid = self.family.start(&self.args.command, variables, self.proof_of_life())?;
        crate::process::log_start(pid.as_raw_pid());
        Ok(())
    }

    fn ending(&self) -> Option<CommandEnd> {
        self.endings.borrow().values().copied().max().flatten()
    }

    /// How a family has ended that was asked to stop.
    fn stopped(&self, family: FamilyState) -> Option<CommandEnd> {
        let requests = [libc::SIGTERM, libc::SIGINT, self.args.command.stops_on().number()];
        match family.code {
            _ if family.was_killed => Some(CommandEnd::Killed),
            Some(code) if requests.contains(&(i32::from(code) - 128)) => Some(CommandEnd::Stopped(0)),
            code => code.map(CommandEnd::Stopped),
        }
    }
}

fn log_end(FamilyState { code, was_killed, .. }: FamilyState, killed_for: Option<KillCause>) {
    match killed_for.filter(|_| was_killed) {
        Some(cause) => cause.log(code),
        None => info!(reason = "command_exited", code, "the command and its descendants have exited"),
    }
}

fn term_variables(term: &Term) -> Vec<EnvOverride> {
    let mut variables =
        vec![(IDENTITY, Some(term.identity().to_owned())), (TOKEN, Some(term.token().to_string()))];
    if let Some(shard) = term.shard() {
        variables.extend([(SHARD, Some(shard.to_string())), (SHARD_COUNT, Some(shard.count().to_string()))]);
    }
    variables
}
