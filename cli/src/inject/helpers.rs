//! The containers of kube-handover's image: one that brings the binary, and the witness.

use anyhow::ensure;
use serde_json::{Value, json};
use tracing::warn;

use super::{
    args::InjectionPlan,
    json::{items, named},
    pod::{NAME, PodTemplate},
    suitability::is_token_mount,
    wrapper::{FOLDER, Wrapper},
};

const INIT_CONTAINERS: &str = "/spec/initContainers";
const WITNESS: &str = "kube-handover-witness";
/// The cluster autoscaler keeps a node for the sake of any `emptyDir` that is not listed here. Its `safe-to-evict`
/// would overrule the pod's other reasons to stay too.
const EVICTABLE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub fn add(pod: &mut PodTemplate, wrapper: &Wrapper, plan: &InjectionPlan) -> anyhow::Result<()> {
    if !pod.was_wrapped {
        ensure_room(pod)?;
    }
    pod.add(INIT_CONTAINERS, installer(pod.container()))?;
    pod.add("/spec/volumes", json!({ "name": NAME, "emptyDir": {} }))?;
    pod.add("/container/volumeMounts", json!({ "name": NAME, "mountPath": FOLDER, "readOnly": true }))?;
    let others = other_evictable_volumes(pod);
    pod.annotate(EVICTABLE, &others.map_or(NAME.into(), |others| format!("{others},{NAME}")))?;

    pod.record.no_witness = plan.args.consents.no_witness.unwrap_or(pod.record.no_witness);
    if wrapper.is_on("crash-takeover") && !pod.record.no_witness && can_be_witnessed(pod, wrapper) {
        pod.add(INIT_CONTAINERS, witness(pod.container()))?;
    } else {
        pod.take_back(INIT_CONTAINERS, |it| it["name"] == WITNESS);
    }
    for helper in pod.added(INIT_CONTAINERS) {
        helper["image"] = plan.image.into();
        if helper["name"] == WITNESS {
            let flags =
                ["lease", "namespace"].map(|name| Some(format!("--{name}={}", wrapper.setting(name)?)));
            helper["args"] = ["witness".to_owned()].into_iter().chain(flags.into_iter().flatten()).collect();
        }
    }
    Ok(())
}

pub fn unmark_volume(pod: &mut PodTemplate) -> anyhow::Result<()> {
    match other_evictable_volumes(pod) {
        Some(others) => pod.annotate(EVICTABLE, &others)?,
        None => pod.remove_annotation(EVICTABLE),
    }
    Ok(())
}

fn other_evictable_volumes(pod: &PodTemplate) -> Option<String> {
    let others = Vec::from_iter(pod.annotation(EVICTABLE)?.split(',').filter(|volume| *volume != NAME));
    (!others.is_empty()).then(|| others.join(","))
}

fn ensure_room(pod: &PodTemplate) -> anyhow::Result<()> {
    for list in ["containers", "initContainers", "volumes"] {
        ensure!(
            named(&pod.spec()[list], NAME).is_none(),
            "it has {NAME:?} among its {list} already; a pod can have one wrapper"
        );
    }
    let mut paths = items(&pod.container()["volumeMounts"]).iter().filter_map(|it| it["mountPath"].as_str());
    let taken = paths.any(|path| format!("{path}/").starts_with(&format!("{FOLDER}/")));
    ensure!(!taken, "the container mounts something at {FOLDER}, where the binary goes");
    Ok(())
}

fn can_be_witnessed(pod: &PodTemplate, wrapper: &Wrapper) -> bool {
    let obstacle = if pod.spec()["shareProcessNamespace"] == true || pod.spec()["hostPID"] == true {
        "the container has no PID namespace of its own"
    } else if wrapper.environment.get("KUBECONFIG").is_some() || wrapper.has("kubeconfig") {
        "the Lease is reached by the container's kubeconfig"
    } else {
        return true;
    };
    warn!(reason = "no_witness", "there is no witness, since {obstacle}; a crash is left to the restart");
    false
}

/// A pod counts as the larger of an init container and its containers. So the container's resources cost nothing
/// here, satisfy a quota or a LimitRange, and keep the pod's class of service.
fn installer(container: &Value) -> Value {
    let mut installer = unprivileged(NAME, container);
    installer["args"] = json!(["install", FOLDER]);
    installer["volumeMounts"] = json!([{ "name": NAME, "mountPath": FOLDER }]);
    for bound in ["requests", "limits"] {
        for resource in ["cpu", "memory", "ephemeral-storage"] {
            let amount = &container["resources"][bound][resource];
            if !amount.is_null() {
                installer["resources"][bound][resource] = amount.clone();
            }
        }
    }
    installer
}

/// The witness has a limit only where the container has one, for the sake of a quota or the class of service.
fn witness(container: &Value) -> Value {
    let mut witness = unprivileged(WITNESS, container);
    witness["restartPolicy"] = "Always".into();
    for (resource, amount) in [("cpu", "100m"), ("memory", "64Mi")] {
        witness["resources"]["requests"][resource] = amount.into();
        if !container["resources"]["limits"][resource].is_null() {
            witness["resources"]["limits"][resource] = amount.into();
        }
    }
    let token = Vec::from_iter(items(&container["volumeMounts"]).iter().filter(|it| is_token_mount(it)));
    if !token.is_empty() {
        witness["volumeMounts"] = json!(token);
    }
    witness
}

/// A helper container that is admitted wherever `container` is. It names no user of its own, since some clusters assign one.
fn unprivileged(name: &str, container: &Value) -> Value {
    let mut own = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "readOnlyRootFilesystem": true,
    });
    let context = &container["securityContext"];
    for field in ["runAsNonRoot", "runAsUser", "runAsGroup", "seLinuxOptions"] {
        if !context[field].is_null() {
            own[field] = context[field].clone();
        }
    }
    // A profile that was made for the program may forbid what we do.
    if !context["seccompProfile"].is_null() {
        own["seccompProfile"] = json!({ "type": "RuntimeDefault" });
    }
    json!({ "name": name, "securityContext": own })
}
