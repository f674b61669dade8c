//! The requests that keep a Service's EndpointSlices on the leader.

use http::{HeaderValue, Method, header::CONTENT_TYPE};

use super::{LeaseApi, json_request, leases_path, response};
use crate::proto::{
    Connection, Failure, Reply, Verb,
    route::{Answer, Call, Family, MANAGER, Object, Rivals},
};

impl LeaseApi {
    /// It goes over the Lease's connection, which is warm from winning. The names must be valid.
    pub async fn route(&self, service: &str, pod: &str, call: &Call) -> Result<Answer, Failure> {
        let namespace = self.lease.namespace();
        let slice = |family: &Family| {
            format!(
                "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices/{}",
                family.slice_of(service)
            )
        };
        let get = |path| json_request(Method::GET, path, None).map(|request| (request, Verb::Get));
        let patch = |family, body, kind| {
            let uri = format!("{}?fieldManager={MANAGER}", slice(family));
            let mut request = json_request(Method::PATCH, uri, Some(body))?;
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            Ok((request, Verb::Update))
        };
        let (request, verb) = match call {
            Call::Get(Object::Service) => get(format!("/api/v1/namespaces/{namespace}/services/{service}")),
            Call::Get(Object::Pod) => get(format!("/api/v1/namespaces/{namespace}/pods/{pod}")),
            Call::Get(Object::Lease) => get(format!("{}/{}", leases_path(namespace), self.lease.name())),
            Call::Get(Object::Slice(family)) => get(slice(family)),
            Call::Get(Object::Rivals) => get(Rivals::path(namespace, service)),
            Call::Create(family, body) => patch(family, body, "application/apply-patch+yaml"),
            Call::Patch(family, body) => patch(family, body, "application/merge-patch+json"),
        }?;
        let slot = self.link.requests.queue.slot(|| ()).await;
        let response = self.link.requests.send(slot, request, Connection::Warm).await?;
        if response.status().is_success() {
            return response::json(response.into_body()).await.map(Answer::Found);
        }
        match response::refused(response, verb).await {
            Reply::Failed(failure) => Err(failure),
            Reply::NotFound => Ok(Answer::NotFound),
            Reply::Conflict | Reply::Found(_) => Ok(Answer::Conflict),
        }
    }
}
