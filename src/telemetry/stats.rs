//! What an election has counted and timed, as plain values.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Entry, continuity::Figures};
use crate::{
    Reason,
    proto::{Notice, Outcome},
};

/// The upper bounds of the buckets: from a handover on a fast cluster to a long lease.
const BOUNDS_MS: [u64; 16] =
    [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 7500, 10_000, 30_000, 120_000];

/// A candidate's counts and timings since it started, from [`Leadership::stats`](crate::Leadership::stats).
///
/// ```
/// let stats = kube_handover::Election::without_cluster().leadership().stats();
/// println!("{} terms, the last after a gap of {:?}", stats.gaps().count(), stats.gaps().last());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Stats {
    gaps: Durations,
    drains: Durations,
    hooks: BTreeMap<Arc<str>, Durations>,
    renewals: Durations,
    renewal_margins: Durations,
    failed_renewals: u64,
    ended_terms: BTreeMap<Reason, u64>,
    problems: BTreeMap<Reason, u64>,
    /// For each controller, how many reconciles have ended, and how many of them with an error.
    #[cfg(any(feature = "controller", feature = "metrics"))]
    pub(crate) reconciles: BTreeMap<Arc<str>, (u64, u64)>,
    pub(crate) writes: u64,
    pub(crate) refused_writes: u64,
    pub(crate) time_to_deadline: Option<Duration>,
    pub(crate) continuity: Figures,
    pub(crate) working_for: Option<Duration>,
}

impl Stats {
    /// For each term, the time from seeing the Lease free to holding it.
    pub fn gaps(&self) -> &Durations {
        &self.gaps
    }

    /// For each ended term, the time from the request to stop to the end of the hooks before the release.
    pub fn drains(&self) -> &Durations {
        &self.drains
    }

    /// The runs of each hook, by name.
    pub fn hooks(&self) -> impl Iterator<Item = (&str, &Durations)> {
        self.hooks.iter().map(|(name, runs)| (&**name, runs))
    }

    /// How long each successful renewal took.
    pub fn renewals(&self) -> &Durations {
        &self.renewals
    }

    /// How much time was left to the renew deadline when each renewal succeeded.
    pub fn renewal_margins(&self) -> &Durations {
        &self.renewal_margins
    }

    /// How many renewals have failed.
    pub fn failed_renewals(&self) -> u64 {
        self.failed_renewals
    }

    /// How long the current term lasts if no further renewal succeeds. `None` on a standby.
    pub fn time_to_deadline(&self) -> Option<Duration> {
        self.time_to_deadline
    }

    /// How long the current term has worked. `None` on a standby, and while the work is starting.
    pub fn working_for(&self) -> Option<Duration> {
        self.working_for
    }

    /// The time without a working leader that this candidate's terms have ended, waits for an expiry included.
    ///
    /// Each such time runs from the last release or renewal of the leader before, and no other candidate counts it.
    pub fn leaderless(&self) -> Duration {
        self.continuity.leaderless
    }

    /// How many terms began only once the Lease had expired, since its holder had not released it.
    pub fn expiries(&self) -> u64 {
        self.continuity.expiries
    }

    /// How many renewals have used up over half of their time, from being due to the renew deadline.
    pub fn late_renewals(&self) -> u64 {
        self.continuity.late_renewals
    }

    /// The Lease's `leaseTransitions`, which counts the changes of its holder. `None` until it has been seen,
    /// and for a replica with shards as a whole.
    pub fn lease_transitions(&self) -> Option<u32> {
        self.continuity.transitions
    }

    /// How many terms have ended, for each reason that has ended one.
    pub fn ended_terms(&self) -> impl Iterator<Item = (Reason, u64)> {
        self.ended_terms.iter().map(|(&reason, &count)| (reason, count))
    }

    /// How often each kind of trouble was reported. A request that fails like the one before it is not.
    pub fn problems(&self) -> impl Iterator<Item = (Reason, u64)> {
        self.problems.iter().map(|(&reason, &count)| (reason, count))
    }

    /// The writes sent through a fenced client, such as [`Term::client`](crate::Term::client), retries included.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    /// The writes that the fence refused, because they were outside a term.
    pub fn refused_writes(&self) -> u64 {
        self.refused_writes
    }

    pub(super) fn count(&mut self, entry: &Entry) {
        match entry {
            Entry::Began { gap, .. } => self.gaps.add(*gap),
            Entry::Closed { reason, drain, .. } => {
                self.drains.add(*drain);
                *self.ended_terms.entry(*reason).or_default() += 1;
            }
            Entry::Hook { name, took, .. } => self.hooks.entry(name.clone()).or_default().add(*took),
            Entry::Machine(Notice::Renewed { latency, margin }) => {
                self.renewals.add(*latency);
                self.renewal_margins.add(*margin);
            }
            Entry::Machine(Notice::RenewalFailed) => self.failed_renewals += 1,
            _ => {}
        }
        if let Some(reason) = problem(entry) {
            self.count_problem(reason);
        }
    }

    #[cfg(feature = "controller")]
    pub(crate) fn count_reconcile(&mut self, controller: &Arc<str>, succeeded: bool) {
        let (ended, failed) = self.reconciles.entry(controller.clone()).or_default();
        *ended += 1;
        if !succeeded {
            *failed += 1;
            self.count_problem(Reason::ReconcileFailed);
        }
    }

    fn count_problem(&mut self, reason: Reason) {
        *self.problems.entry(reason).or_default() += 1;
    }
}

fn problem(entry: &Entry) -> Option<Reason> {
    Some(match entry {
        Entry::Warning(reason, _) | Entry::Lost(reason) => *reason,
        Entry::Forced(_) => Reason::Forced,
        Entry::Closed { outcome: Outcome::LeftToExpire, .. } | Entry::Machine(Notice::AcquisitionInDoubt) => {
            Reason::NotReleased
        }
        Entry::Machine(Notice::Failed(_, failure)) => failure.reason,
        Entry::Machine(Notice::Slow) => Reason::ApiSlow,
        Entry::Machine(Notice::ReleasedForDead(_)) => Reason::CrashTakeover,
        Entry::Machine(Notice::TrialFailed(_)) => Reason::TrialFailed,
        Entry::Machine(Notice::PreStopExpired) => Reason::PreStopExpired,
        _ => return None,
    })
}

/// A summary of measured times.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    buckets: [u64; BOUNDS_MS.len() + 1],
    sum: Duration,
    last: Option<Duration>,
}

impl Durations {
    /// How many there were.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The newest.
    pub fn last(&self) -> Option<Duration> {
        self.last
    }

    /// Each upper bound, with the number of times above the bound before it. The last is `Duration::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_MS.into_iter().map(Duration::from_millis).chain([Duration::MAX]).zip(self.buckets)
    }

    fn add(&mut self, time: Duration) {
        self.buckets[BOUNDS_MS.partition_point(|&bound| Duration::from_millis(bound) < time)] += 1;
        self.sum = self.sum.saturating_add(time);
        self.last = Some(time);
    }
}
