//! A Lease's name as kubectl takes and prints it.

use std::convert::Infallible;

const GROUP: &str = "coordination.k8s.io";

/// The value parser for clap. It drops `lease/` in any of its spellings, and leaves the rest to be checked as a name.
pub fn parse(text: &str) -> Result<String, Infallible> {
    let name =
        text.split_once('/').filter(|(kind, _)| means_lease(&kind.to_lowercase())).map(|(_, name)| name);
    Ok(name.unwrap_or(text).to_owned())
}

/// What `kubectl get -o name` prints.
pub fn qualified(name: &str) -> String {
    format!("lease.{GROUP}/{name}")
}

/// kubectl takes `RESOURCE[.VERSION][.GROUP]`, and the beginning of a group for the whole.
fn means_lease(kind: &str) -> bool {
    let (resource, group) = kind.split_once('.').unwrap_or((kind, ""));
    matches!(resource, "lease" | "leases") && GROUP.starts_with(group.strip_prefix("v1.").unwrap_or(group))
}
