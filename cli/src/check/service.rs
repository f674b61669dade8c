//! What `run --service` needs beyond the election. It has a Role of its own, which may take an administrator.

use anyhow::ensure;
use kube_handover::internals::{Leases, is_service_name};
use kube_handover_proto::route::Family;

use super::{Narrowed, RbacPermission, print_role, review};
use crate::text;

const fn on_slices(verb: &'static str, needed: bool, purpose: &'static str) -> RbacPermission {
    RbacPermission { verb, group: "discovery.k8s.io", resource: "endpointslices", needed, purpose }
}

const fn to_get(resource: &'static str, purpose: &'static str) -> RbacPermission {
    RbacPermission { verb: "get", group: "", resource, needed: true, purpose }
}

const PERMISSIONS: [RbacPermission; 8] = [
    to_get("services", "to read the Service's ports"),
    to_get("pods", "to read this pod's address, ports and node"),
    on_slices("get", true, "to see whom the Service reaches"),
    on_slices("patch", true, "to make it reach the leader"),
    on_slices("create", true, "to make the slice where it is absent"),
    on_slices("delete", false, "to change its owner, where admission asks for that"),
    on_slices("list", false, "to warn of other slices that still reach standbys"),
    RbacPermission {
        resource: "endpointslices/restricted",
        ..on_slices("create", false, "to put a pod's address into it, on OpenShift")
    },
];

pub fn name(text: &str) -> anyhow::Result<String> {
    ensure!(is_service_name(text), "it must have 1 to 63 lowercase letters, digits and inner '-'");
    Ok(text.to_owned())
}

/// The slice is made by an apply, so even its create can be narrowed to its name.
pub(super) fn permissions(service: &str) -> Vec<Narrowed> {
    let narrowed = PERMISSIONS.iter().map(|permission| match permission.resource {
        "services" => (permission, vec![service.to_owned()]),
        "endpointslices" if permission.verb != "list" => {
            (permission, Family::BOTH.map(|family| family.slice_of(service)).into())
        }
        _ => (permission, Vec::new()),
    });
    narrowed.collect()
}

/// Returns what is missing, once it has printed the Role that grants it.
pub async fn check(leases: &Leases, service: &str, user: Option<&str>) -> anyhow::Result<Option<String>> {
    let permissions = permissions(service);
    let missing = review(leases, &permissions).await?;
    if missing.is_empty() {
        return Ok(None);
    }
    let remedy = print_role(&format!("{service}-service"), leases.namespace(), &permissions, user)?;
    text::print("---")?;
    let missing = Vec::from_iter(missing.iter().map(|it| format!("{} {}", it.verb, it.resource)));
    Ok(Some(format!("missing for the Service: {}; {remedy}", missing.join(", "))))
}
