//! The wrapper's command line in a container.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::{Args, items, sets, words};
use crate::check::Mode;

pub const FOLDER: &str = "/handover";
const BINARY: &str = "/handover/kube-handover";

pub struct Wrapper {
    subcommand: &'static str,
    /// Each as `--name=value` or `--name`. Those that were added by hand stay.
    flags: Vec<String>,
    program: Vec<String>,
}

impl Wrapper {
    /// `injected` says that an earlier run has been here.
    pub fn around(container: &Value, injected: bool, args: &Args) -> anyhow::Result<Self> {
        let subcommand = match args.mode() {
            Mode::Run => "run",
            Mode::ReleaseAfter => "release-after",
        };
        let command: Option<Vec<String>> = serde_json::from_value(container["command"].clone())
            .context("the container's command is not a list of strings")?;
        let command = command.unwrap_or_default();
        let (flags, program) = match command.as_slice() {
            [binary, earlier, rest @ ..] if injected && binary == BINARY => {
                ensure!(
                    earlier == subcommand,
                    "it is under `{earlier}` already; start from the original manifest"
                );
                let end =
                    rest.iter().position(|word| word == "--").context("the wrapper's command has no `--`")?;
                (joined(&rest[..end]), rest[end + 1..].to_vec())
            }
            _ if words(container)
                .next()
                .is_some_and(|word| word.rsplit('/').next() == Some("kube-handover")) =>
            {
                bail!(
                    "its command is kube-handover already, but not by `inject`; change that manifest by hand"
                )
            }
            [] => (Vec::new(), args.entry_point.clone()),
            program => (Vec::new(), program.to_vec()),
        };
        let wanted = if items(&container["args"]).is_empty() { "Entrypoint and Cmd" } else { "Entrypoint" };
        ensure!(
            !program.is_empty(),
            "the container has no command, so only its image knows the entry point; give the {wanted} that \
             `docker image inspect {}` shows after `--`, as in `-- /manager`; if the image has none, move `args` \
             to `command`",
            container["image"].as_str().unwrap_or("IMAGE")
        );
        ensure!(
            args.entry_point.is_empty() || args.entry_point == program,
            "the container has the command {program:?}, so leave out the one after `--`"
        );
        Ok(Self { subcommand, flags, program })
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(&format!("--{name}=")))
    }

    /// Whether the program runs on a standby of `run` too.
    pub fn is_warm(&self, container: &Value) -> bool {
        self.flag("promote").is_some() || sets(container, "KUBE_HANDOVER_PROMOTE")
    }

    pub fn set(&mut self, name: &str, value: &str) {
        let prefix = format!("--{name}=");
        match self.flags.iter_mut().find(|flag| flag.starts_with(&prefix)) {
            Some(flag) => *flag = prefix + value,
            None => self.flags.push(prefix + value),
        }
    }

    pub fn command(&self) -> Value {
        let ours = [BINARY, self.subcommand].into_iter().chain(self.flags.iter().map(String::as_str));
        ours.chain(["--"]).chain(self.program.iter().map(String::as_str)).collect()
    }
}

/// Turns `--name value` into `--name=value`.
fn joined(words: &[String]) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in words {
        match flags.last_mut() {
            Some(flag) if !word.starts_with('-') => *flag = format!("{flag}={word}"),
            _ if word == "-n" => flags.push("--namespace".into()),
            _ => flags.push(word.clone()),
        }
    }
    flags
}
