//! From the old leader's last reconcile to the successor's first, and to that of a fresh change.

use std::{
    convert::Infallible,
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch},
    runtime::{
        Controller,
        controller::{self, Action},
    },
};
use kube_handover::{BoxError, Election, Reason, Term, Warm};
use kube_handover_lab::{Namespace, Signal};
use serde::{Deserialize, Serialize};

use crate::{Size, copy, reported};

const WORKERS: u16 = 8;
/// About what one write takes.
const RECONCILE: Duration = Duration::from_millis(5);
const TARGET_MS: f64 = 50.0;
/// This object is requeued at once, so that a leader is at work when it is told to stop.
const BUSY: &str = "object-0";
/// For the new standby to finish with its list, and for the Lease's watch to open.
const TIME_TO_SETTLE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Start {
    Warm,
    Barrier,
    Cold,
}

const STARTS: [(Start, &str); 3] = [
    (Start::Warm, "Warm standby"),
    (Start::Barrier, "Warm standby, with the barrier"),
    (Start::Cold, "Cold start: a new `Controller` in each term"),
];

pub async fn measure(namespace: &Namespace, size: &Size) -> Result<(), BoxError> {
    let maps = Api::<ConfigMap>::default_namespaced(namespace.client());
    eprintln!("creating {} objects", size.objects);
    let create =
        async |index| maps.create(&Default::default(), &object(&format!("object-{index}"))).await.map(drop);
    stream::iter(0..size.objects).map(create).buffer_unordered(16).try_collect::<()>().await?;

    let mut samples = STARTS.map(|_| (Vec::new(), Vec::new()));
    for round in 0..size.rounds {
        eprintln!("round {} of {}", round + 1, size.rounds);
        // Every row follows a warm leader: a cold one works off its queue before it releases.
        let mut leader = copy(namespace.admin(), "replica", Start::Warm, &format!("first-{round}"))?;
        reported(&leader, "first reconcile").await?;
        for (index, (start, _)) in STARTS.into_iter().enumerate() {
            let name = format!("replica-{round}-{index}");
            let successor = copy(namespace.admin(), "replica", start, &name)?;
            successor.line("standing by").await;
            tokio::time::sleep(TIME_TO_SETTLE).await;
            leader.signal(Signal::TERM);
            let first = reported(&successor, "first reconcile").await?;

            let target = format!("object-{}", fastrand::usize(1..size.objects));
            let (change, changed) = (Patch::Merge(serde_json::json!({ "data": { "for": name } })), now_us());
            maps.patch(&target, &Default::default(), &change).await?;
            let seen = reported(&successor, "change seen").await?;

            let last = reported(&leader, "last reconcile").await?;
            leader.exited().await.success().then_some(()).ok_or("a leader did not end well")?;
            let (gaps, waits) = &mut samples[index];
            gaps.push(first.checked_sub(last).ok_or("two leaders have reconciled at once")?);
            waits.push(seen.saturating_sub(changed));
            leader = successor;
        }
        leader.terminate().await.success().then_some(()).ok_or("a leader did not end well")?;
    }
    print(size, samples.map(|(gaps, waits)| (Spread::of(gaps), Spread::of(waits))));
    Ok(())
}

struct Spread {
    median_ms: f64,
    max_ms: f64,
}

impl Spread {
    fn of(mut samples_us: Vec<u64>) -> Self {
        samples_us.sort_unstable();
        let at = |index: usize| samples_us[index] as f64 / 1000.0;
        Self { median_ms: at(samples_us.len() / 2), max_ms: at(samples_us.len() - 1) }
    }
}

fn print(Size { objects, rounds, .. }: &Size, results: [(Spread, Spread); 3]) {
    println!(
        "\n{objects} ConfigMaps, {WORKERS} workers, {RECONCILE:?} for each reconcile, {rounds} handovers for each row.\n"
    );
    println!(
        "| Successor | Last reconcile to first, median / max | Against warm | Wait of an object changed just after, median / max |"
    );
    println!("|---|--:|--:|--:|");
    let warm = results[0].0.median_ms;
    for ((_, title), (gap, wait)) in STARTS.iter().zip(&results) {
        let [gaps, waits] = [gap, wait].map(|it| format!("{:.1} / {:.1} ms", it.median_ms, it.max_ms));
        println!("| {title} | {gaps} | {:.1}× | {waits} |", gap.median_ms / warm);
    }
    let verdict = if warm <= TARGET_MS { "met" } else { "MISSED" };
    println!("\nThe target for the warm median, {TARGET_MS} ms, is {verdict}.");
}

fn object(name: &str) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
        data: Some([("for".into(), String::new()), ("payload".into(), "x".repeat(500))].into()),
        ..Default::default()
    }
}

/// The wall clock, since the processes have to compare their readings.
fn now_us() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

struct Record {
    name: String,
    first: Once,
    change: Once,
    last_end_us: AtomicU64,
}

/// One candidate, in a process of its own.
pub async fn replica(start: Start, name: &str) -> Result<(), BoxError> {
    let config = kube::Config::infer().await?;
    let maps = Api::<ConfigMap>::default_namespaced(config.clone().try_into()?);
    let controller = || Controller::new(maps.clone(), Default::default());
    let record = Arc::new(Record {
        name: name.into(),
        first: Once::new(),
        change: Once::new(),
        last_end_us: AtomicU64::new(0),
    });
    let mut sentinel = object("sentinel");
    sentinel.metadata.namespace = Some(config.default_namespace.clone());

    let election = Election::new(config, "controller").identity(name);
    let mut leadership = election.leadership();
    tokio::spawn(async move {
        while leadership.changed().await.is_some_and(|status| status.reason() != Reason::HeldByOther) {}
        println!("standing by");
    });
    if start == Start::Cold {
        let work = |term: Term| {
            let config = controller::Config::default().concurrency(WORKERS);
            let controller = controller().with_config(config).graceful_shutdown_on(term.stopping());
            let reconcile = move |map, record| reconcile(map, record, term.clone());
            controller.run(reconcile, never_fails, record.clone()).for_each(async |_| {})
        };
        election.run(work).await?;
    } else {
        let warm = Warm::new(controller(), WORKERS);
        let warm =
            if start == Start::Barrier { warm.barrier(sentinel, Duration::from_secs(10)) } else { warm };
        election.controller(warm.run(reconcile, never_fails, record.clone())).serve().await?;
    }
    println!("last reconcile {}", record.last_end_us.load(Ordering::Relaxed));
    Ok(())
}

async fn reconcile(map: Arc<ConfigMap>, record: Arc<Record>, term: Term) -> Result<Action, Infallible> {
    // kube's graceful shutdown works off its whole queue.
    if term.end_reason().is_some() {
        return Ok(Action::await_change());
    }
    record.first.call_once(|| println!("first reconcile {}", now_us()));
    if map.data.as_ref().and_then(|data| data.get("for")) == Some(&record.name) {
        record.change.call_once(|| println!("change seen {}", now_us()));
    }
    tokio::time::sleep(RECONCILE).await;
    record.last_end_us.fetch_max(now_us(), Ordering::Relaxed);
    Ok(if map.name_any() == BUSY { Action::requeue(Duration::ZERO) } else { Action::await_change() })
}

fn never_fails(_: Arc<ConfigMap>, never: &Infallible, _: Arc<Record>) -> Action {
    match *never {}
}
