//! Probes that a standby passes. A rollout waits for the new pod to be ready before it stops the leader.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::{Args, items, named, wrapper::Wrapper};

/// With the route of `run` that answers each.
const PROBES: [(&str, &str); 3] =
    [("readinessProbe", "/readyz"), ("livenessProbe", "/livez"), ("startupProbe", "/livez")];
/// A manifest does not say what a probe tests, but these words in its path or command do.
const LEADER_WORDS: [&str; 6] =
    ["leader", "isleader", "is-leader", "is_leader", "leading", "operator-sdk-ready"];

pub fn fit(pod: &Value, container: &mut Value, wrapper: &mut Wrapper, args: &Args) -> anyhow::Result<()> {
    // In these the program runs on a standby too.
    if args.release_after || (wrapper.is_warm(container) && args.replace_probes.is_none()) {
        return ensure_none_asks_for_a_leader(container);
    }
    if let Some(port) = args.replace_probes.map(u16::from).filter(|port| served_port(wrapper) != Some(*port))
    {
        ensure!(!is_taken(pod, port), "the pod uses port {port}; pass a free one to --replace-probes");
        wrapper.set("http", &format!(":{port}"));
    }
    let served = served_port(wrapper);
    if !wrapper.is_warm(container) {
        ensure_no_neighbour_probes(pod, container, served)?;
    }
    for (kind, route) in PROBES {
        if container[kind].is_null() || served.is_some_and(|port| asks(container, kind, port, route)) {
            continue;
        }
        let Some(port) = args.replace_probes else {
            bail!(
                "only a leader passes its {kind}, since `run` starts the program only on winning; pass \
                 --replace-probes with a free port to probe the wrapper instead, or --release-after if the \
                 program elects by itself"
            )
        };
        ensure!(container[kind].is_object(), "its {kind} is not a probe");
        redirect(&mut container[kind], port.get(), route);
    }
    Ok(())
}

/// A sidecar's probe can ask a port of the program's.
fn ensure_no_neighbour_probes(pod: &Value, container: &Value, served: Option<u16>) -> anyhow::Result<()> {
    let declared = items(&container["ports"]).iter().filter_map(|it| it["containerPort"].as_u64());
    let ports = Vec::from_iter(declared.filter(|port| Some(*port) != served.map(u64::from)));
    for other in containers(pod).filter(|it| it["name"] != container["name"]) {
        if let Some(port) = probed_ports(other).filter_map(Value::as_u64).find(|port| ports.contains(port)) {
            bail!(
                "only a leader passes the probe of {}, which asks the program's port {port}",
                other["name"]
            );
        }
    }
    Ok(())
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["containers"]).iter().chain(items(&pod["initContainers"]))
}

fn probed_ports(container: &Value) -> impl Iterator<Item = &Value> {
    PROBES
        .iter()
        .flat_map(|(kind, _)| ["httpGet", "tcpSocket", "grpc"].map(|it| &container[*kind][it]["port"]))
}

fn ensure_none_asks_for_a_leader(container: &Value) -> anyhow::Result<()> {
    for (kind, _) in PROBES {
        let probe = &container[kind];
        let texts = items(&probe["exec"]["command"]).iter().chain([&probe["httpGet"]["path"]]);
        let mut words =
            texts.filter_map(Value::as_str).flat_map(|text| text.split(['/', '?', ' ', '\n', '"', '\'']));
        if let Some(word) = words.find(|word| LEADER_WORDS.contains(&word.to_lowercase().as_str())) {
            bail!(
                "its {kind} asks for {word:?}, which only a leader passes, so no standby would be ready to take \
                 over; probe something that a standby passes too"
            );
        }
    }
    Ok(())
}

fn served_port(wrapper: &Wrapper) -> Option<u16> {
    wrapper.flag("http")?.rsplit(':').next()?.parse().ok()
}

fn asks(container: &Value, kind: &str, port: u16, route: &str) -> bool {
    let request = &container[kind]["httpGet"];
    let declared = request["port"].as_str().and_then(|name| named(&container["ports"], name));
    *declared.map_or(&request["port"], |it| &it["containerPort"]) == port && request["path"] == route
}

/// Many programs declare no port, and only their probes show one.
fn is_taken(pod: &Value, port: u16) -> bool {
    containers(pod).any(|container| {
        let declared = items(&container["ports"]).iter().map(|it| &it["containerPort"]);
        declared.chain(probed_ports(container)).any(|it| *it == port)
    })
}

/// Keeps the timings. `kubectl apply` removes a field that it did not set only if it is given as null.
fn redirect(probe: &mut Value, port: u16, route: &str) {
    for handler in ["exec", "tcpSocket", "grpc"] {
        probe.get_mut(handler).map(Value::take);
    }
    let mut request = json!({ "path": route, "port": port });
    for (field, reset) in [("scheme", json!("HTTP")), ("host", Value::Null), ("httpHeaders", Value::Null)] {
        if probe["httpGet"].get(field).is_some() {
            request[field] = reset;
        }
    }
    probe["httpGet"] = request;
}
