//! One Lease, a judge, and processes of `run` that each have a fault proxy of their own.

use std::{
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use serde_json::Value;

use crate::{
    Access, Entry, Isolated, Judge, Logged, Namespace, Process, Proxy, Requests, Signal, Timings, Work,
    become_relay_if_asked, command, commands::executable, eventually, throughout,
};

pub const LEASE: &str = "worker";

pub const DEFAULT: Timings = Timings::new(15, 10, 2);
/// For tests that wait for an expiry. A renewal has five seconds to succeed, and a kill has two.
pub const SHORT: Timings = Timings::new(9, 6, 1);
/// No test is patient enough to see this expire, so a change of leader proves a release.
pub const LONG: Timings = Timings::new(180, 120, 3);

pub struct Stage {
    pub namespace: Namespace,
    pub judge: Judge,
    timings: Timings,
    proxy: fn(&Access) -> Proxy,
}

impl Stage {
    pub async fn new(timings: Timings) -> Self {
        become_relay_if_asked();
        Self::on(Namespace::new().await, timings)
    }

    pub fn on(namespace: Namespace, timings: Timings) -> Self {
        Self { namespace, judge: Judge::new(), timings, proxy: Proxy::start_plain }
    }

    pub fn over_tls(self) -> Self {
        Self { proxy: Proxy::start, ..self }
    }

    pub fn candidate(&self, name: &str) -> Plan<'_> {
        self.candidate_as(name, self.namespace.admin())
    }

    pub fn candidate_as(&self, name: &str, access: &Access) -> Plan<'_> {
        let (proxy, Timings { lease, deadline, retry }) = ((self.proxy)(access), self.timings);
        let mut run = command(executable());
        run.envs(proxy.access().environment()).args(["run", "--lease", LEASE, "--identity", name]);
        for (flag, value) in
            [("lease-duration", lease), ("renew-deadline", deadline), ("retry-period", retry)]
        {
            run.arg(format!("--{flag}={value:?}"));
        }
        Plan { stage: self, name: name.to_owned(), proxy, run, work: self.judge.work(name, Work::Prompt) }
    }

    /// A leader `a`, and a standby `b` that is next in line.
    pub async fn pair(&self) -> (Candidate, Candidate) {
        (self.candidate("a").lead().await, self.candidate("b").stand_by().await)
    }

    pub async fn lease(&self) -> Value {
        serde_json::to_value(self.namespace.lease(LEASE).await).unwrap()
    }

    pub async fn patch(&self, patch: Value) {
        self.namespace.patch_lease(LEASE, patch).await;
    }

    pub async fn holder(&self) -> Option<String> {
        self.namespace.holder(LEASE).await
    }

    /// Waits until the Lease names this candidate as the next in line.
    pub async fn next_in_line(&self, name: &str) {
        eventually(&format!("{name} is next in line"), async || {
            let lease = self.lease().await;
            let entry = lease["metadata"]["annotations"]["kube-handover/next"].as_str()?;
            entry.contains(&format!("\"{name}_")).then_some(())
        })
        .await;
    }

    /// Checks that no further work starts for this long.
    pub async fn nothing_starts_for(&self, period: Duration) {
        let starts = self.judge.starts().len();
        throughout(period, "no further work has started", async || self.judge.starts().len() == starts).await;
    }

    /// Patches a label ten times a second, for as long as it is polled.
    pub async fn churn_labels(&self) -> ! {
        let mut count = 0_u64;
        loop {
            count += 1;
            self.patch(serde_json::json!({ "metadata": { "labels": { "churn": count.to_string() } } })).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Who has worked, in order. Checks that nobody overlapped and that tokens grew.
    #[track_caller]
    pub fn workers(&self) -> Vec<String> {
        self.judge.assert_safe();
        self.judge.starts().into_iter().map(|start| start.name).collect()
    }
}

/// A candidate that has not been started.
pub struct Plan<'a> {
    stage: &'a Stage,
    name: String,
    run: Command,
    pub proxy: Proxy,
    pub work: Vec<String>,
}

pub struct Candidate {
    pub process: Process,
    pub proxy: Proxy,
    name: String,
    _network: Option<Isolated>,
}

