//! The Services that select a workload's pods. Under `run` every pod is ready, so they would reach standbys.

use anyhow::{Context, bail, ensure};
use kube_handover_proto::route::LEADER_ONLY;
use serde_json::Value;

use super::{
    args::Consents,
    json::{fields, given, is_blank},
    manifest::{Change, Manifest, ObjectPlace, may_be_in},
    workload::Workload,
    wrapper::Wrapper,
};
use crate::sharded;

#[derive(Clone, Copy)]
struct InputService<'a> {
    place: ObjectPlace,
    name: &'a str,
    object: &'a Value,
}

/// Has each Service follow the leader or stay, as the user has said, and refuses if one is not named.
pub fn settle(
    manifest: &Manifest,
    workload: &Workload,
    wrapper: &mut Wrapper,
    consents: &Consents,
) -> anyhow::Result<Vec<Change>> {
    let is_kept = |name: &str| consents.keep_service.iter().any(|kept| kept == name);
    let earlier = wrapper.setting("service");
    let followed = consents.service.clone().or(earlier.clone().filter(|name| !is_kept(name)));
    let mut changes = Vec::new();
    if followed != earlier {
        changes.extend(release(manifest, workload, wrapper)?);
        wrapper.set_all("service", followed.as_deref());
    }
    let services = InputService::beside(manifest, workload);
    let is_in_input = |name: &&String| services.iter().any(|service| service.name == *name);
    if let Some(name) = consents.keep_service.iter().find(|name| !is_in_input(name)) {
        bail!("the Service {name} is not in the input; correct that --keep-service, or drop it");
    }
    let is_unnamed = |service: &&InputService| {
        let reaches_standbys = !service.is_leader_only() || earlier.as_deref() == Some(service.name);
        service.selects(workload)
            && reaches_standbys
            && followed.as_deref() != Some(service.name)
            && !is_kept(service.name)
    };
    let unnamed = Vec::from_iter(services.iter().filter(is_unnamed).map(|service| service.name));
    if wrapper.has("shards") {
        sharded::ensure_none_needs_one_leader(|flag| flag == "service" && followed.is_some())?;
        ensure!(
            unnamed.is_empty(),
            "these Services would reach any pod, whichever shards it has: {}; pass --keep-service NAME for each that may",
            unnamed.join(", ")
        );
    }
    ensure!(
        unnamed.is_empty(),
        "these Services would also reach standbys: {}; pass --service NAME for the one that is to follow the \
         leader, and --keep-service NAME for each that may, such as one for metrics",
        unnamed.join(", ")
    );

    let Some(name) = followed else { return Ok(changes) };
    ensure!(!is_kept(&name), "the Service {name} is given to both --service and --keep-service");
    ensure!(
        wrapper.setting("namespace").is_none_or(|lease| Some(lease.as_str()) == workload.namespace()),
        "a Service can follow the leader only if the Lease is in its namespace"
    );
    match services.iter().find(|service| service.name == name) {
        Some(service) => changes.extend(service.follow_leader(manifest, workload)?),
        None => ensure!(
            earlier == Some(name.clone()),
            "the Service {name} is not in the input; add it, since it has to change too"
        ),
    }
    Ok(changes)
}

/// Has the Service that follows the wrapper select the pods again.
pub fn release(
    manifest: &Manifest,
    workload: &Workload,
    wrapper: &Wrapper,
) -> anyhow::Result<Option<Change>> {
    let Some(name) = wrapper.flag("service") else { return Ok(None) };
    let service = InputService::beside(manifest, workload).into_iter().find(|service| service.name == name);
    let service = service.with_context(|| {
        format!("the Service {name} follows the leader, and would reach nobody; add it to the input")
    })?;
    Ok(service.is_leader_only().then(|| {
        let mut change = Change::of(service.place, service.object);
        change.new["spec"]["selector"].as_object_mut().map(|labels| labels.remove(LEADER_ONLY));
        change
    }))
}

impl<'a> InputService<'a> {
    fn beside(manifest: &'a Manifest, workload: &Workload) -> Vec<Self> {
        let service = |(place, object): (ObjectPlace, &'a Value)| {
            let is_service = object["kind"] == "Service" && object["apiVersion"] == "v1";
            let name = given(&object["metadata"]["name"])?;
            (is_service && may_be_in(object, workload.namespace())).then_some(Self { place, name, object })
        };
        manifest.objects().into_iter().filter_map(service).collect()
    }

    fn selector(&self) -> &Value {
        &self.object["spec"]["selector"]
    }

    fn is_leader_only(&self) -> bool {
        self.selector().get(LEADER_ONLY).is_some()
    }

    /// Whether the Service selects the workload's pods, leaving aside the label by which it follows the leader.
    fn selects(&self, workload: &Workload) -> bool {
        // No template has the labels by which a StatefulSet tells its pods apart.
        let is_member =
            |name: &str| name.rsplit_once('-').is_some_and(|(set, _)| Some(set) == workload.name());
        let matches = |(label, value): (&String, &Value)| match label.as_str() {
            LEADER_ONLY => true,
            "statefulset.kubernetes.io/pod-name" => value.as_str().is_some_and(is_member),
            "apps.kubernetes.io/pod-index" => true,
            label => workload.labels()[label] == *value,
        };
        fields(self.selector()).any(|(label, _)| label != LEADER_ONLY)
            && fields(self.selector()).all(matches)
            && self.object["spec"]["type"] != "ExternalName"
            && may_be_in(self.object, workload.namespace())
    }

    /// The Service's selector gains a label that no pod has, upon which Kubernetes empties the slices that it keeps.
    /// Without a selector it would leave them as they are, with every pod in them.
    fn follow_leader(&self, manifest: &Manifest, workload: &Workload) -> anyhow::Result<Option<Change>> {
        let name = self.name;
        ensure!(
            self.object["spec"]["type"] != "ExternalName",
            "the Service {name} is an ExternalName, which has no endpoints"
        );
        if is_blank(self.selector()) || self.is_leader_only() {
            return Ok(None);
        }
        ensure!(self.selects(workload), "the Service {name} does not select its pods");
        if let Some(other) =
            Workload::all(manifest).iter().find(|it| it.place != workload.place && self.selects(it))
        {
            bail!("the Service {name} selects the pods of {other} too, which it would no longer reach");
        }
        let mut change = Change::of(self.place, self.object);
        change.new["spec"]["selector"][LEADER_ONLY] = "true".into();
        Ok(Some(change))
    }
}
