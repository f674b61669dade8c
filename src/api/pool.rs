//! The connections to one API server, which all elections with the same configuration share.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, LazyLock, Mutex, Weak},
    time::{Duration, Instant},
};

use http::{HeaderValue, header::USER_AGENT};
use kube::{Client, Config};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::build_client;
use crate::{BoxError, machine::Connection, sync::lock};

/// So many prompt requests run at once. It bounds the connections of a process with many Leases.
const SLOTS: usize = 32;
/// A request that takes longer gives up its slot, so that hung requests cannot hold up the rest.
const SLOT_TIME: Duration = Duration::from_millis(500);
/// A client this young has only connections that are as good as new.
const YOUNG: Duration = Duration::from_millis(200);

pub(crate) struct Link {
    pub requests: Pool,
    /// A watch occupies its connection, and must not take the one that is kept warm for writes.
    pub watches: Pool,
    /// Nor must an Event that hangs.
    pub events: Pool,
}

impl Link {
    pub fn new(mut config: Config) -> Self {
        // kube's own retry would send a write again long after the machine has moved on.
        config.default_retry = false;
        config.read_timeout = None;
        if !config.headers.iter().any(|(name, _)| name == USER_AGENT) {
            let agent = HeaderValue::from_static(concat!("kube-handover/", env!("CARGO_PKG_VERSION")));
            config.headers.push((USER_AGENT, agent));
        }
        Self::with(Arc::new(move || build_client(config.clone())))
    }

    fn with(connect: Connect) -> Self {
        let pool = || Pool::new(connect.clone());
        Self { requests: pool(), watches: pool(), events: pool() }
    }

    /// Sends everything through a client that exists already.
    #[cfg(feature = "testing")]
    pub fn through(client: Client) -> Self {
        Self::with(Arc::new(move || Ok(client.clone())))
    }

    /// The link for this configuration. Its clients run on the runtime that first uses it.
    pub fn shared(config: Config) -> Arc<Self> {
        static LINKS: LazyLock<Mutex<HashMap<String, Weak<Link>>>> = LazyLock::new(Mutex::default);
        let mut links = lock(&LINKS);
        links.retain(|_, link| link.strong_count() > 0);
        let entry = links.entry(fingerprint(&config)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let link = Arc::new(Self::new(config));
            *entry = Arc::downgrade(&link);
            link
        })
    }

    /// A client reads its token file again only once a minute, whatever the server says. A new client reads it now.
    pub fn reload_credentials(&self) {
        for pool in [&self.requests, &self.watches, &self.events] {
            if let Some(built) = &mut *lock(&pool.current) {
                built.refused = true;
            }
        }
    }
}

/// `Debug` covers every field but hides the secrets, so those are added.
fn fingerprint(config: &Config) -> String {
    let credentials = serde_json::to_string(&config.auth_info).unwrap_or_default();
    let headers: Vec<_> = config.headers.iter().map(|(_, value)| value.as_bytes()).collect();
    format!("{config:?}{credentials}{headers:?}")
}

type Connect = Arc<dyn Fn() -> Result<Client, BoxError> + Send + Sync>;

/// A kube client, which is replaced when its connections or credentials are suspect.
pub(crate) struct Pool {
    connect: Connect,
    current: Mutex<Option<Built>>,
    building: tokio::sync::Mutex<()>,
    slots: Semaphore,
}

struct Built {
    client: Client,
    at: Instant,
    refused: bool,
}

impl Pool {
    pub(super) fn new(connect: Connect) -> Self {
        Self {
            connect,
            current: Mutex::default(),
            building: Default::default(),
            slots: Semaphore::new(SLOTS),
        }
    }

    pub async fn slot(&self) -> Slot<'_> {
        Slot { _permit: self.slots.acquire().await.ok() }
    }

    pub async fn client(&self, connection: Connection) -> Result<Client, BoxError> {
        if let Some(client) = self.usable(connection) {
            return Ok(client);
        }
        let _building = self.building.lock().await;
        if let Some(client) = self.usable(connection) {
            return Ok(client);
        }
        // Building reads files, and may run a credential plugin.
        let connect = self.connect.clone();
        let built = tokio::task::spawn_blocking(move || connect()).await?;
        let mut current = lock(&self.current);
        match built {
            Ok(client) => {
                Ok(current.insert(Built { client, at: Instant::now(), refused: false }).client.clone())
            }
            Err(error) => current.as_ref().map(|old| old.client.clone()).ok_or(error),
        }
    }

    fn usable(&self, connection: Connection) -> Option<Client> {
        let current = lock(&self.current);
        let built = current.as_ref().filter(|built| !built.refused)?;
        let expired = built.client.valid_until().is_some_and(|until| until <= jiff::Timestamp::now());
        (!expired && (connection == Connection::Warm || built.at.elapsed() < YOUNG))
            .then(|| built.client.clone())
    }
}

pub(crate) struct Slot<'a> {
    _permit: Option<SemaphorePermit<'a>>,
}

impl Slot<'_> {
    pub async fn during<T>(self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        if let Ok(output) = tokio::time::timeout(SLOT_TIME, &mut request).await {
            return output;
        }
        drop(self);
        request.await
    }
}
