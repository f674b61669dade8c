//! Readiness, liveness and leadership over HTTP, answered from what is known already.

mod check;
mod checklist;
mod endpoint;
#[cfg(feature = "server")]
mod server;

use std::{
    convert::Infallible,
    fmt,
    future::{Ready, ready},
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use serde_json::json;

pub use self::check::Check;
#[cfg(feature = "controller")]
pub(crate) use self::check::Gates;
pub(crate) use self::checklist::{CheckId, Checklist};
#[cfg(feature = "server")]
pub use self::server::ProbeServer;
#[cfg(feature = "unstable-internals")]
pub use self::{
    check::printable,
    endpoint::{Get, Miss, without_secrets},
};
use super::Replica;
use crate::{
    Reason, Status, Token, lease::Snapshot, proto::Input, telemetry::describe_standing, term::TermPhase,
};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// The endpoints `/readyz`, `/livez`, `/leader` and, with the `metrics` feature, `/metrics`.
///
/// They answer at once, from cached state, and change nothing. This is a tower `Service`, to be mounted in
/// the application's server. With the `server` feature it can also listen by itself.
///
/// ```
/// let election = kube_handover::Election::without_cluster();
/// let app: axum::Router = axum::Router::new().fallback_service(election.probes());
/// ```
#[derive(Clone)]
pub struct Probes {
    replica: Arc<Replica>,
    #[cfg(feature = "metrics")]
    registry: Option<Arc<prometheus_client::registry::Registry>>,
}

/// What a probe has found. It displays as the body of the answer, which says what fails and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    passes: bool,
    report: String,
}

impl Health {
    /// Whether the probe passes.
    pub fn is_ok(&self) -> bool {
        self.passes
    }
}

impl fmt::Display for Health {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.report)
    }
}

impl Probes {
    pub(crate) fn new(replica: Arc<Replica>) -> Self {
        replica.first.inbox.tell(Input::ShowAbility);
        Self {
            replica,
            #[cfg(feature = "metrics")]
            registry: None,
        }
    }

    /// Serves this registry at `/metrics`. Register the election's [`Metrics`](crate::Metrics) in it first.
    #[cfg(feature = "metrics")]
    #[must_use]
    pub fn registry(self, registry: impl Into<Arc<prometheus_client::registry::Registry>>) -> Self {
        Self { registry: Some(registry.into()), ..self }
    }

    /// Passes while every [`Check`] does, from when the candidate has shown that it can read and write its Lease
    /// until a shutdown begins. Leading plays no part in it, and neither does a later outage of the API server.
    pub fn readiness(&self) -> Health {
        let (mut passes, mut report) = self.replica.checklist.report();
        // The Lease `NAME` is tried only once those of the shards have passed.
        let sharded = self.replica.shards.get();
        let shards =
            sharded.into_iter().flat_map(|it| &it.shards).map(|lease| (lease, "the Leases of the shards"));
        let mut leases = shards.chain([(sharded.map_or(&self.replica.first, |it| &it.whole), "the Lease")]);
        if let Some(line) = leases.find_map(|(lease, what)| objection(&lease.snapshot.borrow(), what)) {
            passes = false;
            report += &line;
        }
        if self.replica.commons.shutdown.begun.is_cancelled()
            || self.statuses().iter().any(Status::is_shutting_down)
        {
            passes = false;
            report += "[-] shutdown: the candidate is leaving the election\n";
        }
        Health { passes, report: report + if passes { "ready\n" } else { "not ready\n" } }
    }

    /// Fails only if the election has ended with an error, or if work is still there after it was stopped by force.
    pub fn liveness(&self) -> Health {
        let stuck = (self.replica.leases().iter().filter_map(|lease| lease.term()))
            .find(|term| term.read(|progress| progress.forced && progress.phase() < TermPhase::Drained));
        let report = if let Some(bad_end) = self.replica.commons.shutdown.bad_end() {
            format!("{bad_end}\n")
        } else if let Some(term) = stuck {
            let work = term.activities.stalest().map_or("the work".into(), |(name, _)| format!("{name:?}"));
            format!("{}: {work} does not stop\n", term.ending().unwrap_or(Reason::Forced))
        } else {
            return Health { passes: true, report: "alive\n".into() };
        };
        Health { passes: false, report }
    }

    /// The answer to a request, for a server that does not take tower services.
    pub fn respond(&self, method: &Method, path: &str) -> Response<String> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            let mut refusal =
                answer(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET and HEAD\n".into());
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        let health = |Health { passes, report }| answer(status_for(passes), PLAIN_TEXT, report);
        #[cfg(feature = "metrics")]
        if let ("/metrics", Some(registry)) = (path, &self.registry) {
            return metrics(registry);
        }
        match path {
            "/readyz" => health(self.readiness()),
            "/livez" => health(self.liveness()),
            "/leader" => self.leader(),
            _ => answer(StatusCode::NOT_FOUND, PLAIN_TEXT, "not found\n".into()),
        }
    }

    fn statuses(&self) -> Vec<Status> {
        self.replica.leases().iter().map(|lease| Status::of(&lease.snapshot.borrow())).collect()
    }

    /// With shards it speaks of the first, so that it still finds one replica.
    fn leader(&self) -> Response<String> {
        let statuses = self.statuses();
        let status = &statuses[0];
        let mut body = json!({
            "leader": status.is_leader(),
            "holder": status.holder(),
            "token": status.token().map(Token::get),
            "reason": status.reason().as_str(),
        });
        if self.replica.shards.get().is_some() {
            body["shards"] = (0..statuses.len()).filter(|shard| statuses[*shard].is_leader()).collect();
            body["shardCount"] = statuses.len().into();
        }
        answer(status_for(status.is_leader()), "application/json", format!("{body}\n"))
    }
}

/// The line of a Lease that keeps the replica from being ready.
fn objection(lease: &Snapshot, what: &str) -> Option<String> {
    if lease.shutting_down {
        return None;
    } else if !lease.can_elect {
        let reason = lease.reason;
        return Some(format!(
            "[-] lease: the candidate has not yet shown that it can read and write {what}: {reason}\n"
        ));
    }
    let (_, text) = describe_standing(lease.standing.as_ref().filter(|standing| !standing.is_ready())?);
    Some(format!("[-] revision: {text}\n"))
}

#[cfg(feature = "metrics")]
fn metrics(registry: &prometheus_client::registry::Registry) -> Response<String> {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, registry) {
        Ok(()) => answer(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text),
        Err(_) => answer(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, "a collector has failed\n".into()),
    }
}

fn status_for(passes: bool) -> StatusCode {
    if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn answer(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}

impl<Body> tower::Service<Request<Body>> for Probes {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ready(Ok(self.respond(request.method(), request.uri().path())))
    }
}

impl fmt::Debug for Probes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Probes").field("readiness", &self.readiness()).finish_non_exhaustive()
    }
}
