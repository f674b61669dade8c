//! kubectl's flags, and its rules for finding a cluster where kube's differ.

use std::{
    env,
    net::Ipv6Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster},
};
use kube_handover::internals::Leases;

use crate::{duration, kubeconfig::Kubeconfig};

#[derive(Clone, clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The Lease's namespace [default: the context's, or the pod's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Act as this user, or as system:serviceaccount:NAMESPACE:ACCOUNT
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// Act as a member of this group too. Repeatable
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// Give up on a single request after this long; 0 means never [default: after 5s of silence]
    #[arg(long, global = true, value_name = "D", value_parser = duration::parse_or_seconds, allow_hyphen_values = true)]
    pub request_timeout: Option<Duration>,
}

impl Flags {
    /// The chosen cluster, with `-n` as its default namespace. Sends no request.
    pub fn config(&self) -> anyhow::Result<Config> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let kubeconfig = self.merged_kubeconfig()?;
        let mut config = if context.is_none() && !kubeconfig.has_cluster() {
            in_cluster()?
        } else {
            select(&kubeconfig, context)?
        };
        if let Some(namespace) = self.namespace.as_ref().filter(|name| !name.is_empty()) {
            config.default_namespace.clone_from(namespace);
        }
        self.impersonate(&mut config.auth_info)?;
        Ok(config)
    }

    /// The Leases of that namespace. `name` is the one that will be asked for, if any. Sends no request.
    pub fn leases(&self, name: Option<&str>) -> anyhow::Result<Leases> {
        Ok(Leases::new(self.config()?, name)?.with_request_timeout(self.request_timeout))
    }

    /// These flags without `--as` and `--as-group`.
    pub fn as_oneself(&self) -> Self {
        Self { as_user: None, as_group: Vec::new(), ..self.clone() }
    }

    /// Each flag replaces what the kubeconfig says.
    fn impersonate(&self, user: &mut AuthInfo) -> anyhow::Result<()> {
        user.impersonate = self.as_user.clone().filter(|name| !name.is_empty()).or(user.impersonate.take());
        if !self.as_group.is_empty() {
            if user.impersonate.is_none() {
                bail!("--as-group needs a user to act as; pass --as too");
            }
            user.impersonate_groups = Some(self.as_group.clone());
        }
        Ok(())
    }

    fn merged_kubeconfig(&self) -> anyhow::Result<Kubeconfig> {
        if let Some(path) = &self.kubeconfig {
            let kubeconfig = Kubeconfig::default().read(path)?;
            if !kubeconfig.has_cluster() {
                bail!("the kubeconfig {path:?} names no cluster");
            }
            return Ok(kubeconfig);
        }
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let mut paths: Vec<PathBuf> = match &listed {
            Some(list) => env::split_paths(list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        paths.retain(|path| path.exists());
        if let (Some(list), []) = (listed, paths.as_slice()) {
            bail!("no kubeconfig in KUBECONFIG={list:?} exists");
        }
        paths.iter().try_fold(Kubeconfig::default(), |merged, path| merged.read(path))
    }
}

fn in_cluster() -> anyhow::Result<Config> {
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none_or(|host| host.is_empty()) {
        bail!(
            "no cluster: this is not a pod, and no kubeconfig names one; pass --kubeconfig or set KUBECONFIG"
        );
    }
    let mut config = Config::incluster()
        .context("cannot use the pod's service account; is automountServiceAccountToken off?")?;
    let namespace = env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
    config.default_namespace = namespace.unwrap_or_else(|| config.default_namespace.trim().to_owned());
    Ok(config)
}

fn select(kubeconfig: &Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let known = kubeconfig.contexts.iter().map(|(name, _)| name).collect::<Vec<_>>();
    let Some(name) = context.or(kubeconfig.current_context.as_deref()) else {
        bail!("the kubeconfig has no current context; pass --context with one of {known:?}");
    };
    let Some((_, context)) = kubeconfig.contexts.iter().find(|(known, _)| known == name) else {
        bail!("the context {name:?} is not in the kubeconfig, which has {known:?}");
    };
    let Some(mut cluster) = kubeconfig.cluster(context) else {
        bail!("the cluster {:?} of the context {name:?} is not in the kubeconfig", context.cluster.as_str());
    };
    let config = kubeconfig.user(context).and_then(|user| configure(&mut cluster, user));
    let mut config = config.with_context(|| format!("cannot use the context {name:?}"))?;
    config.default_namespace = context.namespace.clone().given().unwrap_or(config.default_namespace);
    Ok(config)
}

/// kube's own loader forgets the authority's file, and fails on a `NO_PROXY` that kubectl takes.
fn configure(cluster: &mut Cluster, mut user: AuthInfo) -> anyhow::Result<Config> {
    add_scheme(cluster);
    let server = cluster.server.as_deref().context("its cluster has no server")?;
    let mut config = Config::new(server.parse().context("its server is not a URL")?);
    let plain = config.cluster_url.scheme_str() == Some("http");
    let loaded = ExecAuthCluster::try_from(&*cluster)?;
    if let Some(bundle) = &loaded.certificate_authority_data {
        let blocks = pem::parse_many(bundle).context("its certificate authority is not PEM")?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    if !plain && cluster.certificate_authority_data.is_none() {
        config.root_cert_file = cluster.certificate_authority.as_ref().map(PathBuf::from);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);

    let is_exempt = is_exempt(&config.cluster_url, &variable("NO_PROXY").unwrap_or_default());
    let proxy = cluster.proxy_url.clone().or(variable("HTTPS_PROXY").filter(|_| !plain && !is_exempt));
    let proxy = proxy.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    config.proxy_url =
        proxy.map(|url| url.parse()).transpose().context("proxy-url or HTTPS_PROXY is not a URL")?;
    if (plain || config.accept_invalid_certs) && config.proxy_url.is_none() {
        config.root_cert.get_or_insert_default(); // An empty image has no system roots to load.
    }

    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    prefer_token_file(&mut user);
    config.auth_info = user;
    Ok(config)
}

/// kubectl takes the file before an inline token, and kube the other way round.
fn prefer_token_file(user: &mut AuthInfo) {
    if user.token_file.as_ref().is_some_and(|file| Path::new(file).is_file()) {
        user.token = None;
    }
}

/// kubectl takes `host:port` as HTTPS if anything about TLS is set, and else as HTTP.
fn add_scheme(cluster: &mut Cluster) {
    let tls = cluster.certificate_authority.is_some()
        || cluster.certificate_authority_data.is_some()
        || cluster.insecure_skip_tls_verify == Some(true);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, if tls { "https://" } else { "http://" });
    }
}

