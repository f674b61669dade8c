//! The changes that put the wrapper in. Each leaves alone what an earlier run has done.

use anyhow::ensure;
use serde_json::json;

use super::{
    args::{InjectionPlan, stop_signal},
    capabilities,
    environment::{Environment, Variable},
    grace, helpers,
    json::given,
    manifest::{Change, Manifest},
    pod::{COMMAND, PodTemplate},
    probes, service,
    suitability::Subject,
    workload::Workload,
    wrapper::Wrapper,
};
use crate::check::Mode;

/// Returns the changes to the workload and to its Services.
pub fn workload(
    manifest: &Manifest,
    workload: &Workload,
    plan: &InjectionPlan,
) -> anyhow::Result<(Vec<Change>, Wrapper)> {
    let mut pod = PodTemplate::of(workload, plan.args.container.as_deref())?;
    let environment = Environment::of(pod.container(), pod.spec(), manifest, workload.namespace());
    let mut wrapper = Wrapper::around(&mut pod, environment, plan)?;
    wrapper.set("lease", plan.lease);
    plan.namespace.inspect(|namespace| wrapper.set("namespace", namespace));
    wrapper.set_each(json!(plan.args.for_both));
    wrapper.set_each(json!(plan.args.for_run));
    if let Some(signal) = given(&pod.container()["lifecycle"]["stopSignal"]) {
        wrapper.set("stop-signal", &stop_signal(signal)?);
    }
    if plan.mode == Mode::Run && workload.kind.is_job() {
        wrapper.switch("once", true);
    }

    Subject { manifest, workload, pod: &pod, wrapper: &wrapper, plan }.check()?;
    grace::fit(&pod, &mut wrapper, &plan.args.for_both)?;
    let mut changes = Vec::new();
    match plan.mode {
        Mode::Run => {
            probes::carry_over(&mut pod, &mut wrapper, workload, &plan.args.for_run)?;
            changes = service::settle(manifest, workload, &mut wrapper, &plan.args.consents)?;
        }
        Mode::ReleaseAfter => probes::ensure_none_asks_for_a_leader(pod.container())?,
    }
    wrapper.validate()?;
    *pod.entry(COMMAND)? = wrapper.command();
    add_variables(&mut pod, &wrapper, workload, plan.mode)?;
    helpers::add(&mut pod, &wrapper, plan)?;
    capabilities::keep(&mut pod)?;
    changes.insert(0, pod.wrapped(workload)?);
    Ok((changes, wrapper))
}

/// Adds the variables that tell the wrapper of its pod. The host name, for one, need not be the pod's name.
fn add_variables(
    pod: &mut PodTemplate,
    wrapper: &Wrapper,
    workload: &Workload,
    mode: Mode,
) -> anyhow::Result<()> {
    let routes = wrapper.has("service");
    // Each variable with its field, and whether the wrapper would go wrong if the container gave it another meaning.
    let mut variables = vec![
        ("POD_NAME", "metadata.name".to_owned(), routes || wrapper.has("holder")),
        ("POD_NAMESPACE", "metadata.namespace".to_owned(), false),
    ];
    if mode == Mode::Run {
        variables.push(("POD_IP", "status.podIP".into(), routes || probes::are_carried(wrapper)));
        let hash = workload.kind.hash_label().map(|label| format!("metadata.labels['{label}']"));
        variables.extend(hash.map(|field| ("KUBE_HANDOVER_TEMPLATE_HASH", field, false)));
    }
    for (name, field, is_needed) in variables {
        match wrapper.environment.variables.get(name) {
            None => {
                let source = json!({ "fieldRef": { "fieldPath": field } });
                pod.add("/container/env", json!({ "name": name, "valueFrom": source }))?;
            }
            // `status.podIPs` will do too.
            Some(own) => ensure!(
                !is_needed || matches!(own, Variable::Field(path) if path.trim_end_matches('s') == field),
                "its {name} is not the pod's {field}, which the wrapper takes it for; give the variable another name"
            ),
        }
    }
    Ok(())
}
