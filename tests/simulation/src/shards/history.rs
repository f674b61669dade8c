//! What could be seen of a history of shards from outside the machines.

use std::{ops::Range, time::Duration};

use kube_handover_proto::{Identity, Layout, Part, Reason, Record, RevisionState, ShardIndex, Version};

use super::scenario::Replica;
use crate::{
    fact::{Name, Pid},
    scenario::Edit,
    world::Clock,
};

/// A set of the objects that there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keys(u128);

impl Keys {
    pub const ALL: Self = Self(u128::MAX);

    /// Those that a term on `part` works on.
    pub fn of(layout: Option<&Layout>, part: Part) -> Self {
        let (Some(layout), Part::Shard(shard)) = (layout, part) else { return Self::ALL };
        let key = |object| format!("{}/{object}", layout.key.as_deref().unwrap_or_default());
        Self((0..u128::BITS).filter(|object| layout.shard_of(&key(*object)) == shard).map(|it| 1 << it).sum())
    }

    pub fn meet(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[derive(Debug, Default)]
pub struct History {
    pub lives: Vec<Life>,
    /// In the order of their beginnings.
    pub terms: Vec<Term>,
    pub writes: Vec<Write>,
    pub lasted: Duration,
}

/// One process.
#[derive(Debug)]
pub struct Life {
    pub name: Name,
    pub replica: Replica,
    pub clock: Clock,
    pub started: Duration,
    /// When its trial was first waived.
    pub waived: Option<Duration>,
    pub signalled: Option<Duration>,
    pub exited: Option<Duration>,
    pub freezes: Vec<Range<Duration>>,
    pub requests: Vec<(Duration, Part)>,
    /// The states that it was shown, without those that came after a later one.
    pub sightings: Vec<(Duration, Part, Version)>,
}

#[derive(Debug)]
pub struct Term {
    pub pid: Pid,
    pub part: Part,
    pub keys: Keys,
    pub token: Version,
    pub began: Duration,
    /// When it began, or was last extended.
    pub confirmed: Duration,
    pub stopped: Option<(Duration, Reason)>,
    pub lost: Option<Duration>,
    pub gone: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Process { pid: Pid, sent: Duration },
    Outsider(Edit),
}

#[derive(Debug)]
pub struct Write {
    pub at: Duration,
    pub part: Part,
    pub by: Author,
    pub version: Version,
    /// `None` for a deletion.
    pub record: Option<Record>,
}

impl Write {
    pub fn holder(&self) -> Option<&Identity> {
        self.record.as_ref()?.holder()
    }
}

impl History {
    pub fn writes_to(&self, part: Part) -> impl DoubleEndedIterator<Item = &Write> {
        self.writes.iter().filter(move |write| write.part == part)
    }

    /// Whether the replica needs no trial, or the first shard shows that its revision has passed one.
    pub fn is_proven(&self, replica: &Replica) -> bool {
        let record =
            self.writes_to(Part::Shard(ShardIndex(0))).next_back().and_then(|write| write.record.as_ref());
        let state = record.and_then(|record| record.known_revisions()?.state_of(&replica.revision_name()));
        replica.program.is_none() || state == Some(&RevisionState::Proven)
    }

    pub fn layout(&self, term: &Term) -> Option<&Layout> {
        self.lives[term.pid].replica.layout.as_ref()
    }

    pub fn end(&self, term: &Term) -> Duration {
        term.gone.unwrap_or(self.lasted)
    }

    pub fn at_work(&self, at: Duration) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(move |term| term.began <= at && term.gone.is_none_or(|gone| at < gone))
    }
}
