//! Leader election for Kubernetes controllers that hands over in milliseconds, and never runs two workers.
//!
//! ```no_run
//! use kube_handover::Election;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let config = kube::Config::infer().await?;
//!     Election::new(config, "widget-controller")
//!         .run(|term| async move {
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
//! - [`Hook`] adds steps to the end of a term.
#![deny(missing_docs)]

mod api;
mod clock;
#[cfg(target_os = "linux")]
mod control;
mod crash;
mod driver;
mod election;
mod error;
mod hook;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod journal;
mod leadership;
#[cfg_attr(
    not(feature = "unstable-internals"),
    allow(dead_code, unused_imports, reason = "the binary uses the rest")
)]
mod machine;
mod names;
mod status;
mod sync;
mod term;
#[cfg(feature = "testing")]
pub mod testing;

pub use crate::{
    election::{Election, WorkResult},
    error::{BoxError, ConfigError, Error, HookError},
    hook::Hook,
    leadership::Leadership,
    machine::Reason,
    status::Status,
    term::{Term, Token},
};
