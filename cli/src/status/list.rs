//! `status` without a name: many Leases, judged by listing.

use std::{collections::BTreeMap, time::Duration};

use kube_handover::internals::{Leases, Selection};
use kube_handover_proto::{
    Instant, Record, SHARD_OF, ShardIndex,
    commands::{Divided, Observation},
};

use super::{LeaseReport, output::FormatFlags};
use crate::{lease_name, text};

/// The pause between two lists, unless a list takes longer.
const LIST_PAUSE: Duration = Duration::from_secs(1);
const WITHOUT_HEARTBEATS: &str = "metadata.namespace!=kube-node-lease";

#[derive(clap::Args)]
#[group(id = "list")]
pub struct Flags {
    /// List the Leases of every namespace, but for the nodes' heartbeats
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// With -A, list the nodes' heartbeats in kube-node-lease too
    #[arg(long, requires = "all_namespaces", conflicts_with = "name")]
    heartbeats: bool,
    /// List only Leases with these labels, such as app=shop,tier!=test
    #[arg(short = 'l', long, conflicts_with = "name")]
    selector: Option<String>,
    /// How many Leases to fetch in one request; 0 means all
    #[arg(long, value_name = "N", default_value_t = Selection::default().page_size)]
    chunk_size: u32,
}

/// A namespace and a name.
type Key = (String, String);
type ByLease<T> = BTreeMap<Key, T>;

pub async fn main(leases: &Leases, flags: Flags, format: FormatFlags) -> anyhow::Result<()> {
    let Flags { all_namespaces, heartbeats, selector, chunk_size } = flags;
    let selection = Selection {
        all_namespaces,
        labels: selector.unwrap_or_default(),
        fields: if all_namespaces && !heartbeats { WITHOUT_HEARTBEATS.into() } else { String::new() },
        page_size: chunk_size,
    };
    let found = list(leases, &selection).await?;
    if found.is_empty() && !all_namespaces {
        leases.check_namespace().await?;
    }
    if format.is_names() {
        return found
            .keys()
            .try_for_each(|(_, name)| text::print(&text::escape(&lease_name::qualified(name))));
    }
    if found.is_empty() && format.has_headers() {
        let place = if all_namespaces {
            "any namespace".into()
        } else {
            format!("the namespace {}", leases.namespace())
        };
        let which = if selection.labels.is_empty() { "" } else { " with those labels" };
        return text::print(&format!("no Leases{which} in {place}"));
    }
    format.print_list(&judge_all(leases, selection, found).await?, all_namespaces)
}

async fn list(leases: &Leases, selection: &Selection) -> anyhow::Result<ByLease<Observation>> {
    let keyed = |seen: Observation| {
        let record = seen.record()?;
        Some(((record.namespace().unwrap_or(leases.namespace()).into(), record.name()?.into()), seen))
    };
    Ok(leases.list(selection).await?.into_iter().filter_map(keyed).collect())
}

/// Lists again for as long as a verdict needs a renewal. A watch for each Lease would take a connection for each,
/// and one for all can fall behind on a slow link, which would look like silence.
///
/// A whole cluster is listed once, or a single wrong clock in it would cost up to twenty lists and seconds.
async fn judge_all(
    leases: &Leases,
    mut selection: Selection,
    mut seen: ByLease<Observation>,
) -> anyhow::Result<Vec<LeaseReport>> {
    let mut undecided = Vec::from_iter(seen.keys().filter(|key| !is_in_another_row(key, &seen)).cloned());
    // A Lease and its shards need not have the same labels.
    let has_shards = |record: &Record| record.division().is_some() || record.label(SHARD_OF).is_some();
    if !selection.labels.is_empty() && seen.values().filter_map(Observation::record).any(has_shards) {
        selection.labels.clear();
        seen.extend(list(leases, &selection).await?);
    }
    let mut reports = ByLease::new();
    let (began, mut now) = (std::time::Instant::now(), Instant::default());
    loop {
        undecided.retain(|key @ (namespace, name)| {
            let unsure =
                || selection.all_namespaces.then(|| LeaseReport::unsure(namespace, name, &seen[key], now));
            judge(key, &seen, now).or_else(unsure).map(|report| reports.insert(key.clone(), report)).is_none()
        });
        if undecided.is_empty() {
            return Ok(reports.into_values().collect());
        }
        tokio::time::sleep(LIST_PAUSE.max(began.elapsed() - now.0)).await;
        now = Instant(began.elapsed());
        let mut latest = list(leases, &selection).await?;
        for (key, observation) in &mut seen {
            observation.update(now, latest.remove(key).and_then(|it| it.record().cloned()));
        }
        seen.extend(latest.into_iter().map(|(key, new)| (key, new.begun_at(now))));
    }
}

fn judge(key @ (namespace, name): &Key, seen: &ByLease<Observation>, now: Instant) -> Option<LeaseReport> {
    let (observation, absent) = (&seen[key], Observation::default());
    let shard = |shard: ShardIndex| seen.get(&(namespace.clone(), shard.lease(name))).or(Some(&absent));
    if let Some(divided) = Divided::of(observation, shard) {
        return LeaseReport::of_divided(namespace, name, &divided, now);
    }
    let mut report = LeaseReport::new(namespace, name, observation, now, observation.verdict(now)?);
    observation.record().inspect(|record| report.mark_if_unused(record, whole(key, seen)));
    Some(report)
}

/// The Lease that this one is a shard of, by its name.
fn whole<'a>((namespace, name): &Key, seen: &'a ByLease<Observation>) -> Option<&'a Record> {
    seen.get(&(namespace.clone(), ShardIndex::in_lease(name)?.0.to_owned()))?.record()
}

/// A divided Lease has one row for its shards, and for those that a greater count has left.
fn is_in_another_row(key: &Key, seen: &ByLease<Observation>) -> bool {
    let is_labelled = seen[key].record().is_some_and(|record| record.label(SHARD_OF).is_some());
    let division = whole(key, seen).and_then(Record::division).zip(ShardIndex::in_lease(&key.1));
    division.is_some_and(|(division, (_, shard))| is_labelled || shard.0 < division.layout.count)
}
