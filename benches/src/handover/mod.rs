//! `cargo bench --bench handover`: what `kube-handover bench` measures, with the peers, the scenarios that say nothing
//! about a user's cluster or would load it, and the project's targets.

mod chart;
mod findings;
mod idling;
mod many_leases;
mod peers;
mod relay;
mod requests;
mod shards;
mod slow_start;
mod targets;
mod terms;

use std::{fs, path::PathBuf, process::Stdio};

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use futures::future::join_all;
use kube_handover::BoxError;
use kube_handover_cli::bench::{
    harness::{Kind, Site},
    measure,
    options::{Options, ensure_writable},
    report::{Report, table},
    scenario::{self, SIGTERM, STANDBYS_10, Scenario, Series, Size, Stage},
};
use kube_handover_lab::{Access, Cluster, cargo};

use self::findings::Findings;
use crate::{markdown, part};

const STANDBYS_100: Scenario = Scenario {
    name: "standbys-100",
    about: "100 standbys",
    kinds: &[Kind::Floor, Kind::Library],
    stage: Stage::Fast("crowd"),
    fast: Size { samples: 30, leases: 1 },
    standbys: 100,
    ..STANDBYS_10
};

/// These time no gap, and each has a module that measures it.
const APART: [Scenario; 6] = [
    requests::REQUESTS,
    terms::TERMS,
    requests::FAILED_ACQUIRES,
    idling::FOOTPRINT,
    shards::SHARDS,
    many_leases::MANY_LEASES,
];

fn scenarios() -> Vec<Scenario> {
    let round_trips = relay::ROUND_TRIPS.map(|(scenario, _)| scenario);
    [&scenario::ALL[..], &[STANDBYS_100, slow_start::SLOW_START], &round_trips, &APART].concat()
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
    let (report, findings) = site.use_for(measure_all(&site, cluster.admin(), plan, args.leases)).await?;
    args.options.publish(&serde_json::json!({ "report": report, "findings": findings }), || {
        println!("{}", table::setting(&report));
        markdown::print_table(&table::HEADINGS, report.rows.iter().map(table::cells));
        findings.print();
        Ok(())
    })?;
    if let Some(path) = &args.chart {
        fs::write(path, chart::render(&report)?)?;
    }
    report.ensure_sound()
}

async fn measure_all(
    site: &Site,
    admin: &Access,
    plan: Vec<Series>,
    leases: usize,
) -> anyhow::Result<(Report, Findings)> {
    let (apart, gaps): (Vec<_>, Vec<_>) = plan.into_iter().partition(|it| APART.contains(&it.scenario));
    let gaps = gaps.into_iter().flat_map(slow_start::cold_and_warm).map(|series| relay::routed(site, series));
    let (slow, fast): (Vec<_>, Vec<_>) =
        gaps.collect::<anyhow::Result<Vec<_>>>()?.into_iter().partition(|series| series.stage == Stage::Slow);
    let measure_apart = async |series: &Series| {
        let name = format!("{}, {}", series.scenario.name, series.setup.contender.name);
        tracing::info!("measuring {name}");
        let outcome = match series.scenario {
            it if it == terms::TERMS => terms::measure(site, admin, series).await,
            it if it == idling::FOOTPRINT => idling::measure(site, series).await,
            it if it == many_leases::MANY_LEASES => many_leases::measure(site, series, leases).await,
            it if it == shards::SHARDS => shards::measure(site, admin, series).await,
            _ => requests::measure(site, admin, series).await,
        };
        outcome.context(name)
    };
    let in_stage = |stage| join_all(apart.iter().filter(move |it| it.stage == stage).map(&measure_apart));

    let mut rows = measure::run(site, &fast).await?;
    let (slow, mut outcomes) = futures::join!(measure::run(site, &slow), in_stage(Stage::Slow));
    rows.extend(slow?);
    rows.sort_by_key(|row| scenarios().iter().position(|scenario| scenario.name == row.scenario));
    for scenario in APART.iter().filter(|scenario| scenario.stage != Stage::Slow) {
        outcomes.extend(in_stage(scenario.stage).await);
    }

    let (mut report, mut findings) = (Report::new(site.version().await, rows), Findings::default());
    for outcome in outcomes {
        // A failure ends its own series only, so that a long run is not lost to it.
        outcome.map_or_else(|error| report.failures.push(format!("{error:#}")), |found| findings.add(found));
    }
    report.overlaps += findings.overlaps;
    findings.targets.splice(..0, targets::judge(&report));
    Ok((report, findings))
}

/// The binary as the Dockerfile builds it, which is what runs in a pod.
fn build_binary() -> anyhow::Result<PathBuf> {
    let mut cargo = cargo();
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args(["rustc", "--release", "--package=kube-handover-cli", "--bin=kube-handover"]);
    cargo.args(["--message-format=json-render-diagnostics", "--", "-C", "target-feature=+crt-static"]);
    cargo.args(["-C", "link-arg=-zpack-relative-relocs"]);
    let output = cargo.output().context("cannot start cargo")?;
    ensure!(output.status.success(), "cannot build kube-handover, which needs the static C library");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut binaries = messages.flatten().filter(|message| message["target"]["kind"][0] == "bin");
    binaries
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo names no binary")
}
