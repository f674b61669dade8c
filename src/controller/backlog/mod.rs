//! The reconciles that one term owes, and their order. A standby keeps that of its next term ready.
//!
//! Each term owes every object one reconcile. That first pass takes the newest change first. An object that changes
//! while it is owed goes ahead of the pass. Later changes queue in order, and take turns with those that are owed.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;
use tracing::Span;

use super::{object::ObjectVersion, roster::Recency};

/// An object that never stops changing must have its turn even so.
const MOST_AWAITED: u8 = 3;

pub(super) struct Backlog<Key> {
    /// The objects that this term has had to do with, and is not done with. Any other is in `pass`, or is owed nothing.
    debts: HashMap<Key, Debt>,
    pass: BTreeMap<Recency, Key>,
    ahead: BTreeMap<Recency, Key>,
    changes: VecDeque<Key>,
    held: BTreeMap<(Instant, Recency), Key>,
    changes_go_next: bool,
    taken_from_pass: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// The object has had no reconcile in this term, and has not changed in it.
    Pass,
    /// It has had no reconcile in this term, and has changed.
    Ahead,
    Changes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Waiting(Lane),
    /// The object returns to its lane at this time, or with its next trigger.
    Held(Lane, Instant),
    /// A worker is finding out whether it can begin.
    Taken(Lane),
    Running {
        from: Lane,
        again: bool,
    },
}

/// What a trigger means.
pub(super) enum TriggerKind {
    /// It comes with a first list, and says only that the object is there.
    Listed,
    /// Something has changed while this replica did not lead.
    Changed,
    /// Something has changed in this term. kube's span says what.
    Due(Span),
}

/// The trigger that an object is waiting for, or has waited for.
#[derive(Clone, Copy)]
struct Awaited {
    version: ObjectVersion,
    until: Instant,
    /// How many it has waited for since its last reconcile.
    count: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wait {
    No,
    Until(Instant),
    /// The time is over, and the trigger has not come.
    InVain,
}

struct Debt {
    place: Place,
    recency: Recency,
    /// That of the first trigger that the object waits with.
    span: Option<Span>,
    awaited: Option<Awaited>,
}

impl<Key: Clone + Eq + Hash> Backlog<Key> {
    pub fn new(pass: BTreeMap<Recency, Key>) -> Self {
        let (debts, ahead, changes, held) = Default::default();
        Self { debts, pass, ahead, changes, held, changes_go_next: true, taken_from_pass: 0 }
    }

    /// Takes a trigger, with the object's recency `before` it, unless the object is new, and `now`.
    ///
    /// An object that waits already gets no second reconcile for it, and one that runs gets one more.
    pub fn add(&mut self, key: Key, before: Option<Recency>, now: Recency, kind: TriggerKind) {
        let is_due = matches!(kind, TriggerKind::Due(_));
        let is_in_pass = match before {
            Some(before) => self.pass.remove(&before).is_some(),
            None => !is_due || !self.pass.is_empty() || !self.ahead.is_empty(),
        };
        if is_in_pass && !is_due && !self.debts.contains_key(&key) {
            return drop(self.pass.insert(now, key));
        }
        let first_place = Place::Waiting(if is_in_pass { Lane::Pass } else { Lane::Changes });
        let is_new = !self.debts.contains_key(&key);
        let debt = self.debts.entry(key.clone()).or_insert_with(|| Debt::new(first_place, now));
        match debt.place {
            Place::Waiting(Lane::Ahead) => drop(self.ahead.remove(&debt.recency)),
            Place::Held(_, until) => drop(self.held.remove(&(until, debt.recency))),
            _ => {}
        }
        debt.recency = now;
        if let TriggerKind::Due(span) = kind {
            debt.span.get_or_insert(span);
        }
        match debt.place {
            Place::Waiting(Lane::Changes) if !is_new => {}
            Place::Taken(_) => {}
            Place::Running { from, .. } => debt.place = Place::Running { from, again: true },
            Place::Waiting(Lane::Pass) | Place::Held(Lane::Pass, _) if is_due => {
                self.line_up(key, Lane::Ahead)
            }
            Place::Waiting(lane) | Place::Held(lane, _) => self.line_up(key, lane),
        }
    }

    /// Drops a deleted object from the pass. Returns `false` if the term has yet to find it missing.
    pub fn forget(&mut self, key: &Key, recency: Recency) -> bool {
        let is_untouched = !self.debts.contains_key(key);
        if is_untouched {
            self.pass.remove(&recency);
        }
        is_untouched
    }

    /// Whether no object waits for a worker.
    pub fn is_idle(&self) -> bool {
        self.pass.is_empty() && self.ahead.is_empty() && self.changes.is_empty()
    }

