//! What the API server's answers mean to the machine.

use std::{error::Error as StdError, io, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use http::{Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use crate::{
    Reason,
    error::with_causes,
    proto::{Failure, Record, Reply, Verb, WatchEvent},
};

/// Above anything that the API server would store.
const LARGEST_OBJECT: usize = 8 << 20;
const LONGEST_MESSAGE: usize = 500;

pub(super) async fn reply(response: Response<Body>, verb: Verb) -> Reply {
    match response.status().is_success() {
        true => json(response.into_body()).await.and_then(record).map_or_else(Reply::Failed, Reply::Found),
        false => refused(response, verb).await,
    }
}

pub(super) async fn refused(response: Response<Body>, verb: Verb) -> Reply {
    let refusal = ErrorAnswer::read(response).await;
    match refusal.code {
        // A load balancer's 404 or 409 says nothing about the Lease.
        StatusCode::NOT_FOUND if verb != Verb::Create && refusal.status["reason"] == "NotFound" => {
            Reply::NotFound
        }
        StatusCode::CONFLICT if verb != Verb::Get && refusal.status["kind"] == "Status" => Reply::Conflict,
        _ => Reply::Failed(refusal.failure(verb)),
    }
}

pub(super) async fn refusal(response: Response<Body>, verb: Verb) -> Failure {
    ErrorAnswer::read(response).await.failure(verb)
}

pub(super) fn events(response: Response<Body>) -> impl Stream<Item = WatchEvent> {
    let reader = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
    let lines = FramedRead::with_capacity(reader, LinesCodec::new_with_max_length(LARGEST_OBJECT), 1024);
    let events = stream::unfold(Some(lines), async |lines| {
        let mut lines = lines?;
        loop {
            let event = match lines.next().await {
                Some(Ok(line)) => event(&line).unwrap_or_else(|failure| Some(WatchEvent::Failed(failure))),
                Some(Err(_)) | None => Some(WatchEvent::Ended),
            };
            match event {
                Some(last @ (WatchEvent::Ended | WatchEvent::Failed(_))) => return Some((last, None)),
                Some(event) => return Some((event, Some(lines))),
                None => {}
            }
        }
    });
    stream::once(future::ready(WatchEvent::Opened)).chain(events)
}

pub(super) fn no_client(error: &(dyn StdError + 'static)) -> Failure {
    failure(Reason::ApiUnreachable, &with_causes(error))
}

/// Whether it failed in TCP's or TLS's handshake, so that nothing was sent.
pub(crate) fn never_connected(error: &(dyn StdError + 'static)) -> bool {
    std::iter::successors(Some(error), |&cause| cause.source()).any(|cause| {
        cause.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
    })
}

pub(super) fn no_response(error: &kube::Error) -> Failure {
    let reason = match error {
        kube::Error::Auth(_) => Reason::Unauthorized,
        _ if never_connected(error) => Reason::ApiUnreachable,
        _ => Reason::ApiError,
    };
    failure(reason, &with_causes(error))
}

/// `None` for a line that says nothing about the Lease.
fn event(line: &str) -> Result<Option<WatchEvent>, Failure> {
    #[derive(Deserialize)]
    #[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
    enum Line {
        #[serde(alias = "ADDED")]
        Modified(Value),
        Deleted(Value),
        Bookmark(serde::de::IgnoredAny),
        Error(serde::de::IgnoredAny),
    }

    if line.trim().is_empty() {
        return Ok(None);
    }
    Ok(match serde_json::from_str(line).map_err(|error| unreadable(&error))? {
        Line::Modified(object) => Some(WatchEvent::Changed(record(object)?)),
        Line::Deleted(object) => Some(WatchEvent::Deleted(record(object)?)),
        Line::Bookmark(_) => None,
        Line::Error(_) => Some(WatchEvent::Ended),
    })
}

pub(super) struct ErrorAnswer {
    pub code: StatusCode,
    retry_after: Option<Duration>,
    /// The `Status` object, or null if the body is something else.
    pub status: Value,
}

impl ErrorAnswer {
    pub async fn read(response: Response<Body>) -> Self {
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Self {
            code: response.status(),
            retry_after: seconds.map(Duration::from_secs),
            status: json(response.into_body()).await.unwrap_or_default(),
        }
    }

    pub fn failure(&self, verb: Verb) -> Failure {
        let details = &self.status["details"];
        let mut causes = details["causes"].as_array().into_iter().flatten();
        // Only writes pass through admission. The authorizer's refusal has no code of its own, only its wording.
        let is_the_authorizers = matches!(verb, Verb::Get | Verb::Watch)
            || self.status["message"]
                .as_str()
                .is_some_and(|message| message.contains(" is forbidden: User \""));
        let reason = match self.code {
            _ if causes.any(|cause| cause["reason"] == "NamespaceTerminating") => {
                Reason::NamespaceUnavailable
            }
            StatusCode::NOT_FOUND if details["kind"] == "namespaces" => Reason::NamespaceUnavailable,
            StatusCode::UNAUTHORIZED => Reason::Unauthorized,
            StatusCode::FORBIDDEN if is_the_authorizers => Reason::Forbidden,
            StatusCode::FORBIDDEN => Reason::Rejected,
            StatusCode::TOO_MANY_REQUESTS => Reason::Throttled,
            // Only the API server's own word rules out that the write was applied.
            code if code.is_client_error() && self.status["kind"] == "Status" => Reason::Rejected,
            _ => Reason::ApiError,
        };
        let message = match self.status["message"].as_str() {
            Some(message) => format!("{}: {message}", self.code),
            None => format!("{} in answer to {}", self.code, verb.as_str()),
        };
        Failure { retry_after: self.retry_after, ..failure(reason, &message) }
    }
}

pub(super) async fn json(body: Body) -> Result<Value, Failure> {
    let bytes =
        Limited::new(body, LARGEST_OBJECT).collect().await.map_err(|error| unreadable(error.as_ref()))?;
    serde_json::from_slice(&bytes.to_bytes()).map_err(|error| unreadable(&error))
}

pub(super) fn record(json: Value) -> Result<Record, Failure> {
    Record::from_stored_json(json).map_err(|error| unreadable(&error))
}

pub(super) fn unreadable(error: &(dyn StdError + 'static)) -> Failure {
    failure(Reason::ApiError, &format!("unreadable answer: {}", with_causes(error)))
}

fn failure(reason: Reason, message: &str) -> Failure {
    Failure::new(reason, &message[..message.floor_char_boundary(LONGEST_MESSAGE)])
}
