//! The wrapper's command line in a container, with each word as the manifest has it.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube_handover::{Check, internals};
use kube_handover_proto::{ShardIndex, Timings};
use serde_json::Value;

use super::{
    args::InjectionPlan,
    environment::Environment,
    expansion::literal,
    json::{fields, items},
    pod::PodTemplate,
};
use crate::{check::Mode, secrets, sharded, variables, yaml};

pub const FOLDER: &str = "/handover";
const BINARY: &str = "/handover/kube-handover";

pub struct Wrapper {
    subcommand: String,
    /// The flags, each as `--name=value` or `--name`. Those that were added by hand stay.
    flags: Vec<String>,
    /// The words after `--`. Empty if the whole program is in the container's `args`.
    pub program: Vec<String>,
    /// The container's variables, from which the wrapper takes flags too.
    pub environment: Environment,
}

impl Wrapper {
    /// The wrapper that an earlier run has put in.
    pub fn found_in(pod: &PodTemplate, environment: Environment) -> anyhow::Result<Option<Self>> {
        let command = command(pod)?;
        let [binary, subcommand, rest @ ..] = command.as_slice() else { return Ok(None) };
        if !pod.was_wrapped || binary != BINARY {
            return Ok(None);
        }
        let end = rest.iter().position(|word| word == "--").context("the wrapper's command has no `--`")?;
        let (flags, program) = (joined(&rest[..end]), rest[end + 1..].to_vec());
        Ok(Some(Self { subcommand: subcommand.clone(), flags, program, environment }))
    }

    pub fn around(
        pod: &mut PodTemplate,
        environment: Environment,
        plan: &InjectionPlan,
    ) -> anyhow::Result<Self> {
        let subcommand = match plan.mode {
            Mode::Run => "run",
            Mode::ReleaseAfter => "release-after",
        };
        let (command, container) = (command(pod)?, pod.container());
        let first_argument = container["args"][0].as_str();
        let mut wrapper = match Self::found_in(pod, environment.clone())? {
            Some(earlier) => earlier,
            None => {
                let first = command.first().map(String::as_str).or(first_argument).unwrap_or_default();
                ensure!(
                    first.rsplit('/').next() != Some("kube-handover"),
                    "its command is kube-handover already, but not by `inject`; change that manifest by hand"
                );
                Self {
                    subcommand: subcommand.into(),
                    flags: Vec::new(),
                    program: command.clone(),
                    environment,
                }
            }
        };
        let earlier = &wrapper.subcommand;
        ensure!(earlier == subcommand, "it is under `{earlier}` already; take that out with --remove first");

        let (args, from_image) = (plan.args, command.is_empty() || pod.record.from_image);
        let entry_point = Vec::from_iter(args.entry_point.iter().map(|word| literal(word)));
        if !args.no_entrypoint && entry_point.is_empty() {
            let (wanted, or_else) = match first_argument {
                None => ("Entrypoint and Cmd", ""),
                Some(_) => ("Entrypoint", ", or pass --no-entrypoint if it has none"),
            };
            ensure!(
                !command.is_empty(),
                "the container has no command, so only its image knows the entry point; give the {wanted} that \
                 `docker image inspect {}` shows after `--`, as in `-- /manager`{or_else}",
                container["image"].as_str().unwrap_or("IMAGE")
            );
        } else if from_image {
            wrapper.program = entry_point;
        } else if ![&entry_point, &args.entry_point].contains(&&wrapper.program) {
            // Its arguments may hold a password.
            let program = secrets::program(wrapper.program.first().map_or("", String::as_str));
            bail!(
                "the container has a command that runs {program:?}, so the image's entry point does not count"
            );
        }
        ensure!(
            !wrapper.program.is_empty() || first_argument.is_some_and(|word| !word.starts_with('-')),
            "the container's args do not begin with a program; give the image's Entrypoint, or its Cmd, after `--`"
        );
        pod.record.from_image = from_image;
        Ok(wrapper)
    }

