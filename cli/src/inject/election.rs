//! What a program's flags, variables and configuration show of an election of its own.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde_json::Value;
use tracing::warn;

use super::{
    environment::{Environment, Variable},
    json::{fields, items},
};
use crate::yaml::{self, YamlFile};

/// A setting's name has one of these words if it is about an election.
const TOPICS: [&str; 5] = ["lease", "elect", "election", "leader", "lock"];
const NEGATIONS: [&str; 4] = ["disable", "disabled", "no", "skip"];
/// What a word such as `leasename` is made of. A longer part comes before its prefix, as `election` before `elect`.
const PARTS: [&str; 13] = [
    "leader",
    "election",
    "elect",
    "lease",
    "lock",
    "resource",
    "namespace",
    "name",
    "id",
    "enabled",
    "enable",
    "disabled",
    "disable",
];

/// A program's settings from the weakest to the strongest, as most programs rank them: files, variables, flags.
pub struct ProgramSettings(Vec<ProgramSetting>);

struct ProgramSetting {
    source: SettingSource,
    name: String,
    /// The words of the name, in lower case.
    words: Vec<String>,
    value: String,
    /// The value, if it can be that of a switch.
    truth: Option<bool>,
}

#[derive(Clone, PartialEq)]
enum SettingSource {
    File(String),
    Variable,
    Flag,
}

impl ProgramSettings {
    pub fn of<'a>(words: impl Iterator<Item = &'a str>, environment: &Environment) -> Self {
        let mut settings = Vec::new();
        for (file, text) in &environment.files {
            let source = SettingSource::File(file.clone());
            let entries = entries(text).into_iter().chain([(file.clone(), text.trim().to_owned())]);
            settings.extend(entries.map(|(name, value)| ProgramSetting::new(source.clone(), &name, &value)));
            // The file may be a script that passes flags.
            settings.extend(flags(&source, &Vec::from_iter(uncommented(text)).join(" ")));
        }
        for (name, variable) in environment.variables.iter().filter(|it| !it.0.starts_with("KUBE_HANDOVER_"))
        {
            if let Variable::Text(text) = variable {
                let text = environment.expand(text);
                settings.push(ProgramSetting::new(SettingSource::Variable, name, &text));
                // A variable such as EXTRA_ARGS can hold flags.
                settings.extend(flags(&SettingSource::Flag, &text));
            }
        }
        settings.extend(flags(
            &SettingSource::Flag,
            &Vec::from_iter(words.map(|word| environment.expand(word))).join(" "),
        ));
        Self(settings)
    }

    /// Under `run`, a program that elects on the same Lease would wait for its own wrapper for ever.
    pub fn ensure_none_on(&self, lease: &str) -> anyhow::Result<()> {
        let switches = switches(self.0.iter());
        let switch = switches.values().find(|switch| switch.elects() == Some(true));
        let is_off = |setting: &ProgramSetting| {
            let scope = setting.scope();
            switch.is_none() && switches.keys().any(|off| scope.starts_with(off))
        };
        if let Some(setting) = self.0.iter().find(|setting| setting.names(lease) && !is_off(setting)) {
            bail!("{setting} shows that the program elects on this Lease by itself; pass --release-after");
        }
        let Some(switch) = switch else { return Ok(()) };
        let Some(other) = self.named(&["id", "name"]) else {
            bail!("{switch} shows that the program elects by itself; pass --release-after, or turn that off");
        };
        warn!(
            reason = "program_elects",
            "{other} shows that the program elects on another Lease, which it may wait for after each handover"
        );
        Ok(())
    }

    /// Under `release-after` the program has to elect. Only flags can prove that it does not, since they may overrule the rest.
    pub fn ensure_one_on(&self, lease: &str, namespace: Option<&str>) -> anyhow::Result<()> {
        let switches = switches(self.0.iter().filter(|setting| setting.source == SettingSource::Flag));
        ensure!(
            !switches.contains_key("") || switches.values().any(|switch| switch.elects() == Some(true)),
            "the program's flags turn its election off, so there is nothing to release"
        );
        // Only a warning, since a program may add to the name that it is given.
        for (endings, ours, remedy) in
            [(&["id", "name"][..], Some(lease), "--lease"), (&["namespace"], namespace, "-n")]
        {
            if let (Some(theirs), Some(ours)) = (self.named(endings), ours)
                && theirs.source == SettingSource::Flag
                && theirs.value != ours
            {
                let value = &theirs.value;
                warn!(reason = "lease_differs", "{theirs} is {value:?}, and not {ours:?}; check {remedy}");
            }
        }
        Ok(())
    }

    /// The strongest setting of the election whose name has one of these endings, and whose value is known.
    fn named(&self, endings: &[&str]) -> Option<&ProgramSetting> {
        let is_known = |value: &str| !value.is_empty() && !value.contains('$');
        self.0
            .iter()
            .rev()
            .find(|setting| setting.ends_in(endings) && setting.is_of_a_lease() && is_known(&setting.value))
    }
}

/// The strongest switch of each scope.
fn switches<'a>(settings: impl Iterator<Item = &'a ProgramSetting>) -> BTreeMap<String, &'a ProgramSetting> {
    let mut switches = BTreeMap::new();
    switches.extend(settings.filter(|it| it.elects().is_some()).map(|it| (it.scope(), it)));
    switches
}

