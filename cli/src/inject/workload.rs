//! The kinds of object that make pods, and the choice of one.

use std::fmt;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::{
    Args,
    json::{given, named},
    manifest::{Manifest, ObjectPlace},
    pod,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

impl WorkloadKind {
    const ALL: [Self; 5] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job, Self::CronJob];

    fn of(object: &Value) -> Option<Self> {
        let kind = Self::ALL.into_iter().find(|kind| object["kind"] == format!("{kind:?}"))?;
        (object["apiVersion"] == if kind.is_job() { "batch/v1" } else { "apps/v1" }).then_some(kind)
    }

    pub fn is_job(self) -> bool {
        matches!(self, Self::Job | Self::CronJob)
    }

    /// The label in which its controller gives each pod the hash of its template.
    pub fn hash_label(self) -> Option<&'static str> {
        match self {
            Self::Deployment => Some("pod-template-hash"),
            Self::StatefulSet | Self::DaemonSet => Some("controller-revision-hash"),
            Self::Job | Self::CronJob => None,
        }
    }

    /// Whether `name` means this kind, in full or as kubectl's short name.
    fn is_called(self, name: &str) -> bool {
        let short = match self {
            Self::Deployment => "deploy",
            Self::StatefulSet => "sts",
            Self::DaemonSet => "ds",
            Self::Job => "job",
            Self::CronJob => "cj",
        };
        name == short || name.eq_ignore_ascii_case(&format!("{self:?}"))
    }
}

pub struct Workload {
    pub kind: WorkloadKind,
    pub place: ObjectPlace,
    pub object: Value,
}

impl Workload {
    pub fn all(manifest: &Manifest) -> Vec<Self> {
        let workload = |(place, object): (_, &Value)| {
            Some(Self { kind: WorkloadKind::of(object)?, place, object: object.clone() })
        };
        manifest.objects().into_iter().filter_map(workload).collect()
    }

    /// Finds the one workload that is meant. Several would all compete for the one Lease.
    pub fn choose(manifest: &Manifest, args: &Args) -> anyhow::Result<Self> {
        let mut found = Self::all(manifest);
        ensure!(
            !found.is_empty(),
            "there is no Deployment, StatefulSet or DaemonSet of apps/v1, nor a Job or CronJob of batch/v1, in the \
             input, which has {}",
            kinds(manifest)
        );
        let titles = |found: &[Self]| Vec::from_iter(found.iter().map(Self::to_string)).join(", ");
        let (all, name) = (titles(&found), args.workload.as_deref());
        found.retain(|it| name.is_none_or(|name| it.is_called(name)));
        let fits_mode = |it: &Self| match () {
            () if args.remove => pod::is_wrapped(it.pod()),
            () if args.release_after => !it.kind.is_job(),
            () => it.kind.is_job() || !args.for_run.once,
        };
        let has_container = |it: &Self| {
            args.container.as_deref().is_some_and(|name| named(&it.pod()["containers"], name).is_some())
        };
        for preferred in [&has_container as &dyn Fn(&Self) -> bool, &fits_mode] {
            if found.iter().any(preferred) {
                found.retain(preferred);
            }
        }
        if found.len() > 1 {
            bail!("there are several workloads; pass --workload with one of {}", titles(&found));
        }
        found
            .pop()
            .with_context(|| format!("there is no workload {:?}, only {all}", name.unwrap_or_default()))
    }

    /// The workload's name, or the `generateName` of a Job that the API server names.
    pub fn name(&self) -> Option<&str> {
        let metadata = &self.object["metadata"];
        given(&metadata["name"]).or_else(|| Some(given(&metadata["generateName"])?.trim_end_matches('-')))
    }

    pub fn namespace(&self) -> Option<&str> {
        given(&self.object["metadata"]["namespace"])
    }

    /// A JSON pointer to the spec that has the pod's template.
    pub fn spec_pointer(&self) -> &'static str {
        if self.kind == WorkloadKind::CronJob { "/spec/jobTemplate/spec" } else { "/spec" }
    }

    pub fn spec(&self) -> &Value {
        self.object.pointer(self.spec_pointer()).unwrap_or(&Value::Null)
    }

    pub fn labels(&self) -> &Value {
        &self.spec()["template"]["metadata"]["labels"]
    }

    pub fn pod(&self) -> &Value {
        &self.spec()["template"]["spec"]
    }

    fn is_called(&self, wanted: &str) -> bool {
        let (kind, name) = wanted.split_once('/').map_or((None, wanted), |(kind, name)| (Some(kind), name));
        self.name() == Some(name) && kind.is_none_or(|kind| self.kind.is_called(kind))
    }
}

/// As in `deployment/web`.
impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", format!("{:?}", self.kind).to_lowercase(), self.name().unwrap_or_default())
    }
}

fn kinds(manifest: &Manifest) -> String {
    let mut kinds =
        Vec::from_iter(manifest.objects().iter().filter_map(|(_, object)| object["kind"].as_str()));
    kinds.sort_unstable();
    kinds.dedup();
    if kinds.is_empty() { "no Kubernetes object".into() } else { format!("only {}", kinds.join(", ")) }
}
