//! Leader election for Kubernetes controllers.

pub mod machine;
#[cfg(feature = "testing")]
pub mod testing;
