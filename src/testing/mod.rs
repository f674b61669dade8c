//! Support for testing code that runs under an election.

pub mod store;
