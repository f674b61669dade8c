//! Starting candidate processes on a cluster, and following what they do.

mod contender;
mod group;
mod process;
mod site;
mod timeline;

pub use contender::{Contender, Kind, Launch, Timings};
pub use group::{Group, Handover, MemberId, Setup, Trigger};
pub use process::Event;
pub use site::{Site, in_time};

/// Candidates share this machine's wall clock with the harness and with the timestamps that they put in a Lease.
pub type Moment = jiff::Timestamp;

/// Negative if `to` came first.
pub fn millis_between(from: Moment, to: Moment) -> f64 {
    to.duration_since(from).as_millis_f64()
}
