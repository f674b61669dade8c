//! Capabilities that a program which is not root has from its file.
//!
//! Where escalation is not allowed, the kernel grants them only if the process that starts the program has them.
//! The container runtime has them, and the wrapper does not.

use serde_json::{Value, json};
use tracing::warn;

use super::{
    json::{items, named},
    pod::PodTemplate,
};

const LOW_PORTS: &str = "NET_BIND_SERVICE";
const FIRST_FREE_PORT: &str = "net.ipv4.ip_unprivileged_port_start";

pub fn keep(pod: &mut PodTemplate) -> anyhow::Result<()> {
    let (own, shared) = (&pod.container()["securityContext"], &pod.spec()["securityContext"]);
    let user = own["runAsUser"].as_u64().or(shared["runAsUser"].as_u64());
    if own["allowPrivilegeEscalation"] != false || user == Some(0) {
        return Ok(());
    }
    let added = items(&own["capabilities"]["add"]).iter().filter_map(Value::as_str);
    let mut lost =
        Vec::from_iter(added.map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()));
    let is_set_higher = named(&shared["sysctls"], FIRST_FREE_PORT).is_some_and(|it| it["value"] != "0");
    // In the pod's own network a sysctl can stand in for NET_BIND_SERVICE, and the restricted profile allows that sysctl.
    if lost.iter().any(|name| name == LOW_PORTS) && pod.spec()["hostNetwork"] != true && !is_set_higher {
        let setting = json!({ "name": FIRST_FREE_PORT, "value": "0" });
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
