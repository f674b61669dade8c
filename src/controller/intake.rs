//! From kube's triggers to the queue, with those that kube loses in a relist.
//!
//! In a relist kube raises the triggers as each page arrives, and swaps the cache's contents only after the last.
//! So a trigger can be *early*. The swap itself is not announced, and is noticed by watching one cached copy.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::runtime::reflector::{ObjectRef, Store};
use tokio::time::Instant;
use tracing::Span;

use super::{
    object::{Key, Kind, Version},
    queue::{News, Queue},
    triggers::{Trigger, as_dyntype},
};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(250);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// For so long after its own first list, the first lists of the kinds that it owns or watches are taken to come in.
const OTHER_FIRST_LISTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Standby,
    Leader,
    /// A leader whose first pass is spread out, which other kinds' first lists must not undo.
    PacedLeader,
}

pub(super) struct Intake<K: Kind> {
    pub store: Store<K>,
    pub queue: Queue<Key<K>>,
    /// A `Controller` does not give it back, so unless it is `()` it is taken from the first trigger.
    pub dyntype: Arc<OnceLock<K::DynamicType>>,
    began: Instant,
    first_list: Option<FirstList>,
    sample: Option<Arc<K>>,
    /// A trigger has been early since the sample was taken.
    early: bool,
    next_look: Instant,
    sweep_at: Option<Instant>,
}

struct FirstList {
    /// When its first trigger came.
    at: Instant,
    unannounced: usize,
    was_empty: bool,
}

impl<K: Kind> Intake<K> {
    pub fn new(store: Store<K>) -> Self {
        let (queue, dyntype, now) = (Queue::new(), as_dyntype::<K>(()), Instant::now());
        let dyntype = Arc::new(dyntype.map(OnceLock::from).unwrap_or_default());
        Self {
            store,
            queue,
            dyntype,
            began: now,
            first_list: None,
            sample: None,
            early: false,
            next_look: now,
            sweep_at: None,
        }
    }

    /// How long a trigger can take to come out of kube. The debounce cannot be read, but the first trigger has waited for it.
    pub fn patience(&self) -> Duration {
        let first = self.first_list.as_ref().filter(|list| !list.was_empty).map(|list| list.at - self.began);
        first.map_or(LONGEST_PATIENCE / 2, |waited| (waited + SHORTEST_PATIENCE).min(LONGEST_PATIENCE))
    }

    /// Returns the object if the cache does not have it.
    pub fn note(
        &mut self,
        Trigger { mut object, version, span }: Trigger<K>,
        duty: Duty,
    ) -> Option<ObjectRef<K>> {
        self.dyntype.get_or_init(|| object.dyntype.clone());
        let (now, raised) = (Instant::now(), std::mem::take(&mut object.extra));
        let list = || FirstList { at: now, unannounced: self.store.len(), was_empty: false };
        self.first_list.get_or_insert_with(list);
        // First the sample, so that a copy from before the swap is always followed by a look that sees the swap.
        self.look_at_sample();
        let Some(copy) = self.store.get(&object) else {
            self.on_early(None);
            return Some(object);
        };
        // With another uid, the version may be that of something else.
        let (raised, is_own) =
            (Version::parse(raised.resource_version.as_deref()), raised.uid == copy.meta().uid);
        if raised > Version::of(&*copy) {
            self.on_early(Some(copy.clone()));
            if is_own {
                return None;
            }
        }
        object.namespace.clone_from(&copy.meta().namespace);
        let known = self.queue.version(&object);
        let version = version.or(known).max(is_own.then_some(raised)).unwrap_or_default();
        let news = match &mut self.first_list {
            Some(list) if known.is_none() && list.unannounced > 0 => {
                list.unannounced -= 1;
                News::Listed
            }
            Some(list)
                if known == Some(version) && now < list.at + OTHER_FIRST_LISTS && duty != Duty::Leader =>
            {
                News::Listed
            }
            _ if duty == Duty::Standby => News::Changed,
            _ => News::Due(span),
        };
        self.queue.trigger(Arc::new(object), version, news);
        self.queue.prune(|object| self.store.get(object).is_some());
        None
    }

    /// A requeue says nothing about the copy. Returns the object if the cache does not have it.
    pub fn note_requeue(&mut self, Trigger { object, version, span }: Trigger<K>) -> Option<ObjectRef<K>> {
        let Some(known) = version.and(self.queue.version(&object)) else { return Some(object) };
        self.queue.trigger(Arc::new(object), known, News::Due(span));
        None
    }

    pub fn on_synced(&mut self) {
        if self.store.is_empty() {
            self.first_list.get_or_insert(FirstList { at: Instant::now(), unannounced: 0, was_empty: true });
        }
    }

    pub fn next_tick(&self) -> Instant {
        self.sweep_at.map_or(self.next_look, |sweep| sweep.min(self.next_look))
    }

    pub fn tick(&mut self, duty: Duty) {
        self.next_look = Instant::now() + BETWEEN_LOOKS;
        self.look_at_sample();
        if self.sweep_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.sweep(duty);
        }
    }

    /// `copy` is what the cache has in place of what the trigger was raised for.
    fn on_early(&mut self, copy: Option<Arc<K>>) {
        self.early = true;
        self.sample = copy.or(self.sample.take());
    }

    /// A swap replaces every copy, also those whose version is the same.
    fn look_at_sample(&mut self) {
        let Some(dyntype) = self.dyntype.get() else { return };
        let same_object =
            |sample: &Arc<K>| self.store.get(&ObjectRef::from_obj_with(&**sample, dyntype.clone()));
        let relisted = match self.sample.as_ref().map(|sample| (sample, same_object(sample))) {
            None if self.store.is_empty() => return,
            Some((sample, Some(now))) if Arc::ptr_eq(sample, &now) => return,
            Some((sample, Some(now))) => Version::of(&**sample) == Version::of(&*now),
            _ => false,
        };
        self.sample = self.store.find(|_| true);
        if std::mem::take(&mut self.early) || relisted {
            self.plan_sweep();
        }
    }

    /// It comes once the triggers of the last page have.
    fn plan_sweep(&mut self) {
        let at = Instant::now() + self.patience().min(BETWEEN_LOOKS);
        self.sweep_at.get_or_insert(at);
    }

    /// Triggers each object whose copy has not been announced.
    fn sweep(&mut self, duty: Duty) {
        let Some(dyntype) = self.dyntype.get() else { return };
        for copy in self.store.state() {
            let object = ObjectRef::from_obj_with(&*copy, dyntype.clone());
            let (known, version) = (self.queue.version(&object), Version::of(&*copy));
            match duty {
                _ if known == Some(version) => {}
                Duty::Standby => self.queue.trigger(Arc::new(object), version, News::Changed),
                // It stays unannounced, since it may have changed just now, with a trigger on its way.
                _ => self.queue.trigger(Arc::new(object), known.unwrap_or_default(), News::Due(Span::none())),
            }
        }
    }
}
