//! The candidate's side of `kube-handover bench --command`: settings from the environment, events on stdout.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Settings {
    pub namespace: String,
    pub lease: String,
    pub identity: String,
    pub lease_duration: Duration,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).map_err(|error| format!("{name}: {error}"));
        // Without it, kube would fall back to the user's own cluster.
        variable("KUBECONFIG")?;
        Ok(Self {
            namespace: variable("BENCH_NAMESPACE")?,
            lease: variable("BENCH_LEASE")?,
            identity: variable("BENCH_IDENTITY")?,
            lease_duration: Duration::from_secs(variable("BENCH_LEASE_DURATION")?.parse()?),
        })
    }
}

pub fn sigterm() -> Result<Signal> {
    Ok(signal(SignalKind::terminate())?)
}

/// Says that the candidate stands for election.
pub fn ready() {
    say("ready");
}

/// Stands in for leader work, and reports when it starts and stops.
#[derive(Default)]
pub struct Work {
    running: bool,
}

impl Work {
    pub fn set_running(&mut self, running: bool) {
        if std::mem::replace(&mut self.running, running) != running {
            say(if running { "started" } else { "stopped" });
        }
    }

    pub fn is_running(&self) -> bool {
        self.running
    }
}

fn say(event: &str) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    println!("{event} {}", now.as_nanos());
}
