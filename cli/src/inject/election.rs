//! What a program's flags, variables and configuration show of an election of its own.

use anyhow::{bail, ensure};
use serde_json::Value;
use tracing::warn;

use super::{
    environment::{Environment, Variable},
    json::fields,
    yaml::{self, Stream},
};

/// A setting's name has one of these words if it is about an election.
const TOPICS: [&str; 6] = ["lease", "elect", "election", "leader", "leaderelection", "lock"];
const NEGATIONS: [&str; 4] = ["disable", "disabled", "no", "skip"];

/// From the weakest to the strongest, as most programs rank them.
pub struct Settings(Vec<Setting>);

struct Setting {
    source: Source,
    name: String,
    /// Of the name, in lower case.
    words: Vec<String>,
    value: String,
}

#[derive(PartialEq)]
enum Source {
    File(String),
    Variable,
    Flag,
}

impl Settings {
    pub fn of<'a>(words: impl Iterator<Item = &'a str>, environment: &Environment) -> Self {
        let mut settings = Vec::new();
        for (file, text) in &environment.files {
            let entries = entries(text).into_iter().chain([(file.clone(), text.trim().to_owned())]);
            settings
                .extend(entries.map(|(name, value)| Setting::new(Source::File(file.clone()), &name, &value)));
        }
        for (name, variable) in environment.variables.iter().filter(|it| !it.0.starts_with("KUBE_HANDOVER_"))
        {
            if let Variable::Text(text) = variable {
                let text = environment.expand(text);
                settings.push(Setting::new(Source::Variable, name, &text));
                // As in EXTRA_ARGS.
                settings.extend(flags(&text));
            }
        }
        settings.extend(flags(&Vec::from_iter(words.map(|word| environment.expand(word))).join(" ")));
        Self(settings)
    }

    /// Under `run`, a program that elects on the same Lease would wait for its own wrapper for ever.
    pub fn ensure_none_on(&self, lease: &str) -> anyhow::Result<()> {
        let switch = self.0.iter().rev().find_map(|setting| Some((setting, setting.elects()?)));
        if switch.is_some_and(|(_, elects)| !elects) {
            return Ok(());
        }
        if let Some(setting) = self.0.iter().find(|setting| setting.names(lease)) {
            bail!("{setting} shows that the program elects on this Lease by itself; pass --release-after");
        }
        let Some((switch, _)) = switch else { return Ok(()) };
        let Some(other) = self.named(&["id", "name"]) else {
            bail!("{switch} shows that the program elects by itself; pass --release-after, or turn that off");
        };
        warn!(
            reason = "program_elects",
            "{other} shows that the program elects on another Lease, which it may wait for after each handover"
        );
        Ok(())
    }

    /// Only flags are proof against it, since they may overrule the rest.
    pub fn ensure_one_on(&self, lease: &str, namespace: Option<&str>) -> anyhow::Result<()> {
        let flags = self.0.iter().filter(|setting| setting.source == Source::Flag);
        ensure!(
            flags.rev().find_map(Setting::elects) != Some(false),
            "the program's flags turn its election off, so there is nothing to release"
        );
        // Only a warning, since a program may add to the name that it is given.
        for (endings, ours, remedy) in
            [(&["id", "name"][..], Some(lease), "--lease"), (&["namespace"], namespace, "-n")]
        {
            if let (Some(theirs), Some(ours)) = (self.named(endings), ours)
                && theirs.source == Source::Flag
                && theirs.value != ours
            {
                let value = &theirs.value;
                warn!(reason = "lease_differs", "{theirs} is {value:?}, and not {ours:?}; check {remedy}");
            }
        }
        Ok(())
    }

    /// The strongest setting of the election whose name has one of these endings, and whose value is known.
    fn named(&self, endings: &[&str]) -> Option<&Setting> {
        let is_known = |value: &str| !value.is_empty() && !value.contains('$');
        self.0.iter().rev().find(|setting| setting.ends_in(endings) && is_known(&setting.value))
    }
}

impl Setting {
    fn new(source: Source, name: &str, value: &str) -> Self {
        let mut spaced = String::new();
        for (c, before) in name.chars().zip(" ".chars().chain(name.chars())) {
            spaced.extend((c.is_uppercase() && before.is_lowercase()).then_some(' '));
            spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        }
        let words = spaced.split_whitespace().map(str::to_owned).collect();
        Self { source, name: name.into(), words, value: value.trim_matches(['"', '\'', ';']).into() }
    }

    /// `None` unless it turns the election on or off.
    fn elects(&self) -> Option<bool> {
        let name = self.words.concat();
        let name =
            ["enabled", "enable", "disabled"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(&name);
        if !name.ends_with("leaderelect") && !name.ends_with("leaderelection") {
            return None;
        }
        let is_on = match (self.value.as_str(), yaml::plain(&self.value)) {
            ("0" | "f" | "F", _) => false,
            ("1" | "t" | "T", _) => true,
            (_, Value::Bool(is_on)) => is_on,
            // The value is then the next word.
            _ if self.source == Source::Flag => true,
            _ => return None,
        };
        Some(is_on != self.words.iter().any(|word| NEGATIONS.contains(&word.as_str())))
    }

    fn names(&self, lease: &str) -> bool {
        self.ends_in(&["id", "name", "lease", "lock", "election"])
            && self.value.rsplit('/').next() == Some(lease)
    }

    fn ends_in(&self, endings: &[&str]) -> bool {
        self.words.iter().any(|word| TOPICS.contains(&word.as_str()))
            && self.words.last().is_some_and(|last| endings.contains(&last.as_str()))
    }
}

/// Without the value, which may be a secret.
impl std::fmt::Display for Setting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.source {
            Source::File(file) => write!(formatter, "{:?} in the file {file:?}", self.name),
            Source::Variable => write!(formatter, "the variable {:?}", self.name),
            Source::Flag => write!(formatter, "the flag {:?}", self.name),
        }
    }
}

/// Each with its value, or else with the word after it. They may be inside a shell's script.
fn flags(line: &str) -> Vec<Setting> {
    let words = Vec::from_iter(line.split_whitespace().map(|word| word.trim_matches(['"', '\''])));
    let flags = words.iter().enumerate().filter(|(_, word)| word.starts_with('-')).map(|(index, flag)| {
        let next = words.get(index + 1).copied().unwrap_or_default();
        let (name, value) = flag.split_once('=').unwrap_or((flag, next));
        Setting::new(Source::Flag, name, value)
    });
    flags.collect()
}

/// Of YAML or JSON, and else of lines as TOML, INI and properties have them. A name has those of its parents in it.
fn entries(text: &str) -> Vec<(String, String)> {
    let mut entries = Vec::new();
    for document in Stream::parse(text).iter().flat_map(|stream| &stream.documents) {
        flatten("", document.value(), &mut entries);
    }
    if entries.is_empty() {
        let mut section = String::new();
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
            if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                section = format!("{name:.100}.");
            } else if let Some((name, value)) = line.split_once(['=', ':']) {
                let value = value.split_whitespace().next().unwrap_or_default();
                entries.push((format!("{section}{}", name.trim()), value.into()));
            }
        }
    }
    entries
}

fn flatten(parents: &str, object: &Value, entries: &mut Vec<(String, String)>) {
    for (key, value) in fields(object) {
        let name = format!("{parents}{key:.100}");
        match value {
            Value::String(text) => entries.push((name, text.clone())),
            Value::Bool(is_on) => entries.push((name, is_on.to_string())),
            _ => flatten(&format!("{name}."), value, entries),
        }
    }
}
