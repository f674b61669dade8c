//! Clients that write only inside a term.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response, header::UPGRADE};
use kube::{Client, client::retry::RetryPolicy};
use tokio_util::task::AbortOnDropHandle;
use tower::{Layer, Service, ServiceExt, retry::Retry, service_fn};
use tracing::Instrument;

use super::{Permit, TermState};
use crate::{
    BoxError,
    api::{Upstream, admission::FENCE_SAYS, never_connected},
    telemetry::Telemetry,
};

/// What a write gets for its reply once the work is forced: half of the time until the process would be ended.
const TIME_AFTER_FORCE: Duration = Duration::from_millis(500);
/// For how long a write that has failed with an unknown outcome holds the release back.
const TIME_IN_DOUBT: Duration = Duration::from_secs(5);

/// Why a fence has stopped a write.
///
/// ```
/// # use kube_handover::FenceError;
/// fn worth_a_warning(error: &kube::Error) -> bool {
///     !matches!(FenceError::of(error), Some(FenceError::Refused | FenceError::Abandoned))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// The write is outside a term, so it, or its next retry, was not sent.
    #[error("the write was not sent: its term of leadership is over, or has not begun")]
    Refused,
    /// The term was lost or forced to stop before the reply came. The write may be applied even so.
    #[error("the write was abandoned, and may be applied even so: its term of leadership is over")]
    Abandoned,
    /// The API server refused the write by the policy of `kube-handover fence`. The error itself is its 403.
    #[error("the write was refused by the API server's fence: this pod does not hold the Lease")]
    Denied,
}

impl FenceError {
    /// The cause of `error`, if it was the fence.
    pub fn of(error: &kube::Error) -> Option<Self> {
        match error {
            kube::Error::Service(cause) => cause.downcast_ref().copied(),
            kube::Error::Api(status) if status.code == 403 && status.message.contains(FENCE_SAYS) => {
                Some(Self::Denied)
            }
            _ => None,
        }
    }
}

/// The fence of [`Leadership::client`](crate::Leadership::client) as a tower layer, for a client of your own.
///
/// It fits any service of `http` 1 requests, so also the client of an older kube. It does not see a retry that
/// is made below it. So switch kube's own off, and put any retry layer above this one.
///
/// ```
/// # fn example(mut config: kube::Config, leadership: kube_handover::Leadership) -> kube::Result<kube::Client> {
/// config.default_retry = false;
/// Ok(kube::client::ClientBuilder::try_from(config)?.with_layer(&leadership.fence()).build())
/// # }
/// ```
#[derive(Clone)]
pub struct FenceLayer {
    /// The term of a write, if it has one. It is called in the task that makes the write.
    term: Arc<dyn Fn() -> Option<Arc<TermState>> + Send + Sync>,
    telemetry: Telemetry,
}

/// A service behind a [`FenceLayer`].
#[derive(Debug)]
pub struct Fence<S> {
    inner: Arc<tokio::sync::Mutex<S>>,
    layer: FenceLayer,
}

impl FenceLayer {
    pub(crate) fn new(
        telemetry: Telemetry,
        term: impl Fn() -> Option<Arc<TermState>> + Send + Sync + 'static,
    ) -> Self {
        Self { term: Arc::new(term), telemetry }
    }

    pub(crate) fn client(self, upstream: &Arc<Upstream>) -> Client {
        let behind = upstream.clone();
        let fenced = service_fn(move |request| {
            let (layer, upstream) = (self.clone(), behind.clone());
            async move {
                let send = |client: Client| |request| async move { client.send(request).err_into().await };
                let sender = upstream.client().await.map(send);
                layer.send((layer.term)(), request, sender).await
            }
        });
        // The fence is below the retries, so that each attempt has to pass it.
        match upstream.retries {
            true => Client::new(Retry::new(RetryPolicy::server_retry(), fenced), &upstream.namespace),
            false => Client::new(fenced, &upstream.namespace),
        }
    }

    /// `sender` is ready, so nothing can come between the look at the clock and the sending.
    async fn send<In, Out, Reply>(
        &self,
        term: Option<Arc<TermState>>,
        request: Request<In>,
        sender: Result<impl FnOnce(Request<In>) -> Reply, BoxError>,
    ) -> Result<Response<Out>, BoxError>
    where
        Out: Send + 'static,
        Reply: Future<Output = Result<Response<Out>, BoxError>> + Send + 'static,
    {
        // `exec` and `attach` are GETs that ask for an upgrade.
        if request.method().is_safe() && !request.headers().contains_key(UPGRADE) {
            return sender?(request).await;
        }
        let Some(permit) = term.and_then(|term| term.admit_write()) else {
            self.telemetry.stats().refused_writes += 1;
            return Err(FenceError::Refused.into());
        };
        let reply = sender?(request);
        self.telemetry.stats().writes += 1;
        // The server applies many a write whose caller has gone, so it is a task of its own.
        tokio::spawn(write(InFlight { permit, in_doubt: true }, reply).in_current_span()).await?
    }
}

/// A write is in doubt until an answer says otherwise, so also if its task is dropped or panics.
struct InFlight {
    permit: Permit,
    in_doubt: bool,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.in_doubt {
            self.permit.term().doubt_for(TIME_IN_DOUBT);
        }
    }
}

async fn write<Out>(
    mut write: InFlight,
    reply: impl Future<Output = Result<Response<Out>, BoxError>>,
) -> Result<Response<Out>, BoxError> {
    let term = write.permit.term();
    let out_of_time = async {
        term.until(|progress| progress.forced).await;
        tokio::time::sleep(TIME_AFTER_FORCE).await;
        term.abandon();
    };
    let reply = tokio::select! {
        biased;
        // A request that waits for a connection moves on only when it is polled, so it cannot leave late.
        reply = term.while_valid(reply) => reply.unwrap_or(Err(FenceError::Abandoned.into())),
        () = out_of_time => return Err(FenceError::Abandoned.into()),
    };
    // Any 5xx can come from a proxy, or from an API server that has stopped waiting for etcd.
    write.in_doubt = match &reply {
        Ok(response) => response.status().is_server_error(),
        Err(error) => !never_connected(error.as_ref()),
    };
    reply
}

impl<S> Layer<S> for FenceLayer {
    type Service = Fence<S>;

    fn layer(&self, inner: S) -> Fence<S> {
        Fence { inner: Arc::new(inner.into()), layer: self.clone() }
    }
}

impl<S, In, Out> Service<Request<In>> for Fence<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send> + Send + 'static,
    In: Send + 'static,
    Out: Send + 'static,
{
    type Response = Response<Out>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Out>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    // kube calls this from a task of its own, and only polls the future in the task that makes the request.
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { inner, layer } = self.clone();
        let in_caller = async move {
            let term = (layer.term)();
            let sending = async move {
                let mut inner = inner.lock_owned().await;
                inner.ready().await.map_err(Into::into)?;
                layer.send(term, request, Ok(move |request| inner.call(request).map_err(Into::into))).await
            };
            // A caller that is not being polled, such as a watcher in its backoff, must not keep the lock.
            AbortOnDropHandle::new(tokio::spawn(sending.in_current_span())).await?
        };
        in_caller.boxed()
    }
}

impl<S> Clone for Fence<S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl fmt::Debug for FenceLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("FenceLayer").finish_non_exhaustive()
    }
}