    /// The last value on the command line. A switch alone is `true`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().rev().find_map(|flag| value(flag, name))
    }

    /// Whether a flag or a variable gives this setting, even if the input does not show its value.
    pub fn has(&self, name: &str) -> bool {
        self.flag(name).is_some() || self.environment.get(&variables::name_for(name)).is_some()
    }

    /// The setting's value from a flag or a variable, with the known `$(NAME)`s filled in.
    pub fn setting(&self, name: &str) -> Option<String> {
        Some(
            self.environment
                .expand(self.flag(name).or_else(|| self.environment.text(&variables::name_for(name)))?),
        )
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        crate::duration::parse(&self.setting(name)?).ok()
    }

    pub fn is_on(&self, switch: &str) -> bool {
        self.setting(switch).is_some_and(|value| value == "1" || yaml::plain(&value) == true)
    }

    /// Whether the program runs on a standby of `run` too.
    pub fn is_warm(&self) -> bool {
        self.has("promote")
    }

    /// Whether the program runs several times in one pod.
    pub fn has_copies(&self) -> bool {
        self.has("shards") && !self.is_warm()
    }

    /// It has the highest port, where a flag names the shard. A count that the input does not show is taken as 1.
    fn last_shard(&self) -> Option<ShardIndex> {
        let count = self.setting("shards").and_then(|count| count.parse::<u16>().ok());
        self.has("shards").then(|| ShardIndex(count.unwrap_or(1).saturating_sub(1)))
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.set_all(name, [value]);
    }

    pub fn set_all<'a>(&mut self, name: &str, values: impl IntoIterator<Item = &'a str>) {
        self.put(name, values.into_iter().map(|value| format!("--{name}={value}")));
    }

    pub fn switch(&mut self, name: &str, is_on: bool) {
        self.put(name, [format!("--{name}{}", if is_on { "" } else { "=false" })]);
    }

    /// Sets a flag for each field of the JSON object `flags`.
    pub fn set_each(&mut self, flags: Value) {
        for (name, value) in fields(&flags) {
            match value {
                Value::String(text) => self.set(name, text),
                Value::Number(number) => self.set(name, &number.to_string()),
                Value::Bool(is_on) => self.switch(name, *is_on),
                Value::Array(all) if !all.is_empty() => {
                    self.set_all(name, all.iter().filter_map(Value::as_str))
                }
                _ => {}
            }
        }
    }

    /// Replaces the flags of that name where they stand, or else appends.
    fn put(&mut self, name: &str, flags: impl IntoIterator<Item = String>) {
        let place =
            self.flags.iter().position(|flag| value(flag, name).is_some()).unwrap_or(self.flags.len());
        self.flags.retain(|flag| value(flag, name).is_none());
        self.flags.splice(place..place, flags);
    }

    /// The program and its arguments, as far as the manifest has them.
    pub fn words<'a>(&'a self, container: &'a Value) -> impl Iterator<Item = &'a str> {
        self.program
            .iter()
            .map(String::as_str)
            .chain(items(&container["args"]).iter().filter_map(Value::as_str))
    }

    pub fn command(&self) -> Value {
        let ours = [BINARY, &self.subcommand].into_iter().chain(self.flags.iter().map(String::as_str));
        ours.chain(["--"]).chain(self.program.iter().map(String::as_str)).collect()
    }

    /// What the wrapper would refuse is better refused here than in a new pod.
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            !(self.is_on("once") && self.is_warm()),
            "a job cannot have --promote, which starts it in every pod"
        );
        for flag in ["startup-probe", "liveness-probe", "readiness-probe", "health-url"] {
            if let Some(check) = self.setting(flag).filter(|_| self.has_copies()) {
                sharded::ensure_names_shard(flag, &check)?;
            }
        }
        let usual = Timings::default();
        let timing = |name, usual| if self.has(name) { self.duration(name) } else { Some(usual) };
        let timings = || {
            Some(Timings {
                lease_duration: timing("lease-duration", usual.lease_duration)?,
                renew_deadline: timing("renew-deadline", usual.renew_deadline)?,
                retry_period: timing("retry-period", usual.retry_period)?,
                drain_timeout: timing("drain-timeout", usual.drain_timeout)?,
                release_timeout: timing("release-timeout", usual.release_timeout)?,
                ..usual
            })
        };
        timings().iter().try_for_each(Timings::validate)?;
        for name in ["start-timeout", "health-timeout"] {
            ensure!(self.duration(name) != Some(Duration::ZERO), "--{name} must be above 0s");
        }
        self.setting("revision")
            .iter()
            .try_for_each(|revision| internals::check_text("revision", revision))?;
        let expanded = self.flags.iter().map(|flag| self.environment.expand(flag));
        let known = Vec::from_iter(expanded.filter(|flag| !flag.contains("$(")));
        for name in ["ready-url", "health-url"] {
            let mut urls = known.iter().filter_map(|flag| value(flag, name));
            let last = self.last_shard().filter(|_| name == "health-url");
            let filled = |url: &str| last.map_or(url.to_owned(), |shard| sharded::filled(url, shard));
            urls.try_for_each(|url| internals::validate_check(&Check::http(name, filled(url))))?;
        }
        #[cfg(target_os = "linux")]
        self.parse(&known)?;
        Ok(())
    }

    /// Checks the flags with the wrapper's own parser, which is built only for Linux.
    #[cfg(target_os = "linux")]
    fn parse(&self, known: &[String]) -> anyhow::Result<()> {
        use std::error::Error;

        use clap::{
            CommandFactory, FromArgMatches,
            error::{ContextKind, ErrorKind},
        };
        let words = [BINARY, &self.subcommand].into_iter().chain(known.iter().map(String::as_str));
        let parser = variables::read_by(crate::Cli::command());
        let error = match parser.try_get_matches_from(words.chain(["--", "program"])) {
            Ok(matches) => {
                let run =
                    matches.subcommand_matches("run").map(crate::run::Args::from_arg_matches).transpose()?;
                return run
                    .iter()
                    .try_for_each(|run| run.check_for(self.last_shard()))
                    .context("the wrapper would refuse");
            }
            Err(error) => error,
        };
        let is_all_known = known.len() == self.flags.len()
            && !self.environment.variables.keys().any(|name| variables::is_setting(name.as_ref()));
        // Not clap's whole message, which has the value, and so perhaps a password.
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        match (error.kind(), error.source()) {
            (ErrorKind::MissingRequiredArgument, _) if !is_all_known => Ok(()),
            (ErrorKind::MissingRequiredArgument, _) => bail!("the wrapper would also need {flag}"),
            (_, Some(cause)) => bail!("the wrapper would refuse {flag}: {cause}"),
            (kind, None) => bail!("the wrapper would refuse {flag}: {kind}"),
        }
    }
}

fn command(pod: &PodTemplate) -> anyhow::Result<Vec<String>> {
    // Not with serde's error, which quotes a command line that is written as one string.
    let command: Option<_> = serde_json::from_value(pod.container()["command"].clone())
        .ok()
        .context("the container's command is not a list of strings")?;
    Ok(command.unwrap_or_default())
}

fn value<'a>(flag: &'a str, name: &str) -> Option<&'a str> {
    let (own, value) = flag.strip_prefix("--")?.split_once('=').unwrap_or((&flag[2..], "true"));
    (own == name).then_some(value)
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
