//! The command line. The wrapper's flags are declared again here, since `run` is built only for Linux.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use kube_handover::internals::LeaseName;
use serde::Serialize;

use crate::{
    check::{Mode, service_name},
    stop_signal::StopSignal,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("mode").args(["run", "release_after", "remove"]).required(true))]
pub struct Args {
    /// The program knows nothing of elections: start it only in the pod that leads
    #[arg(long)]
    pub run: bool,
    /// The program elects by itself: release its Lease once it has exited
    #[arg(long)]
    pub release_after: bool,
    /// Take the wrapper out again
    #[arg(long, conflicts_with_all = ["lease", "image", "output", "entry_point", "no_entrypoint"])]
    pub remove: bool,
    /// The Lease. With --release-after, the one that the program elects on
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse, required_unless_present = "remove")]
    lease: Option<String>,
    /// The image of kube-handover, from which an init container copies the binary
    #[arg(long, value_parser = image, required_unless_present = "remove")]
    image: Option<String>,
    /// The manifests, as YAML or JSON
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub filename: PathBuf,
    /// What to print
    #[arg(short, long, value_name = "WHAT", default_value = "manifests")]
    pub output: Printout,
    /// Which workload, if there are several
    #[arg(long, value_name = "[KIND/]NAME")]
    pub workload: Option<String>,
    /// Which container, if there are several
    #[arg(long, value_name = "NAME")]
    pub container: Option<String>,
    /// The image has no entry point, so the container's `args` are the whole program
    #[arg(long, conflicts_with = "entry_point")]
    pub no_entrypoint: bool,
    /// The entry point of the program's image, if the container has no `command`
    #[arg(last = true, value_name = "ENTRYPOINT", value_parser = NonEmptyStringValueParser::new())]
    pub entry_point: Vec<String>,
    #[command(flatten)]
    pub consents: Consents,
    #[command(flatten)]
    pub for_both: BothFlags,
    #[command(flatten)]
    pub for_run: RunFlags,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover inject --run -f worker.yaml --lease worker --image kube-handover:0.1.0 --service worker
  kube-handover inject --run -f cronjob.yaml --lease report --image kube-handover:0.1.0 --wait-timeout 0 --skipped-exit-code 0
  kustomize build base | kube-handover inject --release-after --lease 4f2a91.example.com --image kube-handover:0.1.0 -o patch
  kubectl get deploy operator -o yaml | kube-handover inject --remove | kubectl replace -f -";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Printout {
    /// The input, changed, with the rights added
    Manifests,
    /// The changes, for `patches` in a kustomization
    Patch,
    /// The Role and the RoleBinding, which a patch cannot add
    Rights,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["release_after", "remove"])]
#[command(next_help_heading = "With --run")]
pub struct Consents {
    /// Make this Service reach only the leader
    #[arg(long, value_name = "NAME", value_parser = service_name)]
    pub service: Option<String>,
    /// Let this Service reach standbys too, as one for metrics may. Repeatable
    #[arg(long, value_name = "NAME", value_parser = service_name)]
    pub keep_service: Vec<String>,
    /// Any one pod of this StatefulSet or DaemonSet can do the work of all
    #[arg(long)]
    pub interchangeable: bool,
    /// Leave crash takeover to the container's restart, as before Kubernetes 1.29 it must be
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub no_witness: Option<bool>,
}

/// Each field that is set becomes the wrapper's flag of that name.
#[derive(clap::Args, Serialize)]
#[group(conflicts_with = "remove")]
#[command(next_help_heading = "For the wrapper")]
#[serde(rename_all = "kebab-case")]
pub struct BothFlags {
    /// The STOPSIGNAL of the program's image, such as QUIT
    #[arg(long, value_name = "SIG", value_parser = stop_signal)]
    stop_signal: Option<String>,
    /// The time from the stop signal to SIGKILL [default: what fits the grace period]
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    pub drain_timeout: Option<String>,
    /// How long to try to release [default: what fits the grace period]
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    pub release_timeout: Option<String>,
    /// With --release-after: the program's holder identity, if it is not the host name, as in '$(POD_NAME)-*'
    #[arg(long, value_name = "PATTERN", conflicts_with = "run", value_parser = holder)]
    holder: Option<String>,
}

