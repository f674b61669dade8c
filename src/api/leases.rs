//! Requests of the commands that are not candidates: one attempt each, and a clear error within seconds.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use http::{Method, Response, header::DATE};
use http_body_util::BodyExt;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::client::Body;
use serde_json::Value;

use super::{
    Link,
    admission::{self, Objection},
    event::{Event, EventKind, events_path},
    json_request, lease_request, leases_path, response,
};
use crate::{
    ConfigError, Reason,
    error::with_causes,
    names::{LeaseName, is_domain},
    proto::{
        Connection, Failure, Instant, Record, Reply, Request, Verb, WallTime, WatchEvent,
        commands::{Observation, ServerTimes},
    },
};

/// An answer may take any time, as long as it keeps coming.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const ALL_LEASES: &str = "/apis/coordination.k8s.io/v1/leases";

/// The Leases of one namespace.
#[derive(Clone)]
pub struct Leases {
    link: Arc<Link>,
    namespace: String,
    server: String,
    request_timeout: Option<Duration>,
}

/// Which objects to list. The default is all of the namespace.
pub struct Selection {
    /// In every namespace.
    pub all_namespaces: bool,
    /// A label selector.
    pub labels: String,
    /// A field selector.
    pub fields: String,
    /// How many come in one answer. Zero means all.
    pub page_size: u32,
}

impl Default for Selection {
    fn default() -> Self {
        Self { all_namespaces: false, labels: String::new(), fields: String::new(), page_size: 500 }
    }
}

impl Selection {
    fn query(&self, rest: &str) -> String {
        let limit = self.page_size.to_string();
        let pairs = [
            ("limit", &*limit),
            ("continue", rest),
            ("labelSelector", &self.labels),
            ("fieldSelector", &self.fields),
        ];
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

/// Why a request of [`Leases`] failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// `rejected` also if there is no client, or no such namespace.
    pub reason: Reason,
    message: String,
}

impl Leases {
    /// Does no I/O. `lease` is the one that will be asked for, if any, so that its name is checked first.
    pub fn new(config: kube::Config, lease: Option<&str>) -> Result<Self, ConfigError> {
        let (namespace, server) = (config.default_namespace.clone(), config.cluster_url.to_string());
        LeaseName::new(&namespace, lease.unwrap_or("any"))?;
        Ok(Self { link: Link::shared(config), namespace, server, request_timeout: None })
    }

    /// Limits each request as a whole, in place of the limit on silence. Zero means no limit, as for kubectl.
    pub fn with_request_timeout(self, request_timeout: Option<Duration>) -> Self {
        Self { request_timeout, ..self }
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The client underneath. The first call waits for a credential plugin, however long that takes.
    pub async fn client(&self) -> Result<kube::Client, RequestError> {
        let client = self.link.requests.pool.client(Connection::Warm).await;
        client.map_err(|error| {
            rejected(format!("cannot set up the connection to the cluster: {}", with_causes(error.as_ref())))
        })
    }

    /// One Lease, or its absence, as seen at the instant zero.
    pub async fn get(&self, name: &str) -> Result<Observation, RequestError> {
        match self.exchange(name, Request::Get).await? {
            (Ok(lease), now) => self.observe(lease, now),
            (Err(Reply::NotFound), now) => {
                Ok(Observation::new(Instant::default(), None, ServerTimes { now, ..Default::default() }))
            }
            (Err(refusal), _) => Err(self.refused(refusal)),
        }
    }

    /// The chosen Leases, as [`get`](Self::get) gives them.
    pub async fn list(&self, selection: &Selection) -> Result<Vec<Observation>, RequestError> {
        let path = if selection.all_namespaces { ALL_LEASES.into() } else { leases_path(&self.namespace) };
        self.list_of("Leases", &path, selection, |lease, now| self.observe(lease, now)).await
    }

    /// The Events on a Lease but for client-go's two, each with the time by the server's clock.
    pub async fn events(&self, name: &str) -> Result<Vec<(Value, WallTime)>, RequestError> {
        let (lease, routine) = (self.lease(name)?, EventKind::LeaderElection.reason());
        let fields =
            format!("involvedObject.kind=Lease,involvedObject.name={},reason!={routine}", lease.name());
        let selection = Selection { fields, ..Selection::default() };
        self.list_of("Events", &events_path(&self.namespace), &selection, |event, now| Ok((event, now))).await
    }

    /// Creates an Event on a Lease.
    pub async fn report(&self, name: &str, event: &Event<'_>) -> Result<(), RequestError> {
        self.post(&events_path(&self.namespace), &event.to_json(&self.lease(name)?)).await.map(drop)
    }

    async fn list_of<T>(
        &self,
        kind: &str,
        path: &str,
        selection: &Selection,
        read: impl Fn(Value, WallTime) -> Result<T, RequestError>,
    ) -> Result<Vec<T>, RequestError> {
        let (mut all, mut rest, mut listed) = (Vec::new(), String::new(), None);
        loop {
            let uri = format!("{path}?{}", selection.query(&rest));
            let (page, now) = self.send(json_request(Method::GET, uri, None), Verb::Get).await?;
            let mut page = page.map_err(|refusal| self.refused(refusal))?;
            let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) else {
                return Err(rejected(format!("{} did not answer with a list of {kind}", self.server)));
            };
            // Every page shows the moment of the first.
            let now = *listed.get_or_insert(now);
            for item in items {
                all.push(read(item, now)?);
            }
            page["metadata"]["continue"].as_str().unwrap_or_default().clone_into(&mut rest);
            if rest.is_empty() {
                return Ok(all);
            }
        }
    }

