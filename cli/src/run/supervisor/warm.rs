//! Warm standby: COMMAND runs all the time, and works from a promote to a demote.
//!
//! Only two things show that the work has stopped: a demote that began after the promote was over and has
//! succeeded, or the death of the whole family. The [`Term`] is kept until one of them.

use std::{pin::pin, time::Duration};

use futures::FutureExt;
use kube_handover::{Reason, Term, internals};
use kube_handover_proto::Timings;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Assignment, CommandEnd, CommandFailure, Supervisor, term_variables};
use crate::{
    process::{self, CannotStart, KillCause, errand::ErrandReport},
    run::action::{ActionFailure, WarmAction},
};

const RECONNECT_PERIOD: Duration = Duration::from_millis(20);

/// Why a term does not end with a passive COMMAND.
enum Fate {
    Exited,
    Kill(KillCause),
}

impl Supervisor<'_> {
    /// What an outer `run` has set must not tell a passive COMMAND that it leads.
    pub(super) fn start_passive(&mut self) -> Result<(), CannotStart> {
        self.family.note_strangers();
        self.start(&[(super::IDENTITY, None), (super::TOKEN, None)])
    }

    /// A standby without its COMMAND has nothing to promote.
    pub(super) fn leave_if_exited(&mut self) {
        if !self.family.has_command() && matches!(self.ending, Ok(None)) {
            self.ending = Ok(self.ending(self.shutdown.is_cancelled()));
            self.shutdown.cancel();
            if !self.family.is_alive() {
                self.log_end(None);
            }
        }
    }

    pub(super) async fn lead_warm(
        &mut self,
        Assignment { term, running }: Assignment,
        promote: &WarmAction,
        demote: &WarmAction,
    ) {
        if self.shutdown.is_cancelled() || term.end_reason().is_some() {
            // Returning any sooner would pass for work that is done.
            return term.stopping().await;
        }
        self.term = Some(term.clone());
        let mut forced = pin!(term.forced().fuse());
        let served = tokio::select! {
            biased;
            () = &mut forced => Err(Fate::Kill(self.why_forced())),
            served = self.promote_and_demote(&term, promote, demote) => served,
        };
        let mut killed_for = match served {
            Ok(()) => return self.term = None,
            Err(Fate::Kill(cause)) => {
                self.family.kill();
                self.ending = Ok(Some(CommandEnd::Killed));
                Some(cause)
            }
            Err(Fate::Exited) => {
                self.ending = Ok(self.ending(self.shutdown.is_cancelled()));
                match self.ending {
                    Ok(Some(CommandEnd::ByItself(code))) if code != 0 => {
                        _ = running.send(CommandFailure::Exited(code))
                    }
                    _ => drop(running),
                }
                None
            }
        };
        while self.family.is_alive() {
            tokio::select! {
                biased;
                () = &mut forced => {
                    killed_for = killed_for.or(Some(self.why_forced()));
                    self.family.kill();
                }
                event = self.family.next(&mut self.signals) => self.on_signal(event),
            }
        }
        self.term = None;
        self.log_end(killed_for);
    }

    async fn promote_and_demote(
        &mut self,
        term: &Term,
        promote: &WarmAction,
        demote: &WarmAction,
    ) -> Result<(), Fate> {
        let health = self.health;
        let mut start_limit = pin!(health.start_limit());
        // The end of the term does not cancel a promote, since nothing would then say when it is over.
        let promoted = tokio::select! {
            biased;
            promoted = self.promote(promote, term) => promoted?,
            why = health.promote_limit(&mut start_limit) => {
                internals::give_up(term, Reason::WorkStalled, &why);
                return Err(Fate::Kill(KillCause::Stalled));
            }
        };
        match promoted {
            None => return Ok(()),
            Some(Ok(())) => {
                if !health.has_checks() {
                    internals::report_healthy(term);
                }
                info!(reason = "promoted", "promoted the command");
                let watching = health.watch(term, self.started.into(), start_limit);
                if self.attend(term_ends(term, watching)).await? == Some(Reason::WorkStalled) {
                    return Err(Fate::Kill(KillCause::Stalled));
                }
            }
            Some(Err(failed)) => {
                internals::give_up(term, Reason::WorkFailed, &format!("promote has failed ({failed})"));
                if let ActionFailure::InDoubt(_) = failed {
                    return Err(Fate::Kill(KillCause::PromoteInDoubt));
                }
            }
        }
        if self.family.errand_has_left_anyone() {
            warn!(reason = "promote_left_process", "a process that promote has started still runs");
            return Err(Fate::Kill(KillCause::PromoteInDoubt));
        }
        self.family.end_errand();
        self.demote(demote, term).await
    }

    /// `None` if the term began to end before anything was sent.
    async fn promote(
        &mut self,
        action: &WarmAction,
        term: &Term,
    ) -> Result<Option<Result<(), ActionFailure>>, Fate> {
        let url = match action {
            WarmAction::Run(_) if term.end_reason().is_some() => {
                return self.attend(term.stopping().map(|()| None)).await;
            }
            WarmAction::Run(command) => return self.run_errand(command, term).await.map(Some),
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
        self.attend(async {
            tokio::select! {
                biased;
                () = term.stopping() => None,
                connection = connected => {
                    // `end_reason` reads the clock, which alone shows that this process was frozen while it connected.
                    if term.end_reason().is_some() {
                        term.stopping().await;
                        return None;
                    }
                    Some(url.post(connection, term).await)
                }
            }
        })
        .await
    }

    async fn demote(&mut self, action: &WarmAction, term: &Term) -> Result<(), Fate> {
        let demoted = match action {
            WarmAction::Run(command) => self.run_errand(command, term).await?,
            WarmAction::Post(url) => {
                let connected =
                    url.connect().map(|it| it.map_err(|error| ActionFailure::Refused(error.to_string())));
                self.attend(async { url.post(connected.await?, term).await }).await?
            }
        };
        // What a process that demote has left behind does could take effect in the next term.
        let left = || ActionFailure::InDoubt("a process that it has started still runs".into());
        let demoted =
            demoted.and_then(|()| if self.family.errand_has_left_anyone() { Err(left()) } else { Ok(()) });
        self.family.end_errand();
        match &demoted {
            Ok(()) => info!(reason = "demoted", "demoted the command"),
            Err(failed) => warn!(reason = "demote_failed", "demote has failed ({failed})"),
        }
        demoted.map_err(|_| Fate::Kill(KillCause::DemoteFailed))
    }

    async fn run_errand(
        &mut self,
        command: &process::CommandLine,
        term: &Term,
    ) -> Result<Result<(), ActionFailure>, Fate> {
        let (token, proof_of_life) = (term.token().to_string(), self.proof_of_life());
        let report = match self.family.start_errand(command, &term_variables(term, &token), proof_of_life) {
            Ok(report) => report,
            Err(error) => return Ok(Err(ActionFailure::Refused(internals::with_causes(error.as_ref())))),
        };
        let report = self.attend(report.read()).await?;
        if let Some(ErrandReport::NotStarted(_) | ErrandReport::Exited { has_left_anyone: false, .. }) =
            report
        {
            self.family.end_errand();
        }
        Ok(match report {
            Some(ErrandReport::Exited { code: 0, .. }) => Ok(()),
            // A client that gives up has often sent its request.
            Some(ErrandReport::Exited { code, .. }) => {
                Err(ActionFailure::InDoubt(format!("exit code {code}")))
            }
            Some(ErrandReport::NotStarted(why)) => Err(ActionFailure::Refused(why)),
            None => Err(ActionFailure::InDoubt("the process that watched it has died".into())),
        })
    }

    /// Looks after signals and the family until `wanted` resolves.
    async fn attend<T>(&mut self, wanted: impl Future<Output = T>) -> Result<T, Fate> {
        let mut wanted = pin!(wanted);
        loop {
            tokio::select! {
                biased;
                event = self.next_event() => event?,
                output = &mut wanted => return Ok(output),
            }
        }
    }

    /// Cancel-safe.
    async fn next_event(&mut self) -> Result<(), Fate> {
        let event = self.family.next(&mut self.signals).await;
        self.on_signal(event);
        if self.family.has_command() { Ok(()) } else { Err(Fate::Exited) }
    }

    /// Stops a passive COMMAND. That comes after the release, so that it is no part of the gap.
    pub(super) async fn stop_passive(&mut self) {
        if self.term.is_some() || !self.family.is_alive() {
            return;
        }
        self.shutdown.cancel();
        self.ask_to_stop();
        let mut drained = pin!(sleep(self.args.drain_timeout.unwrap_or(Timings::default().drain_timeout)));
        let mut killed_for = None;
        while self.family.is_alive() && killed_for.is_none() {
            tokio::select! {
                biased;
                event = self.family.next(&mut self.signals) => self.on_signal(event),
                () = self.force.cancelled() => killed_for = Some(KillCause::SecondSignal),
                () = &mut drained => killed_for = Some(KillCause::DrainTimeout),
            }
        }
        self.family.kill();
        if !matches!(self.ending, Ok(Some(CommandEnd::ByItself(_)))) {
            self.ending = Ok(self.ending(true));
        }
        self.log_end(killed_for);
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
