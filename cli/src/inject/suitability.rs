//! What a manifest shows that would keep the wrapper from doing its job.

use anyhow::{bail, ensure};
use kube_handover_proto::Timings;
use serde_json::Value;
use tracing::warn;

use super::{
    args::{InjectionPlan, Printout},
    election::ProgramSettings,
    json::{fields, given, items, whole},
    manifest::{Manifest, is_live, may_be_in},
    pod::PodTemplate,
    role,
    workload::{Workload, WorkloadKind},
    wrapper::Wrapper,
};
use crate::{check::Mode, duration, sharded};

/// Tools that deploy, with the prefix of the labels and annotations by which each marks what it has applied.
const DEPLOYERS: [(&str, &str); 2] =
    [("kustomize.toolkit.fluxcd.io/name", "Flux"), ("argocd.argoproj.io/", "Argo CD")];
/// KEDA's `maxReplicaCount` for a ScaledObject that sets none.
const KEDA_MAX_REPLICAS: u64 = 100;

pub struct Subject<'a> {
    pub manifest: &'a Manifest,
    pub workload: &'a Workload,
    pub pod: &'a PodTemplate,
    pub wrapper: &'a Wrapper,
    pub plan: &'a InjectionPlan<'a>,
}

pub fn is_token_mount(mount: &Value) -> bool {
    mount["mountPath"].as_str().is_some_and(|path| path.contains("/run/secrets/kubernetes.io/serviceaccount"))
}

