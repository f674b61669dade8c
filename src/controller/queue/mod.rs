//! The order in which a controller's objects are reconciled.
//!
//! Each term owes every object one reconcile. That first pass takes the newest change first. An object that changes
//! while it is owed goes ahead of the pass. Later changes queue in order, and take turns with those that are owed.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;
use tracing::Span;

use super::object::Version;

/// Deleted objects are not announced. They are looked for when the queue has grown by half, and by this many.
const FEWEST_TO_PRUNE: usize = 1024;
/// How fast a slow first reconcile is forgotten: by one part in this many, with each further one.
const FADING: u32 = 512;
/// An object that never stops changing must have its turn even so.
const MOST_AWAITED: u8 = 3;

pub(super) struct Queue<Key> {
    objects: HashMap<Key, Entry>,
    pass: BTreeMap<Recency, Key>,
    ahead: BTreeMap<Recency, Key>,
    changes: VecDeque<Key>,
    held: BTreeMap<(Instant, Recency), Key>,
    changes_go_next: bool,
    newest_version: Version,
    triggers: u64,
    prune_at: usize,
    taken_from_pass: usize,
    /// The longest of the recent first reconciles, which stands for an object that has had none.
    longest_first: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    /// It is owed, and has not changed in this term.
    Pass,
    /// It is owed, and has changed.
    Ahead,
    Changes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Idle,
    Waiting(Line),
    /// It returns to its line at this time, or with its next trigger.
    Held(Line, Instant),
    /// A worker is finding out whether it can begin.
    Taken(Line),
    Running {
        from: Line,
        again: bool,
    },
}

/// What a trigger means.
pub(super) enum News {
    /// It comes with a first list, and says only that the object is there.
    Listed,
    /// Something has changed while this replica did not lead.
    Changed,
    /// Something has changed in this term. kube's span says what.
    Due(Span),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Recency {
    /// The object's version. A trigger that has left it as it was counts as just behind the newest that was seen.
    version: Version,
    own_change: bool,
    trigger: u64,
}

/// The trigger that an object is waiting for, or has waited for.
#[derive(Clone, Copy)]
struct Awaited {
    version: Version,
    until: Instant,
    /// How many it has waited for since its last reconcile.
    count: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wait {
    No,
    Until(Instant),
    /// Its time is over, and the trigger has not come.
    InVain,
}

struct Entry {
    place: Place,
    /// That of the newest copy that has been announced or reconciled.
    version: Version,
    recency: Recency,
    /// That of the first trigger that it waits with.
    span: Option<Span>,
    changed_at: Option<Instant>,
    awaited: Option<Awaited>,
    /// Not the last: a slow reconcile's own write is usually followed by one that has nothing to do.
    longest: Option<Duration>,
}

impl<Key: Clone + Eq + Hash> Queue<Key> {
    pub fn new() -> Self {
        Self {
            objects: HashMap::new(),
            pass: BTreeMap::new(),
            ahead: BTreeMap::new(),
            changes: VecDeque::new(),
            held: BTreeMap::new(),
            changes_go_next: true,
            newest_version: Version::default(),
            triggers: 0,
            prune_at: FEWEST_TO_PRUNE,
            taken_from_pass: 0,
            longest_first: None,
        }
    }

    /// An object that waits already gets no second reconcile for it, and one that runs gets one more.
    pub fn trigger(&mut self, key: Key, version: Version, news: News) {
        let key = self.objects.get_key_value(&key).map_or(key, |(known, _)| known.clone());
        let is_due = matches!(news, News::Due(_));
        let is_owed = !is_due || !self.pass.is_empty() || !self.ahead.is_empty();
        let first_place = if is_owed { Place::Waiting(Line::Pass) } else { Place::Idle };
        let entry = self.objects.entry(key.clone()).or_insert_with(|| Entry::new(first_place));
        match entry.place {
            Place::Waiting(Line::Pass) => drop(self.pass.remove(&entry.recency)),
            Place::Waiting(Line::Ahead) => drop(self.ahead.remove(&entry.recency)),
            Place::Held(_, until) => drop(self.held.remove(&(until, entry.recency))),
            _ => {}
        }
        let own_change = std::mem::replace(&mut entry.version, version) != version;
        (self.newest_version, self.triggers) = (self.newest_version.max(version), self.triggers + 1);
        let version = if own_change { version } else { self.newest_version };
        entry.recency = Recency { version, own_change, trigger: self.triggers };
        if !matches!(news, News::Listed) {
            entry.changed_at = Some(Instant::now());
        }
        if let News::Due(span) = news {
            entry.span.get_or_insert(span);
        }
        match entry.place {
            Place::Waiting(Line::Changes) | Place::Taken(_) => {}
            Place::Running { from, .. } => entry.place = Place::Running { from, again: true },
            Place::Idle => self.line_up(key, Line::Changes),
            Place::Waiting(Line::Pass) | Place::Held(Line::Pass, _) if is_due => {
                self.line_up(key, Line::Ahead)
            }
            Place::Waiting(line) | Place::Held(line, _) => self.line_up(key, line),
        }
    }

    /// The first in the pass, and when it was last seen to change.
    pub fn first_in_pass(&self) -> Option<(&Key, Option<Instant>)> {
        let (_, key) = self.pass.last_key_value()?;
        Some((key, self.objects.get(key)?.changed_at))
    }

    /// How many workers are busy for no other cause than the first pass.
    pub fn taken_from_pass(&self) -> usize {
        self.taken_from_pass
    }

