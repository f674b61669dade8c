//! Warm standby: COMMAND runs all the time, and works from a promote to a demote.
//!
//! Only two things show that the work has stopped: a demote that began after the promote was over and has
//! succeeded, or the death of the whole family. The [`Term`] is kept until one of them. With shards there is still
//! one family, so a kill for one term ends all.

use std::{pin::pin, time::Duration};

use futures::FutureExt;
use kube_handover::{Reason, Term, internals};
use kube_handover_proto::Timings;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{
    Assignment, CommandEnd, CommandFailure, IDENTITY, SHARD, SHARD_COUNT, Supervisor, TOKEN, log_end,
    term_variables,
};
use crate::{
    process::{CannotStart, CommandLine, KillCause, Report, Signals, errand::Errand},
    run::{
        action::{ActionFailure, WarmAction, WarmActions},
        health::ProgramHealth,
    },
};

const RECONNECT_PERIOD: Duration = Duration::from_millis(20);

/// Why a term does not end with a passive COMMAND.
enum Fate {
    Exited,
    Kill(KillCause),
}

/// An action that has come to its end.
struct Done {
    result: Result<(), ActionFailure>,
    /// A command whose descendants have outlasted it.
    remains: Option<Errand>,
}

impl From<Result<(), ActionFailure>> for Done {
    fn from(result: Result<(), ActionFailure>) -> Self {
        Self { result, remains: None }
    }
}

