//! What a manifest shows that would keep the wrapper from doing its job.

use anyhow::{bail, ensure};
use serde_json::Value;
use tracing::warn;

use super::{Args, given, items, manifest::Manifest, named, role, sets, words, wrapper::Wrapper};

const TOKEN_FOLDER: &str = "/run/secrets/kubernetes.io/serviceaccount";
// As kubebuilder's scaffolds and Kubernetes' own components spell them.
const ELECTION_FLAGS: [&str; 3] = ["leader-elect", "leader-election", "enable-leader-election"];
const LEASE_FLAGS: [&str; 2] = ["leader-election-id", "leader-elect-resource-name"];
const NAMESPACE_FLAGS: [&str; 2] = ["leader-election-namespace", "leader-elect-resource-namespace"];
/// As Go reads a flag.
const FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];

pub struct Subject<'a> {
    pub workload: &'a Value,
    pub pod: &'a Value,
    pub container: &'a Value,
    pub wrapper: &'a Wrapper,
}

impl Subject<'_> {
    pub fn check(&self, manifest: &Manifest, args: &Args) -> anyhow::Result<()> {
        let systems = [&self.pod["os"]["name"], &self.pod["nodeSelector"]["kubernetes.io/os"]];
        ensure!(
            systems.iter().all(|it| **it != "windows"),
            "its pods run on Windows, and the wrapper needs Linux"
        );
        self.check_credentials(manifest)?;
        self.check_namespace()?;
        let elects = self.program_flag(&ELECTION_FLAGS).map(|value| !FALSE.contains(&value));
        if args.release_after {
            ensure!(
                elects != Some(false),
                "the program's flags turn its election off, so there is nothing to release"
            );
            self.check_host_name()?;
            self.compare_lease(&args.lease);
        } else {
            ensure!(
                elects != Some(true),
                "the program's flags say that it elects by itself; pass --release-after"
            );
            if !self.wrapper.is_warm(self.container) {
                self.check_idle_standby()?;
            }
        }
        let owners = items(&self.workload["metadata"]["ownerReferences"]);
        if let Some(kind) =
            owners.iter().find(|it| it["controller"] == true).and_then(|it| it["kind"].as_str())
        {
            warn!(reason = "workload_owned", "a {kind} owns this workload, and may undo the change");
        }
        Ok(())
    }

    /// A cold standby has not started the program, so whatever else in the pod needs it finds nothing.
    fn check_idle_standby(&self) -> anyhow::Result<()> {
        let hook = &self.container["lifecycle"]["postStart"];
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
        if !items(&self.container["ports"]).is_empty() {
            warn!(
                reason = "standbys_get_traffic",
                "a Service that selects these pods also reaches standbys, where nothing listens; see `run --service`"
            );
        }
        Ok(())
    }

    fn check_credentials(&self, manifest: &Manifest) -> anyhow::Result<()> {
        const SETTING: &str = "automountServiceAccountToken";
        let name = role::account(self.pod).into();
        let account = manifest.find("ServiceAccount", &self.workload["metadata"]["namespace"], &name);
        let automounts = self.pod[SETTING].as_bool().or_else(|| account?.1[SETTING].as_bool());
        let mut paths =
            items(&self.container["volumeMounts"]).iter().filter_map(|it| it["mountPath"].as_str());
        let has_kubeconfig = sets(self.container, "KUBECONFIG");
        if has_kubeconfig {
            warn!(
                reason = "kubeconfig_set",
                "the wrapper follows the container's KUBECONFIG too, so the Lease is in that cluster, and the Role has to be"
            );
        }
        ensure!(
            automounts != Some(false) || paths.any(|path| path.contains(TOKEN_FOLDER)) || has_kubeconfig,
            "{SETTING} is false, so the wrapper could not reach the API server; set it to true in the pod"
        );
        Ok(())
    }

    /// The wrapper goes by these variables, and the Role has to be where it looks.
    fn check_namespace(&self) -> anyhow::Result<()> {
        let set = ["KUBE_HANDOVER_NAMESPACE", "POD_NAMESPACE"].into_iter().find_map(|variable| {
            Some((variable, given(&named(&self.container["env"], variable)?["value"])?))
        });
        match (set, given(&self.workload["metadata"]["namespace"]), self.wrapper.flag("namespace")) {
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
        let is_set = self.workload["kind"] == "StatefulSet";
        ensure!(
            self.pod["hostNetwork"] != true,
            "with hostNetwork its pods have their node's name, so nothing would be released; {OWN_NAME}"
        );
        ensure!(
            is_set || given(&self.pod["hostname"]).is_none(),
            "its pods share one hostname, so nothing would be released; {OWN_NAME}"
        );
        ensure!(
            self.pod["setHostnameAsFQDN"] != true || !(is_set || given(&self.pod["subdomain"]).is_some()),
            "with setHostnameAsFQDN the host name is not the pod's; pass --holder '$(POD_NAME).*'"
        );
        Ok(())
    }

    /// Only a warning, since a program may add to the name that it is given.
    fn compare_lease(&self, lease: &str) {
        let namespace = self.wrapper.flag("namespace").or(given(&self.workload["metadata"]["namespace"]));
        for (flags, ours, remedy) in
            [(LEASE_FLAGS, Some(lease), "--lease"), (NAMESPACE_FLAGS, namespace, "-n")]
        {
            let theirs = self.program_flag(&flags).filter(|value| !value.is_empty() && !value.contains("$("));
            if let (Some(theirs), Some(ours)) = (theirs, ours)
                && theirs != ours
            {
                warn!(
                    reason = "lease_differs",
                    "the program's flags name {theirs:?} for its Lease, and not {ours:?}; check {remedy}"
                );
            }
        }
    }

    /// The value of the last of these flags, or else the word after it. It may be inside a shell's script.
    fn program_flag(&self, names: &[&str]) -> Option<&str> {
        let words = Vec::from_iter(words(self.container).flat_map(str::split_whitespace));
        words.iter().enumerate().rev().find_map(|(index, word)| {
            let flag = word.strip_prefix('-')?.trim_start_matches('-');
            let next = words.get(index + 1).copied().unwrap_or_default();
            let (name, value) = flag.split_once('=').unwrap_or((flag, next));
            names.contains(&name).then_some(value)
        })
    }
}
