//! What a leader and a standby cost while nothing happens.

use std::time::{Duration, Instant};

use kube_handover_cli::bench::{
    harness::{Group, Kind, Site},
    scenario::{IDLE, Scenario, Series},
};

use super::Findings;
use crate::{footprint::Footprint, target::Target};

pub const FOOTPRINT: Scenario =
    Scenario { name: "footprint", about: "Memory and CPU time over the wait of --idle", ..IDLE };

pub async fn measure(site: &Site, series: &Series) -> anyhow::Result<Findings> {
    let (mut groups, mut pairs) = (Vec::new(), Vec::new());
    for _ in 0..series.size.leases {
        let mut group = Group::new(site, series.setup.clone());
        let (leader, standby) = (group.add_leader().await?, group.add_standby().await?);
        pairs.push([group.pid(leader)?, group.pid(standby)?]);
        groups.push(group);
    }
    tokio::time::sleep(series.scenario.settle).await;
    let read = || pairs.iter().flatten().map(Footprint::of).collect::<anyhow::Result<Vec<_>>>();
    let (began, before) = (Instant::now(), read()?);
    tokio::time::sleep(series.idle).await;
    for group in &mut groups {
        group.idle(Duration::ZERO).await?; // It fails if a candidate has ended.
    }
    // For each role, the largest memory and the mean share, since one process's time is counted in coarse ticks.
    let (mut megabytes, mut percent) = ([0.0_f64; 2], [0.0; 2]);
    let seconds = began.elapsed().as_secs_f64() * pairs.len() as f64;
    for ((before, after), role) in before.iter().zip(read()?).zip([0, 1].into_iter().cycle()) {
        megabytes[role] = megabytes[role].max(after.resident_mb);
        percent[role] += (after.cpu_seconds - before.cpu_seconds) / seconds * 100.0;
    }
    let [leader, standby] =
        [0, 1].map(|role| format!("{:.1} MB, {:.3}% CPU", megabytes[role], percent[role]));
    let contender = &series.setup.contender;
    let row = vec![("Contender", contender.name.clone()), ("Idle leader", leader), ("Idle standby", standby)];
    let [mb, cpu] = [megabytes, percent].map(|[leader, standby]| leader.max(standby));
    let of_run = vec![
        Target::new("run: resident memory", "< 10 MB", format!("{mb:.1} MB"), mb < 10.0),
        Target::new("run: share of a core when idle", "< 0.1%", format!("{cpu:.3}%"), cpu < 0.1),
    ];
    Ok(Findings {
        figures: vec![row],
        targets: if contender.kind == Kind::Run { of_run } else { Vec::new() },
        overlaps: groups.iter().map(|group| group.timeline().overlaps()).sum(),
    })
}
