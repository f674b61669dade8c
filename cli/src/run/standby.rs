//! What a replica waits for before it is ready, and stands for election.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube_handover::{Check, ConfigError};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use super::probe::{Probe, ProbeVerdict, Prober, awake_for};

const READY_PERIOD: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Be neither ready nor a candidate until this answers: a sidecar, a dependency or, with --promote, COMMAND. Repeatable
    #[arg(long, value_name = "URL")]
    ready_url: Vec<String>,
    /// The same for a Kubernetes probe in JSON: httpGet, tcpSocket or exec, with its timings. Repeatable
    #[arg(long, value_name = "PROBE")]
    standby_probe: Vec<Probe>,
}

impl Flags {
    pub fn checks(&self, is_warm: bool, failing: &Failing) -> Result<Vec<Check>, ConfigError> {
        let hint =
            if is_warm { "" } else { " (COMMAND starts only on winning, so it cannot be what answers)" };
        let mut checks = Vec::new();
        for (url, number) in self.ready_url.iter().zip(1..) {
            checks.push(check(
                format!("ready-url-{number}"),
                Probe::of_url(url, READY_PERIOD)?,
                hint,
                failing,
            ));
        }
        for (probe, number) in self.standby_probe.iter().zip(1..) {
            let mut probe = probe.clone();
            probe.haste.0 = READY_PERIOD;
            checks.push(check(format!("standby-probe-{number}"), probe, hint, failing));
        }
        Ok(checks)
    }
}

/// The checks that fail now, each with its failure in words.
#[derive(Clone, Default)]
pub struct Failing(watch::Sender<BTreeMap<String, String>>);

impl Failing {
    /// Resolves, with one of the failures, once some check has been failing for all of `time`.
    pub async fn throughout(&self, time: Duration) -> String {
        let mut failing = self.0.subscribe();
        loop {
            _ = failing.wait_for(|checks| !checks.is_empty()).await;
            tokio::select! {
                biased;
                _ = failing.wait_for(BTreeMap::is_empty) => continue,
                () = awake_for(time) => {}
            }
            if let Some(failure) = failing.borrow().values().next() {
                return failure.clone();
            }
        }
    }

    fn note(&self, name: &str, failure: Option<String>) {
        self.0.send_modify(|checks| match failure {
            Some(failure) => _ = checks.insert(name.to_owned(), failure),
            None => _ = checks.remove(name),
        });
    }
}

fn check(name: String, probe: Probe, hint: &str, failing: &Failing) -> Check {
    let prober = Arc::new(Mutex::new(Prober::new(&probe, Instant::now())));
    let (failing, key) = (failing.clone(), name.clone());
    let next_verdict = move || {
        let (prober, failing, key) = (prober.clone(), failing.clone(), key.clone());
        async move {
            let mut prober = prober.lock().await;
            let cause = match prober.next().await {
                ProbeVerdict::Passes => None,
                ProbeVerdict::Open(cause) | ProbeVerdict::Fails(cause) => Some(cause.clone()),
            };
            failing.note(&key, cause.as_ref().map(|cause| prober.failure(cause)));
            cause.map_or(Ok(()), |cause| Err(cause.into()))
        }
    };
    // The prober paces the attempts and times them out, so the check must do neither.
    let check = Check::new(name, next_verdict).period(Duration::from_nanos(1)).timeout(Duration::MAX);
    check.gates_election(true).reason(format!("{} does not answer{hint}", probe.target))
}
