//! What a reconcile does, and the line that it leaves. Our replicas and `peers/cold-controller` both use it.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub const WORKERS: u16 = 32;
/// About what one write takes.
pub const QUICK: Duration = Duration::from_millis(5);
/// So long that the workers are the limit, and not the cores.
pub const HEAVY: Duration = Duration::from_millis(60);
pub const STANDING_BY: &str = "standing by";
pub const SLOW_ONE_BEGINS: &str = "object 0 begins";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Workload {
    Quick,
    OneSlow,
    SomeSlow,
    Heavy,
}

impl Workload {
    pub fn duration(self, object: usize) -> Duration {
        match self {
            Self::OneSlow if object == 0 => Duration::from_secs(5),
            Self::SomeSlow if object.is_multiple_of(100) => Duration::from_secs(2),
            Self::Heavy => HEAVY,
            _ => QUICK,
        }
    }

    pub async fn reconcile(self, name: &str, version: &str) {
        let object = name.parse().expect("an object's name is its number");
        let version = version.parse().expect("a version is a number");
        let mut report = Report(Reconcile { object, version, began: now(), ended: now(), finished: false });
        if object == 0 && self != Self::Quick {
            println!("{SLOW_ONE_BEGINS}");
        }
        tokio::time::sleep(self.duration(object)).await;
        report.0.finished = true;
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reconcile {
    pub object: usize,
    pub version: u64,
    pub began: Duration,
    pub ended: Duration,
    /// Or else it was cancelled.
    pub finished: bool,
}

struct Report(Reconcile);

impl Drop for Report {
    fn drop(&mut self) {
        self.0.ended = now();
        println!("{}", serde_json::to_string(&self.0).expect("plain data"));
    }
}

/// The wall clock, since the processes have to compare their readings.
pub fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
