//! What the reconciles of all replicas show together: how long each change waited, and whether anything went wrong.

use std::{collections::BTreeMap, time::Duration};

use super::work::Reconcile;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub object: usize,
    pub version: u64,
    pub sent: Duration,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("object {0} was reconciled twice at once")]
    Overlap(usize),
    #[error("a reconcile of object {0} was cancelled")]
    Cancelled(usize),
    #[error("a change of object {0} was never reconciled")]
    Lost(usize),
}

/// For each change, the time from its sending to the beginning of the first reconcile that had it.
pub fn waits(changes: &[Change], mut reconciles: Vec<Reconcile>) -> Result<Vec<Duration>, Fault> {
    reconciles.sort_by_key(|reconcile| reconcile.began);
    let mut by_object = BTreeMap::<usize, Vec<Reconcile>>::new();
    for reconcile in reconciles {
        let earlier = by_object.entry(reconcile.object).or_default();
        if earlier.last().is_some_and(|last| last.ended > reconcile.began) {
            return Err(Fault::Overlap(reconcile.object));
        }
        if !reconcile.finished {
            return Err(Fault::Cancelled(reconcile.object));
        }
        earlier.push(reconcile);
    }
    let wait = |change: &Change| {
        let first = by_object.get(&change.object)?.iter().find(|it| it.version >= change.version)?;
        Some(first.began.saturating_sub(change.sent))
    };
    changes.iter().map(|change| wait(change).ok_or(Fault::Lost(change.object))).collect()
}
