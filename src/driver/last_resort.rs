//! Ending the process, so that work that will not stop does not outlive its Lease.

use std::{sync::mpsc, time::Duration};

use crate::journal::{Entry, Journal};

pub(crate) enum LastResort {
    /// Abort the process, after this callback.
    Abort(Box<dyn FnOnce() + Send>),
    /// The work is in other processes, and forcing it kills them. Ending this one would add nothing.
    Wait,
}

impl Default for LastResort {
    fn default() -> Self {
        Self::Abort(Box::new(|| {}))
    }
}

impl LastResort {
    /// The callback and the log get `time`, on another thread, since either can block.
    pub fn take(&mut self, journal: &Journal, time: Duration) {
        let Self::Abort(callback) = std::mem::replace(self, Self::Wait) else { return };
        journal.record(Entry::LastResort);
        let (done, ended) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            let _done = done;
            callback();
            let _ = Journal::written().blocking_recv();
        });
        let _ = ended.recv_timeout(time);
        // `exit` would run handlers and flush streams, which can block on the very work that is stuck.
        std::process::abort();
    }
}
