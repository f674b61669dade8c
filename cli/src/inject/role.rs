//! The Role and the RoleBinding that a wrapped workload needs.

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::{
    args::InjectionPlan,
    json::{given, items},
    manifest::Manifest,
    workload::Workload,
    wrapper::Wrapper,
};
use crate::check::{self, Mode, RBAC, Reach};

const DEFAULT_ACCOUNT: &str = "default";

pub fn account(pod: &Value) -> &str {
    given(&pod["serviceAccountName"]).or(given(&pod["serviceAccount"])).unwrap_or(DEFAULT_ACCOUNT)
}

/// The Role and its binding are named after the workload, so that they replace no other's. Without a namespace, they go
/// wherever the workload is applied.
pub fn metadata(workload: &Workload, wrapper: &Wrapper) -> anyhow::Result<Value> {
    let name = format!("{}-kube-handover", workload.name().context("it has no name")?);
    Ok(match (workload.namespace(), wrapper.flag("namespace")) {
        // Workloads of one name in several namespaces may keep their Leases in a common one.
        (Some(home), Some(lease)) if lease != home => {
            json!({ "name": format!("{home}.{name}"), "namespace": lease })
        }
        (Some(home), _) => json!({ "name": name, "namespace": home }),
        (None, None) => json!({ "name": name }),
        (None, Some(_)) => bail!(
            "it names no namespace, so a RoleBinding in the Lease's cannot name its service account; leave out -n \
             if the Lease is in the workload's own namespace, and else set metadata.namespace"
        ),
    })
}

/// The kind of an object in the input that has this name and namespace, and that `inject` cannot have printed.
pub fn foreign(manifest: &Manifest, metadata: &Value) -> Option<&'static str> {
    let name = metadata["name"].as_str()?;
    let find = |kind| manifest.find(kind, metadata["namespace"].as_str(), name).map(|(_, object)| object);
    if find("Role").is_some_and(|role| !are_a_wrappers(items(&role["rules"]))) {
        return Some("Role");
    }
    let binding = find("RoleBinding")?;
    let is_for_one_account =
        matches!(items(&binding["subjects"]), [only] if only["kind"] == "ServiceAccount");
    let is_ours =
        is_for_one_account && binding["roleRef"]["kind"] == "Role" && binding["roleRef"]["name"] == name;
    (!is_ours).then_some("RoleBinding")
}

/// Whether these are a wrapper's rules, for any Lease and Service, since a later run may change those.
fn are_a_wrappers(rules: &[Value]) -> bool {
    let known = [
        (Reach::All, Mode::Run),
        (Reach::Named("any"), Mode::Run),
        (Reach::Named("any"), Mode::ReleaseAfter),
    ]
    .map(|(reach, mode)| check::rules(reach, mode, Some("any")));
    let is_within = |rule: &Value, own: &Value| {
        ["apiGroups", "resources"].iter().all(|field| rule[field] == own[field])
            && items(&rule["resourceNames"]).len() == items(&own["resourceNames"]).len()
            && items(&rule["verbs"]).iter().all(|verb| items(&own["verbs"]).contains(verb))
    };
    rules.iter().any(|rule| rule["resources"][0] == "leases")
        && rules.iter().all(|rule| known.iter().flat_map(items).any(|own| is_within(rule, own)))
}

pub fn objects(workload: &Workload, wrapper: &Wrapper, plan: &InjectionPlan) -> anyhow::Result<[Value; 2]> {
    let (metadata, account) = (metadata(workload, wrapper)?, account(workload.pod()));
    if account == DEFAULT_ACCOUNT {
        tracing::warn!(
            reason = "default_account",
            "the workload has no service account of its own, so every pod that has none gets the wrapper's rights"
        );
    }
    let mut subject = json!({ "kind": "ServiceAccount", "name": account });
    if let Some(home) = workload.namespace() {
        subject["namespace"] = home.into();
    }
    let reach =
        if plan.mode == Mode::Run && wrapper.has("shards") { Reach::All } else { Reach::Named(plan.lease) };
    let (version, rules) =
        (format!("{RBAC}/v1"), check::rules(reach, plan.mode, wrapper.setting("service").as_deref()));
    let role = json!({ "apiGroup": RBAC, "kind": "Role", "name": metadata["name"] });
    Ok([
        json!({ "apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules }),
        json!({ "apiVersion": version, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": [subject] }),
    ])
}
