//! Samples as figures, and figures against their targets.

use std::{fmt, time::Duration};

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: Duration,
    pub p99: Duration,
    pub longest: Duration,
}

impl Spread {
    /// Panics without samples.
    pub fn of(samples: impl IntoIterator<Item = Duration>) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_unstable();
        let rank = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        Self { median: rank(50), p99: rank(99), longest: rank(100) }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&[self.median, self.p99, self.longest].map(time).join(" / "))
    }
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

pub fn begin_targets() {
    println!("\n| Target | Limit | Measured |  |\n|---|---|---|---|");
}

pub fn target(what: &str, limit: &str, measured: &str, met: bool) {
    println!("| {what} | {limit} | {measured} | {} |", if met { "met" } else { "**missed**" });
}

pub fn ratio_at_most(what: &str, limit: f64, ratio: f64) {
    target(what, &format!("≤ {limit}×"), &format!("{ratio:.2}×"), ratio <= limit);
}
