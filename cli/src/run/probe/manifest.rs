//! A probe as a manifest has it, with Kubernetes' defaults and rules.

use std::{net::IpAddr, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, header::HOST};
use kube_handover::internals;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Handler, Probe, Tolerance};
use crate::{
    process::{self, CommandLine},
    secrets,
};

const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(2);
const BETWEEN_COMMANDS: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a probe")]
struct ProbeSpec {
    http_get: Option<HttpGet>,
    tcp_socket: Option<TcpSocket>,
    exec: Option<Exec>,
    grpc: Option<IgnoredAny>,
    initial_delay_seconds: Option<Value>,
    period_seconds: Option<Value>,
    timeout_seconds: Option<Value>,
    success_threshold: Option<Value>,
    failure_threshold: Option<Value>,
    termination_grace_period_seconds: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an httpGet with a port")]
struct HttpGet {
    host: Option<String>,
    port: Value,
    path: Option<String>,
    scheme: Option<String>,
    http_headers: Option<Vec<Header>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header with a name and a value")]
struct Header {
    name: String,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a tcpSocket with a port")]
struct TcpSocket {
    host: Option<String>,
    port: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an exec with a command")]
struct Exec {
    command: Vec<String>,
}

impl FromStr for Probe {
    type Err = anyhow::Error;

    fn from_str(json: &str) -> anyhow::Result<Self> {
        let probe: ProbeSpec = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| anyhow!("it is not a Kubernetes probe in JSON: {}", without_value(&error)))?;
        ensure!(probe.grpc.is_none(), "grpc is not supported: use exec with a gRPC client, or tcpSocket");
        ensure!(
            probe.termination_grace_period_seconds.is_none(),
            "terminationGracePeriodSeconds is not supported: a program that fails its probe is killed at once"
        );
        let (handler, target) = match (probe.http_get, probe.tcp_socket, probe.exec) {
            (Some(get), None, None) => get.handler()?,
            (None, Some(socket), None) => socket.handler()?,
            (None, None, Some(exec)) => exec.handler()?,
            _ => bail!("a probe has exactly one of httpGet, tcpSocket and exec"),
        };
        let seconds =
            |name, value, default| number(name, value, default).map(|it| Duration::from_secs(it.into()));
        let period = seconds("periodSeconds", probe.period_seconds, 10)?;
        Ok(Self {
            haste: (
                if let Handler::Exec(_) = handler { BETWEEN_COMMANDS } else { BETWEEN_CONNECTIONS },
                period,
            ),
            handler: Arc::new(handler),
            target,
            delay: seconds("initialDelaySeconds", probe.initial_delay_seconds, 0)?,
            period,
            timeout: seconds("timeoutSeconds", probe.timeout_seconds, 1)?,
            successes: number("successThreshold", probe.success_threshold, 1)?,
            tolerance: Tolerance::Failures(number("failureThreshold", probe.failure_threshold, 3)?),
        })
    }
}

impl Probe {
    /// Parses a startup or liveness probe.
    pub fn that_kills(json: &str) -> anyhow::Result<Self> {
        let probe: Self = json.parse()?;
        ensure!(probe.successes == 1, "successThreshold must be 1 in a startup or liveness probe");
        Ok(probe)
    }
}

impl HttpGet {
    fn handler(self) -> anyhow::Result<(Handler, String)> {
        let scheme = match self.scheme.as_deref().unwrap_or_default() {
            "" | "HTTP" => "http",
            "HTTPS" => "https",
            other => bail!("the scheme {other:?} is neither HTTP nor HTTPS"),
        };
        let mut headers = HeaderMap::new();
        for Header { name, value } in self.http_headers.into_iter().flatten() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
            let key = HeaderName::from_str(&name).ok().filter(|_| name.chars().all(is_plain));
            let key = key.with_context(|| {
                // The rest of the text may be the header's value, and so a secret.
                let start = name.split_inclusive(|c| !is_plain(c)).next().unwrap_or_default();
                format!("the header name that begins with {start:?} is not letters, digits and '-'")
            })?;
            let value = value.unwrap_or_default();
            // The kubelet sends other headers as UTF-8, and this one in Punycode.
            ensure!(
                key != HOST || value.is_ascii(),
                "the header {name} is not ASCII; give the host's name in Punycode, as in xn--bcher-kva.example"
            );
            let value = HeaderValue::from_bytes(value.trim_matches([' ', '\t']).as_bytes());
            headers.try_append(
                key,
                value.with_context(|| format!("the header {name} has a control character"))?,
            )?;
        }
        let origin = format!("{scheme}://{}", address(&host(self.host)?, port(&self.port)?));
        let path = self.path.unwrap_or_default();
        let get = internals::http_get(origin.clone(), headers)?.at(&path);
        let get = get.map_err(|error| anyhow!("the path is not valid: {error}"))?;
        let shown = internals::without_secrets(path.trim_start_matches('/'));
        Ok((Handler::Http(get), format!("{origin}/{}", shown.escape_debug())))
    }
}

impl TcpSocket {
    fn handler(self) -> anyhow::Result<(Handler, String)> {
        let (host, port) = (host(self.host)?, port(&self.port)?);
        let target = address(&host, port);
        Ok((Handler::Tcp(host, port), target))
    }
}

impl Exec {
    fn handler(self) -> anyhow::Result<(Handler, String)> {
        ensure!(!self.command.iter().any(|word| word.contains('\0')), "exec's command has a NUL character");
        // Its arguments may hold a password.
        let target =
            format!("the command {:?}", secrets::program(self.command.first().map_or("", String::as_str)));
        let command = CommandLine::new(self.command).context("exec's command is empty")?;
        process::check_keeper("an exec probe")?;
        Ok((Handler::Exec(command), target))
    }
}

/// serde quotes a value of the wrong type, such as a header or a command line that is written as one string.
fn without_value(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
        Some((_, expected)) => format!("expected {expected}"),
        None => message,
    }
}

/// As in Kubernetes, 0 stands for the default.
fn number(name: &str, value: Option<Value>, default: u32) -> anyhow::Result<u32> {
    match value.map_or(Some(0), |value| i32::try_from(value.as_u64()?).ok()) {
        Some(0) => Ok(default),
        Some(number) => Ok(number.cast_unsigned()),
        None => bail!("{name} must be a whole number from 0 to {}", i32::MAX),
    }
}

fn port(port: &Value) -> anyhow::Result<u16> {
    // One that names the shard is a string.
    let number = port.as_u64().or_else(|| port.as_str()?.parse().ok());
    ensure!(
        number.is_some() || !port.is_string(),
        "the port {port} is a name, which only the pod's manifest knows: give its number"
    );
    let number = number.and_then(|number| number.try_into().ok()).filter(|number| *number > 0);
    number.with_context(|| format!("the port {port} is not a number from 1 to 65535"))
}

/// The host to dial. By default it is the pod's first address, where the kubelet would dial.
fn host(given: Option<String>) -> anyhow::Result<String> {
    if let Some(host) = given.filter(|host| !host.is_empty()) {
        let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        ensure!(
            is_name || host.parse::<IpAddr>().is_ok(),
            "the host {:?} is neither a name nor an IP address",
            internals::without_secrets(&host)
        );
        return Ok(host);
    }
    let pod = internals::pod_addresses()?.first().copied();
    Ok(pod.unwrap_or([127, 0, 0, 1].into()).to_string())
}

fn address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
