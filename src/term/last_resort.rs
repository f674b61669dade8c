//! Ending the process, so that work that will not stop does not outlive its Lease.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use super::{TermPhase, TermState};
use crate::{
    sync::lock,
    telemetry::{Entry, Telemetry},
};

/// What work gets to unwind when the driver has panicked, and then what the callback gets.
const TIME_FOR_ORPHANS: Duration = Duration::from_millis(500);

type Callback = Box<dyn FnOnce() + Send>;

/// What to call before the process is aborted. Without a callback it is not aborted.
pub(crate) struct LastResort(Mutex<Option<Callback>>);

impl LastResort {
    pub fn abort_after(callback: impl FnOnce() + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(callback))))
    }

    /// For work that is in other processes, which forcing it kills. Ending this one would add nothing.
    #[cfg(feature = "unstable-internals")]
    pub fn none() -> Self {
        Self(Mutex::new(None))
    }

    /// The callback and the log get `time`, on another thread, since either can block.
    pub fn take(&self, telemetry: &Telemetry, time: Duration) {
        let Some(callback) = lock(&self.0).take() else { return };
        telemetry.record(Entry::LastResort);
        let (done, ended) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            let _done = done;
            callback();
            let _ = Telemetry::written().blocking_recv();
        });
        let _ = ended.recv_timeout(time);
        // `exit` would run handlers and flush streams, which can block on the very work that is stuck.
        std::process::abort();
    }
}

impl TermState {
    /// For a term that no driver watches any more.
    pub fn abort_unless_drained(self: Arc<Self>) {
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(TIME_FOR_ORPHANS);
            if self.phase() < TermPhase::Drained {
                self.candidate.settings.last_resort.take(self.telemetry(), TIME_FOR_ORPHANS);
            }
        });
    }
}
