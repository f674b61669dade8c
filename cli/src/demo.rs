//! `kube-handover demo`: one handover, beside the wait that it saves.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use kube_handover::{internals::without_secrets, testing::LeaseServer};

use crate::{
    bench::{
        self,
        harness::{Contender, Group, Setup, Site, Timings},
    },
    cluster,
    duration::show,
    text::print,
};

pub const EXAMPLES: &str = "\
Examples:
  kube-handover demo
  kube-handover demo --kubeconfig staging.yaml -n scratch";

/// Time for a new standby to warm its connection, as any real one has had.
const SETTLE: Duration = Duration::from_millis(500);

pub fn main(cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    crate::block_on(async {
        let (_server, config) = if bench::names_a_cluster(cluster) {
            let config = cluster.config()?;
            print(&format!("Using the cluster at {}.", without_secrets(&config.cluster_url.to_string())))?;
            (None, config)
        } else {
            let server = LeaseServer::start().await.context("cannot start the embedded Lease server")?;
            print("Using an embedded Lease server. Pass --kubeconfig to use a cluster.")?;
            let config = server.config();
            (Some(server), config)
        };
        let site = Site::open(config, std::env::current_exe()?).await?;
        site.use_for(compare(&site)).await?;
        Ok(ExitCode::SUCCESS)
    })
}

async fn compare(site: &Site) -> anyhow::Result<()> {
    let lease = show(Timings::DEFAULT.lease_duration);
    print(&format!("Each candidate is a process, and each lease lasts {lease}.\n"))?;
    print("With kube-handover, a leader releases the Lease once its work has stopped:")?;
    let released = hand_over(site, Contender::run()).await?;
    print("\nWithout a release, the standby has to wait until the Lease expires:")?;
    let expired = hand_over(site, Contender::no_release()).await?;
    print(&format!(
        "\nNobody worked for {} with a release, and for {} without.",
        show(released),
        show(expired)
    ))
}

/// Narrates one handover, and gives its gap.
async fn hand_over(site: &Site, contender: Contender) -> anyhow::Result<Duration> {
    let mut group = Group::new(site, Setup::new(contender, Timings::DEFAULT));
    let leader = group.add_leader().await?;
    let leader = group.identity(leader);
    print(&format!("  {leader} leads, and starts its work"))?;
    let standby = group.add_standby().await?;
    print(&format!("  {} stands by", group.identity(standby)))?;
    group.idle(SETTLE).await?;
    print(&format!("  {leader} gets SIGTERM, and stops its work"))?;
    let handover = group.hand_over().await?.filter(|handover| handover.gap_ms() >= 0.0);
    let handover = handover.context("both candidates worked at once")?;
    ensure!(group.timeline().overlaps() == 0, "both candidates worked at once");
    let gap = Duration::from_secs_f64(handover.gap_ms() / 1e3);
    print(&format!("  {} leads, and starts its work {} later", group.identity(handover.to), show(gap)))?;
    Ok(gap)
}
