//! The Role and the RoleBinding that a wrapped workload needs.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Args, given};
use crate::check::{self, RBAC};

const DEFAULT_ACCOUNT: &str = "default";

pub fn account(pod: &Value) -> &str {
    given(&pod["serviceAccountName"]).or(given(&pod["serviceAccount"])).unwrap_or(DEFAULT_ACCOUNT)
}

/// Named after the workload, so that applying them takes nothing from another. Without a namespace, they go
/// wherever the workload is applied.
pub fn objects(workload: &Value, args: &Args, lease_namespace: Option<&str>) -> anyhow::Result<[Value; 2]> {
    let name = given(&workload["metadata"]["name"]).context("it has no name")?;
    let account = account(&workload["spec"]["template"]["spec"]);
    let home = given(&workload["metadata"]["namespace"]);
    ensure!(
        home.is_some() || lease_namespace.is_none(),
        "it names no namespace, so a RoleBinding in the Lease's cannot name its service account; leave out -n \
         if the Lease is in the workload's own namespace, and else set metadata.namespace"
    );
    // Workloads of one name in several namespaces may keep their Leases in a common one.
    let name = match home.filter(|home| lease_namespace.is_some_and(|it| it != *home)) {
        Some(home) => format!("{home}.{name}-kube-handover"),
        None => format!("{name}-kube-handover"),
    };
    if account == DEFAULT_ACCOUNT {
        tracing::warn!(
            reason = "default_account",
            "the workload has no service account of its own, so every pod that has none gets the rights on the Lease"
        );
    }
    let (mut metadata, mut subject) =
        (json!({ "name": name }), json!({ "kind": "ServiceAccount", "name": account }));
    if let Some(home) = home {
        metadata["namespace"] = lease_namespace.unwrap_or(home).into();
        subject["namespace"] = home.into();
    }
    let (version, rules) = (format!("{RBAC}/v1"), check::rules(&args.lease, args.mode()));
    let role = json!({ "apiGroup": RBAC, "kind": "Role", "name": name });
    Ok([
        json!({ "apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules }),
        json!({ "apiVersion": version, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": [subject] }),
    ])
}
