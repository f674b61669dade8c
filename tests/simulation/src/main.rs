//! The long runs, which are too slow for every `cargo test`.

use std::{
    fmt::{Debug, Display},
    ops::Range,
    process::ExitCode,
    time::Instant,
};

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use kube_handover_simulation::{batch, bugs, model, shards, transcript::Detail};

#[derive(Parser)]
enum Command {
    /// Play random histories, and stop at the first that breaks a rule
    Run {
        #[arg(long, default_value_t = 1_000_000)]
        histories: u64,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
    },
    /// The same for shards
    RunShards {
        #[arg(long, default_value_t = 100_000)]
        histories: u64,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
    },
    /// Print one seed's history of shards, shrunk if it breaks a rule
    ReplayShards { seed: u64 },
    /// Print one seed's history, shrunk if it breaks a rule
    Replay {
        seed: u64,
        /// Show every request and answer
        #[arg(long)]
        messages: bool,
    },
    /// Check every state of the machine within these bounds
    Model(model::Bounds),
    /// The same for a change of the count of shards
    ModelShards(model::Change),
    /// Plant protocol bugs in a copy of the machine, and see that the default tests catch each
    Bugs {
        /// Only these
        names: Vec<String>,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run { histories, first_seed } => {
            run(first_seed, histories, |seeds, step| batch::run(seeds, step))
        }
        Command::RunShards { histories, first_seed } => {
            run(first_seed, histories, |seeds, step| shards::batch::run(seeds, step))
        }
        Command::ReplayShards { seed } => shards::batch::replay_shrunk(seed),
        Command::Replay { seed, messages } => {
            let (text, report) =
                batch::replay_shrunk(seed, if messages { Detail::Messages } else { Detail::Story });
            if report.violation.is_none() { Ok(text) } else { Err(text) }
        }
        Command::Model(bounds) => model::check(bounds).map(|states| all_hold(states, &bounds)),
        Command::ModelShards(change) => model::check(change).map(|states| all_hold(states, &change)),
        Command::Bugs { names } => bugs::hunt(&names, |line| println!("{line}"))
            .map(|count| format!("All {count} bugs were caught."))
            .map_err(|error| error.to_string()),
    };
    let (Ok(text) | Err(text)) = &outcome;
    println!("{}", text.trim_end());
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn all_hold(states: usize, bounds: &dyn Debug) -> String {
    format!("Every property holds in {states} states: {bounds:?}")
}

fn run<T: Display>(
    first_seed: u64,
    histories: u64,
    batch: impl FnOnce(Range<u64>, &dyn Fn()) -> Result<T, String>,
) -> Result<String, String> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} histories, {eta} left");
    let bar = ProgressBar::new(histories).with_style(style.map_err(|error| error.to_string())?);
    let started = Instant::now();
    let tally = batch(first_seed..first_seed.saturating_add(histories), &|| bar.inc(1));
    bar.finish_and_clear();
    let rate = histories as f64 / started.elapsed().as_secs_f64();
    Ok(format!("{}No rule was broken. {rate:.0} histories a second.", tally?))
}
