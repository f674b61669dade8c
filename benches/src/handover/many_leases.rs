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
    report::time,
    scenario::{LEASE_60, Scenario, Series, Size, Stage},
};

use super::Findings;
use crate::{footprint::Footprint, target::Target};

pub const MANY_LEASES: Scenario = Scenario {
    name: "many-leases",
    about: "Many Leases in one process, held for 3 times the wait of --idle",
    kinds: &[Kind::Library],
    stage: Stage::Fast("many Leases"),
    fast: Size { samples: 5, leases: 1 },
    ..LEASE_60
};

/// A short handover is the noisier one, so it is taken this often in each round.
const SHORT_PER_ROUND: usize = 2;
/// Enough to keep the API server busy. More only queue.
const BARE_WRITERS: usize = 32;
/// Its watches included.
const MOST_CONNECTIONS: usize = 100;

/// All the Leases, a tenth as many, and the bare writes take turns, so that drift affects all alike.
pub async fn measure(site: &Site, series: &Series, leases: usize) -> anyhow::Result<Findings> {
    let soak = series.idle * 3;
    let rhythm = soak.min(series.setup.timings.retry_period);
    let mut written = try_join_all((0..BARE_WRITERS.min(leases)).map(|_| create(site))).await?;
    let mut many = Crowd::soak(site, series, leases, soak).await?;
    many.take_turn(&mut written, rhythm).await?;
    let mut few = Crowd::soak(site, series, leases.div_ceil(10), rhythm).await?;
    for round in 0..series.size.samples {
        if round > 0 {
            many.take_turn(&mut written, rhythm).await?;
        }
        for _ in 0..SHORT_PER_ROUND {
            few.take_turn(&mut written, rhythm).await?;
        }
    }

    let name = |what: &str| format!("{leases} Leases: {what}");
    let from_few = |what: &str| name(&format!("{what}, to that for {}", few.leases));
    let linear = leases as f64 / few.leases as f64;
    let ([handover, bare], [handover_of_few, _]) = (many.means_ms(), few.means_ms());
    let (large, small) = (&many.leader, &few.leader);
    let targets = vec![
        Target::count_at_most(name(&format!("lost in {} s", soak.as_secs())), 0, many.lost),
        Target::ratio_at_most(name("handover, to two bare writes for each"), 2.0, handover / bare),
        Target::count_at_most(name("threads, as many as for a tenth of them"), small.threads, large.threads),
        Target::count_at_most(name("connections"), MOST_CONNECTIONS, large.tcp_connections),
        Target::ratio_at_most(from_few("handover time"), linear, handover / handover_of_few),
        Target::ratio_at_most(from_few("memory"), linear, large.resident_mb / small.resident_mb),
    ];
    let overlaps = few.group.timeline().overlaps() + many.group.timeline().overlaps();
    Ok(Findings { figures: vec![few.row(), many.row()], targets, overlaps })
}

/// So many Leases in one process.
struct Crowd<'a> {
    site: &'a Site,
    group: Group<'a>,
    leases: usize,
    /// At the end of the soak.
    leader: Footprint,
    lost: usize,
    /// For each turn: from the signal until the last Lease has a new worker, and two bare writes for each Lease.
    turns_ms: Vec<[f64; 2]>,
}

impl<'a> Crowd<'a> {
    /// Leaves a leader and a standby that have run for a while.
    async fn soak(site: &'a Site, series: &Series, leases: usize, time: Duration) -> anyhow::Result<Self> {
        let mut group = Group::new(site, Setup { slots: leases, ..series.setup.clone() });
        add_settled_pair(&mut group, leases).await?;
        group.idle(time).await?;
        let leader = Footprint::of(group.pid(group.leader()?)?)?;
        tracing::info!("the leader of {leases} Leases has {:.1} MB", leader.resident_mb);
        Ok(Self { site, group, leases, leader, lost: 0, turns_ms: Vec::new() })
    }

    /// One handover, and then bare writes that have the API server to themselves.
    async fn take_turn(&mut self, written: &mut [Lease], rhythm: Duration) -> anyhow::Result<()> {
        let group = &mut self.group;
        let earlier = if self.turns_ms.is_empty() { 0 } else { group.timeline().spans().len() };
        if earlier > 0 {
            add_settled_pair(group, self.leases).await?;
        }
        group.idle(rhythm.mul_f64(fastrand::f64())).await?;
        self.lost += group.timeline().spans()[earlier..].iter().filter(|span| span.end.is_some()).count();
        let handover = group.hand_over().await?.context("two candidates worked at once")?;
        group.retire().await?;
        tokio::time::sleep(Duration::from_secs(1)).await; // for what the releases have left the server to do
        let bare = bare_writes(self.site, written, self.leases * 2).await?;
        self.turns_ms.push([handover.since_signal_ms(), bare]);
        Ok(())
    }

    /// The median of short runs would leave out the server's garbage collection, which every long one has.
    fn means_ms(&self) -> [f64; 2] {
        [0, 1]
            .map(|part| self.turns_ms.iter().map(|turn| turn[part]).sum::<f64>() / self.turns_ms.len() as f64)
    }

    fn row(&self) -> Vec<(&'static str, String)> {
        let [handover, bare] = self.means_ms().map(time);
        vec![
            ("Leases", self.leases.to_string()),
            ("Handover", handover),
            ("Bare writes", bare),
            ("Resident", format!("{:.1} MB", self.leader.resident_mb)),
            ("Threads", self.leader.threads.to_string()),
            ("Connections", self.leader.tcp_connections.to_string()),
        ]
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
