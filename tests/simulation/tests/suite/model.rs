//! The model check at its small bounds.

use kube_handover_simulation::model::{Bounds, check};

#[test]
fn two_candidates_and_one_fault() {
    check(Bounds { candidates: 2, faults: 1, race: false }).unwrap_or_else(|fault| panic!("\n{fault}"));
}

#[test]
fn three_candidates_and_one_fault() {
    check(Bounds { candidates: 3, faults: 1, race: false }).unwrap_or_else(|fault| panic!("\n{fault}"));
}
