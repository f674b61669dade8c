//! One Lease, a judge, and candidates in this process that each have a fault proxy and a log.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Instant,
};

use kube_handover::{Election, Error, Leadership, Reason, Term, WorkResult};
use serde_json::Value;
use tokio::sync::RwLockWriteGuard;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::instrument::WithSubscriber;

use crate::{Judge, Namespace, Proxy, Requests, Shift, Timings, eventually, in_time, seconds};

pub const LEASE: &str = "worker";

pub const DEFAULT: Timings = Timings::new(15, 10, 2);
/// For tests that wait for an expiry. A renewal has five seconds to succeed, and lost work has two to stop
/// before the process is ended.
pub const SHORT: Timings = Timings::new(11, 6, 1);
/// No test is patient enough to see this expire, so a change of leader proves a release.
pub const LONG: Timings = Timings::new(180, 120, 1);

pub fn timed(election: Election, timings: Timings) -> Election {
    election.lease_duration(timings.lease).renew_deadline(timings.deadline).retry_period(timings.retry)
}

pub struct Scene {
    pub namespace: Namespace,
    pub judge: Judge,
    timings: Timings,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Scene {
    pub async fn new(timings: Timings) -> Self {
        Self { namespace: Namespace::new().await, judge: Judge::new(), timings, _alone: None }
    }

    /// For a test that loads the API server so much that no other may run beside it. It belongs in the extended target.
    pub async fn alone(timings: Timings) -> Self {
        let alone = crate::alone().await;
        Self { _alone: Some(alone), ..Self::new(timings).await }
    }

    pub fn candidate(&self, name: &'static str) -> Plan<'_> {
        let (proxy, shutdown) = (Proxy::start_plain(self.namespace.admin()), CancellationToken::new());
        let election = timed(Election::new(proxy.access().config(), LEASE), self.timings).identity(name);
        // A test that keeps a `Term` is to fail before the last resort ends every test.
        let election = election.drain_timeout(seconds(600));
        // An abort takes the captured output of every test with it.
        let last_words = format!("{:?} ends the process\n", std::thread::current().name());
        let election =
            election.on_last_resort(move || drop(io::Write::write(&mut io::stderr(), last_words.as_bytes())));
        Plan {
            scene: self,
            name,
            proxy,
            election: election.shutdown_on(shutdown.clone().cancelled_owned()),
            shutdown,
        }
    }

    pub async fn holder(&self) -> Option<String> {
        self.namespace.holder(LEASE).await
    }

    /// Who has worked, in order. Checks that nobody overlapped and that tokens grew.
    #[track_caller]
    pub fn workers(&self) -> Vec<String> {
        self.judge.assert_safe();
        self.judge.starts().into_iter().map(|start| start.name).collect()
    }
}

/// Work that holds the judge's lock until it is asked to stop.
pub async fn work(judge: Judge, term: Term) {
    let _shift = enter(&judge, &term);
    term.stopping().await;
}

pub fn enter(judge: &Judge, term: &Term) -> Shift {
    judge.enter(term.identity().split('_').next().unwrap(), term.token().get())
}

/// A candidate that has not been started.
pub struct Plan<'a> {
    scene: &'a Scene,
    name: &'static str,
    shutdown: CancellationToken,
    pub proxy: Proxy,
    pub election: Election,
}

pub struct Candidate {
    name: &'static str,
    task: AbortOnDropHandle<Result<(), Error>>,
    pub shutdown: CancellationToken,
    pub leadership: Leadership,
    pub proxy: Proxy,
    pub log: Log,
}

impl Plan<'_> {
    pub fn with(self, set: impl FnOnce(Election) -> Election) -> Self {
        Self { election: set(self.election), ..self }
    }

    pub fn instead(self, election: Election) -> Self {
        Self { election: election.shutdown_on(self.shutdown.clone().cancelled_owned()), ..self }
    }

    pub fn run<Fut>(self, mut work: impl FnMut(Judge, Term) -> Fut + Send + 'static) -> Candidate
    where
        Fut: Future<Output: WorkResult + Send> + Send + 'static,
    {
        let judge = self.scene.judge.clone();
        self.spawn(|election| election.run(move |term| work(judge.clone(), term)))
    }

    pub fn spawn<Fut>(self, run: impl FnOnce(Election) -> Fut) -> Candidate
    where
        Fut: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (leadership, log) = (self.election.leadership(), Log::default());
        let writer = log.clone();
        let subscriber =
            tracing_subscriber::fmt().json().flatten_event(true).with_writer(move || writer.clone());
        let task =
            AbortOnDropHandle::new(tokio::spawn(run(self.election).with_subscriber(subscriber.finish())));
        Candidate { name: self.name, task, shutdown: self.shutdown, leadership, proxy: self.proxy, log }
    }

    /// Starts it with the usual [`work`], and waits until that runs.
    pub async fn lead(self) -> Candidate {
        let (judge, earlier) = (&self.scene.judge, self.scene.judge.starts().len());
        let candidate = self.run(work);
        assert_eq!(judge.started(earlier + 1).await.name, candidate.name);
        candidate
    }

    /// Starts it with the usual [`work`], and waits until it watches a Lease that another holds.
    pub async fn stand_by(self) -> Candidate {
        let candidate = self.run(work);
        candidate.reaches(Reason::HeldByOther).await;
        candidate.proxy.succeeded(Requests::watches()).await;
        candidate
    }
}

impl Candidate {
    pub async fn reaches(&self, reason: Reason) {
        let what = format!("{} is in the state {reason}", self.name);
        eventually(&what, async || (self.leadership.status().reason() == reason).then_some(())).await;
    }

    /// Waits for a renewal that is sent from now on to succeed.
    pub async fn renews(&self) {
        self.proxy.succeeded(Requests::claims(self.name).since(Instant::now())).await;
    }

    pub fn has_returned(&self) -> bool {
        self.task.is_finished()
    }

    /// Drops the future that runs the election.
    pub fn abandon(&self) {
        self.task.abort();
    }

    pub async fn returned(&mut self) -> Result<(), Error> {
        in_time("the election returns", &mut self.task).await.unwrap()
    }

    pub async fn stop(&mut self) -> Result<(), Error> {
        self.shutdown.cancel();
        self.returned().await
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of {}", self.name);
            self.log.lines().iter().for_each(|line| eprintln!("{line}"));
        }
    }
}

/// A candidate's `tracing` events.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Value>>>);

impl Log {
    pub fn lines(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }

    /// Waits for the first line with this reason.
    pub async fn line(&self, reason: &str) -> Value {
        let what = format!("{reason} is logged");
        eventually(&what, async || self.lines().into_iter().find(|line| line["reason"] == reason)).await
    }
}

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push(serde_json::from_slice(line)?);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
