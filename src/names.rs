//! The names of Leases and of candidates.

use std::{fmt, io, sync::Arc};

use crate::{
    api::pod,
    error::{ConfigError, Invalid},
    proto::{Identity, ShardIndex},
};

const LONGEST_NAME: usize = 253;
const LONGEST_NAMESPACE: usize = 63;

/// A valid namespace and Lease name. Both can go into a URL or a selector as they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseName {
    namespace: Arc<str>,
    name: Arc<str>,
}

impl LeaseName {
    /// Checks both against Kubernetes' rules.
    pub fn new(namespace: &str, name: &str) -> Result<Self, ConfigError> {
        if !is_domain(name) {
            return Err(ConfigError(Invalid::LeaseName(name.to_owned())));
        }
        if namespace.len() > LONGEST_NAMESPACE || !is_label(namespace) {
            return Err(ConfigError(Invalid::Namespace(namespace.to_owned())));
        }
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }

    /// The name may be too long for a Lease, which the API server then refuses.
    pub(crate) fn of_shard(&self, shard: ShardIndex) -> Self {
        Self { namespace: self.namespace.clone(), name: shard.lease(&self.name).into() }
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name within the namespace.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for LeaseName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

/// Refuses what the API server would, since a Lease that cannot be created leaves the candidates without a leader.
pub(crate) fn check_metadata(metadata: &kube::core::ObjectMeta) -> Result<(), ConfigError> {
    let mut labels = metadata.labels.iter().flatten();
    if let Some((key, value)) = labels.find(|(key, value)| !is_label_key(key) || !is_label_value(value)) {
        return Err(ConfigError(Invalid::Label(format!("{key}={value}"))));
    }
    let mut owners = metadata.owner_references.iter().flatten();
    match owners.find(|it| [&it.api_version, &it.kind, &it.name, &it.uid].iter().any(|text| text.is_empty()))
    {
        Some(owner) => Err(ConfigError(Invalid::Owner(owner.name.clone()))),
        None => Ok(()),
    }
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_domain) && !name.is_empty() && is_label_value(name)
}

fn is_label_value(text: &str) -> bool {
    let as_dns = text.to_ascii_lowercase().replace(['_', '.'], "-");
    text.is_empty() || (text.len() <= LONGEST_NAMESPACE && is_label(&as_dns))
}

/// Whether it is a DNS subdomain, as the names of most objects must be.
pub fn is_domain(text: &str) -> bool {
    text.len() <= LONGEST_NAME && text.split('.').all(is_label)
}

/// Whether a Service can have this name.
pub fn is_service_name(text: &str) -> bool {
    text.len() <= LONGEST_NAMESPACE && is_label(text)
}

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// The rule for an identity or a revision.
pub fn check_text(what: &'static str, text: &str) -> Result<(), ConfigError> {
    if text.is_empty() || text.len() > LONGEST_NAME || text.chars().any(char::is_control) {
        return Err(ConfigError(Invalid::Text(what, text.to_owned())));
    }
    Ok(())
}

/// What `POD_IP` lists. The downward API joins `status.podIPs` with commas.
pub fn pod_addresses() -> Result<Vec<std::net::IpAddr>, ConfigError> {
    let list = std::env::var_os("POD_IP").unwrap_or_default().to_string_lossy().into_owned();
    let addresses = list.split(',').filter(|_| !list.is_empty()).map(|address| address.trim().parse());
    addresses.collect::<Result<_, _>>().map_err(|_| ConfigError(Invalid::PodIp(list)))
}

pub(crate) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// `$POD_NAME`, else the pod that a token names, else the host name.
pub fn pod_name(config: Option<&kube::Config>) -> String {
    pod::own_name(config).filter(|pod| check_text("pod name", pod).is_ok()).unwrap_or_else(host_name)
}

/// `<name>_<random>`, so that two candidates of one name are still two.
pub(crate) fn unique_identity(name: Option<&str>, config: Option<&kube::Config>) -> io::Result<Identity> {
    let name = name.map_or_else(|| pod_name(config), str::to_owned);
    Ok(format!("{name}_{}", random_key()?).as_str().into())
}

pub(crate) fn random_key() -> io::Result<String> {
    let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{number:016x}"))
}
