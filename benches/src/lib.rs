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

/// The command line, and a log on stderr. `cargo test --all-targets` starts a benchmark too, but without `--bench`.
fn begin<Args: clap::Parser>() -> Option<Args> {
    let (marks, arguments): (Vec<_>, Vec<_>) = std::env::args_os().partition(|word| word == "--bench");
    marks.first()?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    Some(Args::parse_from(arguments))
}
