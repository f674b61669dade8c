//! Capabilities that a program which is not root has from its file.
//!
//! Where escalation is not allowed, the kernel grants them only if the process that starts the program has them.
//! The runtime has, and the wrapper has not.

use serde_json::{Value, json};
use tracing::warn;

use super::{json::items, pod::Pod};

const LOW_PORTS: &str = "NET_BIND_SERVICE";

pub fn keep(pod: &mut Pod) -> anyhow::Result<()> {
    let (own, shared) = (&pod.container()["securityContext"], &pod.spec()["securityContext"]);
    let user = own["runAsUser"].as_u64().or(shared["runAsUser"].as_u64());
    if own["allowPrivilegeEscalation"] != false || user == Some(0) {
        return Ok(());
    }
    let added = items(&own["capabilities"]["add"]).iter().filter_map(Value::as_str);
    let mut lost =
        Vec::from_iter(added.map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()));
    // The pod's own network can do without that one, and the restricted profile allows the setting.
    if lost.iter().any(|name| name == LOW_PORTS) && pod.spec()["hostNetwork"] != true {
        let setting = json!({ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" });
        pod.add("/spec/securityContext/sysctls", setting)?;
        lost.retain(|name| name != LOW_PORTS);
    }
    if !lost.is_empty() {
        warn!(
            reason = "capability_lost",
            "unless it runs as root, the program loses {lost:?} behind the wrapper; to keep that, set \
             allowPrivilegeEscalation to true, which lets the program's file grant it"
        );
    }
    Ok(())
}
