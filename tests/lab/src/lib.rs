//! A real API server, a fault proxy and process helpers, for the tests and benchmarks.
//!
//! Everything listens on loopback, and no process outlives the one that started it. This is test support,
//! so a step that fails panics with the cause.
//!
//! | To | Use |
//! |---|---|
//! | get a fresh namespace on the test binary's cluster | [`Namespace::new`] |
//! | get a `kube::Config`, a client or a kubeconfig file | [`Access`] |
//! | act with limited rights | [`Namespace::user`] |
//! | restart the API server | [`Cluster::start`], [`alone`] |
//! | inject faults and count requests | [`Proxy`] |
//! | run a program and read its output | [`command`], [`Process`] |
//! | run part of a test in another process, or network namespace | [`this_test`], [`Isolated`] |
//! | find kubectl or kube-scheduler | [`binary`] |
//! | wait for a condition | [`eventually`], [`within`], [`throughout`] |
//! | prove that work never overlaps | [`Judge`] |
//! | run candidates of the library, or of `run`, on one Lease | [`scene`], [`stage`] |
//! | run replicas with shards, as processes | [`sharded`] |
//! | run the binary's other commands | [`commands`], [`inject`], [`fenced`] |
//! | share a Lease with another elector | [`neighbour`], [`sharing`] |
//!
//! ```no_run
//! use kube_handover_lab::{Fault, Judge, Namespace, Process, Proxy, Requests, Signal, Work, command};
//!
//! # async fn test() {
//! let namespace = Namespace::new().await;
//! let proxy = Proxy::start(namespace.admin());
//! let judge = Judge::new();
//! let mut leader = Process::spawn(
//!     command("kube-handover")
//!         .env("KUBECONFIG", proxy.access().kubeconfig())
//!         .args(["run", "--lease", "demo", "--"])
//!         .args(judge.work("a", Work::Prompt)),
//! );
//! judge.started(1).await;
//!
//! proxy.inject(Requests::releases().times(2), Fault::Refuse(500));
//! leader.signal(Signal::TERM);
//! assert!(leader.exited().await.success());
//! assert_eq!(namespace.holder("demo").await, None);
//! judge.assert_no_overlap();
//! # }
//! ```

mod access;
mod binaries;
mod cluster;
pub mod commands;
pub mod fenced;
pub mod inject;
mod isolation;
mod judge;
mod namespace;
pub mod neighbour;
mod peers;
mod pki;
mod process;
mod proxy;
pub mod scene;
pub mod sharded;
pub mod sharing;
mod signals;
pub mod stage;
#[cfg(test)]
mod tests;
mod tether;
mod timings;
mod turns;
mod user;
mod wait;

pub use access::Access;
pub use binaries::{Binary, binary};
pub use cluster::{Cluster, free_port};
pub use isolation::{Isolated, become_relay_if_asked};
pub use judge::{Entry, Judge, Shift, Work};
pub use namespace::Namespace;
pub use peers::{build_optimised_peer, build_peers, cargo};
pub use process::{Line, Process, Stream, command, this_test};
pub use proxy::{Fault, Injected, Logged, Proxy, Requests};
pub use rustix::process::Signal;
pub use timings::{Timings, seconds};
pub use turns::alone;
pub use user::{CANDIDATE_VERBS, User};
pub use wait::{PATIENCE, eventually, in_time, throughout, within};

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Runs the lab's own tasks, so that they depend on no test's runtime.
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(4).thread_name("lab").enable_all().build().expect("start the lab's runtime")
});

/// One failed test must not fail the others through a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random_name(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}
