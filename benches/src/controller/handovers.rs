//! From the old leader's last reconcile to the successor's first, and what its first pass costs in waits and memory.

use std::time::Duration;

use kube::Api;
use kube_handover::BoxError;
use kube_handover_cli::bench::{candidate::Floor, harness::Timings, statistics::Summary};
use kube_handover_lab::{Cluster, Process, Signal};
use kube_handover_workload::{Reconcile, STANDING_BY, Workload, now};
use tokio::time::{Instant, sleep};

use super::{
    Part, Size, audit,
    changes::{self, BareWatch},
    objects::Objects,
    replica::{self, SYNCED, ends_well, reconciles},
    spread, summary,
};
use crate::{footprint::Footprint, markdown, target::Target};

/// For a standby to finish with its list.
const TO_SETTLE_FOR_EACH_OBJECT: Duration = Duration::from_micros(30);
const PAUSE: Duration = Duration::from_millis(100);
const WITH_CHANGES: Duration = Duration::from_millis(1300);

struct Row {
    objects: usize,
    gap: Summary,
    floor: Summary,
    fresh: Summary,
    bare_watch: Summary,
    megabytes: f64,
    cache_megabytes: f64,
}

pub async fn measure(cluster: &Cluster, fewer: &Objects, size: &Size) -> Result<(), BoxError> {
    let small = row(fewer, size).await?;
    let large = row(&Objects::create(cluster, size.objects[1]).await?, size).await?;
    print(size, [small, large]);
    Ok(())
}

async fn row(objects: &Objects, size: &Size) -> Result<Row, BoxError> {
    tracing::info!("{} handovers with {} objects", size.handovers, objects.count);
    let cache = Part::Cache.start(objects.namespace.admin())?;
    cache.line(SYNCED).await;
    let cache_megabytes = Footprint::of(cache.id())?.anonymous_mb;
    drop(cache);

    let mut pair = Pair::start(objects).await?;
    let [leader, standby] = ["leader", "standby"].map(|identity| Floor {
        api: Api::default_namespaced(objects.namespace.client()),
        lease: "floor".into(),
        identity: identity.into(),
        lease_duration: Timings::DEFAULT.lease_duration,
    });
    let mut held = leader.create().await?;
    let (mut events, watch) = (standby.watch(&held).await?, BareWatch::open(objects).await?);
    let (mut floors, mut changes) = (Vec::new(), Vec::new());
    for round in 0..=size.handovers {
        pair.hand_over();
        sleep(PAUSE).await;
        changes.extend(changes::steadily(objects, round as u64, WITH_CHANGES).await?);
        sleep(PAUSE).await;
        // The floor has no work beside it, as a handover has none.
        pair.leader().signal(Signal::STOP);
        let began = Instant::now();
        let ((), acquired) =
            tokio::try_join!(leader.release(held.clone()), standby.acquire(held, &mut events))?;
        floors.push(began.elapsed());
        held = acquired.ok_or("the floor's watch has ended")?;
        pair.leader().signal(Signal::CONT);
        sleep(PAUSE * 2).await;
    }
    let megabytes = Footprint::of(pair.leader().id())?.anonymous_mb;
    let (gap, reconciles) = pair.finish().await?;
    Ok(Row {
        objects: objects.count,
        gap,
        floor: summary(floors.into_iter().skip(1))?,
        fresh: summary(audit::waits(&changes, reconciles).map_err(|fault| fault.to_string())?)?,
        bare_watch: summary(watch.waits(&changes).await?)?,
        megabytes,
        cache_megabytes,
    })
}

/// Two replicas that take turns, since a new one for each handover would spend most of the time on its list.
struct Pair {
    replicas: [Process; 2],
    step_downs: Vec<Duration>,
}

impl Pair {
    async fn start(objects: &Objects) -> Result<Self, BoxError> {
        let start = async || {
            let settings = replica::Settings::undivided("handovers".into(), Workload::Quick);
            let replica = Part::Replica(settings).start(objects.namespace.admin())?;
            replica.line(STANDING_BY).await;
            Ok::<_, BoxError>(replica)
        };
        let replicas = [start().await?, start().await?];
        sleep(TO_SETTLE_FOR_EACH_OBJECT * u32::try_from(objects.count)?).await;
        Ok(Self { replicas, step_downs: Vec::new() })
    }

    fn leader(&mut self) -> &mut Process {
        &mut self.replicas[self.step_downs.len() % 2]
    }

    fn hand_over(&mut self) {
        let asked = now();
        self.leader().signal(Signal::USR1);
        self.step_downs.push(asked);
    }

    /// Gives the gaps but the first, whose leader can have been idle, and every reconcile.
    async fn finish(mut self) -> Result<(Summary, Vec<Reconcile>), BoxError> {
        self.step_downs.push(now());
        // The standby goes first, so that there is no further term.
        for index in [0, 1].map(|offset| (self.step_downs.len() + offset) % 2) {
            self.replicas[index].signal(Signal::TERM);
            ends_well(&mut self.replicas[index]).await?;
        }
        let reconciles = self.replicas.each_ref().map(reconciles);
        let gap = |(round, times): (usize, &[Duration])| {
            let [old, new] =
                [round, round + 1].map(|turn| reconciles[turn % 2].iter().filter(|it| it.began < times[1]));
            let last = old.map(|it| it.ended).max().ok_or("a leader has reconciled nothing")?;
            let first = new.map(|it| it.began).filter(|began| *began > times[0]).min();
            first.ok_or("no successor came")?.checked_sub(last).ok_or("two leaders have reconciled at once")
        };
        let gaps = self.step_downs.windows(2).enumerate().skip(1).map(gap).collect::<Result<Vec<_>, _>>()?;
        Ok((summary(gaps)?, reconciles.concat()))
    }
}

fn print(size: &Size, rows: [Row; 2]) {
    let line = |title: &str, cell: fn(&Row) -> String| [title.into(), cell(&rows[0]), cell(&rows[1])];
    let headings =
        line(&format!("{} handovers each", size.handovers), |row| format!("{} objects", row.objects));
    let lines = [
        line("Last reconcile to first, median / longest", |row| spread(row.gap)),
        line("The floor", |row| spread(row.floor)),
        line("A change in the first pass waits, median / p99 / longest", |row| spread(row.fresh)),
        line("A bare watch sees it after", |row| spread(row.bare_watch)),
        line("Memory of a replica", |row| format!("{:.0} MB", row.megabytes)),
        line("Memory of the cache alone", |row| format!("{:.0} MB", row.cache_megabytes)),
    ];
    markdown::print_table(&headings.each_ref().map(String::as_str), lines);

    let mut targets = Vec::new();
    for Row { objects, gap, floor, fresh, bare_watch, .. } in &rows {
        let name = format!("{objects} objects: median first reconcile to the floor's");
        targets.push(Target::ratio_at_most(name, 2.0, gap.median / floor.median));
        let name = format!("{objects} objects: p99 wait in the first pass to a bare watch's");
        targets.extend(
            fresh.p99.zip(bare_watch.p99).map(|(ours, bare)| Target::ratio_at_most(name, 1.5, ours / bare)),
        );
    }
    let [small, large] = rows.map(|row| row.megabytes / row.cache_megabytes);
    targets.push(Target::ratio_at_most("Growth of memory, to that of the cache", 1.05, large / small));
    Target::print_all(&targets);
}
