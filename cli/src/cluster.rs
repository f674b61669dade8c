//! kubectl's flags, and its rules for finding a cluster where kube's differ.

use std::{
    env,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use futures::FutureExt;
use kube::{
    Config,
    config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig},
};

use crate::kubeconfig::read;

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
}

impl Flags {
    /// The chosen cluster, with `-n` as its default namespace. Sends no request.
    pub fn config(&self) -> anyhow::Result<Config> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let kubeconfig = self.merged_kubeconfig()?;
        let mut config = if context.is_none() && kubeconfig.clusters.is_empty() {
            in_cluster()?
        } else {
            select(kubeconfig, context)?
        };
        if let Some(namespace) = self.namespace.as_ref().filter(|name| !name.is_empty()) {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    fn merged_kubeconfig(&self) -> anyhow::Result<Kubeconfig> {
        if let Some(path) = &self.kubeconfig {
            let kubeconfig = read(path)?;
            if kubeconfig.clusters.is_empty() {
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
        paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
            merged.merge(read(path)?).with_context(|| format!("cannot merge the kubeconfig {path:?}"))
        })
    }
}

fn in_cluster() -> anyhow::Result<Config> {
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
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

fn select(mut kubeconfig: Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let known = kubeconfig.contexts.iter().map(|named| named.name.clone()).collect::<Vec<_>>();
    let Some(name) = context.map(str::to_owned).or(kubeconfig.current_context.clone()) else {
        bail!("the kubeconfig has no current context; pass --context with one of {known:?}");
    };
    let context = kubeconfig.contexts.iter().find(|named| named.name == name);
    let Some(context) = context.and_then(|named| named.context.as_ref()) else {
        bail!("the context {name:?} is not in the kubeconfig, which has {known:?}");
    };
    let cluster = kubeconfig.clusters.iter_mut().find(|named| named.name == context.cluster);
    let Some(cluster) = cluster.and_then(|named| named.cluster.as_mut()) else {
        bail!("the cluster {:?} of the context {name:?} is not in the kubeconfig", context.cluster);
    };
    add_scheme(cluster);
    let names_proxy = cluster.proxy_url.is_some();

    let options = KubeConfigOptions { context: Some(name.clone()), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .now_or_never()
        .context("kube did not load the kubeconfig at once")?
        .with_context(|| format!("cannot use the context {name:?}"))?;

    prefer_token_file(&mut config.auth_info);
    let plain = config.cluster_url.scheme_str() == Some("http");
    if !names_proxy && (plain || is_loopback(&config.cluster_url)) {
        config.proxy_url = None; // HTTPS_PROXY is not meant for these.
    }
    if (plain || config.accept_invalid_certs) && config.proxy_url.is_none() {
        config.root_cert.get_or_insert_default(); // An empty image has no system roots to load.
    }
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

fn is_loopback(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