impl Plan<'_> {
    pub fn work(self, work: Work) -> Self {
        Self { work: self.stage.judge.work(&self.name, work), ..self }
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.run.arg(flag);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.run.env(name, value);
        self
    }

    pub fn start(self) -> Candidate {
        self.start_with(Process::spawn)
    }

    pub fn start_with(mut self, spawn: impl FnOnce(&mut Command) -> Process) -> Candidate {
        let process = spawn(self.run.arg("--").args(&self.work));
        Candidate { process, proxy: self.proxy, name: self.name, _network: None }
    }

    /// Starts it in a network namespace of its own, under the same host name. That needs user namespaces.
    pub fn start_in_another_pod(self) -> Candidate {
        let (server, mut network) = (self.proxy.access().address(), None);
        let candidate = self.start_with(|run| {
            let (isolated, mut wrapped) = Isolated::wrap(run, server);
            network = Some(isolated);
            Process::spawn(&mut wrapped)
        });
        Candidate { _network: network, ..candidate }
    }

    /// Starts it, and waits until its work runs.
    pub async fn lead(self) -> Candidate {
        let (judge, earlier) = (&self.stage.judge, self.stage.judge.starts().len());
        let candidate = self.start();
        assert_eq!(judge.started(earlier + 1).await.name, candidate.name);
        candidate
    }

    /// Starts it, and waits until it watches and is next in line.
    pub async fn stand_by(self) -> Candidate {
        let stage = self.stage;
        let candidate = self.start();
        candidate.proxy.succeeded(Requests::watches()).await;
        stage.next_in_line(&candidate.name).await;
        candidate
    }
}

impl Candidate {
    /// Its writes that name itself as the holder.
    pub fn claims(&self) -> Requests {
        Requests::claims(&format!("{}_", self.name))
    }

    /// Waits for a renewal that is sent from now on to succeed.
    pub async fn renews(&self) {
        self.proxy.succeeded(self.claims().since(Instant::now())).await;
    }

    /// When it sent its last write that was applied.
    pub fn last_renewal(&self) -> SystemTime {
        let applied = self.claims().filter(Logged::was_applied);
        SystemTime::now() - self.proxy.log(applied).last().expect("a write that was applied").at.elapsed()
    }

    /// Waits for a log line with this reason, and returns it.
    pub async fn logs(&self, reason: &str) -> String {
        self.process.line(&logged(reason)).await.text
    }

    pub fn times_logged(&self, reason: &str) -> usize {
        self.process.count(&logged(reason))
    }

    /// Ends it without a chance to release.
    pub async fn crash(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.exited().await;
    }

    /// Asks it to stop, and checks that this goes well.
    pub async fn stop(&mut self) {
        let status = self.process.terminate().await;
        assert_eq!(status.code(), Some(143));
    }
}

/// A candidate with `--crash-takeover`.
pub fn opted_in<'a>(stage: &'a Stage, name: &str) -> Plan<'a> {
    stage.candidate(name).flag("--crash-takeover")
}

/// Checks that `claimant` leads only once the last sign of life is a lease duration old.
pub async fn waits_for_expiry(stage: &Stage, claimant: &Candidate, last_sign: impl FnOnce() -> SystemTime) {
    let start = stage.judge.started(2).await;
    assert_waited(SHORT.lease, last_sign(), start.at);
    assert_eq!(claimant.times_logged("crash_takeover") + claimant.times_logged("proof_unavailable"), 0);
    assert!(claimant.proxy.log(Requests::releases()).is_empty());
}

fn logged(reason: &str) -> String {
    format!("reason=\"{reason}\"")
}

/// Signals the work itself, which the caller knows to be alive.
pub fn signal_work(work: &Entry, signal: Signal) {
    let pid = rustix::process::Pid::from_raw(work.pid.cast_signed()).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

/// The time from one moment to another, or zero if that is earlier.
pub fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

#[track_caller]
pub fn assert_under(limit: Duration, earlier: SystemTime, later: SystemTime) {
    let took = between(earlier, later);
    assert!(took < limit, "it took {took:?}, and the limit is {limit:?}");
}

#[track_caller]
pub fn assert_waited(least: Duration, earlier: SystemTime, later: SystemTime) {
    let took = between(earlier, later);
    assert!(took >= least, "it waited only {took:?} of {least:?}");
}
