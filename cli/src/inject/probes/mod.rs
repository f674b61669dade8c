//! Under `run` the kubelet probes the wrapper, which every standby passes, and the wrapper probes the program.

mod flag;
mod port;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tracing::warn;

use super::{
    args::RunFlags,
    json::{fields, is_blank, items},
    manifest::is_live,
    pod::PodTemplate,
    workload::Workload,
    wrapper::Wrapper,
};
use crate::sharded;

const STANDBY: &str = "standby-probe";
/// A manifest does not say what a probe tests, but these words in its path or command do.
const LEADER_WORDS: [&str; 6] =
    ["leader", "isleader", "is-leader", "is_leader", "leading", "operator-sdk-ready"];

struct ProbeKind {
    field: &'static str,
    flag: &'static str,
    /// The wrapper's path for this kind of probe. The kubelet asks it with the timings below.
    route: &'static str,
    period_seconds: u32,
    failure_threshold: u32,
}

const READINESS: ProbeKind = ProbeKind {
    field: "readinessProbe",
    flag: "readiness-probe",
    route: "/readyz",
    period_seconds: 2,
    failure_threshold: 3,
};
const STARTUP: ProbeKind = ProbeKind {
    field: "startupProbe",
    flag: "startup-probe",
    route: "/livez",
    period_seconds: 1,
    failure_threshold: 60,
};
const LIVENESS: ProbeKind = ProbeKind {
    field: "livenessProbe",
    flag: "liveness-probe",
    route: "/livez",
    period_seconds: 10,
    failure_threshold: 3,
};
const KINDS: [ProbeKind; 3] = [READINESS, STARTUP, LIVENESS];

pub fn carry_over(
    pod: &mut PodTemplate,
    wrapper: &mut Wrapper,
    workload: &Workload,
    flags: &RunFlags,
) -> anyhow::Result<()> {
    warn_if_lost(pod, wrapper);
    let earlier_port = port::served(wrapper);
    let port = port::choose(pod, wrapper, flags.http.as_deref())?;
    if !wrapper.is_warm() {
        ensure_no_neighbour_probes(pod, wrapper, port)?;
    }
    let (mut has_news, replacements) =
        (false, [&flags.readiness_probe, &flags.startup_probe, &flags.liveness_probe]);
    for (kind, replacement) in KINDS.iter().zip(replacements) {
        let (place, probe) = (kind.place(), pod.container()[kind.field].clone());
        let is_wrappers = earlier_port.is_some_and(|port| kind.asks(pod.container(), port));
        if let Some(text) = replacement {
            wrapper.set(
                kind.flag,
                &flag::from_text(text, pod.container()).with_context(|| format!("--{}", kind.flag))?,
            );
        } else if !is_wrappers && !is_blank(&probe) {
            let remedy =
                || format!("its {} cannot be carried over, so give another with --{}", kind.field, kind.flag);
            let carried = flag::from_probe(&probe, pod.container()).with_context(remedy)?;
            if wrapper.has_copies() {
                sharded::ensure_names_shard(kind.flag, &carried).with_context(remedy)?;
            }
            wrapper.set(kind.flag, &carried);
            has_news = true;
        }
        if is_wrappers && pod.was_wrapped {
            // A probe that asks the wrapper already keeps its timings.
            if !kind.asks(pod.container(), port) {
                *pod.entry(&format!("{place}/httpGet/port"))? = port.into();
            }
        } else if kind.field != STARTUP.field || !is_blank(&probe) {
            pod.replace(&place, kind.of_wrapper(port, &probe, is_live(&workload.object)))?;
        }
    }
    if !flags.standby_probe.is_empty() {
        let probes = flags.standby_probe.iter().map(|text| flag::from_text(text, pod.container()));
        let probes = probes.collect::<Result<Vec<_>, _>>().context("--standby-probe")?;
        wrapper.set_all(STANDBY, probes.iter().map(String::as_str));
    } else if wrapper.is_warm() && !wrapper.has("ready-url") && (has_news || !wrapper.has(STANDBY)) {
        choose_for_standby(wrapper)?;
    }
    if wrapper.is_warm() && wrapper.has(LIVENESS.flag) {
        warn!(
            reason = "standby_not_restarted",
            "the liveness probe now checks only the leader's program; a standby's that hangs is unready, and stays so"
        );
    }
    // A check that names the shard shows that this has been thought of.
    let has_checks = wrapper.has("health-url") || KINDS.iter().any(|kind| wrapper.has(kind.flag));
    if wrapper.has_copies()
        && !has_checks
        && port::declared(pod.container()).any(|own| ![Some(port), earlier_port].contains(&Some(own)))
    {
        warn!(
            reason = "port_of_copies",
            "the container has a port, and several copies of the program run in one pod; let each add \
             KUBE_HANDOVER_SHARD to the number"
        );
    }
    port::declare(pod, port)
}

