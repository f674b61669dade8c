//! What a leader and a standby cost while nothing happens.

use std::time::{Duration, Instant};

use kube_handover_cli::bench::{
    harness::{Group, Site},
    scenario::{IDLE, Scenario, Series},
};
use serde::Serialize;

use crate::footprint::Footprint;

pub const FOOTPRINT: Scenario =
    Scenario { name: "footprint", about: "Memory and CPU time over the wait of --idle", ..IDLE };

#[derive(Serialize)]
pub struct Idling {
    pub contender: String,
    pub leader: Cost,
    pub standby: Cost,
}

#[derive(Default, Serialize)]
pub struct Cost {
    /// The largest.
    pub resident_mb: f64,
    /// The mean, since one process's time is counted in coarse ticks.
    pub cpu_percent: f64,
}

pub async fn measure(site: &Site, series: &Series) -> anyhow::Result<Idling> {
    let (mut groups, mut pairs) = (Vec::new(), Vec::new());
    for _ in 0..series.size.leases {
        let mut group = Group::new(site, series.setup.clone());
        let members = [group.add_leader().await?, group.add_standby().await?];
        pairs.push([group.pid(members[0])?, group.pid(members[1])?]);
        groups.push(group);
    }
    tokio::time::sleep(series.scenario.settle).await;
    let read = || pairs.iter().flatten().map(Footprint::of).collect::<anyhow::Result<Vec<_>>>();
    let (began, before) = (Instant::now(), read()?);
    tokio::time::sleep(series.idle).await;
    for group in &mut groups {
        group.idle(Duration::ZERO).await?; // It fails if a candidate has ended.
    }
    let seconds = began.elapsed().as_secs_f64() * pairs.len() as f64;
    let mut costs = <[Cost; 2]>::default();
    for (index, (before, after)) in before.iter().zip(read()?).enumerate() {
        let cost = &mut costs[index % 2];
        cost.resident_mb = cost.resident_mb.max(after.resident_mb);
        cost.cpu_percent += (after.cpu_seconds - before.cpu_seconds) / seconds * 100.0;
    }
    let [leader, standby] = costs;
    Ok(Idling { contender: series.setup.contender.name.clone(), leader, standby })
}
