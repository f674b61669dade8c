//! The durations that an election runs on, and the rules that make them safe.

use std::time::Duration;

/// client-go compares records at one-second resolution, so its timer can start this much early.
const NEIGHBOUR_MARGIN: Duration = Duration::from_secs(1);
/// Cancelling needs a moment before the forced stop, however tight the settings are.
const SHORTEST_STOP_WINDOW: Duration = Duration::from_millis(250);
/// Reads and writes that all hang then stay under five requests a second together.
const SHORTEST_PATIENCE: Duration = Duration::from_millis(450);
const SHORTEST_RETRY_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_LEASE: Duration = Duration::from_secs(i32::MAX as u64);

/// The default release timeout. It is short enough for the process to be gone within five seconds of its work.
pub const TIME_TO_RELEASE: Duration = Duration::from_millis(4500);

/// How long after the end of the work a release is tried, if it has waited in our own queue for `queued`.
///
/// Once the Lease has expired a release gains nothing. That cuts only the time beyond [`TIME_TO_RELEASE`].
pub(crate) fn time_to_release(timeout: Duration, queued: Duration, lease_duration: Duration) -> Duration {
    queued.saturating_add(timeout).min(lease_duration).max(timeout.min(TIME_TO_RELEASE))
}

/// Timings as the user gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timings {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub drain_timeout: Duration,
    /// The part of the drain timeout that is kept for hooks.
    pub hook_budgets: Duration,
    /// How long a release is tried. Beyond [`TIME_TO_RELEASE`], a second signal or a whole lease duration ends it.
    pub release_timeout: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            drain_timeout: Duration::from_secs(20),
            hook_budgets: Duration::ZERO,
            release_timeout: TIME_TO_RELEASE,
        }
    }
}

/// The rule that a set of timings breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimingsError {
    #[error("the lease duration ({0:?}) must be at least 1s above the renew deadline ({1:?})")]
    LeaseTooShort(Duration, Duration),
    #[error("the lease duration ({0:?}) must be at most {LONGEST_LEASE:?}, the most that a Lease can store")]
    LeaseTooLong(Duration),
    #[error("the renew deadline ({0:?}) must be more than 1.2 times the retry period ({1:?})")]
    DeadlineTooShort(Duration, Duration),
    #[error("the retry period ({0:?}) must be at least {SHORTEST_RETRY_PERIOD:?}")]
    RetryTooShort(Duration),
    #[error("the drain timeout must be above 0s")]
    NoDrainTime,
    #[error("the hooks' budgets ({0:?} in all) must leave the work a part of the drain timeout ({1:?})")]
    HooksTooLong(Duration, Duration),
    #[error("the release timeout must be above 0s")]
    NoReleaseTime,
}

impl Timings {
    pub fn validate(&self) -> Result<(), TimingsError> {
        let Self {
            lease_duration,
            renew_deadline,
            retry_period,
            drain_timeout,
            hook_budgets,
            release_timeout,
        } = *self;
        if lease_duration > LONGEST_LEASE {
            Err(TimingsError::LeaseTooLong(lease_duration))
        } else if lease_duration < renew_deadline.saturating_add(NEIGHBOUR_MARGIN) {
            Err(TimingsError::LeaseTooShort(lease_duration, renew_deadline))
        } else if retry_period < SHORTEST_RETRY_PERIOD {
            Err(TimingsError::RetryTooShort(retry_period))
        } else if renew_deadline <= retry_period.saturating_add(retry_period / 5) {
            Err(TimingsError::DeadlineTooShort(renew_deadline, retry_period))
        } else if drain_timeout.is_zero() {
            Err(TimingsError::NoDrainTime)
        } else if hook_budgets >= drain_timeout {
            Err(TimingsError::HooksTooLong(hook_budgets, drain_timeout))
        } else if release_timeout.is_zero() {
            Err(TimingsError::NoReleaseTime)
        } else {
            Ok(())
        }
    }

    /// The lease duration as it is stored: in whole seconds, rounded up.
    pub fn lease_seconds(&self) -> i32 {
        self.lease_duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
    }

    /// From the sending of the last applied write until the work has to be gone.
    pub fn forced_stop(&self) -> Duration {
        (self.renew_deadline + self.lease_duration.saturating_sub(NEIGHBOUR_MARGIN)) / 2
    }

    /// From the sending of the last applied write until the term ends. It is the renew deadline,
    /// unless that leaves no time to cancel the work before its forced stop.
    pub fn validity(&self) -> Duration {
        let window = SHORTEST_STOP_WINDOW.min(self.renew_deadline.saturating_sub(self.retry_period) / 3);
        self.renew_deadline.min(self.forced_stop().saturating_sub(window))
    }

    /// From the end of a term that was not renewed until its work has to be gone.
    pub fn stop_window(&self) -> Duration {
        self.forced_stop() - self.validity()
    }

    /// How long a free Lease has to be left for every other standby to find it. One of client-go's polls every
    /// 2.2 retry periods at worst.
    pub(crate) fn turn_of_all_others(&self) -> Duration {
        (self.retry_period * 5 / 2).max(Duration::from_secs(1))
    }

    /// How much more than a lease duration the fastest clock that is allowed shows, when the slowest shows one.
    pub(crate) fn greatest_drift(&self) -> Duration {
        let forced_stop = self.forced_stop();
        (self.lease_duration - forced_stop).mul_f64(self.lease_duration.div_duration_f64(forced_stop))
    }

    /// How long a request goes unanswered before another is sent beside it.
    pub fn patience(&self) -> Duration {
        (self.validity().saturating_sub(self.retry_period) / 3)
            .clamp(SHORTEST_PATIENCE, Duration::from_secs(1))
    }
}