/// The environment variable of this name in upper case, or else in lower case.
fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|value| !value.is_empty())
}

/// Whether kubectl would reach `server` without `HTTPS_PROXY`.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    // The matcher minds case, and takes an IPv6 address only in brackets.
    let entries = no_proxy.split(',').map(|entry| match entry.trim().parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]"),
        Err(_) => entry.to_lowercase(),
    });
    let no_proxy = entries.chain(["localhost".into()]).collect::<Vec<_>>().join(",");
    proxyvars::NoProxy::from(no_proxy).matches(&server.to_string().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, exempting, not_exempting) in [
            (
                "10.1.2.3:6443",
                "10.0.0.0/8 10.1.2.3 10.1.2.3:6443 * a,,10.1.2.3,",
                "10.2.0.0/16 10.1.2.3:443 , ::/0",
            ),
            (
                "api.Corp.test",
                "corp.test .corp.test *.CORP.test api.corp.test:443",
                "orp.test .api.corp.test corp.test:80",
            ),
            ("[fd00::1]:6443", "fd00::1 fd00::/8 [fd00::1]:6443", "fd00::2 [fd00::1]:443"),
            ("localhost:6443", ",", ""),
            ("[::1]", ",", ""),
        ] {
            let server = format!("https://{server}").parse().unwrap();
            for (lists, expected) in [(exempting, true), (not_exempting, false)] {
                for list in lists.split_whitespace() {
                    assert_eq!(is_exempt(&server, list), expected, "{server} with NO_PROXY={list}");
                }
            }
        }
    }
}
