//! What the report says about a set of samples.

use serde::Serialize;

/// With fewer samples, the 99th percentile would only be the maximum under another name.
const SAMPLES_FOR_P99: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub median: f64,
    pub p99: Option<f64>,
    pub max: f64,
}

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        Some(Self { median: median(samples)?, p99: p99(samples), max: percentile(samples, 1000)? })
    }
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let sorted = sorted(samples);
    Some(f64::midpoint(*sorted.get(sorted.len() / 2)?, sorted[(sorted.len() - 1) / 2]))
}

pub fn p99(samples: &[f64]) -> Option<f64> {
    percentile(samples, 990).filter(|_| samples.len() >= SAMPLES_FOR_P99)
}

/// By nearest rank, so that it is always a value that was measured.
pub fn percentile(samples: &[f64], per_mille: usize) -> Option<f64> {
    sorted(samples).get((samples.len() * per_mille).div_ceil(1000).checked_sub(1)?).copied()
}

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_to(last: u32) -> Vec<f64> {
        (1..=last).rev().map(f64::from).collect()
    }

    #[test]
    fn summarises_unsorted_samples() {
        assert_eq!(Summary::of(&[]), None);
        assert_eq!(Summary::of(&[9.0, -1.0, 2.0]), Some(Summary { median: 2.0, p99: None, max: 9.0 }));
        assert_eq!(Summary::of(&one_to(200)), Some(Summary { median: 100.5, p99: Some(198.0), max: 200.0 }));
    }

    #[test]
    fn p99_needs_a_hundred_samples() {
        assert_eq!(Summary::of(&one_to(99)).unwrap().p99, None);
        assert_eq!(Summary::of(&one_to(100)).unwrap().p99, Some(99.0));
    }
}
