//! The simulation of shards. [`world`] plays a scenario into a [`history::History`], which [`check`] judges by key.

pub mod batch;
pub mod check;
pub mod generate;
pub mod history;
pub mod scenario;
pub mod story;
pub mod world;
