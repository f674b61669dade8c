//! A probe as the value of one of the wrapper's flags.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::port;
use crate::inject::{
    expansion::{Piece, literal, pieces},
    json::{fields, items, whole},
};

pub fn from_text(text: &str, container: &Value) -> anyhow::Result<String> {
    from_probe(&serde_json::from_str(text).context("it is not JSON")?, container)
}

/// The probe as JSON that means the same once the kubelet has expanded the wrapper's command.
pub fn from_probe(probe: &Value, container: &Value) -> anyhow::Result<String> {
    let mut flag = escaped(probe);
    ensure!(flag["grpc"].is_null(), "the wrapper speaks no gRPC");
    ensure!(
        flag["terminationGracePeriodSeconds"].is_null(),
        "it has a terminationGracePeriodSeconds of its own"
    );
    match Vec::from_iter(["exec", "httpGet", "tcpSocket"].into_iter().filter(|it| flag[it].is_object()))[..] {
        ["exec"] => {
            let words = items(&probe["exec"]["command"])
                .iter()
                .map(|word| Some(exec_word(word.as_str()?, container)));
            let words = words.collect::<Option<Vec<_>>>().filter(|words| !words.is_empty());
            flag["exec"]["command"] = words.context("its command is not a list of strings")?.into();
        }
        [handler] if probe[handler]["port"].as_str().is_some_and(crate::sharded::is_named) => {}
        [handler] => {
            let port = &probe[handler]["port"];
            let number =
                port::number(port, container).with_context(|| format!("the container has no port {port}"))?;
            flag[handler]["port"] = number.into();
        }
        _ => bail!("a probe has one of exec, httpGet and tcpSocket"),
    }
    Ok(flag.to_string())
}

/// A copy of `value` with its strings kept from expansion, its numbers whole, and no nulls.
fn escaped(value: &Value) -> Value {
    match value {
        Value::String(text) => literal(text).into(),
        Value::Number(_) => whole(value).map_or_else(|| value.clone(), Value::from),
        Value::Array(items) => items.iter().map(escaped).collect(),
        Value::Object(_) => {
            fields(value).filter(|it| !it.1.is_null()).map(|(field, it)| (field, escaped(it))).collect()
        }
        Value::Null | Value::Bool(_) => value.clone(),
    }
}

/// In a probe the kubelet fills in only the `value`s of `env`, as they are written, and a `valueFrom` as empty.
/// In the command it knows them all, and would put their quotes into the JSON.
fn exec_word(word: &str, container: &Value) -> String {
    let translate = |piece| match piece {
        Piece::Text(text) => literal(text),
        Piece::Variable(name) => match items(&container["env"]).iter().rfind(|it| it["name"] == name) {
            None => literal(&format!("$({name})")),
            Some(variable) => match variable["value"].as_str().unwrap_or_default() {
                // A value that needs no escaping can stay a reference, and so follow its variable.
                text if !text.is_empty() && json!(literal(text)).to_string().len() == text.len() + 2 => {
                    format!("$({name})")
                }
                text => literal(text),
            },
        },
    };
    pieces(word).map(translate).collect()
}
