//! The rules of `--shards` that `run` and `inject` share: its count, what it excludes, and how a flag names the shard.

use anyhow::{bail, ensure};
use kube_handover_proto::{MOST_SHARDS, ShardIndex};

/// The flags that need one leader, each with the reason.
const NEED_ONE_LEADER: [(&str, &str); 4] = [
    ("once", "a shard's work has no end"),
    ("wait-timeout", "a replica that has no shard is needed as a standby"),
    ("service", "there is no one leader for the Service to reach"),
    ("fenced", "the policy of `fence` admits the writes of one pod only"),
];

/// The value parser for clap.
pub fn count() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=i64::from(MOST_SHARDS))
}

pub fn ensure_none_needs_one_leader(is_given: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    match NEED_ONE_LEADER.into_iter().find(|(flag, _)| is_given(flag)) {
        Some((flag, why)) => bail!("--{flag} cannot be used with --shards: {why}"),
        None => Ok(()),
    }
}

/// For a check of a cold start. One that all copies had in common would pass for a copy that hangs.
pub fn ensure_names_shard(flag: &str, check: &str) -> anyhow::Result<()> {
    ensure!(
        is_named(check),
        "--{flag} would ask the same of every copy of the command; name the shard in it, as {{shard}} or as a port \
         such as {{9000+shard}}"
    );
    Ok(())
}

pub fn is_named(text: &str) -> bool {
    filled(text, ShardIndex(0)) != text
}

/// `text` with a number for each `{shard}` and `{N+shard}`. A shell's `${shard}` stays.
pub fn filled(text: &str, shard: ShardIndex) -> String {
    let mut pieces = text.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let base =
            |text: &str| if text.is_empty() { Some(0) } else { text.strip_suffix('+')?.parse::<u32>().ok() };
        let placeholder = piece.split_once("shard}").filter(|_| !filled.ends_with('$'));
        filled += &match placeholder.and_then(|(start, rest)| Some((base(start)?, rest))) {
            Some((base, rest)) => format!("{}{rest}", u64::from(base) + u64::from(shard.0)),
            None => format!("{{{piece}"),
        };
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_filled() {
        let fill = |text| filled(text, ShardIndex(12));
        assert_eq!(
            fill(r#"{"a":{"port":"{9000+shard}","path":"/{shard}{shard}"}}"#),
            r#"{"a":{"port":"9012","path":"/1212"}}"#
        );
        for text in
            ["", "{", "{{", "shard}", "${shard}", "{shards}", "{+shard}", "{a+shard}", "{99999999999+shard}"]
        {
            assert_eq!(fill(text), text);
        }
    }
}
