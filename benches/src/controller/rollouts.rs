//! How long a change waits for its reconcile, in calm and across a rollout.

use std::{path::PathBuf, sync::LazyLock, time::Duration};

use clap::ValueEnum;
use kube_handover::BoxError;
use kube_handover_cli::bench::statistics::Summary;
use kube_handover_lab::{Process, Signal, build_optimised_peer, command};
use kube_handover_workload::{QUICK, SLOW_ONE_BEGINS, STANDING_BY, WORKERS, Workload, now};
use tokio::time::{Instant, sleep_until};

use super::{
    Part, Size, audit, changes, millis,
    objects::Objects,
    replica::{self, RECONCILED, ends_well, reconciles},
    spread, summary, wait_target,
};
use crate::{markdown, target::Target};

const TIMES_BELOW_THE_PEER: f64 = 30.0;

static PEER: LazyLock<PathBuf> = LazyLock::new(|| build_optimised_peer("peer-cold-controller"));

pub const WORKLOADS: [(Workload, &str); 3] = [
    (Workload::Quick, "All reconciles quick"),
    (Workload::OneSlow, "One of 5 s in flight at the stop"),
    (Workload::SomeSlow, "One object in 100 takes 2 s"),
];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Contender {
    /// `Warm`
    Warm,
    /// A cold `Controller` behind kube-leader-election
    Cold,
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Warm => "kube-handover",
            Self::Cold => "kube-leader-election, cold start",
        }
    }

    fn start(self, objects: &Objects, workload: Workload, identity: &str) -> Result<Process, BoxError> {
        let (access, lease) = (objects.namespace.admin(), format!("{self:?}-{workload:?}").to_lowercase());
        if self == Self::Warm {
            return Part::Replica(replica::Settings::undivided(lease, workload)).start(access);
        }
        let mut peer = command(&*PEER);
        peer.envs(access.environment()).arg(serde_json::to_string(&workload)?).envs([
            ("BENCH_NAMESPACE", access.namespace()),
            ("BENCH_LEASE", &lease),
            ("BENCH_IDENTITY", identity),
            ("BENCH_LEASE_DURATION", "15"),
        ]);
        Ok(Process::spawn(&mut peer))
    }
}

pub struct Rollout {
    pub workload: Workload,
    pub contender: Contender,
    /// For each change of a quick object, its seconds from the stop, and its wait in milliseconds.
    pub waits: Vec<(f64, f64)>,
    calm: Summary,
    across: Summary,
    pub p99_across: f64,
    reconciles: usize,
    changes: usize,
}

impl Size {
    /// The time before it lets the standby finish with its list.
    pub fn calm(&self) -> Duration {
        self.until_stop * 2 / 3
    }
}

pub async fn measure(
    objects: &Objects,
    contenders: &[Contender],
    size: &Size,
) -> Result<Vec<Rollout>, BoxError> {
    let mut rollouts = Vec::new();
    for (workload, title) in WORKLOADS {
        for &contender in contenders {
            tracing::info!("{title}: {}", contender.title());
            rollouts.push(roll_out(objects, workload, contender, size).await?);
        }
    }
    print(objects, size, &rollouts);
    Ok(rollouts)
}

async fn roll_out(
    objects: &Objects,
    workload: Workload,
    contender: Contender,
    size: &Size,
) -> Result<Rollout, BoxError> {
    let mut old = contender.start(objects, workload, "old")?;
    old.nth_line(objects.count, RECONCILED).await;
    let mut new = contender.start(objects, workload, "new")?;
    let stop_at = Instant::from_std(new.line(STANDING_BY).await.at) + size.until_stop;
    sleep_until(stop_at - size.calm()).await;

    let stop = async {
        sleep_until(stop_at).await;
        let mut slow = None;
        if workload != Workload::Quick {
            slow = Some(objects.change(0).await?);
            old.nth_line(2, SLOW_ONE_BEGINS).await;
        }
        let stopped = now();
        old.signal(Signal::TERM);
        Ok((stopped, slow))
    };
    let (mut changes, (stopped, slow)) =
        tokio::try_join!(changes::steadily(objects, 1, size.calm() + size.rollout), stop)?;
    changes.extend(slow);

    ends_well(&mut old).await?;
    let all = |new: &Process| [reconciles(&old), reconciles(new)].concat();
    audit::catch_up(&changes, || all(&new)).await;
    new.signal(Signal::TERM);
    ends_well(&mut new).await?;

    let all = all(&new);
    let reconciles = all.len();
    let waits = changes.iter().zip(audit::waits(&changes, all).map_err(|fault| fault.to_string())?);
    let quick = waits.filter(|(change, _)| workload.duration(change.object) == QUICK);
    let waits =
        Vec::from_iter(quick.map(|(change, wait)| (change.sent.as_secs_f64() - stopped.as_secs_f64(), wait)));
    let [calm, across] = [true, false]
        .map(|before| summary(waits.iter().filter(|(at, _)| (*at < 0.0) == before).map(|it| it.1)));
    let (calm, across) = (calm?, across?);
    Ok(Rollout {
        workload,
        contender,
        waits: waits.into_iter().map(|(at, wait)| (at, millis(wait))).collect(),
        calm,
        across,
        p99_across: across.p99.ok_or("there are too few changes for a p99")?,
        reconciles,
        changes: changes.len(),
    })
}

fn print(objects: &Objects, size: &Size, rollouts: &[Rollout]) {
    let (count, rate, calm, rollout) = (objects.count, changes::A_SECOND, size.calm(), size.rollout);
    println!(
        "\n{count} ConfigMaps, {WORKERS} workers, {rate} changes a second. The wait of a quick object: median / p99 / longest."
    );
    let rows = WORKLOADS.into_iter().flat_map(|(workload, title)| {
        let rollouts = rollouts.iter().filter(move |it| it.workload == workload);
        rollouts
            .map(move |it| [title.into(), it.contender.title().into(), spread(it.calm), spread(it.across)])
    });
    let (calm, across) = (format!("In calm, {calm:.0?}"), format!("Across the rollout, {rollout:?}"));
    markdown::print_table(&["Workload", "Contender", &calm, &across], rows);
    let reconciles: usize = rollouts.iter().map(|it| it.reconciles).sum();
    let changes: usize = rollouts.iter().map(|it| it.changes).sum();
    println!(
        "\nOf {reconciles} reconciles none was cancelled or overlapped another of its object. Of {changes} changes none was lost."
    );

    let mut targets = Vec::new();
    for (workload, title) in WORKLOADS {
        let p99 = |contender| {
            Some(rollouts.iter().find(|it| (it.workload, it.contender) == (workload, contender))?.p99_across)
        };
        let Some(ours) = p99(Contender::Warm) else { continue };
        targets.push(wait_target(format!("{title}: p99 across the rollout"), ours));
        if let Some(ratio) = p99(Contender::Cold).map(|peer| peer / ours) {
            let (name, limit) =
                (format!("{title}: the peer's p99 to ours"), format!("≥ {TIMES_BELOW_THE_PEER}×"));
            targets.push(Target::new(name, limit, format!("{ratio:.0}×"), ratio >= TIMES_BELOW_THE_PEER));
        }
    }
    Target::print_all(&targets);
}
