//! Whether `run` grows with the number of its terms.

use std::time::Duration;

use anyhow::ensure;
use indicatif::ProgressBar;

use crate::bench::{
    harness::{Contender, Footprint, Group, Setup, Site, Timings},
    report::Terms,
};

pub const TERMS: usize = 1000;

/// Two processes pass the Lease back and forth, until the first has had `terms` terms.
pub async fn measure(
    site: &Site,
    timings: Timings,
    terms: usize,
    progress: &ProgressBar,
) -> anyhow::Result<Terms> {
    let mut group = Group::new(site, Setup::new(site, Contender::Run, timings));
    let watched = group.add_leader().await?;
    group.add_standby().await?;
    let mut had = 1;
    let mut footprint_after = async |group: &mut Group<'_>, terms| -> anyhow::Result<Footprint> {
        while had < terms {
            group.step_down().await?;
            let spans = group.timeline().spans();
            let now = spans.iter().filter(|span| span.member == watched).count();
            ensure!(spans.len() < now * 4 + 10, "the two candidates do not take turns");
            progress.inc((now - had) as u64);
            had = now;
        }
        group.idle(Duration::from_millis(300)).await?;
        group.footprint(watched)
    };
    // The first terms touch code and buffers for the first time.
    let early_terms = terms.div_ceil(10);
    let early = footprint_after(&mut group, early_terms).await?;
    let late = footprint_after(&mut group, terms).await?;
    Ok(Terms { early_terms, early, terms, late, overlaps: group.timeline().overlaps() })
}
