//! The checks of the controller benchmark can fail.

#[path = "../../benches/controller/audit.rs"]
mod checks;
#[path = "../../benches/controller/work.rs"]
#[allow(dead_code, reason = "the benchmark uses the rest")]
mod work;

use self::{
    checks::{Change, Fault, waits},
    work::Reconcile,
};
use crate::scene::seconds;

fn reconcile(object: usize, version: u64, began: u64, ended: u64) -> Reconcile {
    Reconcile { object, version, began: seconds(began), ended: seconds(ended), finished: true }
}

#[test]
fn a_change_waits_for_the_first_reconcile_that_has_it_and_every_fault_is_found() {
    let change = [Change { object: 1, version: 7, sent: seconds(10) }];
    let (stale, other, current) = (reconcile(1, 6, 11, 13), reconcile(2, 9, 12, 14), reconcile(1, 8, 13, 15));
    assert_eq!(waits(&change, vec![reconcile(1, 8, 20, 21), current, other, stale]), Ok(vec![seconds(3)]));
    assert_eq!(waits(&change, vec![stale, other]), Err(Fault::Lost(1)));
    assert_eq!(waits(&change, vec![reconcile(1, 8, 14, 16), other, current]), Err(Fault::Overlap(1)));
    assert_eq!(waits(&change, vec![Reconcile { finished: false, ..current }]), Err(Fault::Cancelled(1)));
}
