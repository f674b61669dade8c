//! The model check at its small bounds.

use kube_handover_simulation::model::{Bounds, Change, check};

/// With a rival it would not lead twice within the horizon.
#[test]
fn one_candidate_and_one_fault() {
    check(Bounds { candidates: 1, faults: 1, race: false }).unwrap_or_else(|fault| panic!("\n{fault}"));
}

#[test]
fn two_candidates_and_one_fault() {
    check(Bounds { candidates: 2, faults: 1, race: false }).unwrap_or_else(|fault| panic!("\n{fault}"));
}

#[test]
fn three_candidates_and_one_fault() {
    check(Bounds { candidates: 3, faults: 1, race: false }).unwrap_or_else(|fault| panic!("\n{fault}"));
}

fn change(from: u16, to: u16, old: usize) {
    check(Change { from, to, old, faults: 1 }).unwrap_or_else(|fault| panic!("\n{fault}"));
}

#[test]
fn from_one_shard_to_two() {
    change(1, 2, 1);
}

#[test]
fn from_two_shards_to_one() {
    change(2, 1, 1);
}

#[test]
fn from_shards_to_one_leader() {
    change(2, 0, 1);
}

#[test]
fn from_two_replicas_with_one_shard_to_one_leader() {
    change(1, 0, 2);
}

#[test]
fn from_one_leader_to_shards() {
    change(0, 2, 1);
}
