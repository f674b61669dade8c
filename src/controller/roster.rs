//! What a replica remembers of each object from one term to the next.

use std::{borrow::Borrow, collections::HashMap, hash::Hash, time::Duration};

use tokio::time::Instant;

use super::{
    backlog::{Backlog, TriggerKind},
    object::ObjectVersion,
};
use crate::proto::ShardIndex;

/// Deleted objects are not announced. They are looked for when the roster has grown by half, and by this many.
pub(super) const FEWEST_TO_PRUNE: usize = 1024;
/// How fast a slow first reconcile is forgotten: by one part in this many, with each further one.
const FADING: u32 = 512;

pub(super) struct Roster<Key> {
    objects: HashMap<Key, Known>,
    newest_version: ObjectVersion,
    triggers: u64,
    prune_at: usize,
    /// The longest of the recent first reconciles, which stands for an object that has had none.
    longest_first: Option<Duration>,
}

/// Orders the objects by their last change. No two have the same.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recency {
    /// The object's version. A trigger that has left it as it was counts as just behind the newest that was seen.
    version: ObjectVersion,
    own_change: bool,
    trigger: u64,
}

#[derive(Default)]
struct Known {
    /// That of the newest copy that has been announced or reconciled.
    version: ObjectVersion,
    recency: Recency,
    shard: ShardIndex,
    changed_at: Option<Instant>,
    /// Not the last: a slow reconcile's own write is usually followed by one that has nothing to do.
    longest: Option<Duration>,
}

impl<Key: Clone + Eq + Hash> Roster<Key> {
    pub fn new() -> Self {
        Self {
            objects: HashMap::new(),
            newest_version: ObjectVersion::default(),
            triggers: 0,
            prune_at: FEWEST_TO_PRUNE,
            longest_first: None,
        }
    }

    pub fn assign(&mut self, shard_of: impl Fn(&Key) -> ShardIndex) {
        self.objects.iter_mut().for_each(|(key, known)| known.shard = shard_of(key));
    }

    /// What a term owes when it begins: a reconcile of every object of its shard.
    pub fn first_pass(&self, shard: ShardIndex) -> Backlog<Key> {
        let objects = self.objects.iter().filter(|(_, known)| known.shard == shard);
        Backlog::new(objects.map(|(key, known)| (known.recency, key.clone())).collect())
    }

    /// Notes a trigger, and puts the object into the `backlog` of its `shard`.
    pub fn trigger(
        &mut self,
        key: Key,
        version: ObjectVersion,
        kind: TriggerKind,
        shard: ShardIndex,
        backlog: &mut Backlog<Key>,
    ) {
        // The keys are shared, so that each name is in memory once.
        let (key, before) = self
            .objects
            .get_key_value(&key)
            .map_or((key, None), |(key, known)| (key.clone(), Some(known.recency)));
        let known = self.objects.entry(key.clone()).or_default();
        let own_change = std::mem::replace(&mut known.version, version) != version;
        (self.newest_version, self.triggers) = (self.newest_version.max(version), self.triggers + 1);
        let version = if own_change { version } else { self.newest_version };
        (known.recency, known.shard) = (Recency { version, own_change, trigger: self.triggers }, shard);
        if !matches!(kind, TriggerKind::Listed) {
            known.changed_at = Some(Instant::now());
        }
        backlog.add(key, before, known.recency, kind);
    }

    pub fn on_reconcile_begun(&mut self, key: &Key, version: ObjectVersion) {
        self.objects.get_mut(key).into_iter().for_each(|known| known.version = version);
    }

    pub fn on_reconcile_ended(&mut self, key: &Key, took: Duration) {
        let Some(known) = self.objects.get_mut(key) else { return };
        if known.longest.is_none() {
            self.longest_first = self.longest_first.map(|longest| longest - longest / FADING).max(Some(took));
        }
        known.longest = known.longest.max(Some(took));
    }

    /// How long its reconcile may take, if anything tells.
    pub fn expected(&self, key: &Key) -> Option<Duration> {
        self.objects.get(key)?.longest.or(self.longest_first)
    }

    /// When it was last seen to change. `None` if that was before the first list.
    pub fn changed_at(&self, key: &Key) -> Option<Instant> {
        self.objects.get(key)?.changed_at
    }

    pub fn version<Borrowed: Eq + Hash>(&self, key: &Borrowed) -> Option<ObjectVersion>
    where
        Key: Borrow<Borrowed>,
    {
        self.objects.get(key).map(|known| known.version)
    }

    pub fn newest_version(&self) -> ObjectVersion {
        self.newest_version
    }

    /// `forget` says whether an object is deleted, and its shard's backlog has let it go.
    pub fn prune(&mut self, mut forget: impl FnMut(&Key, ShardIndex, Recency) -> bool) {
        if self.objects.len() >= self.prune_at {
            self.objects.retain(|key, known| !forget(key, known.shard, known.recency));
            self.prune_at = self.objects.len() * 3 / 2 + FEWEST_TO_PRUNE;
        }
    }
}
