//! The plain values, for Prometheus.

use std::{fmt, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use crate::{Durations, Leadership, Reason, Stats, Status, replica::Replica};

/// The metrics of one or more elections, from [`Election::metrics`](crate::Election::metrics).
///
/// It is a collector for a `prometheus-client` registry. For any other library, append its text to yours.
///
/// ```
/// let metrics = kube_handover::Election::without_cluster().metrics();
/// assert!(metrics.to_string().contains("leader_election_master_status{name=\"disabled\"} 0"));
///
/// let mut registry = prometheus_client::registry::Registry::default();
/// registry.register_collector(Box::new(metrics));
/// ```
#[derive(Clone, Debug)]
pub struct Metrics {
    elections: Vec<(String, Leadership)>,
}

impl Metrics {
    pub(crate) fn new(lease: String, leadership: Leadership) -> Self {
        Self { elections: vec![(lease, leadership)] }
    }

    /// Adds the metrics of an election on a Lease of another name. A registry must get them as one collector.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.elections.extend(other.elections);
        self
    }

    pub(crate) fn into_registry(self) -> Registry {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        registry
    }
}

/// The OpenMetrics text, without the closing `# EOF`.
impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::encode_registry(formatter, &self.clone().into_registry())
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let readings: Vec<_> = self.elections.iter().map(|(_, of)| (of.status(), of.stats())).collect();
        for MetricFamily { name, help, kind, read } in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for ((lease, _), (status, stats)) in self.elections.iter().zip(&readings) {
                for (label, value) in read(status, stats) {
                    let labels: Vec<_> = [("name", lease.as_str())].into_iter().chain(label).collect();
                    value.encode(family.encode_family(&labels)?)?;
                }
            }
        }
        for CandidateFamily { name, help, kind, read } in CANDIDATE_FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for ((lease, of), (_, stats)) in self.elections.iter().zip(&readings) {
                if let Some(((name, identity), value)) = of.replica.names.get().zip(read(stats)) {
                    let labels = [
                        ("name", lease.as_str()),
                        ("lease_namespace", name.namespace()),
                        ("identity", identity.as_str()),
                    ];
                    value.encode(family.encode_family(&labels)?)?;
                }
            }
        }
        self.encode_shards(encoder)
    }
}

