//! What a controller owes for each shard. Without shards, all objects are in one.

use kube::runtime::reflector::ObjectRef;

use super::{
    backlog::Backlog,
    object::{Key, Kind},
    roster::Roster,
    shift::Shift,
};
use crate::{
    candidate::Sharding,
    proto::{ShardIndex, Version},
};

pub(super) struct Posts<K: Kind> {
    sharding: Option<Sharding>,
    posts: Vec<Post<K>>,
}

enum Post<K: Kind> {
    /// What the shard's next term will owe.
    Standby(Backlog<Key<K>>),
    Working(Box<Shift<K>>),
}

/// Names a shift, also once it is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ShiftId(pub ShardIndex, pub Version);

impl<K: Kind> Posts<K> {
    pub fn new(sharding: Option<Sharding>, roster: &mut Roster<Key<K>>) -> Self {
        let count = sharding.as_ref().map_or(1, |sharding| sharding.layout.count);
        let mut posts = Self { sharding, posts: Vec::new() };
        roster.assign(|key| posts.shard_of(key));
        posts.posts.extend((0..count).map(|shard| Post::Standby(roster.first_pass(ShardIndex(shard)))));
        posts
    }

    pub fn count(&self) -> usize {
        self.posts.len()
    }

    pub fn shard_of(&self, object: &ObjectRef<K>) -> ShardIndex {
        let shard_of = |sharding: &Sharding| sharding.shard_of(object.namespace.as_deref(), &object.name);
        self.sharding.as_ref().map(shard_of).unwrap_or_default()
    }

    pub fn is_working(&self, shard: ShardIndex) -> bool {
        matches!(self.posts[usize::from(shard)], Post::Working(_))
    }

    pub fn backlog(&mut self, shard: ShardIndex) -> &mut Backlog<Key<K>> {
        match &mut self.posts[usize::from(shard)] {
            Post::Standby(backlog) => backlog,
            Post::Working(shift) => &mut shift.backlog,
        }
    }

    /// `None` once that shift is over.
    pub fn shift(&mut self, id: ShiftId) -> Option<&mut Shift<K>> {
        self.shift_at(id.0.into()).filter(|shift| shift.id == id)
    }

    pub fn shift_at(&mut self, place: usize) -> Option<&mut Shift<K>> {
        self.posts.get_mut(place)?.shift()
    }

    pub fn shifts(&mut self) -> impl Iterator<Item = &mut Shift<K>> {
        self.posts.iter_mut().filter_map(Post::shift)
    }

    /// The shift owes every object of its shard, whatever an earlier one has done.
    pub fn begin(
        &mut self,
        shard: ShardIndex,
        roster: &Roster<Key<K>>,
        shift: impl FnOnce(Backlog<Key<K>>) -> Shift<K>,
    ) {
        let post = &mut self.posts[usize::from(shard)];
        let backlog = match std::mem::replace(post, Post::Standby(Backlog::new(Default::default()))) {
            Post::Standby(backlog) => backlog,
            Post::Working(_) => roster.first_pass(shard),
        };
        *post = Post::Working(Box::new(shift(backlog)));
    }

    pub fn end(&mut self, id: ShiftId, roster: &Roster<Key<K>>) {
        if self.shift(id).is_some() {
            self.posts[usize::from(id.0)] = Post::Standby(roster.first_pass(id.0));
        }
    }
}

impl<K: Kind> Post<K> {
    fn shift(&mut self) -> Option<&mut Shift<K>> {
        if let Self::Working(shift) = self { Some(shift) } else { None }
    }
}