    /// A conditional write, or a create. Returns `false` if the Lease has changed since `record` was read.
    pub async fn write(&self, name: &str, record: Record) -> Result<bool, RequestError> {
        let request =
            if record.version.is_some() { Request::Update(record) } else { Request::Create(record) };
        match self.exchange(name, request).await? {
            (Ok(lease), now) => self.observe(lease, now).map(|_| true),
            (Err(Reply::Conflict | Reply::NotFound), _) => Ok(false),
            (Err(refusal), _) => Err(self.refused(refusal)),
        }
    }

    /// The present state, and then each change: of one Lease, or without a `name` of all.
    pub fn watch(&self, name: Option<&str>) -> impl Stream<Item = WatchEvent> + use<> {
        self.link.clone().watch(&self.namespace, name, (|| ()) as fn())
    }

    /// Few may read namespaces, so of the server's refusals only a clear "not found" is an error.
    pub async fn check_namespace(&self) -> Result<(), RequestError> {
        let request = json_request(Method::GET, format!("/api/v1/namespaces/{}", self.namespace), None);
        match self.send(request, Verb::Get).await? {
            (Err(Reply::NotFound), _) => {
                Err(rejected(format!("the namespace {:?} does not exist", self.namespace)))
            }
            _ => Ok(()),
        }
    }

    /// Creates something else, such as an access review.
    pub async fn post(&self, path: &str, object: &Value) -> Result<Value, RequestError> {
        let (created, _) =
            self.send(json_request(Method::POST, path.into(), Some(object)), Verb::Create).await?;
        created.map_err(|refusal| self.refused(refusal))
    }

    /// What the policy of `kube-handover fence` has against a write now, if anything.
    pub async fn ask_fence(&self, name: &str) -> Result<Option<Objection>, RequestError> {
        let (head, bytes) = self.receive(admission::dry_run(&self.lease(name)?)).await?;
        let objection = admission::objection(Response::from_parts(head, bytes.into())).await;
        objection.map_err(|failure| self.refused(Reply::Failed(failure)))
    }