impl Metrics {
    fn encode_shards(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let sharded = self.elections.iter().map(|(_, of)| &of.replica).filter(|it| it.shows_shards());
        let help = "How long the current term of each shard has worked. 0 for a shard that the replica does not hold.";
        let mut family = encoder.encode_descriptor(
            "kube_handover_shard_working_seconds",
            help,
            None,
            MetricType::Gauge,
        )?;
        for (replica, (name, identity)) in sharded.filter_map(|replica| Some((replica, replica.names.get()?)))
        {
            for (shard, lease) in replica.leases().iter().enumerate() {
                let labels = [
                    ("name", name.name()),
                    ("lease_namespace", name.namespace()),
                    ("identity", identity.as_str()),
                    ("shard", &shard.to_string()),
                ];
                Value::Time(lease.working_for().unwrap_or_default())
                    .encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

impl Replica {
    /// The shards of a layout that waits for its turn are not without a worker.
    fn shows_shards(&self) -> bool {
        let Some((leases, sharding)) = self.shards.get().zip(self.commons.sharding.get()) else {
            return false;
        };
        leases
            .whole
            .snapshot
            .borrow()
            .holder
            .as_ref()
            .is_none_or(|holder| *holder == sharding.layout.holder())
    }
}

struct MetricFamily {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    read: for<'a> fn(&Status, &'a Stats) -> Samples<'a>,
}

/// A family for the alerts. Its labels say which Lease it is, and which process: so a counter never starts over.
///
/// `namespace` would clash with the label that Prometheus gives to each pod.
struct CandidateFamily {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    read: fn(&Stats) -> Option<Value<'static>>,
}

/// Each value, with its label beside the Lease's name.
type Samples<'a> = Vec<(Option<(&'static str, &'a str)>, Value<'a>)>;

enum Value<'a> {
    Flag(bool),
    Time(Duration),
    Count(u64),
    Level(u32),
    TotalTime(Duration),
    Times(&'a Durations),
}

const FAMILIES: [MetricFamily; 15] = [
    MetricFamily {
        name: "leader_election_master_status",
        help: "1 on the leader, 0 on a standby.",
        kind: MetricType::Gauge,
        read: |status, _| vec![(None, Value::Flag(status.is_leader()))],
    },
    MetricFamily {
        name: "kube_handover_state",
        help: "1 for what the candidate is doing, or waiting for.",
        kind: MetricType::Gauge,
        read: |status, _| vec![(Some(("reason", status.reason().as_str())), Value::Flag(true))],
    },
    MetricFamily {
        name: "kube_handover_time_to_deadline_seconds",
        help: "How long the term lasts without another renewal. 0 on a standby.",
        kind: MetricType::Gauge,
        read: |_, stats| vec![(None, Value::Time(stats.time_to_deadline().unwrap_or_default()))],
    },
    MetricFamily {
        name: "kube_handover_gap_seconds",
        help: "From seeing the Lease free to holding it.",
        kind: MetricType::Histogram,
        read: |_, stats| vec![(None, Value::Times(stats.gaps()))],
    },
    MetricFamily {
        name: "kube_handover_drain_seconds",
        help: "From the request to stop to the end of the hooks before the release.",
        kind: MetricType::Histogram,
        read: |_, stats| vec![(None, Value::Times(stats.drains()))],
    },
    MetricFamily {
        name: "kube_handover_hook_seconds",
        help: "The runs of each hook.",
        kind: MetricType::Histogram,
        read: |_, stats| {
            stats.hooks().map(|(hook, runs)| (Some(("hook", hook)), Value::Times(runs))).collect()
        },
    },
    MetricFamily {
        name: "kube_handover_renewal_seconds",
        help: "How long successful renewals took.",
        kind: MetricType::Histogram,
        read: |_, stats| vec![(None, Value::Times(stats.renewals()))],
    },
    MetricFamily {
        name: "kube_handover_renewal_margin_seconds",
        help: "The time left to the deadline when a renewal succeeded.",
        kind: MetricType::Histogram,
        read: |_, stats| vec![(None, Value::Times(stats.renewal_margins()))],
    },
    MetricFamily {
        name: "kube_handover_renewals_failed",
        help: "Renewals that failed.",
        kind: MetricType::Counter,
        read: |_, stats| vec![(None, Value::Count(stats.failed_renewals()))],
    },
    MetricFamily {
        name: "kube_handover_terms_ended",
        help: "Terms that have ended, by reason.",
        kind: MetricType::Counter,
        read: |_, stats| by_reason(stats.ended_terms()),
    },
    MetricFamily {
        name: "kube_handover_problems",
        help: "Trouble that was reported in the log, by reason.",
        kind: MetricType::Counter,
        read: |_, stats| by_reason(stats.problems()),
    },
    MetricFamily {
        name: "kube_handover_writes",
        help: "Writes sent through a fenced client, retries included.",
        kind: MetricType::Counter,
        read: |_, stats| vec![(None, Value::Count(stats.writes()))],
    },
    MetricFamily {
        name: "kube_handover_writes_refused",
        help: "Writes that the fence refused, because they were outside a term.",
        kind: MetricType::Counter,
        read: |_, stats| vec![(None, Value::Count(stats.refused_writes()))],
    },
    MetricFamily {
        name: "kube_handover_reconciles",
        help: "Reconciles that have ended, by warm controller.",
        kind: MetricType::Counter,
        read: |_, stats| by_controller(stats, |(ended, _)| ended),
    },
    MetricFamily {
        name: "kube_handover_reconciles_failed",
        help: "Reconciles that have returned an error, by warm controller.",
        kind: MetricType::Counter,
        read: |_, stats| by_controller(stats, |(_, failed)| failed),
    },
];

const CANDIDATE_FAMILIES: [CandidateFamily; 6] = [
    CandidateFamily {
        name: "kube_handover_working_seconds",
        help: "How long the current term has worked. 0 on a standby, and while the work is starting.",
        kind: MetricType::Gauge,
        read: |stats| Some(Value::Time(stats.working_for().unwrap_or_default())),
    },
    CandidateFamily {
        name: "kube_handover_leaderless_seconds",
        help: "Time without a working leader, counted by the candidate whose work ended it.",
        kind: MetricType::Counter,
        read: |stats| Some(Value::TotalTime(stats.leaderless())),
    },
    CandidateFamily {
        name: "kube_handover_terms_begun",
        help: "Terms that have begun.",
        kind: MetricType::Counter,
        read: |stats| Some(Value::Count(stats.continuity.terms)),
    },
    CandidateFamily {
        name: "kube_handover_expiries",
        help: "Terms that began only once the Lease had expired.",
        kind: MetricType::Counter,
        read: |stats| Some(Value::Count(stats.expiries())),
    },
    CandidateFamily {
        name: "kube_handover_renewals_late",
        help: "Renewals that used up over half of their time to the deadline.",
        kind: MetricType::Counter,
        read: |stats| Some(Value::Count(stats.late_renewals())),
    },
    CandidateFamily {
        name: "kube_handover_lease_transitions",
        help: "The Lease's own count of the changes of its holder.",
        kind: MetricType::Gauge,
        read: |stats| stats.lease_transitions().map(Value::Level),
    },
];

fn by_controller(stats: &Stats, pick: fn((u64, u64)) -> u64) -> Samples<'_> {
    stats
        .reconciles
        .iter()
        .map(|(name, counts)| (Some(("controller", &**name)), Value::Count(pick(*counts))))
        .collect()
}

fn by_reason<'a>(counts: impl Iterator<Item = (Reason, u64)>) -> Samples<'a> {
    counts.map(|(reason, count)| (Some(("reason", reason.as_str())), Value::Count(count))).collect()
}

impl Value<'_> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self {
            Self::Flag(flag) => encoder.encode_gauge(&i64::from(*flag)),
            Self::Time(time) => encoder.encode_gauge(&time.as_secs_f64()),
            Self::Count(count) => encoder.encode_counter::<NoLabelSet, _, u64>(count, None),
            Self::Level(level) => encoder.encode_gauge(&i64::from(*level)),
            Self::TotalTime(time) => encoder.encode_counter::<NoLabelSet, _, u64>(&time.as_secs_f64(), None),
            Self::Times(times) => {
                let seconds = |bound: Duration| {
                    if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() }
                };
                let buckets: Vec<_> = times.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
                encoder.encode_histogram::<NoLabelSet>(
                    times.sum().as_secs_f64(),
                    times.count(),
                    &buckets,
                    None,
                )
            }
        }
    }
}
