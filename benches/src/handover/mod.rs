//! `cargo bench --bench handover`: what `kube-handover bench` measures, with the peers, the scenarios that say nothing
//! about a user's cluster or would load it, and the project's targets.

mod chart;
mod findings;
mod idling;
mod many_leases;
mod peers;
mod relay;
mod requests;
mod slow_start;
mod targets;
mod terms;

use std::{fs, path::PathBuf, process::Stdio};

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use futures::future::{OptionFuture, join_all};
use kube_handover::BoxError;
use kube_handover_cli::bench::{
    harness::{Kind, Site},
    measure,
    options::{Options, ensure_writable},
    report::Report,
    scenario::{self, SIGTERM, STANDBYS_10, Scenario, Series, Size, Stage},
};
use kube_handover_lab::{Access, Cluster, cargo};

use self::findings::{Failures, Findings};
use crate::part;

const STANDBYS_100: Scenario = Scenario {
    name: "standbys-100",
    about: "100 standbys",
    kinds: &[Kind::Floor, Kind::Library],
    stage: Stage::Fast("crowd"),
    fast: Size { samples: 30, leases: 1 },
    standbys: 100,
    ..STANDBYS_10
};

fn scenarios() -> Vec<Scenario> {
    let apart = [
        idling::FOOTPRINT,
        requests::REQUESTS,
        requests::FAILED_ACQUIRES,
        terms::TERMS,
        many_leases::MANY_LEASES,
    ];
    [&scenario::ALL[..], &[STANDBYS_100, slow_start::SLOW_START], &relay::ROUND_TRIPS.map(|it| it.0), &apart]
        .concat()
}

#[derive(clap::Parser)]
struct Args {
    /// Run only these scenarios
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',', value_parser = Scenario::names(&scenarios()))]
    only: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// How many Leases one process holds in many-leases
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    leases: usize,
    /// Measure this kube-handover [default: build the static one, which the targets are set for]
    #[arg(long, value_name = "FILE", value_parser = |path: &str| fs::canonicalize(path))]
    binary: Option<PathBuf>,
    /// Draw the sigterm scenario into this file, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), BoxError> {
    if let Some(worker) = part::given::<slow_start::WarmWorker>()? {
        return Ok(worker.serve()?);
    }
    let Some(args) = crate::begin() else { return Ok(()) };
    Ok(run(args).await?)
}

async fn run(args: Args) -> anyhow::Result<()> {
    let plan = args.options.plan(&scenarios(), &args.only, peers::all())?;
    if let Some(path) = &args.chart {
        ensure!(plan.iter().any(|series| series.scenario == SIGTERM), "--chart needs the sigterm scenario");
        ensure_writable(path)?;
    }
    let binary = args.binary.map_or_else(build_binary, Ok)?;
    peers::prepare(&plan);
    let cluster = Cluster::start().await;
    let site = Site::open(cluster.admin().config(), binary).await?;
    let findings = site.use_for(measure_all(&site, cluster.admin(), plan, args.leases)).await?;
    args.options.publish(&findings, || {
        findings.print();
        Ok(())
    })?;
    if let Some(path) = &args.chart {
        fs::write(path, chart::render(&findings.report)?)?;
    }
    findings.report.ensure_sound()
}

async fn measure_all(
    site: &Site,
    admin: &Access,
    mut plan: Vec<Series>,
    leases: usize,
) -> anyhow::Result<Findings> {
    let mut take = |scenario| Vec::from_iter(plan.extract_if(.., |series| series.scenario == scenario));
    let (idling, idle_requests, crowd) =
        (take(idling::FOOTPRINT), take(requests::REQUESTS), take(requests::FAILED_ACQUIRES));
    let (terms, many) = (take(terms::TERMS).pop(), take(many_leases::MANY_LEASES).pop());
    let plan = plan.into_iter().flat_map(slow_start::cold_and_warm).map(|series| relay::routed(site, series));
    let (slow, fast): (Vec<_>, Vec<_>) =
        plan.collect::<anyhow::Result<Vec<_>>>()?.into_iter().partition(|series| series.stage == Stage::Slow);

    let failures = Failures::default();
    let count = async |series| failures.note(series, requests::measure(site, admin, series)).await;
    let mut rows = measure::run(site, &fast).await?;
    let idling = join_all(idling.iter().map(|it| failures.note(it, idling::measure(site, it)))).await;
    // Acquires fail once a handover outlasts the head start, so this count needs the machine to itself.
    let crowd = join_all(crowd.iter().map(&count)).await;
    let (slow, idle_requests, terms, soaked) = futures::join!(
        measure::run(site, &slow),
        join_all(idle_requests.iter().map(&count)),
        OptionFuture::from(terms.as_ref().map(|it| failures.note(it, terms::measure(site, admin, it)))),
        OptionFuture::from(many.as_ref().map(|it| failures.note(it, many_leases::soak(site, it, leases)))),
    );
    rows.extend(slow?);
    rows.sort_by_key(|row| scenarios().iter().position(|scenario| scenario.name == row.scenario));
    // These handovers are timed, so they wait until everything else is over.
    let many = many.as_ref().zip(soaked.flatten());
    let many =
        OptionFuture::from(many.map(|(it, soaked)| failures.note(it, many_leases::measure(soaked)))).await;

    let mut findings = Findings {
        report: Report::new(site.version().await, rows),
        idling: idling.into_iter().flatten().collect(),
        requests: idle_requests.into_iter().chain(crowd).flatten().collect(),
        terms: terms.flatten(),
        many_leases: many.flatten(),
        targets: Vec::new(),
    };
    findings.conclude(failures);
    Ok(findings)
}

/// The binary as the Dockerfile builds it, which is what runs in a pod.
fn build_binary() -> anyhow::Result<PathBuf> {
    let mut cargo = cargo();
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args(["rustc", "--release", "--package=kube-handover-cli", "--bin=kube-handover"]);
    cargo.args(["--message-format=json-render-diagnostics", "--", "-C", "target-feature=+crt-static"]);
    let output = cargo.output().context("cannot start cargo")?;
    ensure!(output.status.success(), "cannot build kube-handover, which needs the static C library");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut binaries = messages.flatten().filter(|message| message["target"]["kind"][0] == "bin");
    binaries
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo names no binary")
}
