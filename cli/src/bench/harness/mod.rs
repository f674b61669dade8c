//! Starting candidate processes on a cluster, and following what they do.

mod contender;
mod counter;
mod footprint;
mod group;
mod process;
mod relay;
mod site;
mod timeline;

pub use contender::{Contender, Timings};
pub use counter::{Counter, Request};
pub use footprint::Footprint;
pub use group::{Group, Handover, MemberId, Route, Setup, Trigger};
pub use relay::delayed_relay;
pub use site::{Site, in_time};

/// Candidates share this machine's wall clock with the harness and with the timestamps that they put in a Lease.
pub type Moment = jiff::Timestamp;

/// Negative if `to` came first.
pub fn millis_between(from: Moment, to: Moment) -> f64 {
    to.duration_since(from).as_millis_f64()
}
