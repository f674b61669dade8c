//! Making a probe's attempts on time, and adding them up to a verdict.

use std::{future::pending, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube_handover::internals::{self, Miss};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::{Probe, Tolerance};
use crate::duration;

/// Limits overlapping requests, so that they do not pile up at a program that listens before it serves.
const AT_ONCE_WHILE_STARTING: usize = 3;

/// What a probe's attempts add up to. Unless it passes, the text is the cause of the last miss.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeVerdict {
    /// Neither threshold has been reached yet.
    Open(String),
    Passes,
    Fails(String),
}

pub struct Prober {
    pub probe: Probe,
    verdict: ProbeVerdict,
    has_passed: bool,
    successes: u32,
    failures: u32,
    was_inconclusive: bool,
    /// When the delay ends.
    began: Instant,
    last_sent: Option<Instant>,
    /// From then on, the next attempt is a regular one.
    due: Instant,
    /// The attempts under way, each with whether it is a regular one.
    attempts: FuturesUnordered<BoxFuture<'static, (bool, Result<(), Miss>)>>,
    /// Resolves when a [`Tolerance::Silence`] is used up.
    silence: BoxFuture<'static, ()>,
    last_cause: Option<String>,
}

impl Prober {
    /// `started` is when COMMAND was started.
    pub fn new(probe: &Probe, started: Instant) -> Self {
        let began = Instant::now().max(started + probe.delay);
        Self {
            probe: probe.clone(),
            verdict: ProbeVerdict::Open("no attempt has ended".into()),
            has_passed: false,
            successes: 0,
            failures: 0,
            was_inconclusive: false,
            began,
            last_sent: None,
            // The kubelet's first attempt can be this late, and a program may depend on that.
            due: began + probe.period,
            attempts: FuturesUnordered::new(),
            silence: pending().boxed(),
            last_cause: None,
        }
    }

    pub fn verdict(&self) -> &ProbeVerdict {
        &self.verdict
    }

    /// The verdict after the next attempt. Cancel-safe.
    pub async fn next(&mut self) -> &ProbeVerdict {
        loop {
            let (turn, has_room) = (self.next_turn(), self.attempts.len() < self.most_at_once());
            tokio::select! {
                biased;
                Some((is_regular, result)) = self.attempts.next() => break self.count(is_regular, result),
                () = &mut self.silence => {
                    self.silence = pending().boxed();
                    break self.fail();
                }
                // A timer would round a turn that has come up to the next millisecond.
                () = async { if turn > Instant::now() { sleep_until(turn).await } }, if has_room => self.send(),
            }
        }
        &self.verdict
    }

    fn most_at_once(&self) -> usize {
        match self.probe.tolerance {
            Tolerance::Failures(_) => 1,
            Tolerance::Silence(_) if self.has_passed => usize::MAX,
            Tolerance::Silence(_) => AT_ONCE_WHILE_STARTING,
        }
    }

    fn next_turn(&self) -> Instant {
        let (shortest, longest) = self.probe.haste;
        match self.last_sent {
            None => self.began,
            Some(_) if self.has_passed || self.successes > 0 => self.due,
            Some(last) => self.due.min(last + ((last - self.began) / 10).max(shortest).min(longest)),
        }
    }

    fn send(&mut self) {
        let (now, handler, timeout) = (Instant::now(), self.probe.handler.clone(), self.probe.timeout);
        let is_regular = now >= self.due;
        if is_regular {
            self.due = now + self.probe.period;
        }
        self.last_sent = Some(now);
        self.attempts.push(async move { (is_regular, handler.attempt(timeout).await) }.boxed());
    }

    fn count(&mut self, is_regular: bool, result: Result<(), Miss>) {
        let is_inconclusive = matches!(result, Err(Miss::Inconclusive(_)));
        let is_news = std::mem::replace(&mut self.was_inconclusive, is_inconclusive) != is_inconclusive;
        let Err(miss) = result else { return self.count_success(is_regular) };
        let (target, cause) = (&self.probe.target, miss.to_string());
        if let ProbeVerdict::Open(last) | ProbeVerdict::Fails(last) = &mut self.verdict {
            last.clone_from(&cause);
        }
        let shown = internals::printable(&cause);
        self.last_cause = Some(cause);
        if is_inconclusive && is_news {
            warn!(reason = "probe_inconclusive", "{target} neither passes nor fails ({shown})");
        }
        if is_inconclusive || !is_regular {
            return;
        }
        (self.successes, self.failures) = (0, self.failures.saturating_add(1));
        if matches!(self.probe.tolerance, Tolerance::Failures(most) if self.failures >= most) {
            self.fail();
        } else if self.failures == 1 && self.verdict == ProbeVerdict::Passes {
            warn!(reason = "probe_failed", "{target} has failed once ({shown})");
        }
    }

    fn count_success(&mut self, is_regular: bool) {
        if !is_regular {
            // Successes in a row have to be a period apart.
            self.due = Instant::now() + self.probe.period;
        }
        (self.successes, self.failures, self.last_cause) = (self.successes.saturating_add(1), 0, None);
        if self.successes >= self.probe.successes {
            (self.verdict, self.has_passed) = (ProbeVerdict::Passes, true);
        } else if let ProbeVerdict::Open(last) | ProbeVerdict::Fails(last) = &mut self.verdict {
            *last = format!("{} of {} successes in a row", self.successes, self.probe.successes);
        }
        if let Tolerance::Silence(limit) = self.probe.tolerance {
            self.silence = awake_for(limit).boxed();
        }
    }

    fn fail(&mut self) {
        self.verdict =
            ProbeVerdict::Fails(self.last_cause.clone().unwrap_or_else(|| "the requests hang".into()));
    }

    /// For the log, once the verdict is that it fails.
    pub fn failure(&self, cause: &str) -> String {
        let (target, cause) = (&self.probe.target, internals::printable(cause));
        match self.probe.tolerance {
            Tolerance::Failures(1) => format!("{target} has failed ({cause})"),
            Tolerance::Failures(most) => format!("{target} has failed {most} times in a row ({cause})"),
            Tolerance::Silence(limit) => {
                format!("{target} has not answered for {} ({cause})", duration::show(limit))
            }
        }
    }
}

/// Sleeps in steps, so that a freeze of this process, in which nothing was asked, is not held against COMMAND.
pub async fn awake_for(time: Duration) {
    const STEPS: u32 = 10;
    for _ in 0..STEPS {
        sleep(time / STEPS).await;
    }
}
