//! The `kube-handover` binary: one module for each command, and what they share.
//!
//! What runs in a pod needs Linux. On other systems there are only the commands for a workstation.
//! This is a library only so that `benches/` can use [`bench`]. It has no stable API.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
pub mod bench;
mod check;
mod clock;
mod cluster;
mod completions;
#[cfg(target_os = "linux")]
mod demo;
mod duration;
mod fence;
mod follow;
mod inject;
#[cfg(target_os = "linux")]
mod install;
mod kubeconfig;
mod lease_name;
mod logging;
mod plugin_completion;
#[cfg(target_os = "linux")]
mod prestop;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod release_after;
#[cfg(target_os = "linux")]
mod run;
mod secrets;
mod sharded;
mod status;
mod step_down;
mod stop_signal;
mod text;
mod variables;
mod version;
mod wait;
#[cfg(target_os = "linux")]
mod witness;
mod yaml;

use std::{process::ExitCode, time::Duration};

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
    /// Run COMMAND only while this process leads
    #[cfg(target_os = "linux")]
    Run(Box<run::Args>),
    /// Run a COMMAND that elects by itself, and release for it once it has exited
    #[cfg(target_os = "linux")]
    ReleaseAfter(release_after::Args),
    /// Make this container's electors hand over, and return when they have
    #[cfg(target_os = "linux")]
    Prestop(prestop::Args),
    /// As a sidecar, release for a holder in this pod as soon as its container is dead
    #[cfg(target_os = "linux")]
    Witness(witness::Args),
    /// Show who leads, and why that is or is not healthy
    Status(status::Args),
    /// Ask the leader to hand over, and wait for the next one
    StepDown(step_down::Args),
    /// Wait until a leader is seen to acquire or renew
    Wait(wait::Args),
    /// Show which permissions a candidate lacks, and whether a fence locks it out
    Check(check::Args),
    /// Put `run` or `release-after` into a workload's manifest, or take it out; needs no cluster
    Inject(Box<inject::Args>),
    /// Print a policy by which the API server refuses a deposed leader's writes
    Fence(fence::Args),
    /// Copy this binary to PATH
    #[cfg(target_os = "linux")]
    Install(install::Args),
    /// Measure handovers on a cluster
    #[cfg(target_os = "linux")]
    Bench(Box<bench::Args>),
    /// Show a handover beside the wait without one; needs no cluster
    #[command(after_help = demo::EXAMPLES)]
    #[cfg(target_os = "linux")]
    Demo,
    /// Print a shell completion script
    Completions(completions::Args),
    /// Print this binary's version
    Version(version::Args),
}

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(code) = bench::candidate::work_if_asked() {
        return code;
    }
    #[cfg(target_os = "linux")]
    if is_called(process::probe::KEEPER) {
        return process::probe::keep();
    }
    #[cfg(target_os = "linux")]
    if is_called(process::errand::KEEPER) {
        return process::errand::keep();
    }
    #[cfg(target_os = "linux")]
    if is_called(process::copy::KEEPER) {
        return process::copy::keep();
    }
    if is_called(plugin_completion::PROGRAM) {
        return plugin_completion::main();
    }
    run_command()
}

/// Its frame is large, and in `main` would be resident in every keeper.
#[inline(never)]
fn run_command() -> ExitCode {
    let cli = parse_arguments();
    let log = logging::start(&cli.logging);
    let outcome = match cli.command {
        #[cfg(target_os = "linux")]
        Command::Bench(args) => bench::main(&args, &cli.cluster),
        #[cfg(target_os = "linux")]
        Command::Demo => demo::main(&cli.cluster),
        #[cfg(target_os = "linux")]
        Command::Run(args) => block_on(run::main(*args, &cli.cluster)),
        #[cfg(target_os = "linux")]
        Command::ReleaseAfter(args) => block_on(release_after::main(args, &cli.cluster)),
        #[cfg(target_os = "linux")]
        Command::Prestop(args) => block_on(prestop::main(args)),
        #[cfg(target_os = "linux")]
        Command::Witness(args) => block_on(witness::main(args, &cli.cluster)),
        Command::Status(args) => block_on(status::main(args, &cli.cluster)),
        Command::StepDown(args) => block_on(step_down::main(args, &cli.cluster)),
        Command::Wait(args) => block_on(wait::main(args, &cli.cluster)),
        Command::Check(args) => block_on(check::main(args, &cli.cluster)),
        Command::Inject(args) => inject::main(*args, &cli.cluster),
        Command::Fence(args) => fence::main(args, &cli.cluster),
        #[cfg(target_os = "linux")]
        Command::Install(args) => install::main(args),
        Command::Completions(args) => completions::main(&args),
        Command::Version(_) => version::main(),
    };
    let code = outcome.unwrap_or_else(|error| {
        log.fatal(&error);
        #[cfg(target_os = "linux")]
        if let Some(cannot_start) = error.downcast_ref::<process::CannotStart>() {
            return cannot_start.exit_code().into();
        }
        ExitCode::FAILURE
    });
    log.flush();
    code
}

fn parse_arguments() -> Cli {
    let mut command = variables::read_by(Cli::command());
    if program_name() == KUBECTL_PLUGIN {
        command = command.bin_name("kubectl handover");
    }
    let matches = command.try_get_matches_from_mut(std::env::args_os());
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = parsed.unwrap_or_else(|error| secrets::exit_with(variables::explain(error)));
    if let Some(name) = matches.subcommand_name().filter(|name| TIME_THEIR_OWN_REQUESTS.contains(name))
        && cli.cluster.request_timeout.is_some()
    {
        let why =
            format!("--request-timeout does not apply to {name}, which times its requests by the election");
        command.error(clap::error::ErrorKind::ArgumentConflict, why).exit();
    }
    cli
}

const TIME_THEIR_OWN_REQUESTS: [&str; 5] = ["run", "release-after", "witness", "bench", "demo"];
const KUBECTL_PLUGIN: &str = "kubectl-handover";

/// The name that the binary was started under: its own, or the kubectl plugin's.
fn program_name() -> &'static str {
    if is_called(KUBECTL_PLUGIN) { KUBECTL_PLUGIN } else { "kube-handover" }
}

fn is_called(name: &str) -> bool {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_stem().is_some_and(|stem| stem == name)
}

/// Runs `future` on this thread, and does not wait for what it leaves behind, such as a slow DNS lookup.
fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Blocking threads never retire: a pod at its limit of processes could not start one for the next connection.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(Duration::MAX)
        .build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}
