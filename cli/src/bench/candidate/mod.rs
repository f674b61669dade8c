//! The candidates that are built into this binary. They speak the protocol of `--command`.

mod floor;
mod library;
mod worker;

use std::{io::Write, time::Duration};

pub use self::{
    floor::{Events, Floor},
    worker::{WORKER, work_if_asked},
};
use super::harness::Moment;

#[derive(clap::Args)]
#[group(id = "candidate")]
pub(super) struct Args {
    #[command(subcommand)]
    role: Role,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Role {
    Floor(floor::Args),
    Library(library::Args),
}

#[derive(clap::Args)]
struct Settings {
    #[arg(long, env = "BENCH_LEASE")]
    lease: String,
    #[arg(long, env = "BENCH_IDENTITY")]
    identity: String,
    #[arg(long, env = "BENCH_LEASE_DURATION", value_parser = seconds)]
    lease_duration: Duration,
    #[arg(long, env = "BENCH_RENEW_DEADLINE", value_parser = seconds)]
    renew_deadline: Duration,
    #[arg(long, env = "BENCH_RETRY_PERIOD", value_parser = seconds)]
    retry_period: Duration,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub(super) async fn main(args: &Args, config: kube::Config) -> anyhow::Result<()> {
    match &args.role {
        Role::Floor(role) => floor::main(role, &args.settings, config).await,
        Role::Library(role) => library::main(role, &args.settings, config).await,
    }
}

/// A process with several Leases numbers all but the first.
pub fn lease_for_slot(first: &str, slot: usize) -> String {
    if slot == 0 { first.to_owned() } else { format!("{first}-{slot}") }
}

/// Reports `ready`, `started` or `stopped` to the harness.
pub fn say(event: &str, slot: usize) {
    say_at(event, Moment::now(), slot);
}

fn say_at(event: &str, at: Moment, slot: usize) {
    // A harness that has gone takes this process with it.
    _ = std::io::stdout().write_all(format!("{event} {} {slot}\n", at.as_nanosecond()).as_bytes());
}
