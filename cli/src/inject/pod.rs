//! The changes to a workload's pod.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{
    Args, given, grace, items,
    manifest::Manifest,
    named, probes, stop_signal,
    suitability::Subject,
    wrapper::{FOLDER, Wrapper},
};

/// Of both the init container and the volume.
const NAME: &str = "kube-handover";

pub fn wrap(
    workload: &mut Value,
    manifest: &Manifest,
    args: &Args,
    namespace: Option<&str>,
) -> anyhow::Result<Wrapper> {
    let mut pod = workload["spec"]["template"]["spec"].clone();
    let index = choose_container(&pod, args.container.as_deref())?;
    let mut container = pod["containers"][index].clone();
    let injected =
        named(&pod["initContainers"], NAME).is_some() && named(&container["volumeMounts"], NAME).is_some();

    let mut wrapper = Wrapper::around(&container, injected, args)?;
    wrapper.set("lease", &args.lease);
    let declared_signal = given(&container["lifecycle"]["stopSignal"]).map(stop_signal).transpose()?;
    let signal = declared_signal.as_deref().or(args.stop_signal.as_deref());
    for (flag, value) in
        [("namespace", namespace), ("holder", args.holder.as_deref()), ("stop-signal", signal)]
    {
        value.inspect(|value| wrapper.set(flag, value));
    }
    Subject { workload, pod: &pod, container: &container, wrapper: &wrapper }.check(manifest, args)?;
    grace::fit(&pod, &container, &mut wrapper)?;
    probes::fit(&pod, &mut container, &mut wrapper, args)?;

    container["command"] = wrapper.command();
    // Under `run` the identity is the pod's name, which is not always the host's.
    let has_other_host_name = pod["hostNetwork"] == true || given(&pod["hostname"]).is_some();
    match named(&container["env"], "POD_NAME") {
        Some(variable) => ensure!(
            args.holder.is_none() || variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name",
            "its POD_NAME is not the pod's name, which --holder has to begin with"
        ),
        None if args.holder.is_some() || (!args.release_after && has_other_host_name) => {
            let source = json!({ "fieldRef": { "fieldPath": "metadata.name" } });
            push(&mut container, "env", json!({ "name": "POD_NAME", "valueFrom": source }))?;
        }
        None => {}
    }
    if injected {
        let installers = pod["initContainers"].as_array_mut().into_iter().flatten();
        installers.filter(|it| it["name"] == NAME).for_each(|it| it["image"] = args.image.as_str().into());
    } else {
        ensure_room(&pod, &container)?;
        push(&mut pod, "initContainers", installer(&args.image, &container))?;
        push(&mut pod, "volumes", json!({ "name": NAME, "emptyDir": {} }))?;
        push(&mut container, "volumeMounts", json!({ "name": NAME, "mountPath": FOLDER, "readOnly": true }))?;
    }
    pod["containers"][index] = container;
    workload["spec"]["template"]["spec"] = pod;
    Ok(wrapper)
}

fn choose_container(pod: &Value, wanted: Option<&str>) -> anyhow::Result<usize> {
    let names: Option<Vec<_>> = items(&pod["containers"]).iter().map(|it| given(&it["name"])).collect();
    let names = names.context("one of its containers has no name")?;
    match (names.as_slice(), wanted) {
        ([], _) => bail!("it has no containers"),
        ([_], None) => Ok(0),
        (_, None) => bail!("it has several containers; pass --container with one of {}", names.join(", ")),
        (_, Some(wanted)) => {
            let index = names.iter().position(|name| *name == wanted);
            index.with_context(|| format!("it has no container {wanted:?}, only {}", names.join(", ")))
        }
    }
}

fn ensure_room(pod: &Value, container: &Value) -> anyhow::Result<()> {
    for list in ["containers", "initContainers", "volumes"] {
        ensure!(
            named(&pod[list], NAME).is_none(),
            "it has {NAME:?} among its {list} already; a pod can have one wrapper"
        );
    }
    let mut paths = items(&container["volumeMounts"]).iter().filter_map(|mount| mount["mountPath"].as_str());
    let taken = paths.any(|path| format!("{path}/").starts_with(&format!("{FOLDER}/")));
    ensure!(!taken, "the container mounts something at {FOLDER}, where the binary goes");
    Ok(())
}

/// Admissible wherever `container` is. It names no user of its own, since some clusters assign one.
fn installer(image: &str, container: &Value) -> Value {
    let mut installer = json!({
        "name": NAME,
        "image": image,
        "args": ["install", FOLDER],
        "volumeMounts": [{ "name": NAME, "mountPath": FOLDER }],
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
        },
    });
    let context = &container["securityContext"];
    for field in ["runAsNonRoot", "runAsUser", "runAsGroup", "seLinuxOptions"] {
        if !context[field].is_null() {
            installer["securityContext"][field] = context[field].clone();
        }
    }
    // A profile that was made for the program may forbid the copy.
    if !context["seccompProfile"].is_null() {
        installer["securityContext"]["seccompProfile"] = json!({ "type": "RuntimeDefault" });
    }
    // A pod counts as the larger of an init container and its containers. So these cost nothing, satisfy a
    // quota or a LimitRange, and keep the pod's class of service.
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

fn push(object: &mut Value, list: &str, item: Value) -> anyhow::Result<()> {
    match &mut object[list] {
        Value::Array(items) => items.push(item),
        absent @ Value::Null => *absent = json!([item]),
        _ => bail!("its {list} is not a list"),
    }
    Ok(())
}
