//! One condition of readiness.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint;
use crate::{
    BoxError, ConfigError,
    error::{Invalid, panic_message, with_causes},
    names::check_text,
};

const LONGEST_CAUSE: usize = 500;

/// A condition of readiness, for [`Election::check`](crate::Election::check).
///
/// Each check runs by itself in the background while the election runs, and `/readyz` shows its last result.
/// One failure makes it fail. That never ends a term.
///
/// ```
/// use std::time::Duration;
/// use kube_handover::Check;
///
/// let webhook = Check::tls("webhook", "127.0.0.1:8443").streak(2);
/// let volume = Check::new("volume", || async { Ok(tokio::fs::metadata("/data").await.map(drop)?) })
///     .timeout(Duration::from_secs(3))
///     .reason("the data volume is not mounted")
///     .gates_election(true);
/// ```
#[must_use]
pub struct Check {
    pub(super) name: Arc<str>,
    pub(super) period: Duration,
    pub(super) streak: u32,
    pub(super) gates: Gates,
    timeout: Duration,
    reason: Option<String>,
    place: CheckRuntime,
    test: Result<Test, Invalid>,
}

/// What waits for a check to pass. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gates {
    Nothing,
    Readiness,
    Election,
}

type Test = Arc<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

#[derive(Clone, Copy)]
enum CheckRuntime {
    /// The application's code runs on the application's runtime.
    Application,
    /// Ours shares nothing with the work.
    Monitor,
}

impl Check {
    /// A check that passes when `test` returns `Ok`. It runs on the runtime that runs the election.
    pub fn new<F, Fut>(name: impl Into<String>, test: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self { place: CheckRuntime::Application, ..Self::ready_made(name, Ok(()), move |()| test()) }
    }

    /// Passes while `address`, a `host:port`, accepts connections.
    pub fn tcp(name: impl Into<String>, address: impl fmt::Display) -> Self {
        Self::ready_made(name, endpoint::address(address.to_string()), endpoint::accepts)
    }

    /// Passes while `address`, a `host:port`, completes a TLS handshake and then answers or hangs up.
    ///
    /// The certificate is not verified. It uses kube's TLS provider.
    pub fn tls(name: impl Into<String>, address: impl fmt::Display) -> Self {
        Self::ready_made(name, endpoint::address(address.to_string()), endpoint::shakes_hands)
    }

    /// Passes while a GET of `url` gives a status from 200 to 399, and its body or the first 10 KiB of that.
    ///
    /// As in the kubelet's probes, the user agent is `kube-probe`, a certificate is not verified, and redirects are
    /// followed on the same host. One to another host passes, and the tenth in a row fails.
    pub fn http(name: impl Into<String>, url: impl fmt::Display) -> Self {
        let get = endpoint::Get::new(url.to_string(), http::HeaderMap::new());
        Self::ready_made(name, get, |get| async move { Ok(get.attempt(Duration::MAX).await?) })
    }

    pub(crate) fn ready_made<Target, Fut>(
        name: impl Into<String>,
        target: Result<Target, Invalid>,
        test: impl Fn(Target) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Target: Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self {
            name: name.into().into(),
            period: Duration::from_secs(1),
            streak: 1,
            gates: Gates::Readiness,
            timeout: Duration::from_secs(1),
            reason: None,
            place: CheckRuntime::Monitor,
            test: target.map(|target| Arc::new(move || test(target.clone()).boxed()) as Test),
        }
    }

    /// How long one attempt may take: 1 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The time from the start of one attempt to the start of the next: 1 s by default.
    pub fn period(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// How many attempts in a row have to succeed before it passes: 1 by default.
    pub fn streak(self, successes: u32) -> Self {
        Self { streak: successes, ..self }
    }

    /// What a failure means. It comes before the cause, in `/readyz` and in the log.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Whether the candidate stays out of the election while this fails. By default only a cache does that.
    ///
    /// Leave it off for anything that a leader has to mend, such as a webhook whose certificate it renews.
    pub fn gates_election(self, gates: bool) -> Self {
        Self { gates: if gates { Gates::Election } else { Gates::Readiness }, ..self }
    }

    #[cfg(feature = "controller")]
    pub(crate) fn gates(self, gates: Gates) -> Self {
        Self { gates, ..self }
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        check_text("check name", &self.name)?;
        let of_check = |setting| format!("{setting} of the check {:?}", self.name);
        Err(ConfigError(match &self.test {
            Err(invalid) => invalid.clone(),
            Ok(_) if self.timeout.is_zero() => Invalid::NoTime(of_check("timeout")),
            Ok(_) if self.period.is_zero() => Invalid::NoTime(of_check("period")),
            Ok(_) if self.streak == 0 => Invalid::Zero(of_check("streak")),
            Ok(_) => return Ok(()),
        }))
    }

    /// One attempt. The error is one line that is safe to print.
    pub(crate) async fn attempt(&self, application: &Handle) -> Result<(), String> {
        let test = self.test.clone().map_err(|invalid| invalid.to_string())?;
        let attempt = async move { test().await };
        let task = AbortOnDropHandle::new(match self.place {
            CheckRuntime::Application => application.spawn(attempt),
            CheckRuntime::Monitor => tokio::spawn(attempt),
        });
        let cause = match tokio::time::timeout(self.timeout, task).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(error))) => with_causes(error.as_ref()),
            Ok(Err(error)) => match error.try_into_panic() {
                Ok(payload) => format!("panicked: {}", panic_message(payload.as_ref())),
                Err(error) => error.to_string(),
            },
            Err(_) => format!("timed out after {:?}", self.timeout),
        };
        let cause = &cause[..cause.floor_char_boundary(LONGEST_CAUSE)];
        Err(printable(
            &self.reason.as_ref().map_or_else(|| cause.to_owned(), |reason| format!("{reason}: {cause}")),
        ))
    }
}

/// One line without control characters.
pub fn printable(text: &str) -> String {
    // Quotes are harmless here, and common in messages.
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

impl fmt::Debug for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut check = formatter.debug_struct("Check");
        check.field("name", &self.name).field("gates", &self.gates).finish_non_exhaustive()
    }
}
