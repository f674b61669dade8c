//! A client that writes only inside its term.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Request, Response, header::UPGRADE};
use kube::{
    Client,
    client::{Body, retry::RetryPolicy},
};
use tower::{retry::Retry, service_fn};
use tracing::Instrument;

use crate::{
    BoxError,
    driver::{Gate, Pass, Supplies},
};

/// What a write gets for its reply once the work is forced: half of the time until the process would be ended.
const TIME_AFTER_FORCE: Duration = Duration::from_millis(500);

/// Why a write through [`Term::client`](crate::Term::client) has no answer.
///
/// ```
/// # use kube_handover::FenceError;
/// fn worth_a_warning(error: &kube::Error) -> bool {
///     FenceError::of(error).is_none()
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// The term is over, so the write, or its next retry, was not sent.
    #[error("the write was not sent: its term of leadership is over")]
    Refused,
    /// The term was lost or forced to stop before the reply came. The write may be applied even so.
    #[error("the write was abandoned, and may be applied even so: its term of leadership is over")]
    Abandoned,
}

impl FenceError {
    /// The cause of `error`, if it was the end of the term.
    pub fn of(error: &kube::Error) -> Option<Self> {
        match error {
            kube::Error::Service(cause) => cause.downcast_ref().copied(),
            _ => None,
        }
    }
}

pub(crate) fn client(gate: &Arc<Gate>) -> Client {
    let build = || {
        let (upstream, supplies, term) =
            (&gate.supplies.upstream, gate.supplies.clone(), Arc::downgrade(gate));
        let fenced = service_fn(move |request| send(supplies.clone(), term.clone(), request));
        // The fence is below the retries, so that each attempt has to pass it.
        match upstream.retries {
            true => Client::new(Retry::new(RetryPolicy::server_retry(), fenced), &upstream.namespace),
            false => Client::new(fenced, &upstream.namespace),
        }
    };
    gate.client.get_or_init(build).clone()
}

async fn send(
    supplies: Arc<Supplies>,
    term: Weak<Gate>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    // `exec` and `attach` are GETs that ask for an upgrade.
    if request.method().is_safe() && !request.headers().contains_key(UPGRADE) {
        return Ok(supplies.upstream.client().await?.send(request).await?);
    }
    let client = supplies.upstream.client().await;
    let Some(pass) = term.upgrade().and_then(|gate| gate.join()) else {
        supplies.tally.update(|stats| stats.refused_writes += 1);
        return Err(FenceError::Refused.into());
    };
    let client = client?;
    supplies.tally.update(|stats| stats.writes += 1);
    // The server applies many a write whose caller has gone, so it is a task of its own.
    tokio::spawn(write(pass, client, request).in_current_span()).await?
}

async fn write(pass: Pass, client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let gate = pass.gate();
    let out_of_time = async {
        gate.forced.cancelled().await;
        tokio::time::sleep(TIME_AFTER_FORCE).await;
        gate.leave_in_doubt();
    };
    tokio::select! {
        biased;
        // A request that waits for a connection moves on only when it is polled, so it cannot leave late.
        reply = gate.while_valid(client.send(request)) => Ok(reply.ok_or(FenceError::Abandoned)??),
        () = out_of_time => Err(FenceError::Abandoned.into()),
    }
}
