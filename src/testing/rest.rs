//! The Lease endpoints of the Kubernetes API, without a transport.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::leases::{AllLeases, Change, LeaseHistory, LeaseKey, TooOld};
use crate::proto::{Record, Timestamp, Version, store::Refusal};

pub(super) type Body = UnsyncBoxBody<Bytes, Infallible>;
pub(super) type Shared = watch::Sender<AllLeases>;

const NAMESPACES: &str = "/apis/coordination.k8s.io/v1/namespaces/";
const WATCH_LIFETIME: Duration = Duration::from_secs(1800);

/// A failure, as a Kubernetes `Status`.
pub(super) struct ApiStatus(StatusCode, &'static str, String);

impl ApiStatus {
    pub fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, "BadRequest", message.to_string())
    }

    fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, "NotFound", format!("{what:?} not found"))
    }

    fn refused(refusal: Refusal, name: &str) -> Self {
        let (code, reason, what) = match refusal {
            Refusal::AlreadyExists => (StatusCode::CONFLICT, "AlreadyExists", "already exists".to_owned()),
            Refusal::Conflict => (StatusCode::CONFLICT, "Conflict", "has been modified".to_owned()),
            Refusal::Invalid(field) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "Invalid", format!("is invalid: {field}"))
            }
        };
        Self(code, reason, format!("Lease {name:?} {what}"))
    }

    fn json(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.0.as_u16(), "reason": self.1, "message": self.2,
        })
    }

    pub fn into_response(self) -> Response<Body> {
        reply(self.0, &self.json())
    }
}

pub(super) fn answer(leases: &Shared, request: &Request<Bytes>) -> Response<Body> {
    route(leases, request).unwrap_or_else(ApiStatus::into_response)
}

/// Changes one Lease, and wakes the watches.
pub(super) fn change<T>(leases: &Shared, key: &LeaseKey, change: impl FnOnce(&mut LeaseHistory) -> T) -> T {
    let mut outcome = None;
    leases.send_modify(|leases| outcome = Some(leases.change(key, change)));
    outcome.expect("send_modify calls its closure")
}

fn route(leases: &Shared, request: &Request<Bytes>) -> Result<Response<Body>, ApiStatus> {
    if leases.borrow().outage {
        let message = "the test cluster has an outage".to_owned();
        return Err(ApiStatus(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message));
    }
    let path = request.uri().path();
    let segments: Vec<&str> = path.strip_prefix(NAMESPACES).unwrap_or_default().split('/').collect();
    let (namespace, name) = match segments[..] {
        [namespace, "leases"] => (namespace, None),
        [namespace, "leases", name] => (namespace, Some(name)),
        _ => return Err(ApiStatus::not_found(path)),
    };
    let key = |name: &str| LeaseKey { namespace: namespace.to_owned(), name: name.to_owned() };
    match (request.method(), name) {
        (&Method::GET, Some(name)) => {
            let lease = leases.borrow().get(&key(name)).map(|record| record.to_json(namespace, name));
            Ok(reply(StatusCode::OK, &lease.ok_or_else(|| ApiStatus::not_found(name))?))
        }
        (&Method::GET, None) => {
            let selector = parameter(request, "fieldSelector").unwrap_or_default();
            let name = selector.strip_prefix("metadata.name=").filter(|name| !name.contains([',', '=']));
            let name = name
                .ok_or_else(|| ApiStatus::bad_request("only fieldSelector=metadata.name=NAME is served"))?;
            match parameter(request, "watch").as_deref() {
                Some("true" | "1") => watch(leases, request, key(name)),
                _ => Ok(list(&leases.borrow(), &key(name))),
            }
        }
        (&Method::POST, None) | (&Method::PUT, Some(_)) => write(leases, request, namespace, name),
        (&Method::DELETE, Some(name)) => {
            change(leases, &key(name), LeaseHistory::delete).ok_or_else(|| ApiStatus::not_found(name))?;
            Ok(reply(StatusCode::OK, &json!({ "apiVersion": "v1", "kind": "Status", "status": "Success" })))
        }
        (method, _) => Err(ApiStatus(
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
            format!("{method} is not served"),
        )),
    }
}

