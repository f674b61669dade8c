//! The end of a replica. A signal, its work or the end of one Lease can begin that, and all of its Leases follow.

use std::sync::{Mutex, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::{Error, Reason, error::with_causes, sync::lock};

#[derive(Default)]
pub(crate) struct Shutdown {
    /// No term will begin.
    pub begun: CancellationToken,
    /// A second signal has come.
    pub forced: CancellationToken,
    reason: OnceLock<Reason>,
    error: Mutex<Option<Error>>,
    bad_end: OnceLock<String>,
}

impl Shutdown {
    pub fn begin(&self, reason: Reason) {
        self.reason.get_or_init(|| reason);
        self.begun.cancel();
    }

    pub fn force(&self) {
        self.begin(Reason::Shutdown);
        self.forced.cancel();
    }

    /// Begins it for work that has failed. The election returns the first such error.
    pub fn fail(&self, error: Error) {
        lock(&self.error).get_or_insert(error);
        self.begin(Reason::WorkFailed);
    }

    pub async fn reason(&self) -> Reason {
        self.begun.cancelled().await;
        self.reason.get().copied().unwrap_or(Reason::Shutdown)
    }

    pub fn take_error(&self) -> Option<Error> {
        lock(&self.error).take()
    }

    /// Records that the election is over and has ended badly, for the liveness probe.
    pub fn ended_with(&self, error: &Error) {
        self.bad_end.get_or_init(|| format!("{}: {}", error.reason(), with_causes(error).escape_debug()));
    }

    pub fn bad_end(&self) -> Option<&str> {
        self.bad_end.get().map(String::as_str)
    }
}
