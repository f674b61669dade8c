//! Keeping credentials out of messages, which end up in logs that many can read.

use std::io::{self, Write};

use clap::error::{ContextKind, ContextValue};
use kube_handover::internals::without_secrets;

/// Values that can have a password anywhere: a command line, or a probe with its headers.
const NEVER_SHOWN: [&str; 2] = ["<ACTION>", "<PROBE>"];

/// `text`, with no user, password or query in its URLs. A line of JSON stays one.
pub fn out_of_urls(mut text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    while let Some((before, rest)) = text.split_once("://") {
        let end = rest.find(|c: char| c.is_whitespace() || c == '"' || c == '\\').unwrap_or(rest.len());
        shown.extend([before, "://", without_secrets(&rest[..end]).as_str()]);
        text = &rest[end..];
    }
    shown + text
}

/// A program's name for a message. By mistake it can be a whole command line, an assignment, or a URL without its scheme.
pub fn program(name: &str) -> String {
    let name = if name.contains(':') { without_secrets(name) } else { name.to_owned() };
    match name.split_inclusive(|c: char| c.is_whitespace() || c == '=').next() {
        Some(start) if start.len() < name.len() => format!("{start}***"),
        _ => name,
    }
}

/// As clap's own exit, which would repeat whatever it has refused.
pub fn exit_with(mut error: clap::Error) -> ! {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let value = error.get(ContextKind::InvalidValue).map(ToString::to_string).unwrap_or_default();
    if !value.is_empty() && NEVER_SHOWN.iter().any(|name| flag.ends_with(name)) {
        error.insert(ContextKind::InvalidValue, ContextValue::String("***".into()));
    }
    let message = error.to_string();
    let shown = out_of_urls(&message);
    if shown == message || !error.use_stderr() {
        error.exit();
    }
    _ = io::stderr().write_all(shown.as_bytes());
    std::process::exit(error.exit_code())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_secrets_and_the_text_around_it_stays() {
        for (text, shown) in [
            (
                "at https://a:b@host/p and http://host/q?t=1 now?",
                "at https://***@host/p and http://host/q now?",
            ),
            (r#"{"m":"\"http://a:b@c@host#t\"","to":"x@y"}"#, r#"{"m":"\"http://***@host\"","to":"x@y"}"#),
            ("http://a:b?c@host", "http://***"),
            ("http://host/?mail=a@b&token=c", "http://***"),
            ("begins with http://; no more", "begins with http://; no more"),
        ] {
            assert_eq!(out_of_urls(text), shown);
        }
    }
}
