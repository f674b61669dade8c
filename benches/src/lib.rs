//! The project's two benchmarks, each on an API server of its own. Both print Markdown.
//!
//! The harness, the floor and the plain statistics are those of `kube-handover bench`.

mod canvas;
pub mod controller;
mod footprint;
pub mod handover;
mod interval;
mod markdown;
mod part;
mod target;

use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

/// The command line, and a log on stderr. `cargo test --all-targets` starts a benchmark too, but without `--bench`.
fn begin<Args: clap::Parser>() -> Option<Args> {
    let (marks, arguments): (Vec<_>, Vec<_>) = std::env::args_os().partition(|word| word == "--bench");
    marks.first()?;
    // kube's client logs an error for each look at an API server that is still starting.
    let filter = Targets::new().with_default(LevelFilter::INFO).with_target("kube_client", LevelFilter::OFF);
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).finish().with(filter).init();
    Some(Args::parse_from(arguments))
}
