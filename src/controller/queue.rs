//! The order in which a controller's objects are reconciled.
//!
//! Each term owes every object one reconcile. That first pass takes the newest change first, so an object that
//! changes while it waits moves to the front. Later changes queue in order, and take turns with the pass.
//! The pass can be kept to some of the workers. An object that has changed in this term does not count against that.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use tracing::Span;

/// Deleted objects are not announced. They are looked for when the queue has grown by half, and by this many.
const FEWEST_TO_PRUNE: usize = 1024;
/// How fast a slow first reconcile is forgotten: by one part in this many, with each further one.
const FADING: u32 = 512;

pub(super) struct Queue<Key> {
    objects: HashMap<Key, Entry>,
    /// Those that this term, or on a standby the next, has yet to reconcile.
    owed: BTreeMap<Recency, Key>,
    covered: BTreeMap<Recency, Key>,
    /// Covered objects that have been triggered again, and are not running.
    changed: VecDeque<Key>,
    changed_goes_next: bool,
    /// How many objects of the first list have yet to be announced.
    unannounced: Option<usize>,
    newest_version: u64,
    triggers: u64,
    prune_at: usize,
    running_in_pass: usize,
    /// The longest of the recent first reconciles, which stands for an object that has had none.
    longest_first: Option<Duration>,
}

pub(super) struct Started<Key> {
    pub key: Key,
    /// That of its trigger, if that came in this term.
    pub span: Option<Span>,
    /// How long it may take, if anything tells.
    pub expected: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Pass,
    Change,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Recency {
    /// The object's version. A trigger that has left it as it was counts as just behind the newest that was seen.
    version: u64,
    own_change: bool,
    trigger: u64,
}

#[derive(Default)]
struct Entry {
    version: u64,
    recency: Recency,
    /// kube's span for the trigger that it waits with, which says why.
    waiting: Option<Span>,
    /// It has been triggered in this term, and not just by the first list.
    fresh: bool,
    running: Option<Cause>,
    /// Not the last: a slow reconcile's own write is usually followed by one that has nothing to do.
    longest: Option<Duration>,
}

impl<Key: Clone + Eq + Hash> Queue<Key> {
    pub fn new() -> Self {
        Self {
            objects: HashMap::new(),
            owed: BTreeMap::new(),
            covered: BTreeMap::new(),
            changed: VecDeque::new(),
            changed_goes_next: true,
            unannounced: None,
            newest_version: 0,
            triggers: 0,
            prune_at: FEWEST_TO_PRUNE,
            running_in_pass: 0,
            longest_first: None,
        }
    }

    /// A standby gives no `span`. `cached` is the size of the cache.
    pub fn trigger(&mut self, key: Key, version: u64, span: Option<Span>, cached: usize) {
        let unannounced = self.unannounced.get_or_insert(cached);
        let in_first_pass = span.is_none() || *unannounced > 0 || !self.owed.is_empty();
        let known = self.objects.get_key_value(&key).map(|(key, _)| key.clone());
        let (is_new, key) = (known.is_none(), known.unwrap_or(key));
        let fresh = span.is_some() && !(is_new && *unannounced > 0);
        *unannounced = unannounced.saturating_sub(usize::from(is_new));

        let entry = self.objects.entry(key.clone()).or_default();
        entry.fresh |= fresh;
        let own_change = std::mem::replace(&mut entry.version, version) != version;
        (self.newest_version, self.triggers) = (self.newest_version.max(version), self.triggers + 1);
        let version = if own_change { version } else { self.newest_version };
        let before =
            std::mem::replace(&mut entry.recency, Recency { version, own_change, trigger: self.triggers });
        if self.owed.remove(&before).is_some() || (is_new && in_first_pass) {
            self.owed.insert(entry.recency, key);
        } else {
            if entry.waiting.is_none() && entry.running.is_none() {
                self.changed.push_back(key.clone());
            }
            self.covered.remove(&before);
            self.covered.insert(entry.recency, key);
        }
        entry.waiting = entry.waiting.take().or(span);
    }

    /// The next object to reconcile. At most `pass_workers` run for no other cause than the first pass.
    pub fn start_next(&mut self, pass_workers: usize) -> Option<Started<Key>> {
        let newest_owed = self.owed.values().next_back().and_then(|key| self.objects.get(key));
        let owed = newest_owed.map(|entry| if entry.fresh { Cause::Change } else { Cause::Pass });
        let owed = owed.filter(|cause| *cause == Cause::Change || self.running_in_pass < pass_workers);
        let from_changed = !self.changed.is_empty() && (self.changed_goes_next || owed.is_none());
        let cause = if from_changed { Cause::Change } else { owed? };
        let key = if from_changed {
            self.changed.pop_front()?
        } else {
            let (recency, key) = self.owed.pop_last()?;
            self.covered.insert(recency, key.clone());
            key
        };
        self.changed_goes_next = !from_changed;
        let entry = self.objects.get_mut(&key)?;
        entry.running = Some(cause);
        self.running_in_pass += usize::from(cause == Cause::Pass);
        Some(Started { key, span: entry.waiting.take(), expected: entry.longest.or(self.longest_first) })
    }

    pub fn any_key(&self) -> Option<&Key> {
        self.objects.keys().next()
    }

    pub fn knows<Borrowed: Eq + Hash>(&self, key: &Borrowed) -> bool
    where
        Key: Borrow<Borrowed>,
    {
        self.objects.contains_key(key)
    }

