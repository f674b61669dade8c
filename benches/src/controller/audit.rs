//! What the reconciles of all replicas show together: how long each change waited, and whether anything went wrong.

use std::{collections::BTreeMap, time::Duration};

use kube_handover_lab::PATIENCE;
use kube_handover_workload::Reconcile;
use tokio::time::{Instant, sleep};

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

/// Gives replicas that still run the time to get to every change.
pub async fn catch_up(changes: &[Change], reconciles: impl Fn() -> Vec<Reconcile>) {
    let give_up = Instant::now() + PATIENCE;
    while matches!(waits(changes, reconciles()), Err(Fault::Lost(_))) && Instant::now() < give_up {
        sleep(Duration::from_millis(250)).await;
    }
}

#[cfg(test)]
mod tests {
    use kube_handover_lab::seconds;

    use super::*;

    fn reconcile(object: usize, version: u64, began: u64, ended: u64) -> Reconcile {
        Reconcile { object, version, began: seconds(began), ended: seconds(ended), finished: true }
    }

    #[test]
    fn a_change_waits_for_the_first_reconcile_that_has_it_and_every_fault_is_found() {
        let change = [Change { object: 1, version: 7, sent: seconds(10) }];
        let (stale, other, current) =
            (reconcile(1, 6, 11, 13), reconcile(2, 9, 12, 14), reconcile(1, 8, 13, 15));
        assert_eq!(
            waits(&change, vec![reconcile(1, 8, 20, 21), current, other, stale]),
            Ok(vec![seconds(3)])
        );
        assert_eq!(waits(&change, vec![stale, other]), Err(Fault::Lost(1)));
        assert_eq!(waits(&change, vec![reconcile(1, 8, 14, 16), other, current]), Err(Fault::Overlap(1)));
        assert_eq!(waits(&change, vec![Reconcile { finished: false, ..current }]), Err(Fault::Cancelled(1)));
    }
}
