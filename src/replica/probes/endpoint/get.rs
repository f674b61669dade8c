//! A GET that is sent and judged as the kubelet's `httpGet` probe is.

use std::{pin::pin, time::Duration};

use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body_util::BodyExt;
use kube::client::Body;

use super::{client, reference, root_cause};
use crate::{BoxError, error::Invalid};

/// Programs and service meshes let a probe in, or leave it out of their logs, by the part before the slash.
const USER_AGENT: &str = "kube-probe/1.34";
const MOST_REQUESTS: usize = 10;
/// In bytes. The rest of a body is not waited for.
const LONGEST_BODY: usize = 10 << 10;

/// The request of an HTTP check.
#[derive(Clone)]
pub struct Get {
    url: Uri,
    headers: HeaderMap,
}

/// Why an attempt has not passed.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    /// It counts against the program.
    #[error("{0}")]
    Failed(String),
    /// The kubelet counts it neither way.
    #[error("{0}")]
    Inconclusive(String),
}

impl Miss {
    /// No answer has come within `timeout`.
    pub fn timed_out(timeout: Duration) -> Self {
        Self::Failed(format!("timed out after {timeout:?}"))
    }
}

impl Get {
    /// `headers` replace the default ones of their names, and an empty one removes its default.
    pub(crate) fn new(url: String, mut headers: HeaderMap) -> Result<Self, Invalid> {
        for (name, default) in [(header::USER_AGENT, USER_AGENT), (header::ACCEPT, "*/*")] {
            headers.entry(name).or_insert(HeaderValue::from_static(default));
        }
        for name in [header::USER_AGENT, header::ACCEPT, header::HOST] {
            if headers.get(&name).is_some_and(HeaderValue::is_empty) {
                headers.remove(name);
            }
        }
        headers.entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
        Ok(Self { url: super::url(url)?, headers })
    }

    /// Takes a probe's `path`, which may have a query, lack its first slash, or need escaping.
    #[cfg(feature = "unstable-internals")]
    pub fn at(self, path: &str) -> Result<Self, BoxError> {
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = reference::resolve(&self.url, path.as_bytes())?.into_parts().path_and_query;
        Ok(Self { url: parts.try_into()?, ..self })
    }

    /// One attempt, with its redirects.
    pub async fn attempt(&self, timeout: Duration) -> Result<(), Miss> {
        let mut over = pin!(tokio::time::sleep(timeout));
        let response = tokio::select! {
            biased;
            response = self.clone().follow() => response.map_err(|error| Miss::Failed(error.to_string()))?,
            () = &mut over => return Err(Miss::timed_out(timeout)),
        };
        let status = response.status();
        let read = tokio::select! {
            biased;
            read = read_start(response.into_body()) => read,
            () = over => Err(Miss::timed_out(timeout).into()),
        };
        read.map_err(|error| Miss::Inconclusive(format!("status {status}, and a broken body: {error}")))?;
        match status.as_u16() {
            200..400 => Ok(()),
            _ => Err(Miss::Failed(format!("status {status}"))),
        }
    }

    /// The last response. A redirect to another host is one, and to another port or scheme is not.
    async fn follow(mut self) -> Result<Response<Body>, BoxError> {
        let has_own_referer = self.headers.contains_key(header::REFERER);
        for _ in 0..MOST_REQUESTS {
            let response = self.send().await?;
            let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let location = response.headers().get(header::LOCATION).filter(|it| redirects && !it.is_empty());
            let Some(location) = location.map(HeaderValue::as_bytes) else { return Ok(response) };
            let next = reference::resolve(&self.url, location)
                .map_err(|error| format!("a redirect's Location is not valid: {error}"))?;
            if next.host() != self.url.host() {
                return Ok(response);
            }
            if reference::has_scheme(location) {
                self.headers.remove(header::HOST);
            }
            if self.url.scheme_str() == Some("https") && next.scheme_str() == Some("http") {
                self.headers.remove(header::REFERER);
            } else if !has_own_referer {
                self.headers.insert(header::REFERER, self.url.to_string().parse()?);
            }
            self.url = next;
        }
        Err(format!("stopped after {MOST_REQUESTS} redirects").into())
    }

    async fn send(&self) -> Result<Response<Body>, BoxError> {
        let mut origin = self.url.clone().into_parts();
        origin.path_and_query = Some("/".parse()?);
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut request = Request::get(format!("{}{query}", self.url.path())).body(Body::empty())?;
        *request.headers_mut() = self.headers.clone();
        client(origin.try_into()?)?.send(request).await.map_err(|error| root_cause(&error))
    }
}

async fn read_start(mut body: Body) -> Result<(), BoxError> {
    let mut length = 0;
    while length < LONGEST_BODY
        && let Some(frame) = body.frame().await
    {
        length += frame.map_err(|error| root_cause(&error))?.data_ref().map_or(0, |data| data.len());
    }
    Ok(())
}
