//! `--remove`: takes back what `inject` has changed, and nothing that has been changed since.

use anyhow::{Context, ensure};
use serde_json::json;
use tracing::info;

use super::{
    environment::Environment,
    helpers,
    manifest::Manifest,
    pod::{COMMAND, PodTemplate, is_wrapped},
    probes, role, service,
    workload::Workload,
    wrapper::Wrapper,
};

pub fn from(mut manifest: Manifest, workload: &Workload) -> anyhow::Result<String> {
    const UNWRAPPED: &str = "it has no wrapper that `inject` has put in";
    ensure!(is_wrapped(workload.pod()), UNWRAPPED);
    let mut pod = PodTemplate::of(workload, None)?;
    let environment = Environment::of(pod.container(), pod.spec(), &manifest, workload.namespace());
    let wrapper = Wrapper::found_in(&pod, environment)?.context(UNWRAPPED)?;
    let service = service::release(&manifest, workload, &wrapper)?;

    if pod.record.from_image {
        pod.restore(COMMAND);
    } else {
        *pod.entry(COMMAND)? = wrapper.program.clone().into();
    }
    probes::restore(&mut pod, &wrapper);
    helpers::unmark_volume(&mut pod)?;
    for change in service.into_iter().chain([pod.unwrapped(workload)]) {
        manifest.replace(change.place, &change.new)?;
    }

    let metadata = role::metadata(workload, &wrapper)?;
    if let Some(kind) = role::foreign(&manifest, &metadata) {
        info!(
            reason = "rights_left",
            "the {kind} {} has more than `inject` has put there, so the rights stay", metadata["name"]
        );
        return Ok(manifest.to_string());
    }
    for kind in ["Role", "RoleBinding"] {
        if let Some((place, _)) = manifest.twin(&json!({ "kind": kind, "metadata": metadata })) {
            manifest.remove(place)?;
        }
    }
    let namespace = metadata["namespace"].as_str().map(|it| format!(" -n {it}")).unwrap_or_default();
    info!(
        reason = "rights_left",
        "once the wrapped pods are gone, take their rights away: kubectl delete role,rolebinding {}{namespace}",
        metadata["name"].as_str().unwrap_or_default()
    );
    Ok(manifest.to_string())
}
