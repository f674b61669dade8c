//! Leader election for Kubernetes controllers that hands over in milliseconds, and never runs two workers.
//!
//! ```no_run
//! use kube_handover::Election;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let config = kube::Config::infer().await?;
//!     Election::new(config, "widget-controller")
//!         .lead(async move |term| {
//!             println!("leading, with token {}", term.token());
//!             term.stopping().await;
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```
//!
//! On SIGTERM the work is asked to stop. Once it has, the Lease is released, and a standby that watches
//! it takes over at once, whatever the lease duration.
//!
//! - [`Election`] sets a candidate up and runs its work.
//! - [`Term`] is the right to work. The release waits until every clone is dropped.
//! - [`Leadership`] lets long-lived tasks follow the election, and take a `Term` for each piece of work.
//! - [`Hook`] adds steps to the beginning and the end of a term.
//! - `Warm` keeps a kube `Controller` on warm standby.
//! - [`Election::shards`] divides the objects, so that every replica works.
//! - [`Probes`] serves readiness, liveness and metrics, and a [`Check`] is a condition of readiness.
#![deny(missing_docs)]

mod api;
mod candidate;
#[cfg(feature = "controller")]
mod controller;
mod election;
mod error;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod lease;
mod names;
mod replica;
mod runtime;
mod sync;
mod telemetry;
mod term;
#[cfg(feature = "testing")]
pub mod testing;

use kube_handover_proto as proto;

#[cfg(feature = "controller")]
pub use crate::controller::Warm;
#[cfg(feature = "metrics")]
pub use crate::replica::metrics::Metrics;
#[cfg(feature = "server")]
pub use crate::replica::probes::ProbeServer;
pub use crate::{
    candidate::Shard,
    election::Election,
    error::{BoxError, ConfigError, Error, HookError},
    lease::Status,
    proto::Reason,
    replica::{
        Leadership,
        probes::{Check, Health, Probes},
    },
    telemetry::{Durations, Stats},
    term::{Activity, Ending, Fence, FenceError, FenceLayer, Hook, Term, Token, WorkResult},
};

#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/controllers.md")]
    mod controllers {}
    #[doc = include_str!("../docs/shards.md")]
    mod shards {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
}
