//! The pass over every object that begins a term.
//!
//! kube's queue is first in, first out. So the sweep enters it a few objects at a time, and a change waits
//! behind those few only.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
};

use kube::{
    Resource,
    runtime::reflector::{ObjectRef, Store},
};

const RECENT_CHANGES: usize = 1024;

/// An object's namespace and name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Option<String>, String);

impl Key {
    pub fn of<K: Resource>(object: &ObjectRef<K>) -> Self {
        Self(object.namespace.clone(), object.name.clone())
    }
}

/// The last changes, newest first. They are the ones that the old leader may not have got to.
pub(super) struct Recent<K: Resource>(VecDeque<ObjectRef<K>>);

impl<K: Resource> Recent<K> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn push(&mut self, object: ObjectRef<K>) {
        self.0.truncate(RECENT_CHANGES - 1);
        self.0.push_front(object);
    }
}

pub(super) struct Sweep<K: Resource> {
    /// `None` once all have been queued.
    remaining: Option<Box<dyn Iterator<Item = ObjectRef<K>> + Send>>,
    /// What has been queued in this term, by the sweep or for a change.
    covered: HashSet<Key>,
    unfinished: HashSet<Key>,
    window: usize,
}

impl<K> Sweep<K>
where
    K: Clone + Resource + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send,
{
    pub fn new(Recent(recent): &Recent<K>, store: &Store<K>, workers: u16) -> Self {
        // Every object arrives as a change once. If none has yet, they all still will.
        let remaining = recent.front().map(|sample| {
            let kind = sample.dyntype.clone();
            let all =
                store.state().into_iter().map(move |object| ObjectRef::from_obj_with(&*object, kind.clone()));
            Box::new(recent.clone().into_iter().chain(all)) as Box<_>
        });
        // One is at work and one is waiting for each worker, so that none goes idle.
        Self {
            remaining,
            covered: HashSet::new(),
            unfinished: HashSet::new(),
            window: usize::from(workers) * 2,
        }
    }

    /// The next object to queue, if there is room for one.
    pub fn next_due(&mut self) -> Option<ObjectRef<K>> {
        let remaining = self.remaining.as_mut().filter(|_| self.unfinished.len() < self.window)?;
        let next = remaining.find(|object| self.covered.insert(Key::of(object)));
        match &next {
            Some(object) => drop(self.unfinished.insert(Key::of(object))),
            None => (self.remaining, self.covered) = (None, HashSet::new()),
        }
        next
    }

    pub fn on_queued(&mut self, object: &ObjectRef<K>) {
        if self.remaining.is_some() {
            self.covered.insert(Key::of(object));
        }
    }

    pub fn on_done(&mut self, object: &Key) {
        self.unfinished.remove(object);
    }
}
