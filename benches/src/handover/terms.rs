//! Whether `run` grows with the number of its terms.

use anyhow::ensure;
use kube_handover_cli::bench::{
    harness::{Group, Kind, Site},
    scenario::{SIGTERM, Scenario, Series, Size, Stage},
};
use kube_handover_lab::{Access, command};
use tokio::process::Command;

use super::Findings;
use crate::{footprint::Footprint, target::Target};

pub const TERMS: Scenario = Scenario {
    name: "terms",
    about: "The memory of `run` over 1,000 terms, or as many as --samples says",
    kinds: &[Kind::Run],
    stage: Stage::Slow,
    slow: Size { samples: 1000, leases: 1 },
    ..SIGTERM
};

/// A few pages that an allocator may touch late. A leak of 300 bytes a term is more.
const FLAT_MB: f64 = 0.25;

/// Two processes pass the Lease back and forth, until the first has had enough terms.
pub async fn measure(site: &Site, admin: &Access, series: &Series) -> anyhow::Result<Findings> {
    let mut group = Group::new(site, series.setup.clone());
    let watched = group.add_leader().await?;
    group.add_standby().await?;
    let mut step_down = Command::from(command(&site.binary));
    step_down.envs(admin.environment()).args(["step-down", group.lease()]).kill_on_drop(true);
    let mut footprint_after = async |group: &mut Group<'_>, terms| -> anyhow::Result<Footprint> {
        loop {
            let spans = group.timeline().spans();
            let (all, own) = (spans.len(), spans.iter().filter(|span| span.member == watched).count());
            if own >= terms {
                break;
            }
            ensure!(all < own * 4 + 10, "the two candidates do not take turns");
            let output = step_down.output().await?;
            ensure!(output.status.success(), "step-down failed: {}", String::from_utf8_lossy(&output.stderr));
            let has_moved = |it: &Group| it.timeline().spans().len() > all && it.timeline().working() == 1;
            group.wait_for("a new term", has_moved).await?;
        }
        group.idle(TERMS.settle).await?;
        Footprint::of(group.pid(watched)?)
    };
    // The first terms touch code and buffers for the first time.
    let (terms, early_terms) = (series.size.samples, series.size.samples.div_ceil(10));
    let early = footprint_after(&mut group, early_terms).await?;
    let late = footprint_after(&mut group, terms).await?;
    let growth = late.resident_mb - early.resident_mb;
    let name = format!("run: growth from term {early_terms} to term {terms}");
    let flat = Target::new(name, format!("< {FLAT_MB} MB"), format!("{growth:.2} MB"), growth < FLAT_MB);
    let rows = [(early_terms, early), (terms, late)].map(|(terms, used)| {
        vec![
            ("Terms of `run`", terms.to_string()),
            ("Resident", format!("{:.2} MB", used.resident_mb)),
            ("Threads", used.threads.to_string()),
            ("Descriptors", used.descriptors.to_string()),
        ]
    });
    Ok(Findings { figures: rows.into(), targets: vec![flat], overlaps: group.timeline().overlaps() })
}
