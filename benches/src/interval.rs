//! How sure the ratio of two sets of samples is.

use std::fmt;

use kube_handover_cli::bench::{report::figures, statistics::percentile};

/// With fewer, not even their whole range holds the true median 95 times in 100.
const FEWEST_SAMPLES: usize = 6;
const RESAMPLES: usize = 2000;

pub type Statistic = fn(&[f64]) -> Option<f64>;

/// The ratio of a statistic, and its 95% interval by bootstrap.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub ratio: f64,
    pub ends: [f64; 2],
    /// Whether there were enough samples for the ends to mean anything.
    pub is_sound: bool,
}

impl Interval {
    pub fn of(statistic: Statistic, samples: &[f64], base: &[f64]) -> Option<Self> {
        let ratio = statistic(samples)? / statistic(base)?;
        // Seeded, so that the same samples give the same verdict.
        let mut random = fastrand::Rng::with_seed(0);
        let mut redraw =
            |from: &[f64]| statistic(&Vec::from_iter(from.iter().map(|_| from[random.usize(..from.len())])));
        let ratios = Vec::from_iter((0..RESAMPLES).filter_map(|_| Some(redraw(samples)? / redraw(base)?)));
        Some(Self {
            ratio,
            ends: [percentile(&ratios, 25)?, percentile(&ratios, 975)?],
            is_sound: samples.len().min(base.len()) >= FEWEST_SAMPLES,
        })
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.ends[0] <= other.ends[1] && other.ends[0] <= self.ends[1]
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [low, high] = self.ends.map(figures);
        write!(formatter, "{}× ({low}–{high})", figures(self.ratio))
    }
}
