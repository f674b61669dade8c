//! The port on which the wrapper answers the kubelet.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::KINDS;
use crate::inject::{
    json::{items, named, whole},
    pod::PodTemplate,
    wrapper::Wrapper,
};

/// The default port. Few programs would pick it, and it is below the ports of outgoing connections.
const USUAL: u16 = 19180;
/// The port's name, as deploy/podmonitor.yaml has it.
const NAME: &str = "probes";
const PORTS: &str = "/container/ports";

pub fn served(wrapper: &Wrapper) -> Option<u16> {
    wrapper.setting("http")?.rsplit_once(':')?.1.parse().ok().filter(|port| *port != 0)
}

/// Has the wrapper listen at `address`, or where it did, or on a port that is free.
pub fn choose(pod: &PodTemplate, wrapper: &mut Wrapper, address: Option<&str>) -> anyhow::Result<u16> {
    // Many programs declare no port, and only their probes show one.
    let is_taken = |port| pod.containers().any(|it| declared(it).chain(probed(it)).any(|used| used == port));
    let earlier = served(wrapper);
    if let Some(address) = address {
        wrapper.set("http", address);
    } else if !wrapper.has("http") {
        ensure!(
            pod.spec()["hostNetwork"] != true,
            "with hostNetwork the wrapper's probes need a port that is free on the nodes; pass it as --http :PORT"
        );
        wrapper
            .set("http", &format!(":{}", (USUAL..u16::MAX).find(|port| !is_taken(*port)).unwrap_or(USUAL)));
    }
    let address = wrapper.setting("http").unwrap_or_default();
    let is_reachable = [":", "0.0.0.0:", "[::]:", "$(POD_IP):"].iter().any(|host| address.starts_with(host));
    let port = served(wrapper).filter(|_| is_reachable);
    let port = port.context("the kubelet has to reach the wrapper's probes; pass --http :PORT")?;
    ensure!(earlier == Some(port) || !is_taken(port), "the pod uses port {port}; pass a free one to --http");
    Ok(port)
}

/// Lists the port in the container: for a PodMonitor, and with `hostNetwork` for the scheduler.
pub fn declare(pod: &mut PodTemplate, port: u16) -> anyhow::Result<()> {
    pod.take_back(PORTS, |it| it["containerPort"] != port);
    let mut entry = json!({ "containerPort": port, "protocol": "TCP" });
    if pod.containers().all(|it| named(&it["ports"], NAME).is_none()) {
        entry["name"] = NAME.into();
    }
    pod.add(PORTS, entry)
}

/// The number of a port that is given as one, or by a name that the container declares.
pub fn number(port: &Value, container: &Value) -> Option<u16> {
    let declared = port.as_str().and_then(|name| named(&container["ports"], name));
    whole(declared.map_or(port, |it| &it["containerPort"]))?.try_into().ok().filter(|port| *port != 0)
}

pub fn declared(container: &Value) -> impl Iterator<Item = u16> {
    items(&container["ports"]).iter().filter_map(|port| number(&port["containerPort"], container))
}

pub fn probed(container: &Value) -> impl Iterator<Item = u16> {
    let ports =
        KINDS.map(|kind| ["httpGet", "tcpSocket", "grpc"].map(|it| &container[kind.field][it]["port"]));
    ports.into_iter().flatten().filter_map(|port| number(port, container))
}
