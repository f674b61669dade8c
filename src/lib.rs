//! Leader election for Kubernetes controllers.
