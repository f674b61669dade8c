//! `kube-handover bench` with every contender, on an API server of its own.
//!
//! Arguments are passed on: `cargo bench --bench handover -- --quick`.

use std::{
    env,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
};

use kube_handover_lab::{Binary, Cluster, binary, build_peers, cargo};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `cargo test --all-targets` starts a bench target too, without this flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let mut bench = Command::new(build_binary());
    // cargo adds its own folders, which the loader would search at each start of `run`'s command.
    bench.env_remove("LD_LIBRARY_PATH");
    bench.args(["bench", "--heavy", "--peers"]).arg(build_peers(&[]));
    bench.arg("--client-go").arg(binary(Binary::Scheduler).with_file_name(""));
    bench.args(env::args_os().skip(1).filter(|argument| argument != "--bench"));
    let cluster = Cluster::start().await;
    bench.arg("--kubeconfig").arg(cluster.admin().kubeconfig());
    let status = bench.status().expect("start kube-handover");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// cargo gives a bench target only the binaries of its own package, and the library has none.
///
/// Naming this target as well keeps the features of `cargo bench`, so that no dependency is built twice.
fn build_binary() -> PathBuf {
    let mut cargo = cargo();
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args(["build", "--profile=bench", "--bin=kube-handover", "--bench=handover"]);
    let output = cargo.arg("--message-format=json-render-diagnostics").output().expect("start cargo");
    assert!(output.status.success(), "cannot build kube-handover");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut binaries = messages.flatten().filter(|message| message["target"]["kind"][0] == "bin");
    binaries
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary")
}
