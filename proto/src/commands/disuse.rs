//! Telling a Lease that a wrapped program does not elect on from one that it stands by for.

use std::time::Duration;

use super::OwnName;
use crate::{Identity, Record};

/// How long a program may take from its start, or from the Lease's expiry, to its first attempt.
const TIME_TO_ELECT: Duration = Duration::from_secs(30);

/// Why the program will probably never be released for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disuse {
    #[error("it does not exist")]
    Absent,
    #[error("it is free, and nobody takes it")]
    Free,
    #[error("{0:?} has let it expire, and nobody takes it")]
    Expired(Identity),
}

/// What two reads of a Lease say about its use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    /// By the program or by another, for which the program may be standing by.
    InUse,
    /// By a holder with this pod's name in it, which only `flags` would make the program's.
    UnderOtherName {
        holder: Identity,
        flags: String,
    },
    TooEarly,
    Unused(Disuse),
}

impl Usage {
    /// A running elector takes a Lease that nobody renews. So if it stays as it is, nobody elects on it.
    pub fn of(first: &Record, latest: &Record, between: Duration, name: Option<&OwnName>) -> Self {
        let (disuse, expiry) = match latest.holder() {
            Some(holder) if (first.holder(), &first.spec.renewed) != (Some(holder), &latest.spec.renewed) => {
                let unmatched = name.filter(|name| !name.matches(holder.as_str()));
                let flags = unmatched.and_then(|name| name.flags_for(holder.as_str()));
                return flags
                    .map_or(Self::InUse, |flags| Self::UnderOtherName { holder: holder.clone(), flags });
            }
            Some(holder) => (Disuse::Expired(holder.clone()), latest.duration().unwrap_or_default()),
            None if latest.uid.is_none() => (Disuse::Absent, Duration::ZERO),
            // Released since, so it was held.
            None if first.spec.renewed != latest.spec.renewed => return Self::InUse,
            None => (Disuse::Free, Duration::ZERO),
        };
        if between < expiry + TIME_TO_ELECT { Self::TooEarly } else { Self::Unused(disuse) }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::commands::Pod;

    fn usage(first: &Record, latest: &Record, seconds: u64) -> Usage {
        let name = OwnName::new(None, None, "pod-1", Pod::None).unwrap();
        Usage::of(first, latest, Duration::from_secs(seconds), Some(&name))
    }

    #[test]
    fn a_lease_that_stays_as_it_is_is_unused_once_an_elector_would_have_taken_it() {
        for (record, seconds, disuse) in [
            (Record::default(), 30, Disuse::Absent),
            (foreign("", 0), 30, Disuse::Free),
            (foreign("pod-2_x", 0), 45, Disuse::Expired("pod-2_x".into())),
            (foreign("pod-1_earlier", 0), 45, Disuse::Expired("pod-1_earlier".into())),
        ] {
            assert_eq!(usage(&record, &record, seconds - 1), Usage::TooEarly);
            assert_eq!(usage(&record, &record, seconds), Usage::Unused(disuse));
        }
    }

    #[test]
    fn a_standby_and_a_leader_are_no_alarm() {
        for first in [Record::default(), foreign("", 0), foreign("pod-2_x", 0)] {
            for holder in ["pod-1_x", "pod-2_x", "pod-10_x", ""] {
                assert_eq!(usage(&first, &foreign(holder, 5), 600), Usage::InUse, "{holder}");
            }
        }
    }

    #[test]
    fn a_holder_that_looks_like_the_program_gets_its_flags() {
        let (holder, flags) = ("pod-1-external".into(), "--holder 'pod-1-*'".into());
        let found = usage(&Record::default(), &foreign("pod-1-external", 5), 5);
        assert_eq!(found, Usage::UnderOtherName { holder, flags });
    }
}
