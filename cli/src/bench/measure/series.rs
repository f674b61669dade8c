//! One contender's handovers in one scenario.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::bail;
use futures::future::try_join_all;
use indicatif::ProgressBar;
use kube::ResourceExt;

use super::{history::History, turns::Turns};
use crate::bench::{
    harness::{
        Counter, Group, Handover, MemberId, Moment, Request, Route, Setup, Site, delayed_relay, in_time,
        millis_between,
    },
    plan::{Scenario, Series},
    report::{Observations, Row},
};

/// The least time from a standby's start to the signal. It lets its first requests finish.
const SETTLE: Duration = Duration::from_millis(300);
/// Requests this long after the new work's start still belong to the handover.
const STRAGGLERS: Duration = Duration::from_millis(300);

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
        let Series { samples, leases, scenario, .. } = *self.series;
        let config = Rc::new(match scenario.added_round_trip() {
            Some(round_trip) => delayed_relay(&self.site.config, round_trip)?,
            None => self.site.config.clone(),
        });
        let shares = (0..leases).map(|index| (samples + index) / leases);
        try_join_all(shares.map(|share| self.on_one_lease(config.clone(), share))).await.map(drop)
    }

    async fn on_one_lease(&self, config: Rc<kube::Config>, samples: usize) -> anyhow::Result<()> {
        let Series { contender, timings, trigger, scenario, .. } = self.series.clone();
        let counter = match scenario.counts_requests() {
            true => Some(Rc::new(Counter::start(self.site.client.clone()).await?)),
            false => None,
        };
        let route = counter.clone().map_or(Route::Via(config), Route::Counted);
        let starts_slowly = scenario == Scenario::SlowStart;
        let mut group =
            Group::new(self.site, Setup { contender, timings, trigger, route, slots: 1, starts_slowly });
        let outcome = self.sample(&mut group, counter.as_deref(), samples).await;
        self.seen.borrow_mut().overlaps += group.timeline().overlaps();
        self.turns.take(async { drop(group) }).await;
        outcome
    }

    async fn sample(
        &self,
        group: &mut Group<'_>,
        counter: Option<&Counter>,
        samples: usize,
    ) -> anyhow::Result<()> {
        let Series { contender, timings, scenario, idle, .. } = self.series;
        self.turns.take(group.add_leader()).await?;
        let mut history = History::from_now(self.site.api(), group.lease()).await;
        let mut handovers = Vec::new();
        for _ in 0..samples {
            let newest = self.fill_standbys(group).await?;
            group.idle(SETTLE + scenario.added_round_trip().unwrap_or_default() * 8).await?;
            if *scenario == Scenario::DeadSuccessor {
                self.kill_next_in_line(group, newest).await?;
            }
            if !idle.is_zero() {
                self.watch_idling(group, counter, newest).await?;
            }
            group.idle(contender.rhythm(*timings).mul_f64(fastrand::f64())).await?;
            if history.is_due() {
                self.turns.take(history.catch_up()).await;
            }
            if let Some(handover) = self.turns.take(group.hand_over()).await? {
                self.seen.borrow_mut().handovers.push(handover);
                handovers.push(handover);
                if let Some(counter) = counter {
                    group.idle(STRAGGLERS).await?;
                    self.count(group, &handover, &counter.requests_since(handover.signalled));
                }
            }
            self.progress.inc(1);
        }
        self.turns.take(history.catch_up()).await;
        self.seen.borrow_mut().splits.extend(handovers.iter().filter_map(|handover| history.split(handover)));
        Ok(())
    }

    /// Gives the newest standby. The floor has one that acquires, and the rest only watch.
    async fn fill_standbys(&self, group: &mut Group<'_>) -> anyhow::Result<MemberId> {
        let wanted = self.series.scenario.standbys();
        loop {
            let standbys = group.standbys();
            match standbys.last() {
                Some(&newest) if standbys.len() >= wanted => return Ok(newest),
                _ if self.series.contender.is_floor() && standbys.len() + 1 < wanted => {
                    self.turns.take(group.add_bare_watcher()).await?
                }
                _ => self.turns.take(group.add_standby()).await?,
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
            group.idle(SETTLE).await?;
        }
        bail!("the newest standby was never recorded as next in line")
    }

    async fn watch_idling(
        &self,
        group: &mut Group<'_>,
        counter: Option<&Counter>,
        standby: MemberId,
    ) -> anyhow::Result<()> {
        let leader = group.leader()?;
        let footprints = |group: &Group| [leader, standby].map(|member| group.footprint(member).ok());
        let (since, before) = (Moment::now(), footprints(group));
        group.idle(self.series.idle).await?;
        let seconds = millis_between(since, Moment::now()) / 1e3;
        let mut seen = self.seen.borrow_mut();
        let seen = &mut *seen;
        let roles = [(&mut seen.idle_leaders, leader), (&mut seen.idle_standbys, standby)];
        for (((idling, member), before), after) in roles.into_iter().zip(before).zip(footprints(group)) {
            if let Some((before, after)) = before.zip(after) {
                idling.resident_mb.push(after.resident_mb);
                idling.cpu_percent.push((after.cpu_seconds - before.cpu_seconds) / seconds * 100.0);
            }
            if let Some(counter) = counter {
                let sender = group.identity(member);
                let sent =
                    counter.requests_since(since).iter().filter(|request| request.sender == sender).count();
                idling.requests_per_minute.push(sent as f64 / seconds * 60.0);
            }
        }
        Ok(())
    }

    fn count(&self, group: &Group, handover: &Handover, requests: &[Request]) {
        let (old, new) = (group.identity(handover.from), group.identity(handover.to));
        // A leader's own conflict is with a hint, and is no acquire.
        let by_leader = |request: &Request| {
            request.sender == old || (request.sender == new && request.sent > handover.started)
        };
        let mut seen = self.seen.borrow_mut();
        seen.requests.push(requests.len() as f64);
        seen.failed_acquires +=
            requests.iter().filter(|request| request.refused_claim && !by_leader(request)).count();
    }
}
