//! A container's variables and mounted files, as far as the input has them.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{
    expansion::{Piece, pieces},
    json::{fields, given, items, named},
    manifest::Manifest,
};

#[derive(Clone, PartialEq)]
pub enum Variable {
    Text(String),
    /// From the downward API, with its `fieldPath`.
    Field(String),
    Unknown,
}

#[derive(Clone)]
pub struct Environment {
    pub variables: BTreeMap<String, Variable>,
    /// The names and texts that ConfigMaps and Secrets supply.
    pub files: Vec<(String, String)>,
}

struct Sources<'a> {
    manifest: &'a Manifest,
    namespace: Option<&'a str>,
}

impl Environment {
    pub fn of(container: &Value, pod: &Value, manifest: &Manifest, namespace: Option<&str>) -> Self {
        let sources = Sources { manifest, namespace };
        let mut variables = BTreeMap::new();
        for source in items(&container["envFrom"]) {
            let prefix = source["prefix"].as_str().unwrap_or_default();
            let data = sources.data(&source["configMapRef"], &source["secretRef"]);
            variables
                .extend(data.into_iter().map(|(key, text)| (format!("{prefix}{key}"), Variable::Text(text))));
        }
        for entry in items(&container["env"]) {
            variables.extend(given(&entry["name"]).map(|name| (name.into(), sources.variable(entry))));
        }
        let files = items(&container["volumeMounts"]).iter().flat_map(|mount| sources.files(mount, pod));
        Self { variables, files: files.collect() }
    }

    /// The variable, unless it is empty: a chart renders one that is not set that way.
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name).filter(|it| **it != Variable::Text(String::new()))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Variable::Text(text) => Some(text),
            Variable::Field(_) | Variable::Unknown => None,
        }
    }

    /// What the kubelet makes of a word. A variable whose value is not known stays a reference.
    pub fn expand(&self, word: &str) -> String {
        let expand = |piece| match piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Variable(name) => self.text(name).map_or_else(|| format!("$({name})"), str::to_owned),
        };
        pieces(word).map(expand).collect()
    }
}

impl Sources<'_> {
    fn variable(&self, entry: &Value) -> Variable {
        let source = &entry["valueFrom"];
        if source.is_null() {
            return Variable::Text(entry["value"].as_str().unwrap_or_default().into());
        } else if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
            return Variable::Field(path.into());
        }
        let (map, secret) = (&source["configMapKeyRef"], &source["secretKeyRef"]);
        let key = map["key"].as_str().or(secret["key"].as_str()).unwrap_or_default();
        self.data(map, secret).remove(key).map_or(Variable::Unknown, Variable::Text)
    }

    fn files(&self, mount: &Value, pod: &Value) -> Vec<(String, String)> {
        let Some(volume) = given(&mount["name"]).and_then(|name| named(&pod["volumes"], name)) else {
            return Vec::new();
        };
        let mut files = Vec::new();
        for source in items(&volume["projected"]["sources"]).iter().chain([volume]) {
            let (map, secret) = (&source["configMap"], &source["secret"]);
            let mut data = self.data(map, secret);
            match items(if map.is_null() { &secret["items"] } else { &map["items"] }) {
                [] => files.extend(data),
                chosen => files.extend(chosen.iter().filter_map(|item| {
                    Some((given(&item["path"])?.to_owned(), data.remove(given(&item["key"])?)?))
                })),
            }
        }
        files.retain(|(name, _)| given(&mount["subPath"]).is_none_or(|path| name.starts_with(path)));
        files
    }

    /// The data of the ConfigMap or the Secret that is referred to, if it is in the input.
    fn data(&self, config_map: &Value, secret: &Value) -> BTreeMap<String, String> {
        let field = |kind, reference: &Value, field| {
            let name = given(&reference["name"]).or(given(&reference["secretName"]));
            let object = name.and_then(|name| self.manifest.find(kind, self.namespace, name));
            let entries = object.into_iter().flat_map(move |(_, object)| fields(&object[field]));
            entries.filter_map(|(key, text)| Some((key.clone(), text.as_str()?.to_owned())))
        };
        let decode = |(key, text)| Some((key, String::from_utf8(STANDARD.decode(text).ok()?).ok()?));
        let secrets =
            field("Secret", secret, "data").filter_map(decode).chain(field("Secret", secret, "stringData"));
        field("ConfigMap", config_map, "data").chain(secrets).collect()
    }
}
