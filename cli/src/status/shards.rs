//! A Lease that is divided, in words: its shards, who has which, and one verdict.

use kube_handover_proto::{
    Instant, Layout, Member, Record, SHARD_OF, ShardIndex,
    commands::{Divided, DividedVerdict, Verdict},
    shard_label,
};
use serde::Serialize;

use super::{LeaseReport, output::or_dash};

/// `shards` in `status -o json`.
#[derive(Serialize)]
pub struct ShardsReport {
    #[serde(flatten)]
    layout: Layout,
    replicas: Vec<ReplicaReport>,
    waiting: Option<WaitingReport>,
    pub leases: Vec<LeaseReport>,
}

#[derive(Serialize)]
struct ReplicaReport {
    identity: String,
    revision: Option<String>,
    state: ReplicaState,
    shards: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReplicaState {
    Ready,
    Unproven,
    Reserve,
    NotReady,
    /// No replica renews the Lease any more, so its list says nothing.
    Silent,
}

/// A replica that begins once these shards have ended.
#[derive(Serialize)]
struct WaitingReport {
    identity: String,
    /// `None` for one leader.
    layout: Option<Layout>,
}

impl LeaseReport {
    /// `None` until each Lease has been watched for long enough.
    pub fn of_divided(namespace: &str, name: &str, divided: &Divided, now: Instant) -> Option<Self> {
        let (verdict, layout) = (divided.verdict(now)?, &divided.division.layout);
        let shards = layout.shards().zip(&divided.shards).map(|(shard, seen)| {
            let name = shard.lease(name);
            seen.verdict(now).map_or_else(
                || Self::unsure(namespace, &name, seen, now),
                |verdict| Self::new(namespace, &name, seen, now, verdict),
            )
        });
        let shards = ShardsReport::new(divided, verdict, shards.collect());
        let own = if let DividedVerdict::Abandoned(own) = verdict { own } else { Verdict::Healthy };
        let mut report = Self::new(namespace, name, divided.whole, now, own);
        let healthy = shards.leases.iter().filter(|shard| shard.reason == "healthy").count();
        let tally = format!("{healthy} of {} shards are healthy", layout.count);
        match verdict {
            DividedVerdict::Healthy => report.message = format!("{tally}, in shares of {}", shards.shares()),
            DividedVerdict::Abandoned(_) => {
                report.message = "no replica renews the Lease, so the work of all shards stops".into();
                report.remedy = Some(format!(
                    "wait, or if all replicas are certainly dead, run `kube-handover step-down {name} -n {namespace} --force`"
                ));
            }
            DividedVerdict::Closing => {
                (report.verdict, report.reason) = ("changing layout", "layout_change");
                report.message =
                    "the shards are being closed, so that another count or one leader can follow".into();
                report.remedy = Some("wait; the drain timeout and the lease duration bound this".into());
            }
            DividedVerdict::Shard(shard, Verdict::Released | Verdict::NeverHeld | Verdict::Absent) => {
                (report.verdict, report.reason) = ("unserved", "shard_without_worker");
                report.message = format!("shard {shard} has no worker; {tally}");
                report.remedy =
                    Some("read in the replicas' logs why its terms end, or why none takes it".into());
            }
            DividedVerdict::Shard(shard, _) => {
                let worst = &shards.leases[usize::from(shard)];
                (report.verdict, report.reason, report.remedy) =
                    (worst.verdict, worst.reason, worst.remedy.clone());
                report.message = format!("shard {shard}: {}; {tally}", worst.message);
            }
        }
        report.message.extend(shards.change().map(|change| format!("; {change}")));
        let first = &shards.leases[0];
        let is_common = shards.leases.iter().all(|shard| shard.revision == first.revision);
        (report.revision, report.trials) =
            (first.revision.clone().filter(|_| is_common), first.trials.clone());
        Some(Self { shards: Some(shards), next: None, next_age_seconds: None, ..report })
    }

    /// Explains the Lease of a shard that no layout has at present. `whole` is the Lease that it was a shard of.
    pub fn mark_if_unused(&mut self, record: &Record, whole: Option<&Record>) {
        let Some(((divided, shard), label)) = ShardIndex::in_lease(&self.name).zip(record.label(SHARD_OF))
        else {
            return;
        };
        let (count, namespace) =
            (whole.and_then(Record::division).map(|it| it.layout.count), &self.namespace);
        let wanted = whole.and_then(|whole| Some(whole.next_entry()?.layout.as_ref()?.count));
        if self.reason != "released" || label != shard_label(divided) || count.max(wanted) > Some(shard.0) {
            return;
        }
        let (now, doomed) = match count {
            Some(count) => (format!("has {count} shards"), self.name.clone()),
            None => ("is not divided".into(), format!("-l {SHARD_OF}={label}")),
        };
        self.message = format!("it is for shard {shard} of {divided}, which {now} now");
        self.remedy = Some(format!(
            "it does no harm; unless shards are about to be rolled out, you can run `kubectl delete lease {doomed} -n {namespace}`"
        ));
        (self.verdict, self.reason) = ("unused", "unused");
    }
}

impl ShardsReport {
    fn new(divided: &Divided, verdict: DividedVerdict, leases: Vec<LeaseReport>) -> Self {
        let replica = |member: &Member| ReplicaReport {
            identity: member.identity.as_str().to_owned(),
            revision: member.revision.as_deref().map(str::to_owned),
            state: match verdict {
                DividedVerdict::Abandoned(_) => ReplicaState::Silent,
                _ if !member.ready => ReplicaState::NotReady,
                _ if member.unproven => ReplicaState::Unproven,
                _ if member.reserve => ReplicaState::Reserve,
                _ => ReplicaState::Ready,
            },
            shards: (0..leases.len())
                .filter(|shard| leases[*shard].holder.as_deref() == Some(member.identity.as_str()))
                .collect(),
        };
        Self {
            layout: divided.division.layout.clone(),
            replicas: divided.division.members.iter().map(replica).collect(),
            waiting: divided.waiting().map(|next| WaitingReport {
                identity: next.candidate.as_str().to_owned(),
                layout: next.layout.clone(),
            }),
            leases,
        }
    }

    /// As `7/7/6`.
    fn shares(&self) -> String {
        Vec::from_iter(self.replicas.iter().map(|replica| replica.shards.len().to_string())).join("/")
    }

    pub fn change(&self) -> Option<String> {
        let WaitingReport { identity, layout } = self.waiting.as_ref()?;
        let wanted =
            layout.as_ref().map_or("one leader".into(), |layout| layout.holder().as_str().replace('-', " "));
        Some(format!("a change to {wanted} is under way: {identity} waits for these replicas to leave"))
    }

    pub fn replica_rows(&self) -> impl Iterator<Item = [String; 5]> {
        let row = |replica: &ReplicaReport| {
            let state = match replica.state {
                ReplicaState::Ready => "ready",
                ReplicaState::Unproven => "unproven",
                ReplicaState::Reserve => "in reserve",
                ReplicaState::NotReady => "not ready",
                ReplicaState::Silent => "silent",
            };
            let shards = Vec::from_iter(replica.shards.iter().map(usize::to_string));
            let listed = or_dash(&(!shards.is_empty()).then(|| shards.join(",")));
            [
                replica.identity.clone(),
                or_dash(&replica.revision),
                state.into(),
                shards.len().to_string(),
                listed,
            ]
        };
        let header = ["REPLICA", "REVISION", "STATE", "SHARE", "SHARDS"].map(String::from);
        std::iter::once(header).chain(self.replicas.iter().map(row))
    }
}