/// A warm standby runs the program, and so has to show that it is up. Readiness may mean being the primary, and
/// then nobody would ever be promoted.
fn choose_for_standby(wrapper: &mut Wrapper) -> anyhow::Result<()> {
    let suits_a_standby =
        |probe: &&str| serde_json::from_str(probe).is_ok_and(|it| leader_word(&it).is_none());
    let probe = [STARTUP, LIVENESS]
        .iter()
        .filter_map(|kind| wrapper.flag(kind.flag))
        .find(suits_a_standby)
        .map(str::to_owned);
    if let Some(probe) = probe {
        wrapper.set(STANDBY, &probe);
    }
    ensure!(
        wrapper.has(STANDBY) || !wrapper.has(READINESS.flag),
        "its readinessProbe may pass only once the program is promoted; give one that a standby passes with \
         --standby-probe"
    );
    Ok(())
}

pub fn are_carried(wrapper: &Wrapper) -> bool {
    KINDS.iter().any(|kind| wrapper.has(kind.flag)) || wrapper.has(STANDBY)
}

pub fn restore(pod: &mut PodTemplate, wrapper: &Wrapper) {
    warn_if_lost(pod, wrapper);
    let Some(port) = port::served(wrapper) else { return };
    for kind in KINDS {
        if kind.asks(pod.container(), port) {
            pod.restore(&kind.place());
        }
    }
}

/// Release 0.1.0 discarded the probes that it replaced.
fn warn_if_lost(pod: &PodTemplate, wrapper: &Wrapper) {
    let asks_wrapper = |port| KINDS.iter().any(|kind| kind.asks(pod.container(), port));
    if pod.lacks_record && port::served(wrapper).is_some_and(asks_wrapper) {
        warn!(
            reason = "probes_lost",
            "an earlier release has replaced the program's probes, and kept no copy; start from the original manifest"
        );
    }
}

/// Under `release-after` the probes stay the kubelet's, and a rollout waits for a standby to pass them.
pub fn ensure_none_asks_for_a_leader(container: &Value) -> anyhow::Result<()> {
    for ProbeKind { field, .. } in KINDS {
        if let Some(word) = leader_word(&container[field]) {
            bail!(
                "its {field} asks for {word:?}, which only a leader passes, so no standby would be ready to take \
                 over; probe something that a standby passes too"
            );
        }
    }
    Ok(())
}

fn leader_word(probe: &Value) -> Option<&str> {
    let texts = items(&probe["exec"]["command"]).iter().chain([&probe["httpGet"]["path"]]);
    let mut words =
        texts.filter_map(Value::as_str).flat_map(|text| text.split(['/', '?', ' ', '\n', '"', '\'']));
    words.find(|word| LEADER_WORDS.contains(&word.to_lowercase().as_str()))
}

impl ProbeKind {
    fn place(&self) -> String {
        format!("/container/{}", self.field)
    }

    /// Whether the container's probe of this kind asks the wrapper on `port`.
    fn asks(&self, container: &Value, port: u16) -> bool {
        let request = &container[self.field]["httpGet"];
        port::number(&request["port"], container) == Some(port) && request["path"] == self.route
    }

    /// `kubectl apply` removes a field of the `old` probe that it did not set only if that is given as null.
    /// Only input from a cluster gets nulls, since a server-side apply would keep the field for one.
    fn of_wrapper(&self, port: u16, old: &Value, is_live: bool) -> Value {
        let nulls = |old: &Value| Value::from_iter(fields(old).map(|(field, _)| (field, Value::Null)));
        let live = if is_live { old } else { &Value::Null };
        let mut probe = nulls(live);
        probe["httpGet"] = nulls(&live["httpGet"]);
        probe["httpGet"]["path"] = self.route.into();
        probe["httpGet"]["port"] = port.into();
        if !old["httpGet"]["scheme"].is_null() {
            probe["httpGet"]["scheme"] = "HTTP".into();
        }
        probe["periodSeconds"] = self.period_seconds.into();
        probe["failureThreshold"] = self.failure_threshold.into();
        // The wrapper shares the container's CPU limit with the program.
        probe["timeoutSeconds"] = 5.into();
        probe
    }
}

/// A sidecar's probe can ask a port of the program's.
fn ensure_no_neighbour_probes(pod: &PodTemplate, wrapper: &Wrapper, served: u16) -> anyhow::Result<()> {
    let others = Vec::from_iter(pod.containers().filter(|it| it["name"] != pod.container()["name"]));
    let carried = Value::from_iter(KINDS.iter().filter_map(|kind| {
        Some((kind.field, serde_json::from_str::<Value>(wrapper.flag(kind.flag)?).ok()?))
    }));
    // The program's own probes show a port that it does not declare, unless they go through a proxy's.
    let probed = port::probed(pod.container()).chain(port::probed(&carried));
    let probed = probed.filter(|port| others.iter().all(|other| port::declared(other).all(|it| it != *port)));
    let ports = Vec::from_iter(port::declared(pod.container()).chain(probed).filter(|port| *port != served));
    for other in others {
        if let Some(port) = port::probed(other).find(|port| ports.contains(port)) {
            bail!(
                "only a leader passes the probe of {}, which asks the program's port {port}",
                other["name"]
            );
        }
    }
    Ok(())
}
