//! What a Service and a pod say about where the leader's traffic has to go.

use std::{fmt, net::IpAddr};

use serde_json::{Value, json};

use super::Serviceability;

/// A label that no pod has. In a selector it makes Kubernetes empty its own slices, which it leaves as they are if
/// the selector is taken off.
pub const LEADER_ONLY: &str = "kube-handover/leader-only";

/// An EndpointSlice holds the addresses of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    /// It is fixed, so that a Role can name it.
    pub fn slice_of(self, service: &str) -> String {
        format!("{service}-{}", self.to_string().to_lowercase())
    }

    fn has(self, address: &IpAddr) -> bool {
        address.is_ipv4() == (self == Self::V4)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// Why a Service does not reach the leader, or not on every port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it does not exist")]
    Missing,
    #[error(
        "it has a selector, and so reaches every pod that is ready: add the label {LEADER_ONLY} to the selector"
    )]
    Selector,
    #[error("it is of the type ExternalName, which has no endpoints")]
    ExternalName,
    #[error(
        "no address of this pod in the Service's IP families is known: set POD_IP, or POD_NAME for a pod in the Lease's namespace"
    )]
    NoAddress,
    #[error("its target port {0:?} is left out, since no container port of that name is known in this pod")]
    UnknownPort(String),
}

#[derive(Clone, Debug)]
pub struct Service(pub Value);

impl Service {
    /// What keeps any slice of ours from steering it.
    pub fn flaw(&self) -> Option<Flaw> {
        if self.0["spec"]["type"] == "ExternalName" {
            return Some(Flaw::ExternalName);
        }
        let selector = self.0["spec"]["selector"].as_object();
        selector
            .filter(|labels| !labels.is_empty() && !labels.contains_key(LEADER_ONLY))
            .map(|_| Flaw::Selector)
    }

    pub fn families(&self) -> Vec<Family> {
        let named =
            |family: &Family| items(&self.0["spec"]["ipFamilies"]).any(|it| *it == family.to_string());
        Family::BOTH.into_iter().filter(named).collect()
    }

    /// Whether a leader at that stage should be its endpoint.
    pub(super) fn takes(&self, stage: Serviceability) -> bool {
        stage == Serviceability::Serving
            || (stage == Serviceability::Unready && self.0["spec"]["publishNotReadyAddresses"] == true)
    }

    pub(super) fn as_owner(&self) -> Value {
        owner("Service", &self.0)
    }

    /// Each as a port of a slice.
    pub(super) fn ports<'a>(&'a self, place: &'a Location) -> impl Iterator<Item = Result<Value, Flaw>> + 'a {
        items(&self.0["spec"]["ports"]).map(|port| {
            let number = match &port["targetPort"] {
                Value::String(name) => {
                    place.port(name, &port["protocol"]).ok_or_else(|| Flaw::UnknownPort(name.clone()))?
                }
                number => number,
            };
            let name = port["name"].as_str().unwrap_or_default();
            let mut entry = json!({ "name": name, "protocol": port["protocol"], "port": number });
            if let Some(protocol) = port.get("appProtocol") {
                entry["appProtocol"] = protocol.clone();
            }
            Ok(entry)
        })
    }
}

/// Where this candidate can be reached.
#[derive(Clone, Debug)]
pub(super) struct Location {
    /// They come before the pod's own.
    pub given: Vec<IpAddr>,
    pub pod: Option<Value>,
}

impl Location {
    /// A pod gets its addresses a moment after its containers start.
    pub fn is_complete(&self) -> bool {
        self.pod_addresses().next().is_some()
    }

    pub fn address(&self, family: Family) -> Option<IpAddr> {
        self.given.iter().copied().chain(self.pod_addresses()).find(|address| family.has(address))
    }

    pub fn as_owner(&self) -> Option<Value> {
        self.pod.as_ref().map(|pod| owner("Pod", pod))
    }

    pub fn endpoint(&self, address: IpAddr) -> Value {
        let conditions = json!({ "ready": true, "serving": true, "terminating": false });
        let mut endpoint = json!({ "addresses": [address], "conditions": conditions });
        if let Some(pod) = &self.pod {
            let own = &pod["metadata"];
            endpoint["targetRef"] = json!({ "kind": "Pod", "namespace": own["namespace"], "name": own["name"], "uid": own["uid"] });
            // A traffic policy of `Local` needs it.
            if let Some(node) = pod["spec"].get("nodeName") {
                endpoint["nodeName"] = node.clone();
            }
        }
        endpoint
    }

    fn pod_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let entries = self.pod.iter().flat_map(|pod| items(&pod["status"]["podIPs"]));
        entries.filter_map(|entry| entry["ip"].as_str()?.parse().ok())
    }

    fn port(&self, name: &str, protocol: &Value) -> Option<&Value> {
        let spec = &self.pod.as_ref()?["spec"];
        let sidecars = items(&spec["initContainers"]).filter(|it| it["restartPolicy"] == "Always");
        let mut ports = items(&spec["containers"]).chain(sidecars).flat_map(|it| items(&it["ports"]));
        Some(&ports.find(|port| port["name"] == name && port["protocol"] == *protocol)?["containerPort"])
    }
}

fn owner(kind: &str, object: &Value) -> Value {
    let own = &object["metadata"];
    json!({ "apiVersion": "v1", "kind": kind, "name": own["name"], "uid": own["uid"] })
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
