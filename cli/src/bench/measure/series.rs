//! One contender's handovers in one scenario.

use std::{cell::RefCell, time::Duration};

use anyhow::bail;
use futures::future::try_join_all;
use indicatif::ProgressBar;
use kube::ResourceExt;

use super::{history::History, turns::Turns};
use crate::bench::{
    harness::{Group, MemberId, Site, in_time},
    report::{Observations, Row},
    scenario::{Prelude, Series, Size},
};

/// A failure ends this series only, and its row says so.
pub async fn measure(site: &Site, series: &Series, turns: &Turns, progress: &ProgressBar) -> Row {
    let seen = RefCell::default();
    let run = Run { site, series, turns, progress, seen: &seen };
    let outcome = run.on_all_leases().await;
    Row::new(series, &seen.borrow(), outcome.err())
}

struct Run<'a> {
    site: &'a Site,
    series: &'a Series,
    turns: &'a Turns,
    progress: &'a ProgressBar,
    seen: &'a RefCell<Observations>,
}

impl Run<'_> {
    async fn on_all_leases(&self) -> anyhow::Result<()> {
        let Size { samples, leases } = self.series.size;
        try_join_all((0..leases).map(|index| self.on_one_lease((samples + index) / leases))).await.map(drop)
    }

    async fn on_one_lease(&self, samples: usize) -> anyhow::Result<()> {
        let mut group = Group::new(self.site, self.series.setup.clone());
        let outcome = self.sample(&mut group, samples).await;
        self.seen.borrow_mut().overlaps += group.timeline().overlaps();
        self.turns.take(async { drop(group) }).await;
        outcome
    }

    async fn sample(&self, group: &mut Group<'_>, samples: usize) -> anyhow::Result<()> {
        let Series { setup, scenario, idle, .. } = self.series;
        self.turns.take(group.add_leader()).await?;
        let mut history = History::from_now(self.site.api(), group.lease()).await;
        let mut handovers = Vec::new();
        for _ in 0..samples {
            let newest = self.fill_standbys(group).await?;
            group.idle(scenario.settle).await?;
            match scenario.prelude {
                Prelude::Nothing => {}
                Prelude::Idle => group.idle(*idle).await?,
                Prelude::KillNextInLine => self.kill_next_in_line(group, newest).await?,
            }
            group.idle((setup.contender.rhythm)(setup.timings).mul_f64(fastrand::f64())).await?;
            if history.is_due() {
                self.turns.take(history.catch_up()).await;
            }
            if let Some(handover) = self.turns.take(group.hand_over()).await? {
                self.seen.borrow_mut().handovers.push(handover);
                handovers.push(handover);
            }
            self.progress.inc(1);
        }
        self.turns.take(history.catch_up()).await;
        self.seen.borrow_mut().splits.extend(handovers.iter().filter_map(|handover| history.split(handover)));
        Ok(())
    }

    /// Gives the newest standby.
    async fn fill_standbys(&self, group: &mut Group<'_>) -> anyhow::Result<MemberId> {
        let wanted = self.series.scenario.standbys;
        loop {
            let standbys = group.standbys();
            match standbys.last() {
                Some(&newest) if standbys.len() >= wanted => return Ok(newest),
                _ => self.turns.take(group.add_standby_of(wanted)).await?,
            };
        }
    }

    async fn kill_next_in_line(&self, group: &mut Group<'_>, newest: MemberId) -> anyhow::Result<()> {
        let name = format!("{}_", group.identity(newest));
        for _ in 0..30 {
            let lease = in_time(self.site.api().get(group.lease())).await?;
            if lease.annotations().values().any(|annotation| annotation.contains(&name)) {
                return self.turns.take(group.kill(newest)).await;
            }
            group.idle(Duration::from_millis(300)).await?;
        }
        bail!("the newest standby was never recorded as next in line")
    }
}
