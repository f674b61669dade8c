//! What a pod's name says about its revision.

/// Kubernetes spells the decimal digits of a template's hash with these.
const HASH_DIGITS: &str = "456789bcdf";
/// The hash is a number of 32 bits. Fewer digits are rare, and could be anything.
const HASH_LENGTHS: std::ops::RangeInclusive<usize> = 6..=10;
/// Kubernetes ends the names that it generates with five of these.
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// Kubernetes cuts what comes before the suffix, to keep a generated name within this length.
const LONGEST_GENERATED_NAME: usize = 63;

/// A Deployment's pod is called `NAME-HASH-SUFFIX`.
pub fn template_hash(pod: &str) -> Option<&str> {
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
    fn only_the_pod_of_a_deployment_has_a_template_hash_its_name() {
        assert_eq!(template_hash("cert-manager-5d4f8b7c9d-p7q2x"), Some("5d4f8b7c9d"));
        assert_eq!(template_hash(&format!("{}-5d4f8b7p7q2x", "a".repeat(50))), Some("5d4f8b7"));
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
            assert_eq!(template_hash(other), None, "{other}");
        }
    }
}
