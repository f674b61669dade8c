//! A cold start: COMMAND runs for one term. With shards, each term has a copy of its own.

use std::pin::pin;

use futures::{FutureExt, future::Fuse};
use kube_handover::{Reason, Term, internals};
use tokio::{sync::oneshot, time::Instant};

use super::{Assignment, CommandEnd, CommandFailure, Supervisor, log_end, term_variables};
use crate::{
    process::{FamilyState, KillCause, ProcessFamily, Received, copy::CommandCopy},
    run::{health::ProgramHealth, job},
};

/// A term's COMMAND, with its descendants.
enum Program<'a> {
    Alone(&'a ProcessFamily),
    Copy(CommandCopy<'a>),
}

impl Program<'_> {
    fn state(&self) -> FamilyState {
        match self {
            Self::Alone(family) => family.state(),
            Self::Copy(copy) => copy.state,
        }
    }

    /// Waits for news since the state was `known`. Cancel-safe.
    async fn follow(&mut self, known: FamilyState) {
        match self {
            Self::Alone(family) => family.until(|state| state != known).await,
            Self::Copy(copy) => copy.follow().await,
        }
    }

    fn terminate(&self, signal: Received) {
        match self {
            Self::Alone(family) => family.terminate(signal),
            Self::Copy(copy) => copy.terminate(signal),
        }
    }

    fn kill(&mut self) {
        match self {
            Self::Alone(family) => family.kill(),
            Self::Copy(copy) => copy.kill(),
        }
    }
}

impl Supervisor<'_> {
    pub(super) async fn lead_cold(&self, Assignment { term, running }: Assignment, health: &ProgramHealth) {
        let (mut stopping, mut forced) = (pin!(term.stopping().fuse()), pin!(term.forced().fuse()));
        let is_alone = term.shard().is_none();
        if is_alone {
            self.family.note_strangers();
        }
        if self.shutdown.is_cancelled() || !term.is_valid() || term.end_reason().is_some() {
            // Returning any sooner would pass for work that is done.
            return stopping.await;
        }
        let Some((mut program, running)) = self.start_for(&term, running) else { return };
        self.hold(&term);

        let mut watching = pin!(health.watch(&term, Instant::now(), health.start_limit()).fuse());
        let (mut running, mut asked, mut killed_for) = (Some(running), false, None);
        // With `prestop`, that is the requested stop, and its SIGTERM comes later.
        let (mut prestopped, mut state) = (false, program.state());
        while state.is_alive {
            tokio::select! {
                biased;
                () = &mut stopping => {
                    asked |= running.is_some();
                    prestopped = asked && term.end_reason() == Some(Reason::PreStop);
                    program.terminate(self.stop_signal());
                }
                () = &mut forced => {
                    killed_for = Some(self.why_forced(&term));
                    program.kill();
                }
                () = program.follow(state) => {}
                () = &mut watching => {}
            }
            state = program.state();
            // The election now counts the drain timeout for what COMMAND has left behind.
            if let Some(code) = state.code
                && let Some(running) = running.take()
            {
                asked |= self.shutdown.is_cancelled();
                // After a freeze only the clock knows that a successor may have worked beside it.
                asked |= self.args.job.once && !term.is_valid();
                let exited = CommandFailure::Exited(code);
                match &mut program {
                    Program::Copy(copy) if !asked => {
                        self.give_way_if_signalled();
                        let why = copy.trouble.take().unwrap_or(exited.to_string());
                        internals::give_up(&term, Reason::WorkFailed, &why);
                    }
                    _ => {
                        internals::diagnose(&term, &exited.to_string());
                        if !asked && code != 0 {
                            _ = running.send(exited);
                        }
                    }
                }
            }
            if running.is_none() || asked {
                // Ending the checks also kills a probe's command, whose timeout nothing would watch any more.
                watching.set(Fuse::terminated());
            }
            if self.args.job.once && asked && !state.is_alive {
                job::report_cut_short(term.end_reason());
                self.shutdown.cancel();
            }
            let ending = match asked {
                // COMMAND's own code stands, even if its descendants had to be killed. A copy's ends only its term.
                false => state.code.filter(|_| is_alone).map(CommandEnd::ByItself),
                // After a loss or a step-down this process stands by, and may yet stop well.
                true => self.stopped(state).filter(|_| self.shutdown.is_cancelled() || prestopped),
            };
            self.endings.borrow_mut().insert(term.shard(), ending);
        }
        self.let_go(&term);
        log_end(state, killed_for.or(Some(KillCause::KeeperDied)));
        // The election ends by itself, unless the term happened to be ending at that moment.
        if is_alone && self.ending().is_some() && !prestopped {
            self.shutdown.cancel();
        }
    }

    /// If it fails, it ends the election, or with shards the term. Else it gives `running` back.
    fn start_for(
        &self,
        term: &Term,
        running: oneshot::Sender<CommandFailure>,
    ) -> Option<(Program<'_>, oneshot::Sender<CommandFailure>)> {
        let variables = term_variables(term);
        if term.shard().is_some() {
            let copy = CommandCopy::start(&self.family, &self.args.command, &variables, self.proof_of_life());
            let give_up = |error: anyhow::Error| {
                internals::give_up(term, Reason::WorkFailed, &internals::with_causes(error.as_ref()))
            };
            return Some((Program::Copy(copy.map_err(give_up).ok()?), running));
        }
        let Err(error) = self.start(&variables) else { return Some((Program::Alone(&self.family), running)) };
        internals::diagnose(term, &internals::with_causes(&error));
        self.cannot_start.set(Some(error));
        _ = running.send(CommandFailure::NotStarted);
        self.shutdown.cancel();
        None
    }
}
