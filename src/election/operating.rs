//! What an election offers to a long-running operator: checks, probes, metrics, a watchdog and controllers.

use std::{io, sync::Arc, time::Duration};

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Election, watchdog};
use crate::{
    Check, ConfigError, Probes,
    driver::{Board, Thread},
    error::Invalid,
    journal::Journal,
    probes::{Checklist, Monitor},
};

/// What runs beside the driver for as long as the election does.
#[derive(Default)]
pub(super) struct Companions {
    checks: Vec<Check>,
    checklist: Arc<Checklist>,
    watchdog: Option<Duration>,
    #[cfg(feature = "controller")]
    controllers: Vec<crate::controller::Runner>,
}

impl Election {
    /// Adds a condition of readiness, after those that were added before.
    pub fn check(mut self, check: Check) -> Self {
        self.companions.checklist.add(&check);
        self.companions.checks.push(check);
        self
    }

    /// Runs a controller on warm standby. The candidate is ready, and stands, once its cache is synced.
    #[cfg(feature = "controller")]
    pub fn controller(mut self, controller: crate::WarmController) -> Self {
        self.companions.controllers.push(controller.runner);
        controller.barrier.into_iter().fold(self.check(controller.synced), Self::hook)
    }

    /// Ends the term when a piece of work has made no progress for `limit`, and logs its name.
    ///
    /// It watches each reconcile of a warm controller, whatever is given to [`Term::track`](crate::Term::track),
    /// and the runtime that runs the election. An idle leader is healthy. Stalled work is stopped by force at
    /// once, and the candidate backs off before it stands again.
    pub fn watchdog(mut self, limit: Duration) -> Self {
        self.companions.watchdog = Some(limit);
        self
    }

    /// Whether to create client-go's Events, "ID became leader" and "ID stopped leading". It is on by default.
    ///
    /// That needs `create` on `events`. Without it, one line in the log says so.
    pub fn events(self, events: bool) -> Self {
        Self { events, ..self }
    }

    /// The probe endpoints. They answer before the election runs, and cover checks that are added later.
    pub fn probes(&self) -> Probes {
        let probes = Probes::new(self.leadership(), self.companions.checklist.clone());
        #[cfg(feature = "metrics")]
        let probes = probes.registry(self.metrics().into_registry());
        probes
    }

    /// The metrics, for the application's own registry.
    #[cfg(feature = "metrics")]
    pub fn metrics(&self) -> crate::Metrics {
        crate::Metrics::new(self.lease.clone(), self.leadership())
    }
}

impl Companions {
    pub fn validate(&self) -> Result<(), ConfigError> {
        if self.watchdog.is_some_and(|limit| limit.is_zero()) {
            return Err(ConfigError(Invalid::NoTime("watchdog's limit".into())));
        }
        #[cfg(feature = "controller")]
        self.controllers.iter().try_for_each(crate::controller::Runner::validate)?;
        self.checks.iter().try_for_each(Check::validate)
    }

    /// Starts the checks and the watchdog. With `in_process` they stay on the caller's runtime, and its clock.
    pub fn start_monitors(
        &mut self,
        board: &Arc<Board>,
        journal: &Journal,
        in_process: bool,
    ) -> io::Result<Vec<AbortOnDropHandle<()>>> {
        let application = Handle::current();
        let runtime = |thread: Thread| if in_process { Ok(application.clone()) } else { thread.runtime() };
        let monitor = Monitor {
            checklist: self.checklist.clone(),
            board: board.clone(),
            journal: journal.clone(),
            application: application.clone(),
        };
        self.checklist.tell_driver(board);
        let mut tasks = Vec::new();
        for (index, check) in self.checks.drain(..).enumerate() {
            tasks.push(AbortOnDropHandle::new(
                runtime(Thread::Probes)?.spawn(monitor.clone().repeat(index, check)),
            ));
        }
        if let Some(limit) = self.watchdog {
            let watching = watchdog::watch(limit, board.clone(), journal.clone(), application.clone());
            tasks.push(AbortOnDropHandle::new(runtime(Thread::Elector)?.spawn(watching)));
        }
        Ok(tasks)
    }

    #[cfg(feature = "controller")]
    pub fn start_controllers(
        &mut self,
        crew: &crate::controller::Crew,
        upstream: &Arc<crate::api::Upstream>,
    ) -> Vec<AbortOnDropHandle<()>> {
        let warming = (!self.controllers.is_empty()).then(|| tokio::spawn(upstream.clone().keep_warm()));
        let controllers = self.controllers.drain(..).map(|runner| tokio::spawn((runner.start)(crew.clone())));
        controllers.chain(warming).map(AbortOnDropHandle::new).collect()
    }
}
