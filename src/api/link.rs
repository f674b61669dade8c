//! The way to one API server, which everything with the same configuration shares.

use std::sync::{Arc, LazyLock, Mutex};

use futures::{Stream, StreamExt, future, stream};
use http::{HeaderValue, Method, Request, Response, header::USER_AGENT};
use kube::{Config, client::Body};

use super::{
    InUse, find_or_make, json_request, leases_path,
    pool::{Build, Connector, Pool},
    queue::{RequestQueue, SLOTS, Slot},
    response,
    watchers::Watchers,
};
use crate::proto::{Connection, Failure, Verb, WatchEvent};

/// Events trickle out, so that those of many Leases do not crowd out the rest of a handover.
const SLOTS_FOR_EVENTS: usize = 1;
/// The server ends a watch after this many seconds, so that none lives on unnoticed.
const WATCH_SECONDS: u32 = 290;

pub(crate) struct Link {
    pub(super) requests: QueuedPool,
    /// A watch occupies its connection, and must not take the one that is kept warm for writes.
    watches: QueuedPool,
    /// Nor must an Event that hangs.
    pub(super) events: QueuedPool,
    by_namespace: InUse<Mutex<Watchers>>,
}

/// Connections, and the turns that requests take on them.
pub(super) struct QueuedPool {
    pub pool: Pool,
    pub queue: RequestQueue,
}

impl Link {
    /// The link for this configuration. Its clients run on the runtime that first uses it.
    ///
    /// Separate elections have no parent that could hand them one link, so the process keeps a table of them.
    pub fn shared(config: Config) -> Arc<Self> {
        static LINKS: LazyLock<InUse<Link>> = LazyLock::new(Mutex::default);
        find_or_make(&LINKS, fingerprint(&config), || {
            let mut own = config;
            own.read_timeout = None;
            if !own.headers.iter().any(|(name, _)| name == USER_AGENT) {
                let agent = HeaderValue::from_static(concat!("kube-handover/", env!("CARGO_PKG_VERSION")));
                own.headers.push((USER_AGENT, agent));
            }
            Self::with(&Connector::new(own))
        })
    }

    pub fn over(connector: &Connector) -> Arc<Self> {
        match connector.config() {
            Some(config) => Self::shared(config.clone()),
            None => Arc::new(Self::with(connector)),
        }
    }

    fn with(own: &Connector) -> Self {
        let [requests, watches, events] = [SLOTS, SLOTS, SLOTS_FOR_EVENTS].map(|slots| QueuedPool {
            pool: Pool::new(own.clone(), Build::OnBlockingThread),
            queue: RequestQueue::new(slots),
        });
        Self { requests, watches, events, by_namespace: Mutex::default() }
    }

    pub(super) fn watchers(&self, namespace: &str) -> Arc<Mutex<Watchers>> {
        find_or_make(&self.by_namespace, namespace.to_owned(), Mutex::default)
    }

    /// Watches one Lease, or without a `name` all of the namespace.
    pub(super) fn watch<F: Fn() + Send>(
        self: Arc<Self>,
        namespace: &str,
        name: Option<&str>,
        held_back: F,
    ) -> impl Stream<Item = WatchEvent> + Send + use<F> {
        // A Role that names the Lease allows a watch only with this selector.
        let selector = name.map(|name| format!("&fieldSelector=metadata.name%3D{name}")).unwrap_or_default();
        let uri = format!("{}?watch=true{selector}&timeoutSeconds={WATCH_SECONDS}", leases_path(namespace));
        let opening = async move {
            let slot = self.watches.queue.slot(held_back).await;
            self.watches.send(slot, json_request(Method::GET, uri, None)?, Connection::Warm).await
        };
        let failed = |failure| stream::once(future::ready(WatchEvent::Failed(failure))).right_stream();
        stream::once(opening)
            .then(move |opened| async move {
                match opened {
                    Ok(response) if response.status().is_success() => {
                        response::events(response).left_stream()
                    }
                    Ok(response) => failed(response::refusal(response, Verb::Watch).await),
                    Err(failure) => failed(failure),
                }
            })
            .flatten()
    }
}

impl QueuedPool {
    pub async fn send(
        &self,
        slot: Slot,
        request: Request<Body>,
        connection: Connection,
    ) -> Result<Response<Body>, Failure> {
        let client =
            self.pool.client(connection).await.map_err(|error| response::no_client(error.as_ref()))?;
        let sent = std::time::Instant::now();
        let response =
            slot.during(client.send(request)).await.map_err(|error| response::no_response(&error))?;
        // A proxy before a dead API server answers too, and a new connection may reach another.
        if !response.status().is_server_error() {
            self.pool.answered(sent);
        }
        if response.status().is_success() {
            self.queue.succeeded();
        }
        Ok(response)
    }
}

/// `Debug` covers every field but hides the secrets, so those are added.
fn fingerprint(config: &Config) -> String {
    let credentials = serde_json::to_string(&config.auth_info).unwrap_or_default();
    let headers: Vec<_> = config.headers.iter().map(|(_, value)| value.as_bytes()).collect();
    format!("{config:?}{credentials}{headers:?}")
}
