//! The library's tests that are slow, since each needs the API server to itself.
//!
//! They run only by name: `cargo test --test extended`.

mod crowd;
mod many_leases;
mod many_shards;
mod owner;
