//! The one client of the API server, for the library and the binary.
//!
//! A candidate's requests are never retried or timed out here: those are the machine's decisions.

pub mod admission;
mod credentials;
pub mod event;
mod impersonation;
#[cfg(feature = "unstable-internals")]
pub mod leases;
mod link;
mod plugin;
pub mod pod;
mod pool;
mod queue;
mod response;
mod route;
#[cfg(feature = "unstable-internals")]
mod tls;
mod upstream;
mod watchers;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use http::{Method, header};
use kube::client::Body;
use serde_json::Value;

use self::{admission::Objection, watchers::Watchers};
pub(crate) use self::{
    link::Link, pool::Connector, queue::Slot, response::never_connected, upstream::Upstream,
};
use crate::{
    BoxError, Reason,
    names::LeaseName,
    proto::{Connection, Failure, Record, Reply, Request, Verb},
    sync::lock,
};

/// One Lease on one API server, as a candidate uses it.
#[derive(Clone)]
pub(crate) struct LeaseApi {
    link: Arc<Link>,
    lease: LeaseName,
    watchers: Arc<Mutex<Watchers>>,
    /// Taken by an attempt while it waits in the link's queue.
    queued: Arc<tokio::sync::Mutex<()>>,
    /// It is one of many, so its watch never gets a stream of its own unless the Role demands that.
    shares_stream: bool,
}

impl LeaseApi {
    /// Builds a client on the current runtime. It sends no request.
    pub async fn over(link: Arc<Link>, lease: LeaseName) -> Result<Self, BoxError> {
        link.requests.pool.client(Connection::Warm).await?;
        Ok(Self {
            watchers: link.watchers(lease.namespace()),
            link,
            lease,
            queued: Arc::default(),
            shares_stream: false,
        })
    }

    /// For one of a sharded replica's Leases, all of which are in one namespace.
    pub fn among_shards(&self, lease: LeaseName) -> Self {
        Self { lease, queued: Arc::default(), shares_stream: true, ..self.clone() }
    }

    /// Whether an attempt has not even left the process. Then another beside it would only lengthen the queue.
    pub fn is_queued(&self) -> bool {
        self.queued.try_lock().is_err()
    }

    /// Waits behind the other Leases' requests. `held_back` is called as in [`RequestQueue::slot`](queue::RequestQueue::slot).
    pub async fn slot(&self, held_back: impl Fn()) -> Slot {
        let _queued = self.queued.try_lock();
        self.link.requests.queue.slot(held_back).await
    }

    /// For any request but a watch.
    pub async fn exchange(&self, slot: Slot, request: &Request, connection: Connection) -> Reply {
        let sending =
            async { self.link.requests.send(slot, lease_request(&self.lease, request)?, connection).await };
        match sending.await {
            Ok(response) => response::reply(response, request.verb()).await,
            Err(failure) => Reply::Failed(failure),
        }
    }

    /// What the policy of `kube-handover fence` has against a write now, if anything.
    pub async fn ask_fence(&self) -> Result<Option<Objection>, Failure> {
        let (slot, request) = (self.link.requests.queue.slot(|| ()).await, admission::dry_run(&self.lease)?);
        admission::objection(self.link.requests.send(slot, request, Connection::Warm).await?).await
    }

    pub fn lease(&self) -> &LeaseName {
        &self.lease
    }

    /// Waits behind the other Events, and briefly for a rush of Lease requests to pass.
    pub async fn slot_for_event(&self) -> Slot {
        let slot = self.link.events.queue.slot(|| ()).await;
        self.link.requests.queue.lull().await;
        slot
    }

    /// Creates an Event in the Lease's namespace.
    pub async fn create_event(&self, slot: Slot, event: &Value) -> Result<(), Failure> {
        let create = async |slot| {
            let path = event::events_path(self.lease.namespace());
            let request = json_request(Method::POST, path, Some(event))?;
            let response = self.link.events.send(slot, request, Connection::Warm).await?;
            if !response.status().is_success() {
                return Err(response::refusal(response, Verb::Create).await);
            }
            // Read to its end, so that the connection can be used again.
            let _ = response::json(response.into_body()).await;
            Ok(())
        };
        match create(slot).await {
            // Events are rare, so this is how their client learns that a certificate has changed.
            Err(Failure { reason: Reason::Unauthorized | Reason::ApiUnreachable, .. }) => {
                create(self.slot_for_event().await).await
            }
            outcome => outcome,
        }
    }
}

fn leases_path(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

fn lease_request(lease: &LeaseName, request: &Request) -> Result<http::Request<Body>, Failure> {
    let (leases, name) = (leases_path(lease.namespace()), lease.name());
    let json = |record: &Record| record.to_json(lease.namespace(), name);
    match request {
        Request::Get | Request::Watch => json_request(Method::GET, format!("{leases}/{name}"), None),
        Request::Create(record) => json_request(Method::POST, leases, Some(&json(record))),
        Request::Update(record) => json_request(Method::PUT, format!("{leases}/{name}"), Some(&json(record))),
    }
}

fn json_request(method: Method, uri: String, body: Option<&Value>) -> Result<http::Request<Body>, Failure> {
    http::Request::builder()
        .method(method)
        .uri(uri)
        .header(header::ACCEPT, "application/json")
        .header(header::CONTENT_TYPE, "application/json")
        .body(body.map_or_else(Body::empty, |json| json.to_string().into_bytes().into()))
        .map_err(|error| Failure::new(Reason::Rejected, &error.to_string()))
}

/// Things that are shared for as long as somebody has them.
type InUse<T> = Mutex<HashMap<String, Weak<T>>>;

fn find_or_make<T>(all: &InUse<T>, key: String, make: impl FnOnce() -> T) -> Arc<T> {
    let mut all = lock(all);
    all.retain(|_, thing| thing.strong_count() > 0);
    let entry = all.entry(key).or_default();
    entry.upgrade().unwrap_or_else(|| {
        let thing = Arc::new(make());
        *entry = Arc::downgrade(&thing);
        thing
    })
}
