//! Whether COMMAND serves: a term is starting until it does, and stalled once it has not for too long.

use std::{future::ready, pin::pin, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, stream};
use kube_handover::{Check, Reason, Term, internals};
use tokio::time::{Instant, sleep};
use tracing::info;

use crate::duration;

/// The end of a start is looked for this often, in a tenth of the time that it has taken so far.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(40);
/// How often a program that serves is asked, unless the health timeout is short.
const PERIOD: Duration = Duration::from_secs(1);
/// So that requests do not pile up at a program that listens before it serves.
const AT_ONCE_WHILE_STARTING: usize = 3;
/// Requests that hang must not keep a later one from showing that the program has recovered. Each has a timeout.
const AT_ONCE_LATER: usize = usize::MAX;

#[derive(clap::Args)]
#[group(id = "health")]
pub struct Flags {
    /// A term is starting until this answers, and is stopped as stalled when it no longer does
    #[arg(long, value_name = "URL")]
    health_url: Option<String>,
    /// How long --promote and the first answer of --health-url may take, from winning
    #[arg(long, value_name = "D", default_value = "2m", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(requires = "starts")]
    start_timeout: Duration,
    /// How long --health-url may go without an answer after that
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(requires = "health_url")]
    health_timeout: Duration,
}

impl Flags {
    pub fn has_url(&self) -> bool {
        self.health_url.is_some()
    }

    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.start_timeout.is_zero(), "the start timeout must be above 0s");
        ensure!(!self.health_timeout.is_zero(), "the health timeout must be above 0s");
        Ok(self.check().iter().try_for_each(internals::validate_check)?)
    }

    fn check(&self) -> Option<Check> {
        Some(Check::http("health-url", self.health_url.as_ref()?).timeout(self.health_timeout))
    }

    /// Resolves when the time to start is over, with its length in words.
    pub async fn start_limit(&self) -> String {
        awake_for(self.start_timeout).await;
        duration::show(self.start_timeout)
    }

    /// Ends the term's start once the URL answers. Returns only after it has ended the term as stalled.
    pub async fn watch(&self, term: &Term, start_limit: impl Future<Output = String>) {
        let (Some(check), Some(url)) = (self.check(), &self.health_url) else {
            return std::future::pending().await;
        };
        let (url, began) = (internals::without_secrets(url), Instant::now());
        let soon = || (began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if let Err((limit, cause)) = answer(&check, soon, AT_ONCE_WHILE_STARTING, start_limit).await {
            let why = format!("{url} has not answered within the start timeout of {limit} ({cause})");
            return internals::give_up(term, Reason::WorkStalled, &why);
        }
        internals::report_healthy(term);
        info!(reason = "command_healthy", "{url} answers after {}", duration::show(began.elapsed()));

        let period = PERIOD.min(self.health_timeout / 4);
        let cause = loop {
            sleep(period).await;
            let limit = awake_for(self.health_timeout - period);
            if let Err(((), cause)) = answer(&check, || period, AT_ONCE_LATER, limit).await {
                break cause;
            }
        };
        let why = format!("{url} has not answered for {} ({cause})", duration::show(self.health_timeout));
        internals::give_up(term, Reason::WorkStalled, &why);
    }
}

/// Asks until `check` passes. If `limit` comes first, the error has the last cause.
async fn answer<T>(
    check: &Check,
    pause: impl Fn() -> Duration,
    at_once: usize,
    limit: impl Future<Output = T>,
) -> Result<(), (T, String)> {
    let turns = stream::once(ready(())).chain(stream::repeat(()).then(|()| sleep(pause())));
    let mut attempts = pin!(turns.map(|()| internals::attempt_check(check)).buffer_unordered(at_once));
    let (mut limit, mut cause) = (pin!(limit), "the requests hang".to_owned());
    loop {
        tokio::select! {
            biased;
            Some(attempt) = attempts.next() => match attempt {
                Ok(()) => return Ok(()),
                Err(error) => cause = error,
            },
            over = &mut limit => return Err((over, cause)),
        }
    }
}

/// Sleeps in steps, so that a freeze of this process, in which nothing was asked, is not held against COMMAND.
async fn awake_for(time: Duration) {
    const STEPS: u32 = 10;
    for _ in 0..STEPS {
        sleep(time / STEPS).await;
    }
}