/// The flags that only `run` has. Each field that is set and not skipped becomes the flag of that name.
#[derive(clap::Args, Serialize)]
#[group(conflicts_with_all = ["release_after", "remove"])]
#[command(next_help_heading = "For `run`, whose help says more")]
#[serde(rename_all = "kebab-case")]
pub struct RunFlags {
    /// Share so many shards among the pods, with one copy of the program for each
    #[arg(long, value_name = "N", value_parser = crate::sharded::count())]
    shards: Option<u16>,
    /// How long standbys wait for a silent leader
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    lease_duration: Option<String>,
    /// How long the leader works on without the API server
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    renew_deadline: Option<String>,
    /// The time between renewals
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    retry_period: Option<String>,
    /// The version, for `status` and `wait --revision`
    #[arg(long, value_name = "R")]
    revision: Option<String>,
    /// Where the wrapper answers the kubelet's probes [default: :19180, or the next free port]
    #[arg(long, value_name = ":PORT")]
    #[serde(skip)]
    pub http: Option<String>,
    /// In place of the container's startupProbe, as JSON
    #[arg(long, value_name = "PROBE")]
    #[serde(skip)]
    pub startup_probe: Option<String>,
    /// In place of the container's livenessProbe, as JSON
    #[arg(long, value_name = "PROBE")]
    #[serde(skip)]
    pub liveness_probe: Option<String>,
    /// In place of the container's readinessProbe, as JSON
    #[arg(long, value_name = "PROBE")]
    #[serde(skip)]
    pub readiness_probe: Option<String>,
    /// Be neither ready nor a candidate until this probe passes, as JSON. Repeatable
    #[arg(long, value_name = "PROBE")]
    #[serde(skip)]
    pub standby_probe: Vec<String>,
    /// Be neither ready nor a candidate until this answers. Repeatable
    #[arg(long, value_name = "URL")]
    ready_url: Vec<String>,
    /// A term is starting until this answers, and stalled when it no longer does
    #[arg(long, value_name = "URL")]
    health_url: Option<String>,
    /// How long the program may take to start, from winning
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    start_timeout: Option<String>,
    /// How long --health-url may go without an answer
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    health_timeout: Option<String>,
    /// Start the program in every pod, passive, and do this on winning
    #[arg(long, value_name = "ACTION")]
    promote: Option<String>,
    /// Do this at the end of a term
    #[arg(long, value_name = "ACTION")]
    demote: Option<String>,
    /// Wrap a Job or a CronJob. It is implied where the workload is one
    #[arg(long)]
    #[serde(skip)]
    pub once: bool,
    /// Skip the job if another is still at work after this long
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    wait_timeout: Option<String>,
    /// The exit code of a skipped job. With 0 it counts as a success
    #[arg(long, value_name = "N")]
    skipped_exit_code: Option<u8>,
    /// Release at once when the container dies, by a witness in the pod. Only if all work dies with the container
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    crash_takeover: Option<bool>,
    /// Start the program once the policy of `fence` admits this pod's writes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fenced: Option<bool>,
}

/// A request to put the wrapper in.
pub struct InjectionPlan<'a> {
    pub mode: Mode,
    pub lease: &'a str,
    pub image: &'a str,
    /// The Lease's namespace.
    pub namespace: Option<&'a str>,
    pub args: &'a Args,
}

impl Args {
    /// `None` with `--remove`.
    pub fn plan<'a>(&'a self, namespace: Option<&'a str>) -> anyhow::Result<Option<InjectionPlan<'a>>> {
        let (Some(lease), Some(image)) = (&self.lease, &self.image) else { return Ok(None) };
        LeaseName::new(namespace.unwrap_or("default"), lease)?;
        let mode = if self.release_after { Mode::ReleaseAfter } else { Mode::Run };
        Ok(Some(InjectionPlan { mode, lease, image, namespace, args: self }))
    }
}

fn image(text: &str) -> anyhow::Result<String> {
    ensure!(!text.is_empty() && text.chars().all(|c| c.is_ascii_graphic()), "it is not an image's name");
    Ok(text.into())
}

fn duration(text: &str) -> Result<String, crate::duration::InvalidDuration> {
    crate::duration::parse(text).map(|_| text.into())
}

/// What the wrapper would refuse is better refused here than in a new pod.
fn holder(text: &str) -> anyhow::Result<String> {
    let is_separator = |c: char| c.is_ascii_punctuation() && c != '*';
    ensure!(
        text.strip_prefix("$(POD_NAME)")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(is_separator)),
        "it must begin with $(POD_NAME) and a separator, as '$(POD_NAME)-*' does; quote it for the shell"
    );
    Ok(text.into())
}

/// The signal's name, however it was written.
pub fn stop_signal(text: &str) -> anyhow::Result<String> {
    Ok(text.parse::<StopSignal>()?.to_string())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    #[test]
    fn it_takes_every_flag_of_the_wrappers_but_those_that_the_pod_supplies() {
        let root = crate::Cli::command();
        let flags = |name| -> BTreeSet<_> {
            root.find_subcommand(name).unwrap().get_arguments().filter_map(clap::Arg::get_long).collect()
        };
        for wrapper in ["run", "release-after"] {
            let missing = &flags(wrapper) - &flags("inject");
            assert!(missing.is_subset(&["identity", "template-hash"].into()), "{wrapper}: {missing:?}");
        }
    }
}
