//! `completions`: a script for the shell.

use std::process::ExitCode;

use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(kube-handover completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    // clap panics if its writer fails, and stdout may be a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), crate::program_name(), &mut script);
    crate::text::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}
