//! Finding the triggers that kube loses in a relist.
//!
//! It raises them as each page arrives, and swaps the cache's contents only after the last. So a trigger can be
//! *early*, and meet an old copy or none. The swap is not announced, and is noticed by watching one cached copy.

use std::{collections::HashSet, mem::take, sync::Arc, time::Duration};

use kube::runtime::reflector::{ObjectRef, Store};
use tokio::time::Instant;

use super::object::{Key, Kind, ObjectVersion};

pub(super) struct Relists<K: Kind> {
    store: Store<K>,
    sample: Option<Arc<K>>,
    /// Those whose triggers may have been early. One that kube has merged with another does not show it.
    suspects: HashSet<Key<K>>,
    /// The highest version that a trigger was raised for, and that the cache did not have.
    early: ObjectVersion,
    /// The suspects of a swap, and when the triggers of its last page will have come.
    swapped: Option<(HashSet<Key<K>>, Instant)>,
}

impl<K: Kind> Relists<K> {
    pub fn new(store: Store<K>) -> Self {
        Self { store, sample: None, suspects: HashSet::new(), early: ObjectVersion::default(), swapped: None }
    }

    /// `copy` is what the cache has in place of the version that the trigger was `raised` for.
    pub fn on_early(&mut self, key: Key<K>, raised: ObjectVersion, copy: Option<Arc<K>>) {
        self.suspects.insert(key);
        self.early = self.early.max(raised);
        self.sample = copy.or(self.sample.take());
    }

    pub fn on_unchanged(&mut self, key: Key<K>) {
        self.suspects.insert(key);
    }

    /// A cache stands still during a relist, so one that has changed is in none.
    pub fn on_change(&mut self, version: ObjectVersion, patience: Duration) {
        if self.early == ObjectVersion::default() {
            self.suspects = HashSet::new();
        } else if version >= self.early {
            self.on_swap(patience);
        }
    }

    /// A swap replaces every copy, also those whose version is the same.
    pub fn look(&mut self, dyntype: &K::DynamicType, patience: Duration) {
        let now = |sample: &K| self.store.get(&ObjectRef::from_obj_with(sample, dyntype.clone()));
        let is_swap = match self.sample.as_ref().map(|sample| (sample, now(sample))) {
            None if self.store.is_empty() => return,
            None => true,
            Some((sample, Some(now))) if Arc::ptr_eq(sample, &now) => return,
            Some((sample, now)) => {
                now.is_some_and(|now| ObjectVersion::of(&*now) == ObjectVersion::of(&**sample))
            }
        };
        self.sample = self.store.find(|_| true);
        if is_swap || self.early != ObjectVersion::default() {
            self.on_swap(patience);
        }
    }

    /// Whether the object's trigger may have been lost in the last swap.
    pub fn has_lost(&self, key: &Key<K>) -> bool {
        self.swapped.as_ref().is_some_and(|(keys, _)| keys.contains(key))
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.swapped.as_ref().map(|(_, due)| *due)
    }

    /// The objects to look at again.
    pub fn take_due(&mut self) -> impl Iterator<Item = Key<K>> + use<K> {
        self.swapped.take_if(|(_, due)| *due <= Instant::now()).into_iter().flat_map(|(keys, _)| keys)
    }

    fn on_swap(&mut self, patience: Duration) {
        self.early = ObjectVersion::default();
        let (keys, _) = self.swapped.get_or_insert_with(|| (HashSet::new(), Instant::now() + patience));
        keys.extend(take(&mut self.suspects));
    }
}
