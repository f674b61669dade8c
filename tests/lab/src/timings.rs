//! Lease timings for tests.

use std::time::Duration;

/// A whole number of seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The three durations that an election runs on.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// The lease duration.
    pub lease: Duration,
    /// The renew deadline.
    pub deadline: Duration,
    /// The retry period.
    pub retry: Duration,
}

impl Timings {
    /// From whole seconds.
    pub const fn new(lease: u64, deadline: u64, retry: u64) -> Self {
        Self { lease: seconds(lease), deadline: seconds(deadline), retry: seconds(retry) }
    }
}
