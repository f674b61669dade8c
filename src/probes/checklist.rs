//! Running the checks, and keeping their last results.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{runtime::Handle, time::Instant};

use super::Check;
use crate::{
    Reason,
    driver::{Board, Command},
    journal::{Entry, Journal},
    sync::lock,
};

/// Most checks fail for a moment at the start. That is worth a warning only when it goes on.
const FIRST_WARNING: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// The last result of each check, in the order in which they were added.
#[derive(Default)]
pub(crate) struct Checklist(Mutex<Vec<Item>>);

struct Item {
    name: Arc<str>,
    gates_election: bool,
    result: Result<(), String>,
}

impl Checklist {
    pub fn add(&self, check: &Check) {
        let result = Err("it has not run yet".into());
        lock(&self.0).push(Item { name: check.name.clone(), gates_election: check.gates_election, result });
    }

    /// Whether all pass, and a line for each.
    pub fn report(&self) -> (bool, String) {
        let line = |Item { name, result, .. }: &Item| match result {
            Ok(()) => format!("[+] {}\n", name.escape_debug()),
            Err(why) => format!("[-] {}: {why}\n", name.escape_debug()),
        };
        let items = lock(&self.0);
        (items.iter().all(|item| item.result.is_ok()), items.iter().map(line).collect())
    }

    pub fn tell_driver(&self, board: &Board) {
        // Sent under the lock, so that an older answer cannot overtake a newer one.
        let items = lock(&self.0);
        board.send(Command::Ready(items.iter().all(|item| item.result.is_ok() || !item.gates_election)));
    }

    /// Returns whether the check has changed between passing and failing.
    fn set(&self, index: usize, result: Result<(), String>) -> bool {
        let passes = result.is_ok();
        std::mem::replace(&mut lock(&self.0)[index].result, result).is_ok() != passes
    }
}

/// Runs checks. None waits for another: one that gates the election may come after one that needs a leader.
#[derive(Clone)]
pub(crate) struct Monitor {
    pub checklist: Arc<Checklist>,
    pub board: Arc<Board>,
    pub journal: Journal,
    pub application: Handle,
}

impl Monitor {
    /// Repeats the check at this place in the list, until the election begins to end.
    pub async fn repeat(self, index: usize, check: Check) {
        let (mut successes, mut warn_at) = (0, None);
        let attempts = async {
            loop {
                let next = tokio::time::sleep(check.period);
                let attempt = check.attempt(&self.application).await;
                successes = if attempt.is_ok() { check.streak.min(successes + 1) } else { 0 };
                let result = attempt.and_then(|()| match successes == check.streak {
                    true => Ok(()),
                    false => Err(format!("{successes} of {} successes in a row", check.streak)),
                });
                if self.checklist.set(index, result.clone()) {
                    self.checklist.tell_driver(&self.board);
                }
                self.log(&check, &result, &mut warn_at);
                next.await;
            }
        };
        self.board.terminating.run_until_cancelled(attempts).await;
    }

    /// `warn_at` is set for as long as the check fails.
    fn log(&self, check: &Check, result: &Result<(), String>, warn_at: &mut Option<Instant>) {
        let (name, now) = (&check.name, Instant::now());
        let effect =
            if check.gates_election { "not ready, and not standing for election" } else { "not ready" };
        let entry = match (result, *warn_at) {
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
                Entry::Warning(
                    Reason::CheckFailed,
                    format!("{effect}: the check {name:?} still fails: {why}"),
                )
            }
            _ => return,
        };
        self.journal.record(entry);
    }
}
