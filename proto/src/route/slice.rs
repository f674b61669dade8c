//! Our EndpointSlice, and the three writes that are made to it.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::objects::{Family, Location, Service, items};
use crate::{Identity, Instant, Version};

/// The value of the label `endpointslice.kubernetes.io/managed-by`.
pub const MANAGER: &str = "kube-handover";
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";
const HOLDER: &str = "kube-handover/holder";
const TOKEN: &str = "kube-handover/token";

/// One version of a slice.
#[derive(Clone, Debug)]
pub(super) struct Slice {
    json: Value,
    /// When this version was first seen.
    pub seen: Instant,
    /// The content whose write gave this version. Admission may have changed it, and would again.
    pub made_from: Option<Value>,
    /// Since when it has seemed to name a term that is over.
    pub abandoned_since: Option<Instant>,
    /// A later read of the Lease has shown that it does.
    pub condemned: bool,
}

impl Slice {
    pub fn new(json: Value, seen: Instant) -> Self {
        Self { json, seen, made_from: None, abandoned_since: None, condemned: false }
    }

    pub fn version(&self) -> &Value {
        &self.json["metadata"]["resourceVersion"]
    }

    pub fn is_empty(&self) -> bool {
        items(&self.json["endpoints"]).next().is_none()
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.json["endpoints"][0]["addresses"][0].as_str()?.parse().ok()
    }

    /// The controller that it belongs to, if that is not us.
    pub fn stranger(&self) -> Option<&str> {
        self.json["metadata"]["labels"][MANAGED_BY].as_str().filter(|manager| *manager != MANAGER)
    }

    pub fn holder(&self) -> Option<&str> {
        self.json["metadata"]["annotations"][HOLDER].as_str()
    }

    pub fn token(&self) -> Option<Version> {
        self.json["metadata"]["annotations"][TOKEN].as_str()?.parse().ok().map(Version)
    }

    pub fn shows(&self, content: &Value) -> bool {
        self.made_from.as_ref() == Some(content) || includes(&self.json, content)
    }

    /// A merge patch that applies to this version alone, and so cannot bring a deleted slice back either.
    pub fn patch(&self, mut content: Value) -> Value {
        content["metadata"]["resourceVersion"] = self.version().clone();
        content
    }
}

/// For an apply, which unlike a POST can be granted for one name.
///
/// It has no endpoints, since nothing stops a create that comes late. Its version is one that no slice has, so it
/// changes none that exists.
pub(super) fn blank(name: &str, service: &Service, family: Family) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": family.slice_of(name),
            "resourceVersion": "1",
            "labels": { SERVICE_NAME: name, MANAGED_BY: MANAGER },
            "ownerReferences": [service.as_owner()],
        },
        "addressType": family.to_string(),
    })
}

/// `None` if this candidate has no address in the family.
pub(super) fn routed(
    name: &str,
    service: &Service,
    place: &Location,
    family: Family,
    (holder, token): (&Identity, Version),
) -> Option<Value> {
    Some(json!({
        "metadata": {
            "labels": { SERVICE_NAME: name, MANAGED_BY: MANAGER },
            "annotations": { HOLDER: holder, TOKEN: token.0.to_string() },
            "ownerReferences": [place.as_owner().unwrap_or_else(|| service.as_owner())],
        },
        "endpoints": [place.endpoint(place.address(family)?)],
        "ports": service.ports(place).flatten().collect::<Vec<_>>(),
    }))
}

/// It passes to the Service, so that the next leader finds it there, and has only one write to make.
pub(super) fn emptied(service: Option<&Service>) -> Value {
    let owners = service.map(|service| json!({ "ownerReferences": [service.as_owner()] }));
    json!({ "metadata": owners.unwrap_or_else(|| json!({})), "endpoints": [] })
}

/// Whether a merge patch of `part` would change nothing.
fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, part)| includes(&whole[key], part)),
        Value::Array(list) => items(whole).eq(list),
        _ => whole == part,
    }
}
