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
    harness::{Contender, Group, Moment, Setup, Site, in_time, millis_between},
    plan::{LEASE_60, Plan},
    report::{Crowd, ManyLeases},
    statistics::median,
};

const ROUNDS: usize = 5;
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

/// A leader and a standby that have run for a while.
pub struct Soaked<'a> {
    group: Group<'a>,
    size: Size,
}

pub async fn soak<'a>(site: &'a Site, size: Size, progress: &ProgressBar) -> anyhow::Result<Soaked<'a>> {
    let setup = Setup { slots: size.leases, ..Setup::new(site, Contender::Library, LEASE_60) };
    let mut group = Group::new(site, setup);
    group.add_leader().await?;
    add_settled_standby(&mut group, size.leases).await?;
    for _ in 0..size.soak_seconds() {
        group.idle(Duration::from_secs(1)).await?;
        progress.inc(1);
    }
    Ok(Soaked { group, size })
}

/// Hands the soaked Leases over, and then a tenth as many.
pub async fn measure(site: &Site, soaked: Soaked<'_>) -> anyhow::Result<ManyLeases> {
    let Size { leases, soak: soaked_for } = soaked.size;
    let many = hand_over(site, soaked).await?;
    let size = Size { leases: leases.div_ceil(10), soak: soaked_for.min(LEASE_60.retry_period) };
    let few = hand_over(site, soak(site, size, &ProgressBar::hidden()).await?).await?;
    Ok(ManyLeases { few, many })
}

async fn hand_over(site: &Site, Soaked { mut group, size }: Soaked<'_>) -> anyhow::Result<Crowd> {
    group.idle(Duration::ZERO).await?;
    let lost = group.timeline().spans().iter().filter(|span| span.end.is_some()).count();
    let leader = group.footprint(group.leader()?)?;
    let (mut handovers, mut bare) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        if round > 0 {
            add_settled_standby(&mut group, size.leases).await?;
        }
        group.idle(size.soak.min(LEASE_60.retry_period).mul_f64(fastrand::f64())).await?;
        handovers.push(group.hand_over().await?.context("two candidates worked at once")?.since_signal_ms());
    }
    let overlaps = group.timeline().overlaps();
    // The bare writes have the API server to themselves, once it has closed the candidates' watches.
    drop(group);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut leases = try_join_all((0..BARE_WRITERS.min(size.leases)).map(|_| create(site))).await?;
    for _ in 0..ROUNDS {
        bare.push(bare_writes(site, &mut leases, size.leases * 2).await?);
    }
    Ok(Crowd {
        leases: size.leases,
        soak_seconds: size.soak_seconds(),
        lost,
        overlaps,
        leader,
        handover_ms: median(&handovers).context("no handover")?,
        bare_writes_ms: median(&bare).context("no writes")?,
    })
}

/// Its hints and the last handover's Events take seconds, and are not what is timed here.
async fn add_settled_standby(group: &mut Group<'_>, leases: usize) -> anyhow::Result<()> {
    group.add_standby().await?;
    group.idle(Duration::from_secs(1) + Duration::from_millis(6) * leases as u32).await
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
