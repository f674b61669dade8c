//! The tests that need root or user namespaces, or further tools, or that are slow.
//!
//! They run only by name: `cargo test --test extended`.

mod alerts;
mod container;
mod deploying;
mod fence_takeovers;
mod fence_traps;
mod foreign_proc;
mod in_a_container;
mod other_pods;
mod peers;
mod prestop;
mod restarts;
mod stray_release;
mod terminal;
mod unused_lease;
mod witness;