impl ProgramSetting {
    fn new(source: SettingSource, name: &str, value: &str) -> Self {
        let mut spaced = String::new();
        for (c, before) in name.chars().zip(" ".chars().chain(name.chars())) {
            spaced.extend((c.is_uppercase() && before.is_lowercase()).then_some(' '));
            spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        }
        let words = spaced.split_whitespace().flat_map(parts).map(str::to_owned).collect();
        let value = value.trim_matches(['"', '\'', ';']);
        let truth = match value {
            "0" | "f" | "F" => Some(false),
            "1" | "t" | "T" => Some(true),
            _ => yaml::plain(value).as_bool(),
        };
        Self { source, name: name.into(), words, value: value.into(), truth }
    }

    /// Whose election it is about: `webhook` for `--webhook-leader-elect`, and empty for the whole program's.
    fn scope(&self) -> String {
        let words = self.words.iter().map(String::as_str);
        let words = words.filter(|word| !NEGATIONS.contains(word) && !["enable", "enabled"].contains(word));
        String::from_iter(words).replace("leaderelection", "").replace("leaderelect", "")
    }

    /// `None` unless it turns the election on or off.
    fn elects(&self) -> Option<bool> {
        let name = self.words.concat();
        let name =
            ["enabled", "enable", "disabled"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(&name);
        if !name.ends_with("leaderelect") && !name.ends_with("leaderelection") {
            return None;
        }
        Some(self.truth? != self.words.iter().any(|word| NEGATIONS.contains(&word.as_str())))
    }

    fn names(&self, lease: &str) -> bool {
        self.ends_in(&["id", "name", "lease", "lock", "election", "resource"])
            && self.value.rsplit('/').next() == Some(lease)
    }

    /// Whether its last word is said of a Lease, and not of a lock file, say, or of the holder.
    fn is_of_a_lease(&self) -> bool {
        let [before @ .., owner, _] = self.words.as_slice() else { return false };
        match owner.as_str() {
            "lease" | "elect" | "election" => true,
            "lock" | "resource" => before.is_empty() || before.iter().any(|it| TOPICS.contains(&it.as_str())),
            _ => false,
        }
    }

    fn ends_in(&self, endings: &[&str]) -> bool {
        self.words.iter().any(|word| TOPICS.contains(&word.as_str()))
            && self.words.last().is_some_and(|last| endings.contains(&last.as_str()))
    }
}

/// Names the setting without its value, which may be a secret.
impl std::fmt::Display for ProgramSetting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.source {
            SettingSource::File(file) => write!(formatter, "{:?} in the file {file:?}", self.name),
            SettingSource::Variable => write!(formatter, "the variable {:?}", self.name),
            SettingSource::Flag => write!(formatter, "the flag {:?}", self.name),
        }
    }
}

/// Splits a word that is all made of [`PARTS`], and leaves any other whole.
fn parts(word: &str) -> Vec<&str> {
    let (mut parts, mut rest) = (Vec::new(), word);
    while let Some(part) = PARTS.into_iter().find(|part| rest.starts_with(part)) {
        parts.push(part);
        rest = &rest[part.len()..];
    }
    if rest.is_empty() { parts } else { vec![word] }
}

/// The flags in a command line or a script, each with its value, or else with the word after it.
fn flags(source: &SettingSource, line: &str) -> Vec<ProgramSetting> {
    let words = line.split_whitespace().filter(|word| *word != "\\");
    let words = Vec::from_iter(words.map(|word| word.trim_matches(['"', '\'', ',', '[', ']'])));
    let flags = words.iter().enumerate().filter(|(_, word)| word.starts_with('-')).map(|(index, flag)| {
        let next = words.get(index + 1).copied().unwrap_or_default();
        let (name, value) = flag.split_once('=').unwrap_or((flag, next));
        let mut setting = ProgramSetting::new(source.clone(), name, value);
        // Go takes a switch's value only after `=`.
        setting.truth = Some(!flag.contains('=') || setting.truth != Some(false));
        setting
    });
    flags.collect()
}

fn uncommented(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
}

/// The names and values in a YAML or JSON file, or else in lines of TOML, INI or properties. A name includes its parents'.
fn entries(text: &str) -> Vec<(String, String)> {
    let mut entries = Vec::new();
    for document in YamlFile::parse(text).iter().flat_map(|stream| &stream.documents) {
        flatten("", document.value(), &mut entries);
    }
    if entries.is_empty() {
        let mut section = String::new();
        for line in uncommented(text) {
            if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                section = format!("{name:.100}.");
            } else if let Some((name, value)) = line.split_once(['=', ':'])
                && !name.contains(" -")
            {
                let value = value.split_whitespace().next().unwrap_or_default();
                entries.push((format!("{section}{}", name.trim()), value.into()));
            }
        }
    }
    entries
}

fn flatten(parents: &str, object: &Value, entries: &mut Vec<(String, String)>) {
    for (index, item) in items(object).iter().enumerate() {
        flatten(&format!("{parents}{index}."), item, entries);
    }
    for (key, value) in fields(object) {
        let name = format!("{parents}{key:.100}");
        match value {
            Value::String(text) => entries.push((name, text.clone())),
            Value::Bool(is_on) => entries.push((name, is_on.to_string())),
            _ => flatten(&format!("{name}."), value, entries),
        }
    }
}
