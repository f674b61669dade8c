//! `status` without a name: many Leases, judged by listing.

use std::{collections::BTreeMap, time::Duration};

use kube_handover::internals::{Leases, Selection};
use kube_handover_proto::{Instant, commands::Observation};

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

/// By namespace and name.
type ByLease<T> = BTreeMap<(String, String), T>;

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
    format.print_list(&judge_all(leases, &selection, found).await?, all_namespaces)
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
    selection: &Selection,
    mut undecided: ByLease<Observation>,
) -> anyhow::Result<Vec<LeaseReport>> {
    let mut reports = ByLease::new();
    let (began, mut now) = (std::time::Instant::now(), Instant::default());
    loop {
        undecided.retain(|key @ (namespace, name), observation| {
            let report = match observation.verdict(now) {
                Some(verdict) => LeaseReport::new(namespace, name, observation, now, verdict),
                None if selection.all_namespaces => LeaseReport::unsure(namespace, name, observation, now),
                None => return true,
            };
            reports.insert(key.clone(), report);
            false
        });
        if undecided.is_empty() {
            return Ok(reports.into_values().collect());
        }
        tokio::time::sleep(LIST_PAUSE.max(began.elapsed() - now.0)).await;
        now = Instant(began.elapsed());
        let latest = list(leases, selection).await?;
        for (key, observation) in &mut undecided {
            observation.update(now, latest.get(key).and_then(Observation::record).cloned());
        }
    }
}