fn write(
    leases: &Shared,
    request: &Request<Bytes>,
    namespace: &str,
    name_in_path: Option<&str>,
) -> Result<Response<Body>, ApiStatus> {
    if request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| !kind.as_bytes().starts_with(b"application/json"))
    {
        let message = "only application/json is served".to_owned();
        return Err(ApiStatus(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
    }
    let mut lease: Value = serde_json::from_slice(request.body()).map_err(ApiStatus::bad_request)?;
    let name = lease["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    if name_in_path.is_some_and(|expected| expected != name) {
        return Err(ApiStatus::bad_request("the name of the object does not match the name on the URL"));
    } else if name.is_empty() {
        return Err(ApiStatus::refused(Refusal::Invalid("metadata.name"), &name));
    }
    if let Some(spec) = lease.get_mut("spec").and_then(Value::as_object_mut) {
        // They are behind a feature gate that is off by default.
        spec.retain(|field, _| field != "preferredHolder" && field != "strategy");
    }
    let key = LeaseKey { namespace: namespace.to_owned(), name };
    // The round trip gives equal Leases equal records, whichever of their defaults the client left out.
    let record = Record::from_json(lease).map_err(ApiStatus::bad_request)?;
    let record = Record::from_json(record.to_json(namespace, &key.name)).map_err(ApiStatus::bad_request)?;
    if !record.spec.acquired.iter().chain(&record.spec.renewed).all(is_micro_time) {
        return Err(ApiStatus::bad_request("a timestamp needs exactly six fractional digits"));
    }

    let store = if name_in_path.is_some() { LeaseHistory::update } else { LeaseHistory::create };
    let event =
        change(leases, &key, |slot| store(slot, record)).map_err(|why| ApiStatus::refused(why, &key.name))?;
    let code = if event.kind == "ADDED" { StatusCode::CREATED } else { StatusCode::OK };
    Ok(reply(code, &event.record.to_json(namespace, &key.name)))
}

fn is_micro_time(time: &Timestamp) -> bool {
    let fraction = time.as_str().split_once('.').map_or("", |(_, fraction)| fraction);
    time.wall_time().is_some() && fraction.bytes().take_while(u8::is_ascii_digit).count() == 6
}

fn list(leases: &AllLeases, key: &LeaseKey) -> Response<Body> {
    let items = Vec::from_iter(leases.get(key).map(|record| record.to_json(&key.namespace, &key.name)));
    let version = leases.slots.get(key).map(LeaseHistory::version).unwrap_or_default();
    let list = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList",
        "metadata": { "resourceVersion": version.0.to_string() }, "items": items,
    });
    reply(StatusCode::OK, &list)
}

fn watch(leases: &Shared, request: &Request<Bytes>, key: LeaseKey) -> Result<Response<Body>, ApiStatus> {
    let number = |name| match parameter(request, name).filter(|text| !text.is_empty()) {
        Some(text) => {
            text.parse::<u64>().map_err(|_| ApiStatus::bad_request(format!("{name} is not a number")))
        }
        None => Ok(0),
    };
    let lifetime = match number("timeoutSeconds")? {
        0 => WATCH_LIFETIME,
        seconds => Duration::from_secs(seconds),
    };
    let (current, cursor) = match number("resourceVersion")? {
        0 => {
            let leases = leases.borrow();
            let version = leases.slots.get(&key).map(LeaseHistory::version).unwrap_or_default();
            (leases.get(&key).map(|record| event_json(&Change::added(record.clone()), &key)), version)
        }
        version => (None, Version(version)),
    };
    let later = stream::unfold(Some(Watcher { leases: leases.subscribe(), key, cursor }), async |watcher| {
        watcher?.next().await
    });
    let events = stream::iter(current).chain(later).take_until(sleep(lifetime));
    let frames = events.map(|event| Ok(Frame::data(Bytes::from(format!("{event}\n")))));
    Ok(response(StatusCode::OK, StreamBody::new(frames).boxed_unsync()))
}

struct Watcher {
    leases: watch::Receiver<AllLeases>,
    key: LeaseKey,
    cursor: Version,
}

impl Watcher {
    /// The next event, and the watcher if it goes on after that.
    async fn next(mut self) -> Option<(Value, Option<Self>)> {
        loop {
            let next = {
                let leases = self.leases.borrow_and_update();
                if leases.outage {
                    return None;
                }
                leases
                    .slots
                    .get(&self.key)
                    .map_or(Ok(None), |slot| Ok(slot.event_after(self.cursor)?.cloned()))
            };
            match next {
                Ok(Some(event)) => {
                    self.cursor = event.version();
                    return Some((event_json(&event, &self.key), Some(self)));
                }
                Ok(None) => self.leases.changed().await.ok()?,
                Err(TooOld) => {
                    let status =
                        ApiStatus(StatusCode::GONE, "Expired", "too old resource version".to_owned());
                    return Some((json!({ "type": "ERROR", "object": status.json() }), None));
                }
            }
        }
    }
}

fn event_json(event: &Change, key: &LeaseKey) -> Value {
    json!({ "type": event.kind, "object": event.record.to_json(&key.namespace, &key.name) })
}

fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn reply(code: StatusCode, json: &Value) -> Response<Body> {
    response(code, Full::from(json.to_string()).boxed_unsync())
}

fn response(code: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
