//! A check of a program as the kubelet makes it: what is asked, how often, and when that amounts to a verdict.

mod manifest;
mod prober;

use std::{sync::Arc, time::Duration};

use kube_handover::{
    ConfigError,
    internals::{self, Get, Miss},
};
use tokio::{net::TcpStream, time::timeout};

pub use self::prober::{ProbeVerdict, Prober, awake_for};
use crate::process::{self, CommandLine};

/// An inconclusive attempt is repeated at once, up to this many in all.
const TRIES: usize = 3;

#[derive(Clone)]
pub struct Probe {
    handler: Arc<Handler>,
    /// The URL, address or program that the probe asks, for the log.
    pub target: String,
    /// The time from COMMAND's start to the first attempt.
    pub delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    /// How many successes in a row make the probe pass.
    pub successes: u32,
    pub tolerance: Tolerance,
    /// Until the first success there are attempts between the regular ones, since a handover waits for it. Their
    /// pause is a tenth of the time so far, within these bounds, and their failures do not count.
    pub haste: (Duration, Duration),
}

enum Handler {
    Http(Get),
    Tcp(String, u16),
    Exec(CommandLine),
}

/// What makes a probe fail.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// This many failures in a row. One attempt runs at a time.
    Failures(u32),
    /// This long without a success, once there has been one. Attempts overlap, so that those which hang cannot
    /// hide a recovery.
    Silence(Duration),
}

impl Probe {
    /// The short form of an `httpGet` that one failure fails.
    pub fn of_url(url: &str, period: Duration) -> Result<Self, ConfigError> {
        Ok(Self {
            handler: Arc::new(Handler::Http(internals::http_get(url.to_owned(), Default::default())?)),
            target: internals::without_secrets(url),
            delay: Duration::ZERO,
            period,
            timeout: Duration::from_secs(1),
            successes: 1,
            tolerance: Tolerance::Failures(1),
            haste: (period, period),
        })
    }

    /// How long that many regular attempts can take, with the delay before them.
    pub fn time_for(&self, attempts: u32) -> Duration {
        let turns = self.period.max(self.timeout).saturating_mul(attempts);
        turns.saturating_add(self.delay + self.period + self.timeout)
    }
}

impl Handler {
    async fn attempt(&self, limit: Duration) -> Result<(), Miss> {
        for _ in 1..TRIES {
            match self.try_once(limit).await {
                Err(Miss::Inconclusive(_)) => {}
                result => return result,
            }
        }
        self.try_once(limit).await
    }

    async fn try_once(&self, limit: Duration) -> Result<(), Miss> {
        let result = match self {
            Self::Http(get) => Ok(get.attempt(limit).await),
            Self::Tcp(host, port) => timeout(limit, TcpStream::connect((host.as_str(), *port)))
                .await
                .map(|connected| connected.map(drop).map_err(|error| Miss::Failed(error.to_string()))),
            Self::Exec(command) => timeout(limit, process::probe::attempt(command)).await,
        };
        result.unwrap_or_else(|_| Err(Miss::timed_out(limit)))
    }
}
