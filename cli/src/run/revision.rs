//! Which revision a pod belongs to, for its trial.

use kube_handover::internals;

/// Kubernetes spells the decimal digits of a template's hash with these.
const HASH_DIGITS: &str = "456789bcdf";
/// The hash is a number of 32 bits. Fewer digits are rare, and could be anything.
const HASH_LENGTHS: std::ops::RangeInclusive<usize> = 6..=10;
/// Kubernetes ends the names that it generates with five of these.
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// Kubernetes cuts what comes before the suffix, to keep a generated name within this length.
const LONGEST_GENERATED_NAME: usize = 63;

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
        let from_name = || hash_in(&internals::pod_name(None)).map(str::to_owned);
        self.template_hash.clone().or_else(from_name).or_else(|| self.revision.clone())
    }
}

/// A Deployment's pod is called `NAME-HASH-SUFFIX`.
fn hash_in(pod: &str) -> Option<&str> {
    let (stem, suffix) = pod.split_at_checked(pod.len().checked_sub(SUFFIX_LENGTH)?)?;
    let stem = stem.strip_suffix('-').or((pod.len() == LONGEST_GENERATED_NAME).then_some(stem))?;
    let (_, hash) = stem.rsplit_once('-')?;
    let is_of = |letters: &str, text: &str| text.chars().all(|letter| letters.contains(letter));
    (HASH_LENGTHS.contains(&hash.len()) && is_of(HASH_DIGITS, hash) && is_of(SUFFIX_LETTERS, suffix))
        .then_some(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pod_of_a_deployment_has_a_hash_in_its_name() {
        assert_eq!(hash_in("cert-manager-5d4f8b7c9d-p7q2x"), Some("5d4f8b7c9d"));
        assert_eq!(hash_in(&format!("{}-5d4f8b7p7q2x", "a".repeat(50))), Some("5d4f8b7"));
        let cron_job = "report-29123456-p7q2x";
        for other in [
            "",
            "db-0",
            "agent-p7q2x",
            "job-45-p7q2x",
            cron_job,
            "a-5d4f8b7c9d-hello",
            "a-5d4f8b7p7q2x",
            "ééé",
        ] {
            assert_eq!(hash_in(other), None, "{other}");
        }
    }
}
