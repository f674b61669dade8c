//! Many Leases in one process: are they kept, and how fast are they all handed over?

use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::ObjectMeta;
use kube_handover_cli::bench::{
    harness::{Group, Kind, Moment, Setup, Site, in_time, millis_between},
    scenario::{LEASE_60, Scenario, Series, Size},
};
use serde::Serialize;

use crate::footprint::Footprint;

pub const MANY_LEASES: Scenario = Scenario {
    name: "many-leases",
    about: "Many Leases in one process, held for 3 times the wait of --idle",
    kinds: &[Kind::Library],
    fast: Size { samples: 5, leases: 1 },
    ..LEASE_60
};

/// A short handover is the noisier one, so it is taken this often in each round.
const SHORT_PER_ROUND: usize = 2;
/// Enough to keep the API server busy. More only queue.
const BARE_WRITERS: usize = 32;

#[derive(Serialize)]
pub struct ManyLeases {
    pub few: Crowd,
    pub many: Crowd,
}

/// So many Leases in one process.
#[derive(Serialize)]
pub struct Crowd {
    pub leases: usize,
    pub soak_seconds: u64,
    pub lost: usize,
    pub overlaps: usize,
    pub leader: Footprint,
    /// From the signal until the last of them has a new worker.
    pub handover_ms: f64,
    /// Two for each Lease.
    pub bare_writes_ms: f64,
}

/// A [`Crowd`] that is being measured.
pub struct Soaked<'a> {
    site: &'a Site,
    series: &'a Series,
    group: Group<'a>,
    /// Its times are sums so far.
    crowd: Crowd,
    turns: u32,
}

/// Leaves a leader and a standby that have run for a while.
pub async fn soak<'a>(site: &'a Site, series: &'a Series, leases: usize) -> anyhow::Result<Soaked<'a>> {
    soak_for(site, series, leases, series.idle * 3).await
}

async fn soak_for<'a>(
    site: &'a Site,
    series: &'a Series,
    leases: usize,
    time: Duration,
) -> anyhow::Result<Soaked<'a>> {
    let mut group = Group::new(site, Setup { slots: leases, ..series.setup.clone() });
    add_settled_pair(&mut group, leases).await?;
    group.idle(time).await?;
    let (leader, soak_seconds) = (Footprint::of(group.pid(group.leader()?)?)?, time.as_secs());
    tracing::info!("the leader of {leases} Leases has {:.1} MB", leader.resident_mb);
    let crowd =
        Crowd { leases, soak_seconds, lost: 0, overlaps: 0, leader, handover_ms: 0.0, bare_writes_ms: 0.0 };
    Ok(Soaked { site, series, group, crowd, turns: 0 })
}

/// One round of renewals, or less in a short run.
fn rhythm(series: &Series) -> Duration {
    series.setup.timings.retry_period.min(series.idle * 3)
}

/// The soaked Leases, a tenth as many, and the bare writes take turns, so that drift affects all alike.
pub async fn measure(mut many: Soaked<'_>) -> anyhow::Result<ManyLeases> {
    let (site, series, leases) = (many.site, many.series, many.crowd.leases);
    let mut written = try_join_all((0..BARE_WRITERS.min(leases)).map(|_| create(site))).await?;
    many.take_turn(&mut written).await?;
    let mut few = soak_for(site, series, leases.div_ceil(10), rhythm(series)).await?;
    for round in 0..series.size.samples {
        if round > 0 {
            many.take_turn(&mut written).await?;
        }
        for _ in 0..SHORT_PER_ROUND {
            few.take_turn(&mut written).await?;
        }
    }
    Ok(ManyLeases { few: few.result(), many: many.result() })
}

impl Soaked<'_> {
    /// One handover, and then bare writes that have the API server to themselves.
    async fn take_turn(&mut self, written: &mut [Lease]) -> anyhow::Result<()> {
        let Self { group, crowd, .. } = self;
        let earlier = if self.turns == 0 { 0 } else { group.timeline().spans().len() };
        if earlier > 0 {
            add_settled_pair(group, crowd.leases).await?;
        }
        group.idle(rhythm(self.series).mul_f64(fastrand::f64())).await?;
        crowd.lost += group.timeline().spans()[earlier..].iter().filter(|span| span.end.is_some()).count();
        let handover = group.hand_over().await?.context("two candidates worked at once")?;
        crowd.handover_ms += handover.since_signal_ms();
        group.retire().await?;
        tokio::time::sleep(Duration::from_secs(1)).await; // for what the releases have left the server to do
        crowd.bare_writes_ms += bare_writes(self.site, written, crowd.leases * 2).await?;
        self.turns += 1;
        Ok(())
    }

    /// Means, since the median of short runs would leave out the server's garbage collection, which every long one has.
    fn result(self) -> Crowd {
        Crowd {
            overlaps: self.group.timeline().overlaps(),
            handover_ms: self.crowd.handover_ms / f64::from(self.turns),
            bare_writes_ms: self.crowd.bare_writes_ms / f64::from(self.turns),
            ..self.crowd
        }
    }
}

/// The leader's Events and the standby's hints take seconds, and are not what is timed here.
async fn add_settled_pair(group: &mut Group<'_>, leases: usize) -> anyhow::Result<()> {
    group.add_leader().await?;
    group.add_standby().await?;
    group.idle(Duration::from_millis(500) + Duration::from_millis(8) * leases as u32).await
}

async fn create(site: &Site) -> anyhow::Result<Lease> {
    let metadata = ObjectMeta { name: Some(site.reserve(1)), ..Default::default() };
    in_time(site.api().create(&Default::default(), &Lease { metadata, spec: None })).await
}

/// How many milliseconds `writes` PUTs take, with one writer for each Lease.
async fn bare_writes(site: &Site, leases: &mut [Lease], writes: usize) -> anyhow::Result<f64> {
    let (api, writers, begun) = (&site.api(), leases.len(), Moment::now());
    try_join_all(leases.iter_mut().enumerate().map(|(index, lease)| async move {
        let name = lease.metadata.name.clone().unwrap_or_default();
        for _ in 0..(writes + index) / writers {
            lease.metadata.managed_fields = None;
            lease.spec = Some(LeaseSpec { renew_time: Some(MicroTime(Moment::now())), ..Default::default() });
            *lease = in_time(api.replace(&name, &Default::default(), lease)).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    Ok(millis_between(begun, Moment::now()))
}