impl Subject<'_> {
    pub fn check(&self) -> anyhow::Result<()> {
        let spec = self.pod.spec();
        let systems = [&spec["os"]["name"], &spec["nodeSelector"]["kubernetes.io/os"]];
        ensure!(
            systems.iter().all(|it| **it != "windows"),
            "its pods run on Windows, and the wrapper needs Linux"
        );
        self.check_owner()?;
        self.check_credentials()?;
        self.check_namespace()?;
        let settings =
            ProgramSettings::of(self.wrapper.words(self.pod.container()), &self.wrapper.environment);
        if self.plan.mode == Mode::ReleaseAfter {
            settings.ensure_one_on(
                self.plan.lease,
                self.wrapper.flag("namespace").or(self.workload.namespace()),
            )?;
            return self.check_host_name();
        }
        settings.ensure_none_on(self.plan.lease)?;
        self.check_shards()?;
        self.check_replicas()?;
        self.check_job()?;
        if !self.wrapper.is_warm() {
            self.check_idle_standby()?;
        }
        if !self.wrapper.has("renew-deadline") {
            warn!(
                reason = "needs_api_server",
                "the program is now stopped when the API server has been out of reach for {}; to work through a \
                 longer outage, raise --renew-deadline, and --lease-duration with it",
                duration::show(Timings::default().renew_deadline)
            );
        }
        Ok(())
    }

    /// Objects to a live workload that a tool installs, since the output would be applied behind that tool's back.
    fn check_owner(&self) -> anyhow::Result<()> {
        let metadata = &self.workload.object["metadata"];
        let is_applied_by_hand =
            is_live(&self.workload.object) && self.plan.args.output == Printout::Manifests;
        ensure!(
            !is_applied_by_hand || metadata["annotations"]["meta.helm.sh/release-name"].is_null(),
            "Helm has installed it, and its next upgrade would fail on the change or undo a part of it; run \
             `inject` as Helm's post-renderer, or give Flux the patch of `-o patch`"
        );
        let mut marks = fields(&metadata["labels"]).chain(fields(&metadata["annotations"]));
        let deployer = marks.find_map(|(mark, _)| DEPLOYERS.iter().find(|(own, _)| mark.starts_with(own)));
        let controller = items(&metadata["ownerReferences"]).iter().find(|it| it["controller"] == true);
        let deployer = deployer.filter(|_| is_applied_by_hand).map(|(_, name)| *name);
        if let Some(owner) = controller.and_then(|it| it["kind"].as_str()).or(deployer) {
            warn!(reason = "workload_owned", "{owner:?} owns this workload, and may undo the change");
        }
        Ok(())
    }

    fn check_shards(&self) -> anyhow::Result<()> {
        if !self.wrapper.has("shards") {
            return Ok(());
        }
        ensure!(!self.workload.kind.is_job(), "a job cannot have --shards, since a shard's work has no end");
        sharded::ensure_none_needs_one_leader(|flag| match flag {
            "once" => self.plan.args.for_run.once || self.wrapper.is_on(flag),
            "fenced" => self.wrapper.is_on(flag),
            // A Service that an earlier run has converted can still be given back.
            "service" => false,
            _ => self.wrapper.has(flag),
        })?;
        Ok(())
    }

    /// The pods of a StatefulSet are often shards or members, and those of a DaemonSet serve their own nodes.
    fn check_replicas(&self) -> anyhow::Result<()> {
        if self.plan.args.consents.interchangeable {
            return Ok(());
        }
        let effect = |pods| match self.wrapper.has("shards") {
            true => format!("any of its {pods} could get any shard"),
            false => format!("only one of its {pods} would work"),
        };
        ensure!(
            self.workload.kind != WorkloadKind::DaemonSet,
            "{}, which is wrong if each serves its own node; pass --interchangeable if \
             any one can do the work of all",
            effect("pods")
        );
        if self.workload.kind != WorkloadKind::StatefulSet {
            return Ok(());
        }
        let scales_it = |scaler: &&Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            target["kind"] == "StatefulSet"
                && target["name"].as_str() == self.workload.name()
                && may_be_in(scaler, self.workload.namespace())
        };
        let scalers = self.manifest.objects().into_iter().map(|(_, object)| object).filter(scales_it);
        let most = |scaler: &Value| match scaler["kind"].as_str() {
            Some("ScaledObject") => whole(&scaler["spec"]["maxReplicaCount"]).or(Some(KEDA_MAX_REPLICAS)),
            _ => whole(&scaler["spec"]["maxReplicas"]),
        };
        let mut counts = scalers.map(most).chain([whole(&self.workload.spec()["replicas"])]);
        ensure!(
            counts.all(|count| count <= Some(1)),
            "{}, which is wrong for shards or the members of a cluster, and for \
             pods that each have data of their own; pass --interchangeable if any one can do the work of all",
            effect("replicas")
        );
        Ok(())
    }

    fn check_job(&self) -> anyhow::Result<()> {
        if !self.workload.kind.is_job() {
            let is_once = self.plan.args.for_run.once || self.wrapper.is_on("once");
            ensure!(
                !is_once && !self.wrapper.has("wait-timeout") && !self.wrapper.has("skipped-exit-code"),
                "it is no Job or CronJob, so a wrapper that has ended would be started again; leave out --once, \
                 --wait-timeout and --skipped-exit-code"
            );
        }
        let annotations = &self.workload.object["metadata"]["annotations"];
        let mut hooks =
            ["helm.sh/hook", "argocd.argoproj.io/hook"].into_iter().filter_map(|it| annotations[it].as_str());
        if hooks.any(|hook| hook.to_lowercase().contains("pre")) {
            warn!(
                reason = "hook_before_rights",
                "it is a hook that runs before other objects are applied, so apply what `-o rights` prints beforehand"
            );
        }
        let pods = ["completions", "parallelism"].map(|field| whole(&self.workload.spec()[field]));
        ensure!(
            self.wrapper.setting("skipped-exit-code").is_none_or(|code| code != "0")
                || pods.iter().all(|it| *it <= Some(1)),
            "the Job has several pods, which would skip for each other and count as done; leave out --skipped-exit-code"
        );
        Ok(())
    }

    /// A cold standby has not started the program, so whatever else in the pod needs it finds nothing.
    fn check_idle_standby(&self) -> anyhow::Result<()> {
        let hook = &self.pod.container()["lifecycle"]["postStart"];
        ensure!(
            hook["httpGet"].is_null(),
            "its postStart hook calls the program, which a standby has not started, so the kubelet would kill it"
        );
        if !hook["exec"].is_null() {
            warn!(
                reason = "poststart_on_standby",
                "the postStart hook must also succeed where the program is not started"
            );
        }
        Ok(())
    }

    fn check_credentials(&self) -> anyhow::Result<()> {
        const SETTING: &str = "automountServiceAccountToken";
        let spec = self.pod.spec();
        let account = self.manifest.find("ServiceAccount", self.workload.namespace(), role::account(spec));
        let automounts = spec[SETTING].as_bool().or_else(|| account?.1[SETTING].as_bool());
        let has_kubeconfig = self.wrapper.environment.get("KUBECONFIG").is_some();
        if has_kubeconfig {
            warn!(
                reason = "kubeconfig_set",
                "the wrapper follows the container's KUBECONFIG too, so the Lease is in that cluster, and the Role has to be"
            );
        }
        ensure!(
            automounts != Some(false)
                || items(&self.pod.container()["volumeMounts"]).iter().any(is_token_mount)
                || has_kubeconfig,
            "{SETTING} is false, so the wrapper could not reach the API server; set it to true in the pod"
        );
        Ok(())
    }

    /// The wrapper goes by these variables, and the Role has to be where it looks.
    fn check_namespace(&self) -> anyhow::Result<()> {
        let set = ["KUBE_HANDOVER_NAMESPACE", "POD_NAMESPACE"]
            .into_iter()
            .find_map(|variable| Some((variable, self.wrapper.environment.text(variable)?)));
        match (set, self.workload.namespace(), self.wrapper.flag("namespace")) {
            (Some((variable, value)), Some(home), None) if value != home => {
                bail!("its {variable} is {value:?}, and not its own; pass the Lease's namespace as -n")
            }
            _ => Ok(()),
        }
    }

    fn check_host_name(&self) -> anyhow::Result<()> {
        const OWN_NAME: &str =
            "if the program puts its pod's name into the Lease, pass that as --holder, as in '$(POD_NAME)_*'";
        if self.wrapper.flag("holder").or(self.wrapper.flag("identity")).is_some() {
            return Ok(());
        }
        // A StatefulSet names its pods' hosts itself.
        let (spec, is_set) = (self.pod.spec(), self.workload.kind == WorkloadKind::StatefulSet);
        ensure!(
            spec["hostNetwork"] != true,
            "with hostNetwork its pods have their node's name, so nothing would be released; {OWN_NAME}"
        );
        ensure!(
            is_set || given(&spec["hostname"]).is_none(),
            "its pods share one hostname, so nothing would be released; {OWN_NAME}"
        );
        ensure!(
            spec["setHostnameAsFQDN"] != true || !(is_set || given(&spec["subdomain"]).is_some()),
            "with setHostnameAsFQDN the host name is not the pod's; pass --holder '$(POD_NAME).*'"
        );
        Ok(())
    }
}