impl Supervisor<'_> {
    /// What an outer `run` has set must not tell a passive COMMAND that it leads.
    pub(super) fn start_passive(&self) -> Result<(), CannotStart> {
        let shards = self.args.shards.map(|count| [(SHARD, None), (SHARD_COUNT, Some(count.to_string()))]);
        self.start(&Vec::from_iter(
            [(IDENTITY, None), (TOKEN, None)].into_iter().chain(shards.into_iter().flatten()),
        ))
    }

    /// A standby without its COMMAND has nothing to promote.
    pub(super) fn leave_if_exited(&self) {
        if !self.family.has_command() && self.ending().is_none() {
            self.note_ending(self.shutdown.is_cancelled());
            self.shutdown.cancel();
            if !self.family.state().is_alive {
                log_end(self.family.state(), None);
            }
        }
    }

    fn note_ending(&self, asked: bool) {
        let state = self.family.state();
        let ending = if asked || state.was_killed {
            self.stopped(state)
        } else {
            state.code.map(CommandEnd::ByItself)
        };
        self.endings.borrow_mut().insert(None, ending);
    }

    pub(super) async fn lead_warm(
        &self,
        Assignment { term, running }: Assignment,
        health: &ProgramHealth,
        actions: &WarmActions,
    ) {
        if self.ending().is_some() {
            self.shutdown.cancel();
        }
        if self.shutdown.is_cancelled() || term.end_reason().is_some() {
            // Returning any sooner would pass for work that is done.
            return term.stopping().await;
        }
        self.hold(&term);
        let mut forced = pin!(term.forced().fuse());
        let served = tokio::select! {
            biased;
            () = &mut forced => Err(Fate::Kill(self.why_forced(&term))),
            served = self.promote_and_demote(&term, health, actions) => served,
        };
        match served {
            Ok(()) => return self.let_go(&term),
            Err(Fate::Kill(cause)) => self.kill_for(cause),
            Err(Fate::Exited) if self.family.state().was_killed && term.end_reason().is_none() => {
                internals::give_up(&term, Reason::WorkFailed, "the command was killed for another shard")
            }
            Err(Fate::Exited) => {}
        }
        // Of several terms, the first to get here has seen the cause.
        if self.ending().is_none() {
            self.note_ending(self.shutdown.is_cancelled());
        }
        match self.ending() {
            Some(CommandEnd::ByItself(code)) if code != 0 => _ = running.send(CommandFailure::Exited(code)),
            _ => drop(running),
        }
        while self.family.state().is_alive {
            tokio::select! {
                biased;
                () = &mut forced => self.kill_for(self.why_forced(&term)),
                () = self.family.until(|state| !state.is_alive) => {}
            }
        }
        self.let_go(&term);
        if self.terms.borrow().is_empty() {
            log_end(self.family.state(), self.killed_for.get());
        }
        // The election ends by itself, unless the term happened to be ending at that moment.
        self.shutdown.cancel();
    }

    fn kill_for(&self, cause: KillCause) {
        self.killed_for.set(self.killed_for.get().or(Some(cause)));
        self.endings.borrow_mut().entry(None).or_insert(Some(CommandEnd::Killed));
        self.family.kill();
    }

    async fn promote_and_demote(
        &self,
        term: &Term,
        health: &ProgramHealth,
        WarmActions { promote, demote }: &WarmActions,
    ) -> Result<(), Fate> {
        let mut start_limit = pin!(health.start_limit());
        // The end of the term does not cancel a promote, since nothing would then say when it is over.
        let promoted = tokio::select! {
            biased;
            promoted = self.attend(self.promote(promote, term)) => promoted?,
            why = health.promote_limit(&self.standby, &mut start_limit) => {
                internals::give_up(term, Reason::WorkStalled, &why);
                return Err(Fate::Kill(KillCause::Stalled));
            }
        };
        let Some(Done { result, remains }) = promoted else { return Ok(()) };
        match result {
            Ok(()) => {
                if !health.has_checks() {
                    internals::report_healthy(term);
                }
                info!(reason = "promoted", "promoted the command");
                let watching = health.watch(term, self.began.into(), start_limit);
                if self.attend(term_ends(term, watching)).await? == Some(Reason::WorkStalled) {
                    return Err(Fate::Kill(KillCause::Stalled));
                }
            }
            Err(failed) => {
                internals::give_up(term, Reason::WorkFailed, &format!("promote has failed ({failed})"));
                if let ActionFailure::InDoubt(_) = failed {
                    return Err(Fate::Kill(KillCause::PromoteInDoubt));
                }
            }
        }
        if remains.is_some_and(|errand| !errand.has_ended()) {
            warn!(reason = "promote_left_process", "a process that promote has started still runs");
            return Err(Fate::Kill(KillCause::PromoteInDoubt));
        }
        self.attend(self.demote(demote, term)).await?
    }

    /// `None` if the term began to end before anything was sent.
    async fn promote(&self, action: &WarmAction, term: &Term) -> Option<Done> {
        let url = match action {
            WarmAction::Run(_) if term.end_reason().is_some() => return term.stopping().map(|()| None).await,
            WarmAction::Run(command) => return Some(self.run_errand(command, term).await),
            WarmAction::Post(url) => url,
        };
        let connected = async {
            let mut reported = false;
            loop {
                match url.connect().await {
                    Ok(connection) => return connection,
                    Err(error) if !std::mem::replace(&mut reported, true) => warn!(
                        reason = "promote_waits",
                        "cannot connect to promote yet ({error}); with --ready-url, a replica stands only once it can be"
                    ),
                    Err(_) => {}
                }
                sleep(RECONNECT_PERIOD).await;
            }
        };
        tokio::select! {
            biased;
            () = term.stopping() => None,
            connection = connected => {
                // `end_reason` reads the clock, which alone shows that this process was frozen while it connected.
                if term.end_reason().is_some() {
                    term.stopping().await;
                    return None;
                }
                Some(url.post(connection, term).await.into())
            }
        }
    }

    async fn demote(&self, action: &WarmAction, term: &Term) -> Result<(), Fate> {
        let Done { result, remains } = match action {
            WarmAction::Run(command) => self.run_errand(command, term).await,
            WarmAction::Post(url) => match url.connect().await {
                Ok(connection) => url.post(connection, term).await.into(),
                Err(error) => Err(ActionFailure::Refused(error.to_string())).into(),
            },
        };
        // What a process that demote has left behind does could take effect in the next term.
        let left = || ActionFailure::InDoubt("a process that it has started still runs".into());
        let demoted =
            result.and_then(|()| if remains.is_none_or(Errand::has_ended) { Ok(()) } else { Err(left()) });
        match &demoted {
            Ok(()) => info!(reason = "demoted", "demoted the command"),
            Err(failed) => warn!(reason = "demote_failed", "demote has failed ({failed})"),
        }
        demoted.map_err(|_| Fate::Kill(KillCause::DemoteFailed))
    }

    async fn run_errand(&self, command: &CommandLine, term: &Term) -> Done {
        let mut errand = match Errand::start(command, &term_variables(term), self.proof_of_life()) {
            Ok(errand) => errand,
            Err(error) => return Err(ActionFailure::Refused(internals::with_causes(error.as_ref()))).into(),
        };
        match errand.outcome().await {
            Some(Report::Exited { code: 0, has_left_anyone }) => {
                Done { result: Ok(()), remains: has_left_anyone.then_some(errand) }
            }
            // A client that gives up has often sent its request.
            Some(Report::Exited { code, .. }) => {
                Err(ActionFailure::InDoubt(format!("exit code {code}"))).into()
            }
            Some(Report::NotStarted(why)) => Err(ActionFailure::Refused(why)).into(),
            _ => Err(ActionFailure::InDoubt("the process that watched it has died".into())).into(),
        }
    }

    /// Awaits `wanted` for as long as COMMAND runs.
    async fn attend<T>(&self, wanted: impl Future<Output = T>) -> Result<T, Fate> {
        tokio::select! {
            biased;
            () = self.family.until(|state| state.code.is_some() || state.was_killed) => Err(Fate::Exited),
            output = wanted => Ok(output),
        }
    }

    /// Stops a passive COMMAND. That comes after the release, so that it is no part of the gap.
    pub(super) async fn stop_passive(&self, signals: &mut Signals) {
        if !self.terms.borrow().is_empty() || !self.family.state().is_alive {
            return;
        }
        self.shutdown.cancel();
        self.family.terminate(self.stop_signal());
        let mut drained = pin!(sleep(self.args.drain_timeout.unwrap_or(Timings::default().drain_timeout)));
        let mut killed_for = None;
        while self.family.state().is_alive && killed_for.is_none() {
            tokio::select! {
                biased;
                event = self.family.next(signals) => self.on_signal(event),
                () = self.force.cancelled() => killed_for = Some(KillCause::SecondSignal),
                () = &mut drained => killed_for = Some(KillCause::DrainTimeout),
            }
        }
        self.family.kill();
        if !matches!(self.ending(), Some(CommandEnd::ByItself(_))) {
            self.note_ending(true);
        }
        log_end(self.family.state(), killed_for);
    }
}

/// Resolves, with the reason, when the term begins to end. `watching` runs until then.
async fn term_ends(term: &Term, watching: impl Future<Output = ()>) -> Option<Reason> {
    tokio::select! {
        biased;
        () = term.stopping() => {}
        () = watching => {}
    }
    term.end_reason()
}
