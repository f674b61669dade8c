//! What `run --service` needs beyond the election. It has a Role of its own, which may take an administrator.

use anyhow::ensure;
use kube_handover::internals::{Leases, is_service_name};
use kube_handover_proto::route::Family;

use super::{Permission, binding, head, may};
use crate::text;

const fn on_slices(verb: &'static str, needed: bool, purpose: &'static str) -> Permission {
    Permission { verb, group: "discovery.k8s.io", resource: "endpointslices", needed, purpose }
}

const fn to_get(resource: &'static str, purpose: &'static str) -> Permission {
    Permission { verb: "get", group: "", resource, needed: true, purpose }
}

const PERMISSIONS: [Permission; 8] = [
    to_get("services", "to read the Service's ports"),
    to_get("pods", "to read this pod's address, ports and node"),
    on_slices("get", true, "to see whom the Service reaches"),
    on_slices("patch", true, "to make it reach the leader"),
    on_slices("create", true, "to make the slice where it is absent"),
    on_slices("delete", false, "to change its owner, where admission asks for that"),
    on_slices("list", false, "to warn of other slices that still reach standbys"),
    Permission {
        resource: "endpointslices/restricted",
        ..on_slices("create", false, "to put a pod's address into it, on OpenShift")
    },
];

pub fn name(text: &str) -> anyhow::Result<String> {
    ensure!(is_service_name(text), "it must have 1 to 63 lowercase letters, digits and inner '-'");
    Ok(text.to_owned())
}

/// Each with the names that it can be narrowed to. The slice is made by an apply, so even its create can be.
pub(super) fn permissions(service: &str) -> impl Iterator<Item = (&'static Permission, Vec<String>)> {
    PERMISSIONS.iter().map(move |permission| match permission.resource {
        "services" => (permission, vec![service.to_owned()]),
        "endpointslices" if permission.verb != "list" => {
            (permission, Family::BOTH.map(|family| family.slice_of(service)).into())
        }
        _ => (permission, Vec::new()),
    })
}

/// Returns what is missing, once it has printed the Role that grants it.
pub async fn check(leases: &Leases, service: &str, user: Option<&str>) -> anyhow::Result<Option<String>> {
    let (mut rows, mut missing, mut rules) = (Vec::new(), Vec::new(), String::new());
    for (permission, names) in permissions(service) {
        let Permission { verb, group, resource, needed, purpose } = permission;
        let mut granted = may(leases, permission, names.first().map(String::as_str)).await?;
        for name in names.iter().skip(1) {
            granted &= may(leases, permission, Some(name)).await?;
        }
        let state = match (granted, needed) {
            (true, _) => "granted",
            (false, true) => "MISSING",
            (false, false) => "optional, not granted",
        };
        missing.extend((*needed && !granted).then(|| format!("{verb} {resource}")));
        rows.push([format!("# {verb} {resource}"), state.into(), purpose.to_string()]);
        let names = if names.is_empty() { String::new() } else { format!(" resourceNames: {names:?},") };
        rules +=
            &format!("\n  - {{ apiGroups: [{group:?}], resources: [{resource}],{names} verbs: [{verb}] }}");
    }
    text::print_table(rows)?;
    if missing.is_empty() {
        return Ok(None);
    }
    let (namespace, role) = (leases.namespace(), format!("{service}-service"));
    text::print(&format!("{}\nrules:{rules}", head("Role", &role, namespace)))?;
    let remedy = match user.filter(|user| !user.is_empty()) {
        Some(user) => text::print(&binding(&role, namespace, user)).map(|()| " and the RoleBinding above")?,
        None => " above, and bind it to the candidate's account",
    };
    text::print("---")?;
    Ok(Some(format!("missing for the Service: {}; apply the Role{remedy}", missing.join(", "))))
}
