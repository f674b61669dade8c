//! Asking the policy of `kube-handover fence` whether it admits our writes.

use http::{Method, Request, Response, StatusCode, header::WARNING};
use kube::client::Body;
use serde_json::json;

use super::{json_request, leases_path, response::ErrorAnswer};
use crate::{
    names::LeaseName,
    proto::{Failure, Identity, Verb},
};

/// Begins the policy's message, which goes on with `[NAMESPACE/POD]`, `the Lease NAMESPACE/NAME,` and `[HOLDER]`.
///
/// A policy stays installed while programs are upgraded, so none of these may change.
pub const FENCE_SAYS: &str = "kube-handover fence:";

/// What the policy has against a write.
#[derive(Debug)]
pub struct Objection {
    /// Whether it refuses the write, and does not only warn.
    pub enforced: bool,
    message: String,
}

/// Why the policy objects to the holder's own writes. It displays as the cause and its remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lockout {
    /// The token is not bound to a pod.
    #[error("the credentials name no pod: use the token that Kubernetes mounts into the pod")]
    NoPod,
    /// The holder is not named after the token's pod.
    #[error("the leader's identity is not its pod's name: set it to that, through POD_NAME or --identity")]
    OtherName,
    /// The policy sees another holder than the Lease has.
    #[error(
        "the API server's copy of the Lease is out of date: apply `kube-handover fence --anchor` and restart \
         the API servers, or delete the fence"
    )]
    StaleCopy,
}

impl Objection {
    fn find(text: &str, enforced: bool) -> Option<Self> {
        text.split_once(FENCE_SAYS).map(|(_, message)| Self { enforced, message: message.to_owned() })
    }

    /// The namespace of the account that it fences.
    #[cfg(feature = "unstable-internals")]
    pub fn namespace(&self) -> Option<&str> {
        Some(self.message.split_once('[')?.1.split_once('/')?.0)
    }

    /// Whether it comes from the fence of this Lease. An account that elects on several is fenced for one.
    pub fn is_about(&self, lease: &LeaseName) -> bool {
        self.message.contains(&format!(" the Lease {lease},"))
    }

    /// Whether it saw the Lease with this holder, or with none.
    pub fn saw(&self, holder: Option<&Identity>) -> bool {
        self.message.contains(&format!("[{}]", holder.map_or("", Identity::as_str)))
    }

    /// Whether the credentials were those of a pod.
    pub fn names_a_pod(&self) -> bool {
        !self.message.contains("/]")
    }
}

/// A create needs no `resourceVersion`, so it races with no renewal. Admission comes before the look for a
/// Lease of that name, so "already exists" means that it was admitted.
pub(super) fn dry_run(lease: &LeaseName) -> Result<Request<Body>, Failure> {
    let uri = format!("{}?dryRun=All", leases_path(lease.namespace()));
    json_request(Method::POST, uri, Some(&json!({ "metadata": { "name": lease.name() } })))
}

/// `None` if the [`dry_run`] was admitted without a word, as it also is where there is no policy.
pub(super) async fn objection(response: Response<Body>) -> Result<Option<Objection>, Failure> {
    let mut warnings = response.headers().get_all(WARNING).iter();
    let warning = warnings.find_map(|text| Objection::find(&String::from_utf8_lossy(text.as_bytes()), false));
    let answer = ErrorAnswer::read(response).await;
    if answer.code == StatusCode::CREATED || answer.status["reason"] == "AlreadyExists" {
        return Ok(warning);
    }
    let refusal = answer.status["message"].as_str().and_then(|message| Objection::find(message, true));
    refusal.map(Some).ok_or_else(|| answer.failure(Verb::Create))
}
