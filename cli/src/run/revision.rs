//! Which revision a pod belongs to, for its trial.

use kube_handover::internals;
use kube_handover_proto::template_hash;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The version that this candidate runs, for `status` and `wait --revision`. Without a template hash, it is what goes on trial
    #[arg(long, value_name = "R")]
    pub revision: Option<String>,
    /// The hash of the pod's template. A new one is ready only once it has led and been healthy [default: from a Deployment's pod name]
    #[arg(long, value_name = "HASH")]
    template_hash: Option<String>,
}

impl Flags {
    pub fn on_trial(&self) -> Option<String> {
        let from_name = || template_hash(&internals::pod_name(None)).map(str::to_owned);
        self.template_hash.clone().or_else(from_name).or_else(|| self.revision.clone())
    }
}
