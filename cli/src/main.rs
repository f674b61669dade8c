//! The `kube-handover` binary: one module for each command, and what they share.

#![allow(dead_code, reason = "the commands that share these helpers follow")]

mod bench;
mod cluster;
mod completions;
mod demo;
mod duration;
mod logging;
mod text;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Leader election for Kubernetes that hands over in milliseconds
#[derive(Parser)]
#[command(name = "kube-handover", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    logging: logging::Flags,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover run --lease worker -- ./worker
  kube-handover status worker
  kube-handover step-down worker";

#[derive(Subcommand)]
enum Command {
    /// Measure handovers on a cluster
    Bench(Box<bench::Args>),
    /// Show a handover beside the wait without one; needs no cluster
    Demo,
    /// Print a shell completion script
    Completions(completions::Args),
}

fn main() -> ExitCode {
    if let Some(code) = bench::candidate::work_if_asked() {
        return code;
    }
    let cli = parse_arguments();
    let log = logging::start(&cli.logging);
    let outcome = match cli.command {
        Command::Bench(args) => bench::main(&args, &cli.cluster),
        Command::Demo => demo::main(&cli.cluster),
        Command::Completions(args) => completions::main(&args),
    };
    let code = outcome.unwrap_or_else(|error| {
        log.fatal(&error);
        ExitCode::FAILURE
    });
    log.flush();
    code
}

fn parse_arguments() -> Cli {
    let mut command = Cli::command();
    if program_name() == KUBECTL_PLUGIN {
        command = command.bin_name("kubectl handover");
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

const KUBECTL_PLUGIN: &str = "kubectl-handover";

/// Which of its two names the binary was started under.
fn program_name() -> &'static str {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if path.file_stem().is_some_and(|name| name == KUBECTL_PLUGIN) { KUBECTL_PLUGIN } else { "kube-handover" }
}

/// Runs `future` on this thread, and does not wait for what it leaves behind, such as a slow DNS lookup.
fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}
