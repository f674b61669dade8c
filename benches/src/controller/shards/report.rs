//! The figures of shards and of buckets side by side, and the targets.

use std::time::Duration;

use kube_handover_cli::bench::harness::Timings;
use kube_handover_workload::{HEAVY, WORKERS};

use super::{
    course::{Course, Step},
    idle::Idle,
    throughput::Throughput,
};
use crate::{
    controller::{Size, spread, wait_target},
    markdown,
    target::Target,
};

const LEAST_GAIN: f64 = 4.5;
const LONGEST_UNTIL_EVEN: Duration = Duration::from_secs(30);

pub struct Report {
    pub shards: Column,
    pub buckets: Column,
    pub with_more_shards: Idle,
    pub megabytes_undivided: f64,
}

pub struct Column {
    pub course: Course,
    pub idle: Idle,
}

impl Report {
    pub fn print(&self, size: &Size) {
        let (count, objects, rate) = (size.shards[0], size.sharded_objects, size.sharded_changes_a_second);
        println!(
            "\n{objects} ConfigMaps, {WORKERS} workers in each replica, {rate} changes a second. For the throughput a reconcile takes {HEAVY:?}."
        );
        let [shards, buckets] = [&self.shards, &self.buckets].map(Column::cells);
        let rows = shards.into_iter().zip(buckets).map(|((title, ours), (_, theirs))| [title, ours, theirs]);
        markdown::print_table(&["", &format!("{count} shards"), &format!("{count} buckets that race")], rows);
        println!(
            "\nWithout shards a replica has {:.1} MB. No reconcile was cancelled or overlapped another of its object, and no change was lost.",
            self.megabytes_undivided
        );
        Target::print_all(&self.targets(size.shards));
    }

    fn targets(&self, [count, more]: [u16; 2]) -> Vec<Target> {
        let Column { course: Course { alone, megabytes_alone, scale_up, rollout }, idle } = &self.shards;
        let gain = scale_up.throughput.a_second.min(rollout.throughput.a_second) / alone.a_second;
        // Of fewer than 100 waits, the p99 is the longest.
        let p99 = |step: &Step| step.waits.p99.unwrap_or(step.waits.max);
        let renewals = f64::from(count) / Timings::DEFAULT.retry_period.as_secs_f64();
        let memory = |name, megabytes| Target::ratio_at_most(name, 1.1, megabytes / self.megabytes_undivided);
        vec![
            Target::new(
                "Reconciles a second on five replicas, to one",
                format!("≥ {LEAST_GAIN}×"),
                format!("{gain:.2}×"),
                gain >= LEAST_GAIN,
            ),
            wait_target("p99 wait across the rollout".into(), p99(rollout)),
            wait_target("p99 wait across the scale-up".into(), p99(scale_up)),
            Target::ratio_at_most("Moves in the rollout, to the shards", 1.1, rollout.moves_for_each_shard),
            Target::new(
                "From one replica to five, until the shares are even",
                format!("< {} s", LONGEST_UNTIL_EVEN.as_secs()),
                format!("{:.1} s", scale_up.took.as_secs_f64()),
                scale_up.took < LONGEST_UNTIL_EVEN,
            ),
            Target::ratio_at_most(
                "Idle Lease requests, to one renewal for each shard",
                1.25,
                idle.requests_a_second / renewals,
            ),
            Target::count_at_most(
                format!("Lease watches at {more} shards, against those at {count}"),
                idle.watches,
                self.with_more_shards.watches,
            ),
            memory("Memory of a single replica, to one without shards", *megabytes_alone),
            memory("Memory of the largest after the rollout, to one without shards", rollout.megabytes),
        ]
    }
}

impl Column {
    /// Each with the title of its row.
    fn cells(&self) -> Vec<(String, String)> {
        let Self { course: Course { alone, megabytes_alone, scale_up, rollout }, idle } = self;
        let rate = |it: &Throughput| {
            format!("{:.0}, {:.2}×, {:.0}%", it.a_second, it.a_second / alone.a_second, it.busy * 100.0)
        };
        let of_step = |name: &str, step: &Step| {
            let shares = Vec::from_iter(step.throughput.shares.iter().map(usize::to_string)).join("/");
            [
                ("shares", format!("{shares} after {:.1} s", step.took.as_secs_f64())),
                ("moves for each shard", format!("{:.2}", step.moves_for_each_shard)),
                ("a change waits, median / p99 / longest", spread(step.waits)),
                ("a bare watch sees it after", spread(step.bare_waits)),
                ("reconciles a second afterwards", rate(&step.throughput)),
                ("memory of the largest replica", format!("{:.1} MB", step.megabytes)),
            ]
            .map(|(title, cell)| (format!("{name}: {title}"), cell))
        };
        let mut cells = vec![
            ("One replica: reconciles a second, gain, workers busy".into(), rate(alone)),
            ("One replica: memory".into(), format!("{megabytes_alone:.1} MB")),
        ];
        cells.extend(of_step("Scale-up", scale_up));
        cells.extend(of_step("Rollout", rollout));
        cells.push(("Idle: Lease requests a second".into(), format!("{:.1}", idle.requests_a_second)));
        cells.push(("Idle: Lease watches".into(), idle.watches.to_string()));
        cells
    }
}
