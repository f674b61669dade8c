//! A flag whose value can name the shard.

use anyhow::Context;
use kube_handover_proto::ShardIndex;

use crate::sharded;

type Parse<T> = fn(&str) -> anyhow::Result<T>;

#[derive(Clone)]
pub struct PerShard<T> {
    pub text: String,
    parse: Parse<T>,
}

impl<T> PerShard<T> {
    /// The value parser for clap, which cannot know yet whether there are shards.
    pub fn parser(parse: Parse<T>) -> impl Fn(&str) -> anyhow::Result<Self> + Clone {
        move |text| {
            parse(text).or_else(|_| parse(&sharded::filled(text, ShardIndex(0))))?;
            Ok(Self { text: text.to_owned(), parse })
        }
    }

    /// Without shards the text stays as it is.
    pub fn value(&self, flag: &str, shard: Option<ShardIndex>) -> anyhow::Result<T> {
        match shard {
            Some(shard) => (self.parse)(&sharded::filled(&self.text, shard))
                .with_context(|| format!("--{flag} of shard {shard}")),
            None => (self.parse)(&self.text)
                .with_context(|| format!("--{flag} names a shard, and there is no --shards")),
        }
    }
}
