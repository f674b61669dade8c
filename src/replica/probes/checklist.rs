//! Running the checks, and keeping their last results.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{runtime::Handle, sync::watch, time::Instant};

use super::{Check, check::Gates};
use crate::{Reason, replica::Replica, sync::lock, telemetry::Entry};

/// Most checks fail for a moment at the start. That is worth a warning only when it goes on.
const FIRST_WARNING: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// The last result of each check, in the order in which they were added.
pub(crate) struct Checklist {
    items: Mutex<BTreeMap<CheckId, ListedCheck>>,
    may_stand: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckId(u64);

struct ListedCheck {
    name: Arc<str>,
    gates: Gates,
    result: Result<(), String>,
}

impl Default for Checklist {
    fn default() -> Self {
        Self { items: Mutex::default(), may_stand: watch::Sender::new(true) }
    }
}

impl Checklist {
    pub fn add(&self, check: &Check) -> CheckId {
        self.change(|items| {
            let id = CheckId(items.last_key_value().map_or(0, |(last, _)| last.0 + 1));
            let result = Err("it has not run yet".into());
            items.insert(id, ListedCheck { name: check.name.clone(), gates: check.gates, result });
            id
        })
    }

    #[cfg(feature = "controller")]
    pub fn remove(&self, id: CheckId) {
        self.change(|items| items.remove(&id));
    }

    #[cfg(feature = "controller")]
    pub fn has(&self, name: &str) -> bool {
        lock(&self.items).values().any(|item| *item.name == *name)
    }

    /// Whether all checks that gate the election pass.
    pub fn may_stand(&self) -> watch::Receiver<bool> {
        self.may_stand.subscribe()
    }

    /// Whether the replica is ready, and a line for each check.
    pub fn report(&self) -> (bool, String) {
        let line = |ListedCheck { name, result, gates }: &ListedCheck| match result {
            Ok(()) => format!("[+] {}\n", name.escape_debug()),
            Err(why) if *gates == Gates::Nothing => format!("[?] {}: {why}\n", name.escape_debug()),
            Err(why) => format!("[-] {}: {why}\n", name.escape_debug()),
        };
        let items = lock(&self.items);
        (all_pass(&items, Gates::Readiness), items.values().map(line).collect())
    }

    fn change<T>(&self, edit: impl FnOnce(&mut BTreeMap<CheckId, ListedCheck>) -> T) -> T {
        // Sent under the lock, so that an older answer cannot overtake a newer one.
        let mut items = lock(&self.items);
        let output = edit(&mut items);
        let now = all_pass(&items, Gates::Election);
        self.may_stand.send_if_modified(|before| std::mem::replace(before, now) != now);
        output
    }
}

fn all_pass(items: &BTreeMap<CheckId, ListedCheck>, gating: Gates) -> bool {
    items.values().all(|item| item.result.is_ok() || item.gates < gating)
}

impl Replica {
    /// Repeats a check until the election begins to end. None waits for another: one that gates the election
    /// may come after one that needs a leader.
    pub async fn repeat(self: Arc<Self>, id: CheckId, check: Check, application: Handle) {
        let (mut successes, mut warn_at) = (0, None);
        let attempts = async {
            loop {
                let next = tokio::time::sleep(check.period);
                let attempt = check.attempt(&application).await;
                successes = if attempt.is_ok() { check.streak.min(successes + 1) } else { 0 };
                let result = attempt.and_then(|()| match successes == check.streak {
                    true => Ok(()),
                    false => Err(format!("{successes} of {} successes in a row", check.streak)),
                });
                let entry = entry(&check, &result, &mut warn_at);
                self.checklist.change(|items| items.get_mut(&id).map(|item| item.result = result));
                entry.into_iter().for_each(|entry| self.commons.telemetry.record(entry));
                next.await;
            }
        };
        self.commons.shutdown.begun.run_until_cancelled(attempts).await;
    }
}

/// `warn_at` is set for as long as the check fails.
fn entry(check: &Check, result: &Result<(), String>, warn_at: &mut Option<Instant>) -> Option<Entry> {
    let (name, now) = (&check.name, Instant::now());
    let effect = match check.gates {
        Gates::Nothing => "going on without it",
        Gates::Readiness => "not ready",
        Gates::Election => "not ready, and not standing for election",
    };
    Some(match (result, *warn_at) {
        (Ok(()), Some(_)) => {
            *warn_at = None;
            Entry::Note(Reason::CheckPassed, format!("the check {name:?} passes"))
        }
        (Err(why), None) => {
            *warn_at = Some(now + FIRST_WARNING);
            Entry::Note(Reason::CheckFailed, format!("{effect}: the check {name:?} fails: {why}"))
        }
        (Err(why), Some(at)) if now >= at => {
            *warn_at = Some(now + BETWEEN_WARNINGS);
            Entry::Warning(Reason::CheckFailed, format!("{effect}: the check {name:?} still fails: {why}"))
        }
        _ => return None,
    })
}
