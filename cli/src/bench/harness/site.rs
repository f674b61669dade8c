//! The cluster under measurement, and what one run leaves there and on disk.

use std::{cell::RefCell, path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, Config};
use kube_handover::internals::Leases;
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::bench::candidate::lease_for_slot;

const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const DELETES_AT_ONCE: usize = 16;

pub struct Site {
    pub config: Config,
    /// The `kube-handover` that the built-in candidates run as.
    pub binary: PathBuf,
    client: Client,
    /// It holds copies of the user's credentials.
    folder: tempfile::TempDir,
    prefix: String,
    leases: RefCell<Vec<String>>,
}

impl Site {
    /// Checks that the cluster answers, and lets us read Leases.
    pub async fn open(mut config: Config, binary: PathBuf) -> anyhow::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        config.default_retry = false;
        let private = std::fs::Permissions::from_mode(0o700);
        let site = Self {
            client: Leases::new(config.clone(), None)?.client().await?,
            config,
            binary,
            folder: tempfile::Builder::new().prefix("kube-handover-").permissions(private).tempdir()?,
            prefix: format!("handover-bench-{:08x}", fastrand::u32(..)),
            leases: RefCell::default(),
        };
        in_time(site.api().get_opt(&site.prefix)).await.with_context(|| {
            format!(
                "cannot read Leases in the namespace {:?} at {}",
                site.namespace(),
                site.config.cluster_url
            )
        })?;
        Ok(site)
    }

    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub fn api(&self) -> Api<Lease> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn version(&self) -> Option<String> {
        in_time(self.client.apiserver_version()).await.ok().map(|version| version.git_version)
    }

    /// The name for a new Lease, or for the first of `slots` of them. All are removed at the end.
    pub fn reserve(&self, slots: usize) -> String {
        let mut leases = self.leases.borrow_mut();
        let name = format!("{}-{}", self.prefix, leases.len());
        leases.extend((0..slots).map(|slot| lease_for_slot(&name, slot)));
        name
    }

    pub fn write(&self, name: &str, content: &Value) -> anyhow::Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content.to_string()).with_context(|| format!("cannot write {path:?}"))?;
        Ok(path)
    }

    /// A kubeconfig with nothing but `config` in it, so that no candidate can pick another context.
    pub fn write_kubeconfig(&self, name: &str, config: &Config) -> anyhow::Result<PathBuf> {
        let blocks = config.root_cert.iter().flatten().map(|der| pem::Pem::new("CERTIFICATE", &**der));
        let roots = pem::encode_many(&Vec::from_iter(blocks));
        let mut cluster = json!({
            "server": config.cluster_url.to_string().trim_end_matches('/'),
            "certificate-authority-data": (!roots.is_empty()).then(|| BASE64_STANDARD.encode(roots)),
            "insecure-skip-tls-verify": config.accept_invalid_certs,
            "tls-server-name": config.tls_server_name,
            "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
        });
        if let Some(fields) = cluster.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let context = json!({"cluster": "bench", "user": "bench", "namespace": self.namespace()});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": config.auth_info}],
            "contexts": [{"name": "bench", "context": context}],
        });
        self.write(&format!("{name}.kubeconfig"), &kubeconfig)
    }

    /// Runs `work` until it ends or a signal comes, and removes the Leases either way.
    pub async fn use_for<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut interrupted = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} };
        // Dropping the work kills its candidates. That has to come first: a leader writes a deleted Lease back.
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = interrupted() => Err(anyhow::anyhow!("interrupted")),
        };
        let removed = tokio::select! {
            removed = self.remove_leases() => removed,
            () = interrupted() => Err(anyhow::anyhow!("interrupted again")),
        };
        if let Err(error) = removed {
            let (namespace, prefix) = (self.namespace(), &self.prefix);
            tracing::warn!(reason = "leases_left", "{prefix}-* may be left in {namespace:?}: {error:#}");
        }
        outcome
    }

    async fn remove_leases(&self) -> anyhow::Result<()> {
        sleep(Duration::from_millis(500)).await; // for a killed candidate's create that is still on its way
        let (api, names) = (self.api(), self.leases.take());
        let options = Default::default();
        let deletes = names.iter().map(|name| timeout(REQUEST_LIMIT, api.delete(name, &options)));
        let mut replies = stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE);
        let mut outcome = Ok(());
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(Err(kube::Error::Api(status))) if status.code == 404 => {}
                Ok(Err(error)) => outcome = Err(error.into()),
                Ok(Ok(_)) => {}
                Err(_) => bail!("the API server does not answer"),
            }
        }
        outcome
    }
}

/// kube waits for an answer without a limit.
pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(REQUEST_LIMIT, request).await.context("the API server does not answer")??)
}
