//! `run --shards`, and what the other commands do with a Lease that is divided.

mod copies;
mod operating;
mod rollouts;
mod warm;

use kube_handover_lab::{
    Process,
    commands::*,
    eventually,
    sharded::{SHARDS, Shards},
};
use serde_json::Value;

/// Returns once it works on all shards.
async fn first(set: &Shards, flags: &str, prelude: &str) -> Process {
    let process = Process::spawn(&mut set.run("a", flags, prelude));
    set.workers(SHARDS).await;
    process
}

/// Returns once it is a member. Its revision keeps the balance from moving a shard within a test's patience.
async fn joins(set: &Shards, name: &str) -> Process {
    let process = Process::spawn(&mut set.run(name, &format!("--revision={name}"), ""));
    set.has_member(name).await;
    process
}

async fn status_once(set: &Shards, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || Some(status(&set.namespace).await).filter(&holds)).await
}

async fn prints(set: &Shards, args: &str) -> String {
    exits(0, &mut handover(set.namespace.admin(), args)).await.stdout()
}
