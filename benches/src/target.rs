//! A figure against its limit.

use serde::Serialize;

use crate::{interval::Interval, markdown};

#[derive(Serialize)]
pub struct Target {
    pub name: String,
    pub limit: String,
    pub measured: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Missed,
    CannotTell,
}

impl Target {
    pub fn new(
        name: impl Into<String>,
        limit: impl Into<String>,
        measured: impl ToString,
        met: bool,
    ) -> Self {
        let verdict = if met { Verdict::Met } else { Verdict::Missed };
        Self { name: name.into(), limit: limit.into(), measured: measured.to_string(), verdict }
    }

    pub fn count_at_most(name: impl Into<String>, limit: usize, count: usize) -> Self {
        Self::new(name, if limit == 0 { "0".into() } else { format!("≤ {limit}") }, count, count <= limit)
    }

    pub fn ratio_at_most(name: impl Into<String>, limit: f64, ratio: f64) -> Self {
        Self::new(name, format!("≤ {limit}×"), format!("{ratio:.2}×"), ratio <= limit)
    }

    pub fn interval_at_most(name: impl Into<String>, limit: f64, interval: Interval) -> Self {
        let [low, high] = interval.ends.map(|end| end <= limit);
        Self::new(name, format!("≤ {limit}×"), interval, high).sure_if(interval.is_sound && low == high)
    }

    pub fn interval_at_least(name: impl Into<String>, limit: f64, interval: Interval) -> Self {
        let [low, high] = interval.ends.map(|end| end >= limit);
        Self::new(name, format!("≥ {limit}×"), interval, low).sure_if(interval.is_sound && low == high)
    }

    pub fn within_noise(name: impl Into<String>, usual: Interval, here: Interval) -> Self {
        Self::new(name, usual.to_string(), here, here.meets(&usual)).sure_if(usual.is_sound && here.is_sound)
    }

    pub fn print_all(targets: &[Self]) {
        let cells = |Self { name, limit, measured, verdict }: &Self| {
            let verdict = match verdict {
                Verdict::Met => "met",
                Verdict::Missed => "**missed**",
                Verdict::CannotTell => "cannot tell",
            };
            [name.clone(), limit.clone(), measured.clone(), verdict.into()]
        };
        markdown::print_table(&["Target", "Limit", "Measured", ""], targets.iter().map(cells));
    }

    fn sure_if(self, is_sure: bool) -> Self {
        Self { verdict: if is_sure { self.verdict } else { Verdict::CannotTell }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use kube_handover_cli::bench::statistics::median;

    use super::{Verdict::*, *};

    /// Of `count` gaps that are spread evenly over `range`, to a floor of about 10.
    fn ratio(count: u32, range: [f64; 2]) -> Interval {
        let spread = |[least, most]: [f64; 2]| {
            Vec::from_iter((0..count).map(|n| least + (most - least) * f64::from(n) / f64::from(count - 1)))
        };
        Interval::of(median, &spread(range), &spread([9.5, 10.5])).unwrap()
    }

    #[test]
    fn a_limit_is_met_or_missed_only_by_the_whole_interval() {
        for (count, range, at_most, at_least) in [
            (12, [10.0, 11.0], Met, Missed),
            (12, [8.0, 16.0], CannotTell, CannotTell),
            (12, [9.0, 17.0], CannotTell, CannotTell),
            (12, [14.0, 15.0], Missed, Met),
            (2, [14.0, 15.0], CannotTell, CannotTell),
        ] {
            assert_eq!(Target::interval_at_most("", 1.25, ratio(count, range)).verdict, at_most, "{range:?}");
            assert_eq!(
                Target::interval_at_least("", 1.25, ratio(count, range)).verdict,
                at_least,
                "{range:?}"
            );
        }
    }

    #[test]
    fn a_small_difference_is_noise_and_a_large_one_is_not() {
        let verdict = |range| Target::within_noise("", ratio(100, [19.0, 21.0]), ratio(100, range)).verdict;
        assert_eq!([[19.2, 21.2], [23.0, 25.0], [15.0, 17.0]].map(verdict), [Met, Missed, Missed]);
    }
}
