//! The election protocol, without I/O, clocks or a global source of randomness.
//!
//! [`Machine::handle`] takes the time and one [`Input`], and gives [`Action`]s. Every decision about the
//! Lease is made here, so that the simulation tests the code that ships.
//!
//! This crate is a part of `kube-handover`, and its API can change in any release.

pub mod admission;
pub mod commands;
mod handover;
mod machine;
mod message;
mod pod_name;
mod reason;
mod record;
pub mod route;
mod shards;
pub mod store;
mod time;
mod timings;

pub use self::{
    handover::*, machine::*, message::*, pod_name::template_hash, reason::Reason, record::*, shards::*,
    time::*, timings::*,
};
