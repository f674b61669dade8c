//! The tests that need root or user namespaces, or further tools, or that are slow.
//!
//! They run only by name: `cargo test --test extended`.

mod alerts;
mod container;
mod deploying;
mod fence_takeovers;
mod fence_traps;
#[path = "../commands/fenced.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod fenced;
mod foreign_proc;
mod in_a_container;
#[path = "../faults/neighbour.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod neighbour;
mod other_pods;
mod peers;
mod prestop;
#[path = "../faults/proof.rs"]
mod proof;
mod restarts;
#[path = "../faults/sharing.rs"]
mod sharing;
#[path = "../faults/stage.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod stage;
mod stray_release;
#[path = "../commands/support.rs"]
#[allow(dead_code, reason = "another test binary uses the rest")]
mod support;
mod terminal;
mod unused_lease;
mod witness;
