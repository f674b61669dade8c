//! Which shard an object belongs to. The hash and the names are a stored format: see `docs/design/shards.md`.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::Identity;

/// Every replica follows every shard, and each costs the API server one renewal in a retry period.
pub const MOST_SHARDS: u16 = 120;

/// The label of each shard's Lease. See [`shard_label`].
pub const SHARD_OF: &str = "kube-handover/shard-of";
const LONGEST_LABEL: usize = 63;

/// How the objects are divided. Replicas work side by side only if theirs are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub count: u16,
    /// The name of the application's key function, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Arc<str>>,
}

/// A shard's number, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardIndex(pub u16);

impl Layout {
    pub fn is_supported(&self) -> bool {
        (1..=MOST_SHARDS).contains(&self.count)
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardIndex> + use<> {
        (0..self.count).map(ShardIndex)
    }

    pub fn shard_of(&self, key: &str) -> ShardIndex {
        ShardIndex(((u128::from(hash(key)) * u128::from(self.count)) >> 64) as u16)
    }

    /// The `holderIdentity` of a Lease that is divided so. No candidate has it, since theirs have a `_`.
    pub fn holder(&self) -> Identity {
        let by = self.key.as_ref().map(|key| format!("-by-{key}")).unwrap_or_default();
        format!("{}-shards{by}", self.count).as_str().into()
    }
}

/// The key of an object where the application has no function for it.
pub fn default_key(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

/// The value of [`SHARD_OF`]: the divided Lease's name, which ends in its hash where it is too long for a label.
pub fn shard_label(divided: &str) -> String {
    if divided.len() <= LONGEST_LABEL {
        return divided.to_owned();
    }
    format!("{divided:.start$}-{:016x}", hash(divided), start = LONGEST_LABEL - 17)
}

impl ShardIndex {
    /// The name of its Lease. It is the same in every layout, so that a new count leaves few behind.
    pub fn lease(self, divided: &str) -> String {
        format!("{divided}-shard-{self}")
    }

    /// The divided Lease and the shard, if `name` is that of a shard's Lease.
    pub fn in_lease(name: &str) -> Option<(&str, Self)> {
        let (divided, index) = name.rsplit_once("-shard-")?;
        Some((divided, Self(index.parse().ok()?))).filter(|(divided, shard)| shard.lease(divided) == name)
    }
}

impl From<ShardIndex> for usize {
    fn from(shard: ShardIndex) -> Self {
        shard.0.into()
    }
}

impl fmt::Display for ShardIndex {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// FNV-1a alone would leave names that differ only at their end in one shard, so MurmurHash3's finaliser follows.
fn hash(key: &str) -> u64 {
    let fnv = key.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let mixed = [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53]
        .into_iter()
        .fold(fnv, |hash, factor| (hash ^ (hash >> 33)).wrapping_mul(factor));
    mixed ^ (mixed >> 33)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are from another implementation of the documented rule. They must never change.
    #[test]
    fn the_hash_is_frozen() {
        for (namespace, name, hashed, of_20) in [
            (Some("default"), "web", 0x043e_bfb5_ca03_7b82, 0),
            (Some("team-1"), "db-0", 0xab92_ec44_1822_b536, 13),
            (None, "node-7", 0x723f_62aa_51ce_bce0, 8),
            (None, "", 0xefd0_1f60_ba99_2926, 18),
        ] {
            let key = default_key(namespace, name);
            assert_eq!(
                (hash(&key), Layout { count: 20, key: None }.shard_of(&key)),
                (hashed, ShardIndex(of_20))
            );
        }
    }

    #[test]
    fn long_names_get_labels_that_fit_and_differ() {
        let [fits, long, other] = [63, 64, 65].map(|length| shard_label(&"a".repeat(length)));
        assert_eq!((fits, long.len(), other.len()), ("a".repeat(63), 63, 63));
        assert_ne!(long, other);
    }

    #[test]
    fn only_the_name_of_a_shard_leads_back_to_its_lease() {
        assert_eq!(ShardIndex::in_lease("a-shard-1-shard-20"), Some(("a-shard-1", ShardIndex(20))));
        for name in ["a", "a-shard-", "a-shard-01", "a-shard-+1", "a-shard-99999"] {
            assert_eq!(ShardIndex::in_lease(name), None, "{name}");
        }
    }

    #[test]
    fn names_that_differ_only_at_their_end_are_spread_evenly() {
        let (layout, mut sizes) = (Layout { count: 20, key: None }, [0; 20]);
        (0..20_000).for_each(|number| sizes[usize::from(layout.shard_of(&format!("team-{number}")))] += 1);
        assert!(sizes.iter().all(|size| (900..1100).contains(size)), "{sizes:?}");
    }
}