    /// Gives the next object to a worker, which then has to `begin`, `hold` or `finish` it.
    pub fn take(&mut self, also_from_pass: bool) -> Option<(Key, Line)> {
        let owed = match (self.ahead.is_empty(), self.pass.is_empty()) {
            (false, _) => Some(Line::Ahead),
            (true, false) if also_from_pass => Some(Line::Pass),
            _ => None,
        };
        let changes_go = !self.changes.is_empty() && (self.changes_go_next || owed.is_none());
        let line = if changes_go { Line::Changes } else { owed? };
        let key = match line {
            Line::Pass => self.pass.pop_last()?.1,
            Line::Ahead => self.ahead.pop_last()?.1,
            Line::Changes => self.changes.pop_front()?,
        };
        self.changes_go_next = !changes_go;
        self.objects.get_mut(&key)?.place = Place::Taken(line);
        self.taken_from_pass += usize::from(line == Line::Pass);
        Some((key, line))
    }

    /// Whether to wait for the trigger of the `cached` copy. A wait that begins now lasts for `patience`.
    pub fn awaits_trigger(&mut self, key: &Key, cached: Version, patience: Duration) -> Wait {
        let Some(entry) = self.objects.get_mut(key).filter(|entry| entry.version != cached) else {
            return Wait::No;
        };
        let now = Instant::now();
        match entry.awaited {
            Some(Awaited { version, until, .. }) if version == cached && now < until => Wait::Until(until),
            Some(Awaited { version, .. }) if version == cached => Wait::InVain,
            Some(Awaited { count: MOST_AWAITED, .. }) => Wait::No,
            earlier => {
                let (until, count) = (now + patience, earlier.map_or(1, |it| it.count + 1));
                entry.awaited = Some(Awaited { version: cached, until, count });
                Wait::Until(until)
            }
        }
    }

    /// How long its reconcile may take, if anything tells.
    pub fn expected(&self, key: &Key) -> Option<Duration> {
        self.objects.get(key)?.longest.or(self.longest_first)
    }

    /// Its reconcile answers every trigger so far. Returns the span of the first that came in this term.
    pub fn begin(&mut self, key: &Key, version: Version) -> Option<Span> {
        let entry = self.objects.get_mut(key)?;
        if let Place::Taken(from) = entry.place {
            (entry.place, entry.version) = (Place::Running { from, again: false }, version);
        }
        entry.span.take()
    }

    /// Frees its worker, and keeps the object out of its line until then.
    pub fn hold(&mut self, key: Key, until: Instant) {
        let Some(entry) = self.objects.get_mut(&key) else { return };
        let Place::Taken(line) = entry.place else { return };
        self.taken_from_pass -= usize::from(line == Line::Pass);
        let line = if line == Line::Pass && entry.span.is_some() { Line::Ahead } else { line };
        entry.place = Place::Held(line, until);
        self.held.insert((until, entry.recency), key);
    }

    pub fn first_hold_ends(&self) -> Option<Instant> {
        self.held.first_key_value().map(|((until, _), _)| *until)
    }

    pub fn end_holds(&mut self, now: Instant) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            if let Some(Place::Held(line, _)) = self.objects.get(&key).map(|entry| entry.place) {
                self.line_up(key, line);
            }
        }
    }

    /// `took` is `None` for an object that was passed over.
    pub fn finish(&mut self, key: &Key, took: Option<Duration>) {
        let Some(entry) = self.objects.get_mut(key) else { return };
        let (from, again) = match entry.place {
            Place::Running { from, again } => (from, again),
            Place::Taken(from) => (from, false),
            _ => return,
        };
        self.taken_from_pass -= usize::from(from == Line::Pass);
        if entry.longest.is_none() && took.is_some() {
            self.longest_first = self.longest_first.map(|longest| longest - longest / FADING).max(took);
        }
        (entry.place, entry.awaited, entry.longest) = (Place::Idle, None, entry.longest.max(took));
        match again {
            true => self.line_up(key.clone(), Line::Changes),
            false => entry.span = None,
        }
    }

    pub fn end_term(&mut self) {
        (self.ahead, self.changes, self.held, self.taken_from_pass) = Default::default();
        let owed = self.objects.iter_mut().map(|(key, entry)| {
            (entry.place, entry.span, entry.awaited) = (Place::Waiting(Line::Pass), None, None);
            (entry.recency, key.clone())
        });
        self.pass = owed.collect();
    }

    pub fn version<Borrowed: Eq + Hash>(&self, key: &Borrowed) -> Option<Version>
    where
        Key: Borrow<Borrowed>,
    {
        self.objects.get(key).map(|entry| entry.version)
    }

    pub fn newest_version(&self) -> Version {
        self.newest_version
    }

    pub fn prune(&mut self, exists: impl Fn(&Key) -> bool) {
        if self.objects.len() < self.prune_at {
            return;
        }
        let gone = |key: &Key, entry: &mut Entry| {
            matches!(entry.place, Place::Idle | Place::Waiting(Line::Pass)) && !exists(key)
        };
        for (_, entry) in self.objects.extract_if(gone) {
            self.pass.remove(&entry.recency);
        }
        self.prune_at = self.objects.len() * 3 / 2 + FEWEST_TO_PRUNE;
    }

    fn line_up(&mut self, key: Key, line: Line) {
        let Some(entry) = self.objects.get_mut(&key) else { return };
        entry.place = Place::Waiting(line);
        match line {
            Line::Pass => drop(self.pass.insert(entry.recency, key)),
            Line::Ahead => drop(self.ahead.insert(entry.recency, key)),
            Line::Changes => self.changes.push_back(key),
        }
    }
}

impl Entry {
    fn new(place: Place) -> Self {
        Self {
            place,
            version: Version::default(),
            recency: Recency::default(),
            span: None,
            changed_at: None,
            awaited: None,
            longest: None,
        }
    }
}

#[cfg(test)]
mod tests;
