//! Other EndpointSlices of the Service, which send its traffic past the leader.

use std::fmt;

use serde_json::Value;

use super::{Family, LEADER_ONLY, MANAGED_BY, MANAGER, objects::items, slice::SERVICE_NAME};

/// It displays as the trouble and its remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rivals {
    service: String,
    namespace: String,
    slices: Vec<String>,
}

impl Rivals {
    /// What lists all slices of a Service. Both names must be valid.
    pub fn path(namespace: &str, service: &str) -> String {
        format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={SERVICE_NAME}%3D{service}"
        )
    }

    /// Those of `list` that take traffic.
    pub fn among(service: &str, list: &Value) -> Option<Self> {
        let is_ours = |slice: &Value| {
            Family::BOTH.iter().any(|family| slice["metadata"]["name"] == family.slice_of(service))
                && slice["metadata"]["labels"][MANAGED_BY].as_str().is_none_or(|manager| manager == MANAGER)
        };
        // A condition that is left out holds. A terminating pod that serves gets traffic while no other is ready.
        let takes_traffic = |endpoint: &Value| {
            endpoint["conditions"]["ready"] != false || endpoint["conditions"]["serving"] == true
        };
        let rivals =
            items(&list["items"]).filter(|it| !is_ours(it) && items(&it["endpoints"]).any(takes_traffic));
        let rivals = Vec::from_iter(rivals.map(|slice| &slice["metadata"]));
        let word = |name: &Value| name.as_str().unwrap_or_default().escape_debug().to_string();
        Some(Self {
            service: service.to_owned(),
            namespace: word(&rivals.first()?["namespace"]),
            slices: rivals.iter().map(|metadata| word(&metadata["name"])).collect(),
        })
    }
}

impl fmt::Display for Rivals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, namespace, slices } = self;
        // The Endpoints go first, or Kubernetes would mirror them into new slices.
        write!(
            formatter,
            "other EndpointSlices send its traffic past the leader, as Kubernetes' own do once a selector is taken \
             off: run `kubectl delete -n {namespace} --ignore-not-found endpoints/{service} endpointslice/{}`, or \
             give it a selector with the label {LEADER_ONLY}",
            slices.join(" endpointslice/")
        )
    }
}
