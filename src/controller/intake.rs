//! From kube's triggers to the roster and a term's backlog.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::runtime::reflector::{ObjectRef, Store};
use tokio::time::Instant;
use tracing::Span;

use super::{
    backlog::{Backlog, TriggerKind, Wait},
    object::{Key, Kind, ObjectVersion},
    posts::Posts,
    relists::Relists,
    roster::Roster,
    triggers::{Trigger, as_dyntype},
};
use crate::proto::ShardIndex;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(250);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_AFTER_EMPTY_LIST: Duration = Duration::from_secs(3);
const PATIENCE_WITH_PREDICATE: Duration = Duration::from_millis(50);
/// For so long after its own first list, the first lists of the kinds that it owns or watches are taken to come in.
const OTHER_FIRST_LISTS: Duration = Duration::from_secs(2);

pub(super) struct Intake<K: Kind> {
    pub store: Store<K>,
    pub roster: Roster<Key<K>>,
    /// A `Controller` does not give it back, so unless it is `()` it is taken from the first trigger.
    pub dyntype: Arc<OnceLock<K::DynamicType>>,
    first_list: FirstList,
    /// How long a first pass is spread over. Other kinds' first lists must not undo that.
    first_pass: Duration,
    /// How long a trigger can take to come out of kube. The debounce cannot be read, but the first trigger has waited for it.
    patience: Duration,
    relists: Relists<K>,
    next_look: Instant,
}

enum FirstList {
    AskedFor(Instant),
    Arrived { at: Instant, unannounced: usize },
}

impl<K: Kind> Intake<K> {
    pub fn new(store: Store<K>, first_pass: Duration) -> Self {
        Self {
            first_pass,
            roster: Roster::new(),
            dyntype: Arc::new(as_dyntype::<K>(()).map(OnceLock::from).unwrap_or_default()),
            first_list: FirstList::AskedFor(Instant::now()),
            patience: PATIENCE_AFTER_EMPTY_LIST,
            relists: Relists::new(store.clone()),
            next_look: Instant::now(),
            store,
        }
    }

    /// Returns the object if the cache does not have it.
    pub fn note(
        &mut self,
        Trigger { mut object, version, span }: Trigger<K>,
        posts: &mut Posts<K>,
    ) -> Option<ObjectRef<K>> {
        let (now, extra) = (Instant::now(), std::mem::take(&mut object.extra));
        let raised = ObjectVersion::parse(extra.resource_version.as_deref());
        if let FirstList::AskedFor(asked) = self.first_list {
            self.patience = (now - asked + SHORTEST_PATIENCE).min(LONGEST_PATIENCE);
            self.first_list = FirstList::Arrived { at: now, unannounced: self.store.len() };
        }
        // The look comes first, so that a copy from before a swap is always followed by a look that sees the swap.
        self.relists.look(self.dyntype.get_or_init(|| object.dyntype.clone()), self.patience);
        let Some(copy) = self.store.get(&object) else {
            self.relists.on_early(Arc::new(object.clone()), raised, None);
            return Some(object);
        };
        object.namespace.clone_from(&copy.meta().namespace);
        // With another uid, the version may be that of something else.
        let (key, is_own) = (Arc::new(object), extra.uid == copy.meta().uid);
        if raised > ObjectVersion::of(&*copy) {
            self.relists.on_early(key.clone(), raised, Some(copy));
            if is_own {
                return None;
            }
        }
        let known = self.roster.version(&key);
        let version = version.or(known).max(is_own.then_some(raised)).unwrap_or_default();
        let unchanged = known == Some(version);
        match unchanged {
            true => self.relists.on_unchanged(key.clone()),
            false => self.relists.on_change(version, self.patience),
        }
        let shard = posts.shard_of(&key);
        let is_working = posts.is_working(shard);
        let kind = match &mut self.first_list {
            FirstList::Arrived { unannounced: left @ 1.., .. } if known.is_none() => {
                *left -= 1;
                TriggerKind::Listed
            }
            FirstList::Arrived { at, .. }
                if unchanged
                    && now < *at + OTHER_FIRST_LISTS
                    && !(is_working && self.first_pass.is_zero()) =>
            {
                TriggerKind::Listed
            }
            _ => TriggerKind::of_change(is_working, span),
        };
        self.roster.trigger(key, version, kind, shard, posts.backlog(shard));
        let is_deleted = |key: &Key<K>| self.store.get(key).is_none();
        self.roster.prune(|key, shard, recency| is_deleted(key) && posts.backlog(shard).forget(key, recency));
        None
    }

    /// A requeue says nothing about the copy. Returns the object if the cache does not have it.
    pub fn note_requeue(
        &mut self,
        Trigger { object, version, span }: Trigger<K>,
        shard: ShardIndex,
        backlog: &mut Backlog<Key<K>>,
    ) -> Option<ObjectRef<K>> {
        let Some(known) = version.and(self.roster.version(&object)) else { return Some(object) };
        self.roster.trigger(Arc::new(object), known, TriggerKind::Due(span), shard, backlog);
        None
    }

    pub fn on_watch_failed(&mut self) {
        if let FirstList::AskedFor(asked) = &mut self.first_list {
            *asked = Instant::now();
        }
    }

    pub fn on_synced(&mut self) {
        if self.store.is_empty() {
            self.first_list = FirstList::Arrived { at: Instant::now(), unannounced: 0 };
        }
    }

    /// Until when to wait for the trigger of the `cached` copy, if that may be on its way.
    ///
    /// To begin before it would have it run the object again on the same copy. It cannot be dropped instead: kube
    /// merges triggers, so one that has been answered may stand for a later one as well.
    pub fn awaits_trigger(
        &mut self,
        key: &Key<K>,
        cached: ObjectVersion,
        backlog: &mut Backlog<Key<K>>,
    ) -> Option<Instant> {
        self.roster.version(key).filter(|announced| *announced != cached)?;
        match backlog.awaits_trigger(key, cached, self.patience) {
            Wait::Until(until) => return Some(until),
            Wait::InVain if !self.relists.has_lost(key) => self.patience = PATIENCE_WITH_PREDICATE,
            Wait::InVain | Wait::No => {}
        }
        None
    }

    pub fn next_tick(&self) -> Instant {
        self.relists.next_due().map_or(self.next_look, |due| due.min(self.next_look))
    }

    /// Makes up for the triggers that came too early.
    pub fn tick(&mut self, posts: &mut Posts<K>) {
        self.next_look = Instant::now() + BETWEEN_LOOKS;
        let Some(dyntype) = self.dyntype.get() else { return };
        self.relists.look(dyntype, self.patience);
        for copy in self.relists.take_due().filter_map(|key| self.store.get(&key)) {
            let (mut object, version) =
                (ObjectRef::from_obj_with(&*copy, dyntype.clone()), ObjectVersion::of(&*copy));
            object.extra = Default::default();
            if self.roster.version(&object) != Some(version) {
                let shard = posts.shard_of(&object);
                let kind = TriggerKind::of_change(posts.is_working(shard), Span::none());
                self.roster.trigger(Arc::new(object), version, kind, shard, posts.backlog(shard));
            }
        }
    }
}

impl TriggerKind {
    fn of_change(is_in_term: bool, span: Span) -> Self {
        if is_in_term { Self::Due(span) } else { Self::Changed }
    }
}
