//! `version`: which release this is.

use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kube-handover version")]
pub struct Args {
    /// Changes nothing, since no cluster is ever asked. It is there for kubectl's sake
    #[arg(long)]
    client: bool,
}

pub fn main() -> anyhow::Result<ExitCode> {
    crate::text::print(concat!("kube-handover ", env!("CARGO_PKG_VERSION")))?;
    Ok(ExitCode::SUCCESS)
}
