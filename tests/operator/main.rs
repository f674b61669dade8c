//! Controllers, probes, metrics and fencing, on a real API server.

mod checks;
mod copy;
mod credentials;
mod differential;
mod doubt;
mod draining;
mod drop_in;
mod events;
#[path = "../../examples/operator/main.rs"]
#[allow(dead_code, reason = "its `main` is the example's")]
mod example;
mod fence;
mod first_pass;
mod freshness;
mod guide;
#[path = "../../examples/hooks.rs"]
mod hooks_example;
mod last_term;
mod maps;
mod metrics;
mod optional;
mod pacing;
mod per_term;
mod preparing;
mod probes;
mod replicas;
mod shards;
mod triggers;
mod warm;
mod watchdog;
mod web;
