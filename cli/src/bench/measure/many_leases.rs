//! Many Leases in one process: are they kept, and how fast are they all handed over?

use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use indicatif::ProgressBar;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::ObjectMeta;

use crate::bench::{
    harness::{Contender, Footprint, Group, Moment, Setup, Site, in_time, millis_between},
    plan::{LEASE_60, Plan},
    report::{Crowd, ManyLeases},
    statistics::mean,
};

const ROUNDS: usize = 5;
/// A short handover is the noisier one, so it is taken this often in each round.
const SHORT_PER_ROUND: usize = 2;
/// Enough to keep the API server busy. More only queue.
const BARE_WRITERS: usize = 32;

#[derive(Clone, Copy)]
pub struct Size {
    leases: usize,
    soak: Duration,
}

impl Size {
    pub fn of(plan: &Plan) -> Self {
        Self { leases: plan.samples.unwrap_or(1000), soak: plan.idle * 3 }
    }

    pub fn soak_seconds(self) -> usize {
        self.soak.as_secs() as usize
    }
}

/// So many Leases, and what has been measured on them.
pub struct Trial<'a> {
    site: &'a Site,
    group: Group<'a>,
    size: Size,
    lost: usize,
    leader: Footprint,
    handovers_ms: Vec<f64>,
    bare_writes_ms: Vec<f64>,
}

/// Leaves a leader and a standby that have run for a while.
pub async fn soak<'a>(site: &'a Site, size: Size, progress: &ProgressBar) -> anyhow::Result<Trial<'a>> {
    let setup = Setup { slots: size.leases, ..Setup::new(site, Contender::Library, LEASE_60) };
    let mut group = Group::new(site, setup);
    add_settled_pair(&mut group, size).await?;
    for _ in 0..size.soak_seconds() {
        group.idle(Duration::from_secs(1)).await?;
        progress.inc(1);
    }
    let leader = group.footprint(group.leader()?)?;
    Ok(Trial { site, group, size, lost: 0, leader, handovers_ms: Vec::new(), bare_writes_ms: Vec::new() })
}

/// The soaked Leases, a tenth as many, and the bare writes take turns, so that drift affects all alike.
pub async fn measure(mut many: Trial<'_>) -> anyhow::Result<ManyLeases> {
    let (site, Size { leases, soak: soaked_for }) = (many.site, many.size);
    let mut written = try_join_all((0..BARE_WRITERS.min(leases)).map(|_| create(site))).await?;
    many.take_turn(&mut written).await?;
    let size = Size { leases: leases.div_ceil(10), soak: soaked_for.min(LEASE_60.retry_period) };
    let mut few = soak(site, size, &ProgressBar::hidden()).await?;
    for round in 0..ROUNDS {
        if round > 0 {
            many.take_turn(&mut written).await?;
        }
        for _ in 0..SHORT_PER_ROUND {
            few.take_turn(&mut written).await?;
        }
    }
    Ok(ManyLeases { few: few.result()?, many: many.result()? })
}

impl Trial<'_> {
    /// One handover, and then bare writes that have the API server to themselves.
    async fn take_turn(&mut self, written: &mut [Lease]) -> anyhow::Result<()> {
        let Self { group, size, .. } = self;
        let earlier = if self.handovers_ms.is_empty() { 0 } else { group.timeline().spans().len() };
        if earlier > 0 {
            add_settled_pair(group, *size).await?;
        }
        group.idle(size.soak.min(LEASE_60.retry_period).mul_f64(fastrand::f64())).await?;
        self.lost += group.timeline().spans()[earlier..].iter().filter(|span| span.end.is_some()).count();
        let handover = group.hand_over().await?.context("two candidates worked at once")?;
        self.handovers_ms.push(handover.since_signal_ms());
        group.retire().await?;
        tokio::time::sleep(Duration::from_secs(1)).await; // for what the releases have left the server to do
        self.bare_writes_ms.push(bare_writes(self.site, written, size.leases * 2).await?);
        Ok(())
    }

    /// Means, since the median of short runs would leave out the server's garbage collection, which every long one has.
    fn result(self) -> anyhow::Result<Crowd> {
        Ok(Crowd {
            leases: self.size.leases,
            soak_seconds: self.size.soak_seconds(),
            lost: self.lost,
            overlaps: self.group.timeline().overlaps(),
            leader: self.leader,
            handover_ms: mean(&self.handovers_ms).context("no handover")?,
            bare_writes_ms: mean(&self.bare_writes_ms).context("no writes")?,
        })
    }
}

/// The leader's Events and the standby's hints take seconds, and are not what is timed here.
async fn add_settled_pair(group: &mut Group<'_>, size: Size) -> anyhow::Result<()> {
    group.add_leader().await?;
    group.add_standby().await?;
    group.idle(Duration::from_millis(500) + Duration::from_millis(8) * size.leases as u32).await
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