    /// `took` is `None` for an object that was passed over.
    pub fn finish(&mut self, key: &Key, took: Option<Duration>) {
        let Some(entry) = self.objects.get_mut(key) else { return };
        self.running_in_pass -= usize::from(entry.running.take() == Some(Cause::Pass));
        if entry.longest.is_none() && took.is_some() {
            self.longest_first = self.longest_first.map(|longest| longest - longest / FADING).max(took);
        }
        entry.longest = entry.longest.max(took);
        self.changed.extend(entry.waiting.is_some().then(|| key.clone()));
    }

    pub fn end_term(&mut self) {
        self.owed.append(&mut self.covered);
        self.changed.clear();
        self.running_in_pass = 0;
        for entry in self.objects.values_mut() {
            (entry.waiting, entry.fresh, entry.running) = (None, false, None);
        }
    }

    pub fn prune(&mut self, exists: impl Fn(&Key) -> bool) {
        if self.objects.len() < self.prune_at {
            return;
        }
        let gone =
            |key: &Key, entry: &mut Entry| entry.running.is_none() && entry.waiting.is_none() && !exists(key);
        for (_, entry) in self.objects.extract_if(gone) {
            self.owed.remove(&entry.recency);
            self.covered.remove(&entry.recency);
        }
        self.prune_at = self.objects.len() * 3 / 2 + FEWEST_TO_PRUNE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: usize = usize::MAX;

    fn change(queue: &mut Queue<u64>, key: u64, version: u64) {
        queue.trigger(key, version, Some(Span::none()), 5);
    }

    fn work_off(queue: &mut Queue<u64>, most: usize) -> Vec<u64> {
        let one = || queue.start_next(ALL).map(|Started { key, .. }| (queue.finish(&key, None), key).1);
        std::iter::from_fn(one).take(most).collect()
    }

    #[test]
    fn a_change_goes_before_the_first_list_also_if_it_is_announced_in_the_midst_of_it() {
        let mut queue = Queue::new();
        change(&mut queue, 1, 1);
        assert_eq!(work_off(&mut queue, 9), [1]);
        for (key, version) in [(2, 2), (3, 90), (4, 4), (5, 5)] {
            change(&mut queue, key, version);
        }
        assert_eq!(work_off(&mut queue, 1), [3]);
        // Something that the object owns has changed.
        change(&mut queue, 2, 2);
        assert_eq!(work_off(&mut queue, 9), [2, 5, 4]);
    }

    #[test]
    fn changes_take_turns_with_the_first_pass_and_then_keep_their_order() {
        let mut queue = Queue::new();
        (1..=5).for_each(|key| queue.trigger(key, key, None, 5));
        assert_eq!(work_off(&mut queue, 2), [5, 4]);
        change(&mut queue, 4, 6);
        change(&mut queue, 5, 7);
        assert_eq!(work_off(&mut queue, 9), [4, 3, 5, 2, 1]);
        (8..=10).for_each(|key| change(&mut queue, key, key));
        assert_eq!(work_off(&mut queue, 9), [8, 9, 10]);
        queue.end_term();
        assert_eq!(work_off(&mut queue, 9), [10, 9, 8, 5, 4, 3, 2, 1]);
    }

    #[test]
    fn changes_during_a_reconcile_give_one_more_after_it() {
        let mut queue = Queue::new();
        change(&mut queue, 1, 1);
        assert!(queue.start_next(ALL).is_some());
        change(&mut queue, 1, 2);
        change(&mut queue, 1, 3);
        assert!(queue.start_next(ALL).is_none());
        queue.finish(&1, None);
        assert_eq!(work_off(&mut queue, 9), [1]);
    }

    #[test]
    fn a_pass_that_has_its_share_of_the_workers_holds_up_no_change() {
        let mut queue = Queue::new();
        (1..=5).for_each(|key| queue.trigger(key, key, None, 5));
        let start =
            |queue: &mut Queue<u64>| Vec::from_iter(std::iter::from_fn(|| Some(queue.start_next(2)?.key)));
        assert_eq!(work_off(&mut queue, 1), [5]);
        assert_eq!(start(&mut queue), [4, 3]);
        // One that is covered, one that is owed, and a new one.
        [(5, 6), (1, 7), (9, 8)].into_iter().for_each(|(key, version)| change(&mut queue, key, version));
        assert_eq!(start(&mut queue), [5, 9, 1]);
        queue.finish(&1, None);
        assert!(start(&mut queue).is_empty());
        queue.finish(&4, None);
        assert_eq!(start(&mut queue), [2]);
    }

    #[test]
    fn an_object_is_expected_to_take_its_longest_time_and_a_new_one_that_of_recent_new_ones() {
        let mut queue = Queue::new();
        let mut reconcile = |key, millis| {
            change(&mut queue, key, 1);
            let expected = queue.start_next(ALL).unwrap().expected;
            queue.finish(&key, Some(Duration::from_millis(millis)));
            expected.map(|it| it.as_millis())
        };
        assert_eq!([5, 900, 5, 5].map(|millis| reconcile(1, millis)), [None, Some(5), Some(900), Some(900)]);
        assert_eq!([reconcile(2, 2000), reconcile(3, 5)], [Some(5), Some(2000)]);
        assert_eq!((4..5000).fold(None, |_, key| reconcile(key, 5)), Some(5));
        assert_eq!(reconcile(2, 5), Some(2000));
    }

    #[test]
    fn a_standby_forgets_deleted_objects() {
        let mut queue = Queue::new();
        for key in 0..100_000 {
            queue.trigger(key, key, None, 1);
            queue.prune(|known| *known == key);
        }
        assert!(queue.objects.len() <= FEWEST_TO_PRUNE + 1 && queue.owed.len() == queue.objects.len());
    }
}
