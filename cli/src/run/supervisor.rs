//! Ties COMMAND's life to a term.
//!
//! The election drops its work future on a loss, when COMMAND is still running. So that future only
//! passes the [`Term`] here, and the supervisor keeps it, and with it the Lease, until every
//! descendant is gone.

use std::{convert::Infallible, io, pin::pin, time::Duration};

use futures::FutureExt;
use kube_handover::{Reason, Term, internals};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::process::{self, CannotStart, CommandLine, Event, Family, Signals};

/// How long the exit waits for processes that SIGKILL has not ended yet.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// How the last COMMAND ended, where that decides the exit code.
#[derive(Clone, Copy)]
pub enum Ending {
    ByItself(u8),
    /// On a requested stop. Dying of that very request counts as 0.
    Stopped(u8),
    Killed,
}

/// The election's work.
pub struct Work(mpsc::UnboundedSender<Job>);

struct Job {
    term: Term,
    /// Dropped when COMMAND itself has exited.
    running: oneshot::Sender<Infallible>,
}

impl Work {
    pub fn run(&self, term: Term) -> impl Future<Output = ()> + use<> {
        let (running, exited) = oneshot::channel();
        _ = self.0.send(Job { term, running });
        exited.map(drop)
    }
}

pub struct Supervisor<'a> {
    command: &'a CommandLine,
    crash_takeover: bool,
    shutdown: CancellationToken,
    force: CancellationToken,
    signalled: bool,
    /// The last term was ended by `prestop`: that is the requested stop, and its SIGTERM comes later.
    prestopped: bool,
    jobs: mpsc::UnboundedReceiver<Job>,
    signals: Signals,
    family: Family,
    /// A field, so that it outlives a cancelled [`serve`](Self::serve).
    term: Option<Term>,
    ending: Result<Option<Ending>, CannotStart>,
}

impl<'a> Supervisor<'a> {
    /// Cancels `shutdown` on the first SIGTERM or SIGINT, and `force` on the second.
    pub fn new(
        command: &'a CommandLine,
        crash_takeover: bool,
        shutdown: CancellationToken,
        force: CancellationToken,
    ) -> io::Result<(Self, Work)> {
        let (work, jobs) = mpsc::unbounded_channel();
        let (signals, family) = (Signals::listen()?, Family::adopt_orphans()?);
        let supervisor = Self {
            command,
            crash_takeover,
            shutdown,
            force,
            signalled: false,
            prestopped: false,
            jobs,
            signals,
            family,
            term: None,
            ending: Ok(None),
        };
        Ok((supervisor, Work(work)))
    }

    pub async fn serve(&mut self) -> Infallible {
        loop {
            tokio::select! {
                biased;
                event = self.signals.next() => self.on_signal(event),
                Some(job) = self.jobs.recv() => {
                    self.lead(job).await;
                    // The election ends by itself, unless the term happened to be ending at that moment.
                    if !matches!(self.ending, Ok(None)) && !self.prestopped {
                        self.shutdown.cancel();
                    }
                }
            }
        }
    }

    /// Call once the election has returned. Nothing may outlive it.
    pub async fn finish(mut self) -> Result<Option<Ending>, CannotStart> {
        self.family.kill();
        let reaped = async {
            while self.family.is_alive() {
                let event = self.signals.next().await;
                self.on_signal(event);
            }
        };
        if tokio::time::timeout(LAST_WAIT, reaped).await.is_err() {
            tracing::error!(reason = "command_unkillable", "SIGKILL has not ended the command");
            std::mem::forget(self.term); // Dropping it would say that the work has stopped.
            return Ok(Some(Ending::Killed));
        }
        self.ending
    }

    fn on_signal(&mut self, event: Event) {
        match event {
            Event::Stop(_) if self.signalled => self.force.cancel(),
            Event::Stop(_) => {
                self.signalled = true;
                self.shutdown.cancel();
            }
            Event::Other(signal) => self.family.forward(signal),
            Event::ChildChanged => self.family.reap(),
        }
    }

    async fn lead(&mut self, Job { term, running }: Job) {
        let (mut stopping, mut forced) = (pin!(term.stopping().fuse()), pin!(term.forced().fuse()));
        if self.shutdown.is_cancelled() || !term.is_valid() || term.end_reason().is_some() {
            // Returning any sooner would pass for work that is done.
            return stopping.await;
        }
        self.prestopped = false;
        if let Err(error) = self.start(&term) {
            self.ending = Err(error);
            return;
        }
        self.term = Some(term);

        let (mut running, mut asked) = (Some(running), false);
        while self.family.is_alive() {
            tokio::select! {
                biased;
                () = &mut stopping => {
                    asked |= running.is_some();
                    self.prestopped = asked && self.term.as_ref().and_then(Term::end_reason) == Some(Reason::PreStop);
                    self.family.terminate();
                }
                () = &mut forced => self.family.kill(),
                event = self.signals.next() => self.on_signal(event),
            }
            // The election now counts the drain timeout for what COMMAND has left behind.
            if self.family.status().is_some() && running.take().is_some() {
                asked |= self.shutdown.is_cancelled();
            }
            self.ending = Ok(self.ending(asked));
        }
        self.term = None;
        self.log_end();
    }

    fn start(&mut self, term: &Term) -> Result<(), CannotStart> {
        let token = term.token().to_string();
        let variables = [("KUBE_HANDOVER_IDENTITY", term.identity()), ("KUBE_HANDOVER_TOKEN", &token)];
        let proof_of_life = self.crash_takeover.then(internals::alive_socket).and_then(Result::ok);
        let pid = self.family.start(self.command, &variables, proof_of_life)?;
        info!(reason = "command_started", pid = pid.as_raw_pid(), "started the command");
        Ok(())
    }

    fn ending(&self, asked: bool) -> Option<Ending> {
        let code = self.family.status().map(process::exit_code);
        match code {
            Some(code) if !asked && !self.family.was_killed() => Some(Ending::ByItself(code)),
            Some(code) if !asked && code != 0 => Some(Ending::ByItself(code)),
            // After a loss or a step-down this process stands by, and may yet stop well.
            _ if asked && !self.shutdown.is_cancelled() && !self.prestopped => None,
            _ if self.family.was_killed() => Some(Ending::Killed),
            Some(code) if [libc::SIGTERM, libc::SIGINT].contains(&(i32::from(code) - 128)) => {
                Some(Ending::Stopped(0))
            }
            code => code.map(Ending::Stopped),
        }
    }

    fn log_end(&self) {
        let code = self.family.status().map(process::exit_code);
        if self.family.was_killed() {
            warn!(
                reason = "command_killed",
                code, "the command or a descendant did not stop in time, and was killed"
            );
        } else {
            info!(reason = "command_exited", code, "the command and its descendants have exited");
        }
    }
}
