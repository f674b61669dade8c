//! The way to the API server for the work's own requests. It shares no connection with the elector.

use kube::Client;

use super::pool::{Build, Connector, Pool};
use crate::{BoxError, proto::Connection};

pub(crate) struct Upstream {
    pub namespace: String,
    /// Whether the configuration asks for kube's retries. The client here makes none.
    pub retries: bool,
    /// Whether it reaches more than Leases.
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    pub has_objects: bool,
    /// It builds its client at the first request, on that request's runtime.
    pool: Option<Pool>,
    #[cfg_attr(not(feature = "controller"), allow(dead_code))]
    warming: tokio::sync::Mutex<()>,
}

impl Upstream {
    pub fn over(connector: &Connector) -> Self {
        connector.config().map_or_else(Self::none, |config| Self {
            namespace: config.default_namespace.clone(),
            retries: config.default_retry,
            has_objects: true,
            pool: Some(Pool::new(connector.clone(), Build::InPlace)),
            ..Self::none()
        })
    }

    #[cfg(feature = "testing")]
    pub fn through(client: Client) -> Self {
        let namespace = client.default_namespace().to_owned();
        Self {
            namespace,
            has_objects: true,
            pool: Some(Pool::new(Connector::Fixed(client), Build::InPlace)),
            ..Self::none()
        }
    }

    #[cfg(feature = "testing")]
    pub fn of_leases_only(client: Client) -> Self {
        Self { has_objects: false, ..Self::through(client) }
    }

    pub fn none() -> Self {
        Self {
            namespace: "default".into(),
            retries: false,
            has_objects: false,
            pool: None,
            warming: Default::default(),
        }
    }

    pub async fn client(&self) -> Result<Client, BoxError> {
        let pool = self.pool.as_ref().ok_or(
            "Election::without_cluster() has no cluster: use Election::new(config, lease).enabled(false) instead",
        )?;
        pool.client(Connection::Warm).await
    }

    /// Keeps a connection open, since a term's first write would take ten times as long without one.
    /// Of several callers one does it, and the next takes over when that is dropped.
    #[cfg(feature = "controller")]
    pub async fn keep_warm(self: std::sync::Arc<Self>) {
        /// Below the 90 s after which kube's pool drops an idle connection.
        const WARMING_PERIOD: std::time::Duration = std::time::Duration::from_secs(60);
        let _turn = self.warming.lock().await;
        while self.pool.is_some() {
            let next = tokio::time::sleep(WARMING_PERIOD);
            if let Ok(client) = self.client().await {
                let _ = tokio::time::timeout(WARMING_PERIOD, client.apiserver_version()).await;
            }
            next.await;
        }
    }
}
