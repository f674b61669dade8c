//! A deterministic simulation and a model check of the election machine that ships.
//!
//! A [`scenario::Scenario`] is plain data. [`world`] plays it and states what happens as [`fact::Fact`]s,
//! and [`check`] judges those without looking inside any machine.

pub mod batch;
pub mod bugs;
pub mod check;
pub mod fact;
pub mod generate;
pub mod model;
pub mod scenario;
pub mod shards;
pub mod shrink;
pub mod transcript;
pub mod world;
