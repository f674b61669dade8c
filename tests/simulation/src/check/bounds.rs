//! By when a term's work has to be gone. The times are those of `docs/design/safety.md`, and none is the machine's.

use std::time::Duration;

use super::ledger::{Ledger, Process, TermLog};
use crate::scenario::{Release, ms, secs};

/// What the work of a process that wakes too late gets to unwind.
pub const AFTER_WAKING: Duration = ms(1200);
/// What the work gets once its process has been shown that the Lease is another's.
const AFTER_SEEING: Duration = secs(2);

/// From the renew deadline to the forced stop.
fn stop_window(process: &Process) -> Duration {
    let timings = process.node.timings;
    (timings.lease_duration - secs(1)).saturating_sub(timings.renew_deadline) / 2
}

/// The forced stop that follows from a write which was `sent` then.
pub fn forced_stop(process: &Process, sent: Duration) -> Duration {
    process.clock.after(sent, process.node.timings.renew_deadline + stop_window(process))
}

/// When the work of `term` is due to be gone, if the last write that counts for it was `sent` then.
pub fn due(ledger: &Ledger, term: &TermLog, sent: Duration) -> Duration {
    let process = &ledger.processes[term.pid];
    if !process.is_ours() {
        let early = term
            .stopped
            .zip(process.node.work.drain)
            .filter(|_| process.node.release == Release::BeforeWork && term.lost.is_none());
        return early.map_or(
            process.clock.after(term.confirmed, client_go_gives_up(process)),
            |((_, signalled), drain)| signalled + drain,
        );
    }
    let seen = term.saw_taken.map_or(Duration::MAX, |at| process.clock.after(at, AFTER_SEEING));
    forced_stop(process, sent).min(seen)
}

/// A pause, a round of renewals that fails, and an attempt to release that fails too.
fn client_go_gives_up(process: &Process) -> Duration {
    // Each of its timers rounds up to a nanosecond of true time.
    process.node.timings.retry_period + process.node.timings.renew_deadline * 2 + Duration::from_nanos(10)
}

/// `due`, or later if the process slept through the stop of `term`.
pub fn put_off_by_freezes(ledger: &Ledger, term: &TermLog, due: Duration) -> Duration {
    let process = &ledger.processes[term.pid];
    if process.freezes.is_empty() {
        return due;
    } else if !process.is_ours() {
        // Its timers start when it wakes.
        return after_freezes(process, term.confirmed, due, client_go_gives_up(process));
    }
    // It need not know of its last write, so its own forced stop can come before the true one.
    let own = process.clock.after(term.valid_until, stop_window(process));
    let taken = term.lost.map(|at| process.clock.after(at, stop_window(process).min(AFTER_SEEING)));
    after_freezes(process, taken.map_or(own, |taken| taken.min(own)).min(due), due, AFTER_WAKING)
}

/// Each freeze that begins by `due`, and lasts until `from`, leaves `grace` after its end.
pub fn after_freezes(process: &Process, from: Duration, due: Duration, grace: Duration) -> Duration {
    process.freezes.iter().fold(due, |due, freeze| match freeze.start <= due && freeze.end >= from {
        true => due.max(process.clock.after(freeze.end, grace)),
        false => due,
    })
}
