//! `run --shards 20`: what the wrapper costs, and how soon a leaving replica's shards all work again.

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use kube_handover_cli::bench::{
    candidate::{Events, Floor, WORKER},
    harness::{Kind, Moment, Site, Timings, millis_between},
    report::time,
    scenario::{SIGTERM, Scenario, Series, Size, Stage},
    statistics::median,
};
use kube_handover_lab::{Access, Process, Signal, command};
use tokio::time::sleep;

use super::{Findings, slow_start::WarmWorker};
use crate::{footprint::Footprint, interval::Interval, target::Target};

pub const SHARDS: Scenario = Scenario {
    name: "shards",
    about: "`run --shards 20`, cold and warm: its footprint over a third of --idle, and the handover of all shards",
    kinds: &[Kind::Run],
    stage: Stage::Fast("shards"),
    fast: Size { samples: 40, leases: 1 },
    ..SIGTERM
};

const COUNT: usize = 20;
/// For the Events and the first renewals after a handover.
const SETTLE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy)]
enum Start {
    Cold,
    Warm,
}

pub async fn measure(site: &Site, admin: &Access, series: &Series) -> anyhow::Result<Findings> {
    let mut findings = Findings::default();
    for start in [Start::Cold, Start::Warm] {
        findings.add(measure_one(site, admin, series, start).await?);
    }
    Ok(findings)
}

/// The handovers and the floor take turns, so that drift affects both alike.
async fn measure_one(site: &Site, admin: &Access, series: &Series, start: Start) -> anyhow::Result<Findings> {
    let lease = site.reserve(1);
    let replica = |revision: usize| {
        let mut run = command(&site.binary);
        // With a revision of its own, a successor gets no shard before the signal.
        run.envs(admin.environment()).args(["run", "--lease", &lease]);
        run.args([format!("--shards={COUNT}"), format!("--revision={revision}")]);
        match start {
            Start::Cold => run.arg("--").arg(&site.binary).arg(WORKER),
            Start::Warm => run.args(WarmWorker::under_run(Duration::ZERO)?),
        };
        anyhow::Ok(Process::spawn(&mut run))
    };
    let mut holder = replica(0)?;
    moments(&holder, "started").await?;
    sleep(SETTLE).await;
    let (megabytes, percent) = idle_footprint(&holder, series.idle / 3, start).await?;

    let mut floors = try_join_all((0..COUNT).map(|_| BareLease::open(site))).await?;
    let (mut handovers, mut bare, mut overlaps) = (Vec::new(), Vec::new(), 0);
    for revision in 1..=series.size.samples {
        let successor = replica(revision)?;
        successor.line("sharing the shards").await;
        sleep(SETTLE + Timings::DEFAULT.retry_period.mul_f64(fastrand::f64() / 4.0)).await;
        let signalled = Moment::now();
        holder.signal(Signal::TERM);
        sleep(SETTLE).await;
        let (stops, starts) = (moments(&holder, "stopped").await?, moments(&successor, "started").await?);
        overlaps += stops.iter().filter(|(shard, stop)| starts[*shard] < **stop).count();
        handovers.push(millis_between(signalled, starts.into_values().max().context("no shard works")?));
        ensure!(holder.exited().await.success(), "the replica has not left in order");
        holder = successor;

        // The first round opens the connections that a later one finds warm.
        for is_timed in [false, true].into_iter().skip(usize::from(revision > 1)) {
            let began = Moment::now();
            try_join_all(floors.iter_mut().map(BareLease::hand_over)).await?;
            bare.extend(is_timed.then(|| millis_between(began, Moment::now())));
        }
    }
    holder.terminate().await;

    let name = format!("run, {COUNT} shards, {}", if let Start::Cold = start { "cold" } else { "warm" });
    let [all, floor] = [&handovers, &bare].map(|samples| median(samples).map(time).unwrap_or_default());
    let (memory, share) = (format!("{megabytes:.1} MB"), format!("{percent:.2}%"));
    let ratio = Interval::of(median, &handovers, &bare).context("no samples")?;
    let targets = vec![
        Target::interval_at_most(format!("{name}: all work again, to as many bare handovers"), 3.0, ratio),
        Target::new(format!("{name}: memory"), "< 20 MB", &memory, megabytes < 20.0),
        Target::new(format!("{name}: share of a core when idle"), "< 0.5%", &share, percent < 0.5),
    ];
    let row = vec![
        ("Shards", name),
        ("From the signal", all),
        ("Floor", floor),
        ("Memory", memory),
        ("Idle CPU", share),
    ];
    Ok(Findings { figures: vec![row], targets, overlaps })
}

/// When each shard's work has done this.
async fn moments(replica: &Process, event: &str) -> anyhow::Result<BTreeMap<usize, Moment>> {
    let read = |line: &str| {
        let (nanos, shard) = line.strip_prefix(event)?.trim().split_once(' ')?;
        Some((shard.parse().ok()?, Moment::from_nanosecond(nanos.parse().ok()?).ok()?))
    };
    // The log has these words too, but not before a Unix time.
    replica.nth_line(COUNT, &format!("{event} 1")).await;
    let moments = BTreeMap::from_iter(replica.stdout().lines().filter_map(read));
    ensure!(moments.len() == COUNT, "only {} shards have {event}", moments.len());
    Ok(moments)
}

/// Megabytes and the percentage of a core, of the wrapper with its keepers. Those share the wrapper's code.
async fn idle_footprint(replica: &Process, time: Duration, start: Start) -> anyhow::Result<(f64, f64)> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", replica.id()))?;
    let keepers = children.split_whitespace().filter(|_| matches!(start, Start::Cold));
    let read = || {
        let own = Footprint::of(replica.id())?;
        keepers.clone().try_fold((own.resident_mb, own.cpu_seconds), |(megabytes, seconds), keeper| {
            Footprint::of(keeper).map(|it| (megabytes + it.anonymous_mb, seconds + it.cpu_seconds))
        })
    };
    let (began, (_, before)) = (Instant::now(), read()?);
    sleep(time).await;
    let (megabytes, after) = read()?;
    Ok((megabytes, (after - before) / began.elapsed().as_secs_f64() * 100.0))
}

/// One of the floor's Leases, with a watch of its own.
struct BareLease {
    floor: Floor,
    held: Lease,
    events: Events,
}

impl BareLease {
    async fn open(site: &Site) -> anyhow::Result<Self> {
        let lease_duration = Timings::DEFAULT.lease_duration;
        let floor =
            Floor { api: site.api(), lease: site.reserve(1), identity: "floor".into(), lease_duration };
        let held = floor.create().await?;
        Ok(Self { events: floor.watch(&held).await?, held, floor })
    }

    async fn hand_over(&mut self) -> anyhow::Result<()> {
        let Self { floor, held, events } = self;
        let ((), acquired) =
            tokio::try_join!(floor.release(held.clone()), floor.acquire(held.clone(), events))?;
        *held = acquired.context("the floor's watch has ended")?;
        Ok(())
    }
}
