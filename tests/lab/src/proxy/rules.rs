//! Which requests a fault strikes, and what it does to them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::Method;
use serde_json::Value;

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is not applied, and its connection is closed.
    Reset,
    /// It is not applied, and never answered.
    Hang,
    /// It is answered with this code and a Kubernetes `Status`.
    Refuse(u16),
    /// It is answered with 502 and an HTML page, as by a load balancer.
    BadGateway,
    /// It is answered with this code and body, by something that is not an API server.
    Impostor(u16, &'static str),
    /// It is answered with 429, and this `Retry-After` in seconds.
    TooManyRequests(u32),
    /// It is held for this long, and dropped if the client hangs up meanwhile.
    Delay(Duration),
    /// It is held for this long, and then applied even if the client is gone.
    Straggle(Duration),
    /// It is applied at once, and its reply is held for this long.
    DelayReply(Duration),
    /// It is applied, and never answered.
    LoseReply,
    /// It is applied, and its connection is closed before the reply.
    ResetReply,
    /// It is a watch that opens, and then never delivers anything.
    Silence,
}

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Logged {
    /// When it arrived.
    pub at: Instant,
    /// Which connection carried it, counting from 1.
    pub connection: usize,
    /// Its method.
    pub method: Method,
    /// Its path and query.
    pub path: String,
    /// Its bearer token.
    pub token: Option<String>,
    /// Its body.
    pub body: Bytes,
    /// The fault that struck it.
    pub fault: Option<Fault>,
    /// The code with which the API server or the fault answered, even if the reply was then lost.
    pub status: Option<u16>,
    /// Read once, since every poll of the log asks for it.
    pub(super) holder: Option<String>,
}

impl Logged {
    /// The body as JSON, or `null`.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The holder that the body names.
    pub fn holder(&self) -> Option<String> {
        self.holder.clone()
    }

    /// Whether the API server itself answered with success.
    pub fn was_applied(&self) -> bool {
        self.status.is_some_and(|status| status < 300) && !matches!(self.fault, Some(Fault::Impostor(..)))
    }

    pub(super) fn is_watch(&self) -> bool {
        self.path.contains("watch=true") || self.path.contains("watch=1")
    }
}

/// A selection of requests, to strike or to list.
#[derive(Clone)]
pub struct Requests {
    pub(super) matches: Arc<dyn Fn(&Logged) -> bool + Send + Sync>,
    pub(super) limit: usize,
}

impl Requests {
    /// Every request.
    pub fn all() -> Self {
        Self { matches: Arc::new(|_| true), limit: usize::MAX }
    }

    /// Every request with this method, such as `"PUT"`.
    pub fn method(method: &'static str) -> Self {
        Self::all().filter(move |request| request.method == method)
    }

    /// Every GET that is not a watch.
    pub fn reads() -> Self {
        Self::method("GET").filter(|request| !request.is_watch())
    }

    /// Every watch.
    pub fn watches() -> Self {
        Self::all().filter(Logged::is_watch)
    }

    /// Every request that is neither a GET nor a dry run, for any resource.
    pub fn writes() -> Self {
        Self::all().filter(|request| request.method != Method::GET && !request.path.contains("dryRun"))
    }

    /// Every write of a Lease.
    pub fn lease_writes() -> Self {
        Self::writes().path("/leases")
    }

    /// Every write of a Lease with an empty holder.
    pub fn releases() -> Self {
        Self::lease_writes().filter(|request| request.holder().is_some_and(|holder| holder.is_empty()))
    }

    /// Every write of a Lease whose holder starts with `prefix`.
    pub fn claims(prefix: &str) -> Self {
        let prefix = prefix.to_owned();
        let named = move |holder: String| !holder.is_empty() && holder.starts_with(&prefix);
        Self::lease_writes().filter(move |request| request.holder().is_some_and(&named))
    }

    /// Only those whose path or query contains `text`.
    pub fn path(self, text: &str) -> Self {
        let text = text.to_owned();
        self.filter(move |request| request.path.contains(&text))
    }

    /// Only those with this bearer token.
    pub fn token(self, token: &str) -> Self {
        let token = Some(token.to_owned());
        self.filter(move |request| request.token == token)
    }

    /// Only those that arrived after `moment`.
    pub fn since(self, moment: Instant) -> Self {
        self.filter(move |request| request.at >= moment)
    }

    /// Only those for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&Logged) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.matches;
        Self { matches: Arc::new(move |request| earlier(request) && keep(request)), limit: self.limit }
    }

    /// Only the first `count`.
    pub fn times(self, count: usize) -> Self {
        Self { limit: count, ..self }
    }
}
