//! An HTTP proxy that notes each candidate's Lease requests. It adds latency, so targets for time never use it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Context;
use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, Config, client::Body};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::Moment;

#[derive(Clone)]
pub struct Request {
    pub sender: String,
    pub sent: Moment,
    /// A write that named its sender as the holder, and met a conflict.
    pub refused_claim: bool,
}

pub struct Counter {
    address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    /// The proxy lends out the user's credentials, so it serves only URLs that begin with this.
    secret: String,
    upstream: Client,
    requests: Mutex<Vec<Request>>,
}

impl Counter {
    pub async fn start(upstream: Client) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
        let secret = format!("{:032x}", u128::from_le_bytes(secret));
        let shared = Arc::new(Shared { secret, upstream, requests: Mutex::default() });
        let server = tokio::spawn(serve(listener, shared.clone()));
        Ok(Self { address, shared, _server: AbortOnDropHandle::new(server) })
    }

    /// The way to the cluster on which requests are put down to `sender`.
    pub fn config(&self, sender: &str) -> anyhow::Result<Config> {
        Ok(Config::new(format!("http://{}/{}/{sender}", self.address, self.shared.secret).parse()?))
    }

    pub fn requests_since(&self, moment: Moment) -> Vec<Request> {
        let requests = self.shared.requests.lock().unwrap_or_else(PoisonError::into_inner);
        requests.iter().filter(|request| request.sent >= moment).cloned().collect()
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| forward(shared.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error closes the connection.
async fn forward(
    shared: Arc<Shared>,
    request: http::Request<Incoming>,
) -> anyhow::Result<http::Response<Body>> {
    let sent = Moment::now();
    let (head, body) = request.into_parts();
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let (sender, path) = target
        .strip_prefix(&format!("/{}/", shared.secret))
        .and_then(|rest| rest.split_once('/'))
        .context("not from a candidate")?;
    let body = body.collect().await?.to_bytes();
    let claims = head.method != Method::GET && names_as_holder(&body, sender);
    let mut upstream = http::Request::builder().method(head.method).uri(format!("/{path}"));
    for name in [header::ACCEPT, header::CONTENT_TYPE] {
        if let Some(value) = head.headers.get(&name) {
            upstream = upstream.header(name, value);
        }
    }
    let response = shared.upstream.send(upstream.body(body.into())?).await?;
    if path.starts_with("apis/coordination.k8s.io/") {
        let refused_claim = claims && response.status() == StatusCode::CONFLICT;
        let request = Request { sender: sender.to_owned(), sent, refused_claim };
        shared.requests.lock().unwrap_or_else(PoisonError::into_inner).push(request);
    }
    Ok(response)
}

fn names_as_holder(body: &[u8], name: &str) -> bool {
    let lease: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split('_').next()) == Some(name)
}
