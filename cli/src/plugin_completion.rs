//! `kubectl_complete-handover`: kubectl runs it with the words after `kubectl handover`, and reads a choice a line.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use clap::{CommandFactory, FromArgMatches};
use clap_complete::engine::{ArgValueCandidates, CompletionCandidate, complete};
use kube_handover::internals::Selection;

use crate::{Cli, cluster, text};

pub const PROGRAM: &str = "kubectl_complete-handover";
/// How long to wait for the cluster, while somebody who has pressed Tab waits for us.
const PATIENCE: Duration = Duration::from_secs(5);
/// The last line tells kubectl how to complete, as a sum of these directives.
const NO_SPACE: u8 = 2;
const NO_FILES: u8 = 4;

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    let current = words.last().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
    let index = words.len().saturating_sub(1);
    let mut command = with_lease_names(&words[..index], &current);
    let found = complete(&mut command, words, index, std::env::current_dir().ok().as_deref());

    let mut lines = Vec::new();
    let mut directive = NO_FILES;
    // kubectl's scripts put `--flag=` back themselves.
    let flag =
        current.split_inclusive('=').next().filter(|flag| flag.starts_with('-') && flag.ends_with('='));
    for candidate in found.unwrap_or_default() {
        let value = candidate.get_value().to_string_lossy();
        if candidate.is_hide_set() || (value.starts_with('-') && !current.starts_with('-')) {
            continue;
        }
        if value.ends_with(std::path::is_separator) {
            directive |= NO_SPACE;
        }
        let value = text::escape(value.strip_prefix(flag.unwrap_or_default()).unwrap_or(&value));
        let help = candidate.get_help().map(|help| format!("\t{}", text::escape(&help.to_string())));
        lines.push(value + &help.unwrap_or_default());
    }
    lines.push(format!(":{directive}"));
    text::print(&lines.join("\n")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The command line, with the Leases of the cluster that `earlier` names as the choices wherever one is asked for.
fn with_lease_names(earlier: &[OsString], current: &str) -> clap::Command {
    let matches = Cli::command().ignore_errors(true).try_get_matches_from(earlier);
    let Ok(cluster) = matches.and_then(|matches| cluster::Flags::from_arg_matches(&matches)) else {
        return Cli::command();
    };
    let value = current.rsplit('=').next().unwrap_or_default();
    let kind = value.rfind('/').map(|slash| value[..=slash].to_owned()).unwrap_or_default();
    let choices = ArgValueCandidates::new(move || {
        let names = crate::block_on(lease_names(&cluster)).unwrap_or_default();
        names.iter().map(|name| CompletionCandidate::new(format!("{kind}{name}"))).collect::<Vec<_>>()
    });
    Cli::command().mut_subcommands(|command| {
        command.mut_args(|arg| match arg.get_id().as_str() {
            "name" | "lease" => arg.add(choices.clone()),
            _ => arg,
        })
    })
}

async fn lease_names(cluster: &cluster::Flags) -> anyhow::Result<Vec<String>> {
    let leases = tokio::time::timeout(PATIENCE, cluster.leases(None)?.list(&Selection::default())).await??;
    Ok(leases.iter().filter_map(|lease| Some(lease.record()?.name()?.to_owned())).collect())
}