    /// Whether there is such a pod. The names may be any text.
    pub async fn has_pod(&self, namespace: &str, name: &str) -> Result<bool, RequestError> {
        if !is_domain(namespace) || !is_domain(name) {
            return Ok(false);
        }
        Ok(self.read(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await?.is_some())
    }

    /// Reads something else, if it exists.
    pub async fn read(&self, path: &str) -> Result<Option<Value>, RequestError> {
        match self.send(json_request(Method::GET, path.into(), None), Verb::Get).await?.0 {
            Ok(object) => Ok(Some(object)),
            Err(Reply::NotFound) => Ok(None),
            Err(refusal) => Err(self.refused(refusal)),
        }
    }

    fn lease(&self, name: &str) -> Result<LeaseName, RequestError> {
        LeaseName::new(&self.namespace, name).map_err(|error| rejected(error.to_string()))
    }

    async fn exchange(&self, name: &str, request: Request) -> Result<DatedAnswer, RequestError> {
        self.send(lease_request(&self.lease(name)?, &request), request.verb()).await
    }

    async fn receive(
        &self,
        request: Result<http::Request<Body>, Failure>,
    ) -> Result<(http::response::Parts, Vec<u8>), RequestError> {
        self.client().await?;
        let (in_all, silence) = match self.request_timeout {
            None => (Duration::MAX, LONGEST_SILENCE),
            Some(Duration::ZERO) => (Duration::MAX, Duration::MAX),
            Some(limit) => (limit, Duration::MAX),
        };
        let receiving = async {
            let slot = self.link.requests.queue.slot(|| ()).await;
            let response =
                within(silence, self.link.requests.send(slot, request?, Connection::Warm)).await??;
            let ((head, mut body), mut bytes) = (response.into_parts(), Vec::new());
            while let Some(frame) = within(silence, body.frame()).await? {
                bytes.extend(
                    frame.map_err(|error| response::unreadable(&error))?.into_data().unwrap_or_default(),
                );
            }
            Ok::<_, Failure>((head, bytes))
        };
        within(in_all, receiving).await.flatten().map_err(|failure| RequestError {
            reason: failure.reason,
            message: format!("cannot reach the cluster at {}: {}", self.server, failure.message),
        })
    }

    async fn send(
        &self,
        request: Result<http::Request<Body>, Failure>,
        verb: Verb,
    ) -> Result<DatedAnswer, RequestError> {
        let (head, bytes) = self.receive(request).await?;
        let date = head.headers.get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let answer = match head.status.is_success() {
            true => {
                serde_json::from_slice(&bytes).map_err(|error| Reply::Failed(response::unreadable(&error)))
            }
            false => Err(response::refused(Response::from_parts(head, bytes.into()), verb).await),
        };
        Ok((answer, WallTime(date.unwrap_or_else(Timestamp::now).as_microsecond())))
    }

    fn observe(&self, lease: Value, now: WallTime) -> Result<Observation, RequestError> {
        let time =
            |stamp: &Value| Some(WallTime(stamp.as_str()?.parse::<Timestamp>().ok()?.as_microsecond()));
        let managers = lease["metadata"]["managedFields"].as_array().into_iter().flatten();
        let renewers = managers.filter(|manager| !manager["fieldsV1"]["f:spec"]["f:renewTime"].is_null());
        let times = ServerTimes {
            now,
            created: time(&lease["metadata"]["creationTimestamp"]),
            renewal_stored: renewers.filter_map(|manager| time(&manager["time"])).max(),
        };
        let record = response::record(lease).map_err(|failure| self.refused(Reply::Failed(failure)))?;
        Ok(Observation::new(Instant::default(), Some(record), times))
    }

    fn refused(&self, reply: Reply) -> RequestError {
        match reply {
            Reply::Failed(Failure { reason: reason @ Reason::Unauthorized, .. }) => RequestError {
                reason,
                message: "the cluster refuses the credentials (401 Unauthorized)".into(),
            },
            Reply::Failed(Failure { reason, message, .. }) => RequestError {
                reason,
                message: format!("the cluster at {} answered: {message}", self.server),
            },
            _ => rejected(format!("{} does not serve that request", self.server)),
        }
    }
}

/// The object, or what came instead, and the time by the server's clock.
type DatedAnswer = (Result<Value, Reply>, WallTime);

fn rejected(message: String) -> RequestError {
    RequestError { reason: Reason::Rejected, message }
}

async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Result<T, Failure> {
    let outcome = tokio::time::timeout(limit, future).await;
    outcome.map_err(|_| Failure::new(Reason::ApiError, &format!("no answer within {limit:?}")))
}
