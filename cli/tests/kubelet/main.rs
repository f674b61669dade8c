//! The manifests in deploy/ on a real kubelet: `cargo test --test kubelet [-- FILTER...]`.
//!
//! It is not among the default tests, since it needs root and a container runtime (see docs/design/kubelet-suite.md).

mod adoption;
mod app;
mod busybox;
mod crash;
mod handover;
mod history;
mod judge;
mod nginx;
mod redis;
mod revisions;
mod service;
mod shards;
mod sidecar;
mod streams;
mod workload;

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::Mutex,
    thread,
    time::Duration,
};

use crash::Crash;
use kube_handover_lab::{Binary, binary, cargo};

/// How many scenarios run side by side. More would mostly measure the wait for a core.
const LANES: usize = 5;

/// A name, which is also the namespace, and a check that returns its figures.
type Scenario = (String, Box<dyn Fn(&str) -> String + Send>);

/// The longest first.
fn scenarios() -> Vec<Scenario> {
    let mut all: Vec<Scenario> = vec![
        ("prestop-by-hand".into(), Box::new(handover::prestop_by_hand)),
        ("shards".into(), Box::new(shards::there_and_back)),
        ("redis-streams".into(), Box::new(streams::consumers)),
        ("rollouts-with-hints".into(), Box::new(handover::rollouts_with_hints)),
    ];
    for manifest in ["release-after", "run", "library", "witness"] {
        all.push((format!("shipped-{manifest}"), Box::new(|name| handover::shipped(name, manifest))));
    }
    all.push(("adopt-go-operator".into(), Box::new(adoption::go_operator)));
    all.push(("inject-revisions".into(), Box::new(revisions::good_and_bad)));
    all.push(("inject-low-port".into(), Box::new(busybox::low_port)));
    all.push(("inject-jobs".into(), Box::new(busybox::jobs)));
    all.push(("service".into(), Box::new(service::rollouts)));
    all.push(("nginx".into(), Box::new(nginx::rollouts)));
    all.push(("warm-redis".into(), Box::new(redis::handovers)));
    all.push(("no-proof-force-deleted".into(), Box::new(crash::force_deleted)));
    all.push(("no-proof-same-name".into(), Box::new(crash::same_name)));
    let crashes = [
        ("oom", Crash::OutOfMemory),
        ("abort", Crash::Abort),
        ("sigkill", Crash::Sigkill),
        ("sigkill-run", Crash::SigkillWrapper),
    ];
    for (label, crash) in crashes {
        all.push((format!("witness-{label}"), Box::new(move |name| sidecar::takeovers(name, crash))));
        for replicas in [1, 2] {
            all.push((
                format!("crash-{label}-x{replicas}"),
                Box::new(move |name| crash::takeover(name, crash, replicas)),
            ));
        }
    }
    all
}

fn main() -> ExitCode {
    match env::args().next().as_deref() {
        Some("/controller") => workload::controller(),
        Some("/worker") => workload::worker(),
        Some("/operator") => workload::operator(),
        Some("/start-nginx") => nginx::entry_point(),
        _ if env::var_os("KUBELET_SUITE_NODE").is_some() => run_scenarios(),
        _ => boot_node(),
    }
}

/// Runs this program again, on a node in namespaces of its own.
fn boot_node() -> ExitCode {
    assert!(rustix::process::geteuid().is_root(), "the kubelet suite needs root");
    assert!(Path::new("/sys/fs/cgroup/memory").exists(), "the kubelet suite needs cgroup v1");
    for program in [
        "/usr/bin/containerd",
        "/usr/sbin/runc",
        "/usr/lib/cni/bridge",
        "/bin/busybox",
        "/usr/sbin/ip",
        "/usr/sbin/nft",
        "/usr/sbin/setcap",
        "/usr/sbin/nginx",
        "/usr/bin/redis-server",
    ] {
        assert!(
            Path::new(program).exists(),
            "{program} is missing: apt-get install containerd runc containernetworking-plugins busybox-static iproute2 nftables libcap2-bin nginx redis-server"
        );
    }
    let kubelet = binary(Binary::ControllerManager).with_file_name("kubelet");
    assert!(kubelet.exists(), "{kubelet:?} is missing: set KUBEBUILDER_ASSETS to a whole kubernetes-server");
    build_example_operator();
    let state = tempfile::Builder::new().prefix("kubelet-suite-").tempdir().unwrap();
    let status = Command::new("unshare")
        .args(["--pid", "--mount-proc", "--net", "--uts", "--ipc", "--cgroup", "--kill-child"])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kubelet/node.sh"))
        .args([state.path(), kubelet.parent().unwrap(), &executable(), &example_operator()])
        .arg(env::current_exe().unwrap())
        .args(env::args().skip(1))
        .status()
        .unwrap();
    // Cgroups outlive their processes.
    let ours = format!("*/{}*", state.path().file_name().unwrap().display());
    Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-path", &ours, "-delete"]).status().unwrap();
    if status.success() {
        return ExitCode::SUCCESS;
    }
    eprintln!("the logs of the node and its pods are in {}", state.keep().display());
    ExitCode::FAILURE
}

fn executable() -> PathBuf {
    env::var_os("CARGO_BIN_EXE_kube-handover").expect("cargo names the binary").into()
}

fn example_operator() -> PathBuf {
    executable().with_file_name("examples/operator")
}

/// It belongs to another package, so cargo does not build it for this test.
fn build_example_operator() {
    let profile = if cfg!(debug_assertions) { "--profile=dev" } else { "--profile=release" };
    let mut build = cargo();
    build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).args([
        "build",
        "--example=operator",
        profile,
    ]);
    assert!(build.status().unwrap().success(), "cannot build the example operator");
}

fn run_scenarios() -> ExitCode {
    let filters: Vec<_> = env::args().skip(1).collect();
    let mut chosen = scenarios();
    chosen.retain(|(name, _)| filters.is_empty() || filters.iter().any(|filter| name.contains(filter)));
    assert!(!chosen.is_empty(), "no scenario matches {filters:?}");
    println!("running {} scenarios", chosen.len());

    judge::listen();
    let queue = Mutex::new(chosen.into_iter());
    let next = || queue.lock().unwrap().next();
    let failures: usize = thread::scope(|scope| {
        let lane = || std::iter::from_fn(next).map(passes).filter(|passed| !passed).count();
        let lanes: Vec<_> = (0..LANES).map(|_| scope.spawn(lane)).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    println!("{failures} failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn passes((name, check): Scenario) -> bool {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&name)));
    match &outcome {
        Ok(figures) => println!("ok      {name:24}{figures}"),
        Err(_) => println!("FAILED  {name}"),
    }
    outcome.is_ok()
}

fn median(gaps: &mut [Duration]) -> Duration {
    gaps.sort();
    gaps[gaps.len() / 2]
}

fn summary(gaps: &mut [Duration]) -> String {
    format!("median {:.1?}, max {:.1?}, n={}", median(gaps), gaps[gaps.len() - 1], gaps.len())
}