    pub fn first_in_pass(&self) -> Option<&Key> {
        self.pass.last_key_value().map(|(_, key)| key)
    }

    /// How many workers are busy for no other cause than the first pass.
    pub fn taken_from_pass(&self) -> usize {
        self.taken_from_pass
    }

    /// Gives the next object to a worker, which then has to `begin`, `hold` or `finish` it.
    pub fn take(&mut self, also_from_pass: bool) -> Option<(Key, Lane)> {
        let owed = match (self.ahead.is_empty(), self.pass.is_empty()) {
            (false, _) => Some(Lane::Ahead),
            (true, false) if also_from_pass => Some(Lane::Pass),
            _ => None,
        };
        let changes_go = !self.changes.is_empty() && (self.changes_go_next || owed.is_none());
        let lane = if changes_go { Lane::Changes } else { owed? };
        let key = match lane {
            Lane::Pass => {
                let (recency, key) = self.pass.pop_last()?;
                self.debts.entry(key.clone()).or_insert_with(|| Debt::new(Place::Waiting(lane), recency));
                key
            }
            Lane::Ahead => self.ahead.pop_last()?.1,
            Lane::Changes => self.changes.pop_front()?,
        };
        self.changes_go_next = !changes_go;
        self.debts.get_mut(&key)?.place = Place::Taken(lane);
        self.taken_from_pass += usize::from(lane == Lane::Pass);
        Some((key, lane))
    }

    /// Whether a taken object waits for the trigger of its `cached` copy. A wait that begins now lasts for `patience`.
    pub fn awaits_trigger(&mut self, key: &Key, cached: ObjectVersion, patience: Duration) -> Wait {
        let (Some(debt), now) = (self.debts.get_mut(key), Instant::now()) else { return Wait::No };
        match debt.awaited {
            Some(Awaited { version, until, .. }) if version == cached && now < until => Wait::Until(until),
            Some(Awaited { version, .. }) if version == cached => Wait::InVain,
            Some(Awaited { count: MOST_AWAITED, .. }) => Wait::No,
            earlier => {
                let (until, count) = (now + patience, earlier.map_or(1, |it| it.count + 1));
                debt.awaited = Some(Awaited { version: cached, until, count });
                Wait::Until(until)
            }
        }
    }

    /// The object's reconcile answers every trigger so far. Returns the span of the first that came in this term.
    pub fn begin(&mut self, key: &Key) -> Option<Span> {
        let debt = self.debts.get_mut(key)?;
        if let Place::Taken(from) = debt.place {
            debt.place = Place::Running { from, again: false };
        }
        debt.span.take()
    }

    /// Frees the object's worker, and keeps it out of its lane until then.
    pub fn hold(&mut self, key: Key, until: Instant) {
        let Some(debt) = self.debts.get_mut(&key) else { return };
        let Place::Taken(lane) = debt.place else { return };
        self.taken_from_pass -= usize::from(lane == Lane::Pass);
        let lane = if lane == Lane::Pass && debt.span.is_some() { Lane::Ahead } else { lane };
        debt.place = Place::Held(lane, until);
        self.held.insert((until, debt.recency), key);
    }

    pub fn first_hold_ends(&self) -> Option<Instant> {
        self.held.first_key_value().map(|((until, _), _)| *until)
    }

    pub fn end_holds(&mut self, now: Instant) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            if let Some(Place::Held(lane, _)) = self.debts.get(&key).map(|debt| debt.place) {
                self.line_up(key, lane);
            }
        }
    }

    /// Frees the worker of an object that has been reconciled, or passed over.
    pub fn finish(&mut self, key: &Key) {
        let Some(debt) = self.debts.get_mut(key) else { return };
        let (from, again) = match debt.place {
            Place::Running { from, again } => (from, again),
            Place::Taken(from) => (from, false),
            _ => return,
        };
        self.taken_from_pass -= usize::from(from == Lane::Pass);
        debt.awaited = None;
        match again {
            true => self.line_up(key.clone(), Lane::Changes),
            false => drop(self.debts.remove(key)),
        }
    }

    fn line_up(&mut self, key: Key, lane: Lane) {
        let Some(debt) = self.debts.get_mut(&key) else { return };
        debt.place = Place::Waiting(lane);
        match lane {
            Lane::Pass => drop(self.pass.insert(debt.recency, key)),
            Lane::Ahead => drop(self.ahead.insert(debt.recency, key)),
            Lane::Changes => self.changes.push_back(key),
        }
    }
}

impl Debt {
    fn new(place: Place, recency: Recency) -> Self {
        Self { place, recency, span: None, awaited: None }
    }
}

#[cfg(test)]
mod tests;
