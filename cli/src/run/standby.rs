//! What a replica waits for before it is ready, and stands for election.

use std::{sync::Arc, time::Duration};

use kube_handover::{Check, ConfigError};
use tokio::{sync::Mutex, time::Instant};

use super::probe::{Probe, Prober, Verdict};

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
    pub fn checks(&self, is_warm: bool) -> Result<Vec<Check>, ConfigError> {
        let hint =
            if is_warm { "" } else { " (COMMAND starts only on winning, so it cannot be what answers)" };
        let mut checks = Vec::new();
        for (url, number) in self.ready_url.iter().zip(1..) {
            checks.push(check(format!("ready-url-{number}"), Probe::of_url(url, READY_PERIOD)?, hint));
        }
        for (probe, number) in self.standby_probe.iter().zip(1..) {
            let mut probe = probe.clone();
            probe.haste.0 = READY_PERIOD;
            checks.push(check(format!("standby-probe-{number}"), probe, hint));
        }
        Ok(checks)
    }
}

fn check(name: String, probe: Probe, hint: &str) -> Check {
    let prober = Arc::new(Mutex::new(Prober::new(&probe, Instant::now())));
    let next_verdict = move || {
        let prober = prober.clone();
        async move {
            match prober.lock().await.next().await {
                Verdict::Passes => Ok(()),
                Verdict::Open(cause) | Verdict::Fails(cause) => Err(cause.as_str().into()),
            }
        }
    };
    // The prober keeps the time.
    let check = Check::new(name, next_verdict).period(Duration::from_nanos(1)).timeout(Duration::MAX);
    check.gates_election(true).reason(format!("{} does not answer{hint}", probe.target))
}
