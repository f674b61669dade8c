//! A validating admission webhook, at `/validate`. Every replica serves it, whether it leads or not.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{Json, Router, routing::post, serve::Listener};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use kube_handover::BoxError;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};
use tokio_util::sync::CancellationToken;

use super::resources::Widget;

const TIME_TO_SHAKE_HANDS: Duration = Duration::from_secs(10);

/// It listens only once it has a certificate, which is why readiness has a check for it.
pub async fn serve(
    address: SocketAddr,
    certificates: Option<PathBuf>,
    done: CancellationToken,
) -> io::Result<()> {
    let Some(config) = done.run_until_cancelled(tls_config(certificates.as_deref())).await else {
        return Ok(());
    };
    let config = config.map_err(|error| format!("cannot load the webhook's certificate: {error}"));
    let listener = TlsListener {
        acceptor: Arc::new(config.map_err(io::Error::other)?).into(),
        tcp: TcpListener::bind(address).await?,
        handshakes: FuturesUnordered::new(),
    };
    let app = Router::new().route("/validate", post(validate));
    axum::serve(listener, app).with_graceful_shutdown(done.cancelled_owned()).await
}

async fn validate(Json(review): Json<AdmissionReview<Widget>>) -> Json<AdmissionReview<DynamicObject>> {
    let is_word = |widget: &Widget| widget.spec.color.bytes().all(|letter| letter.is_ascii_lowercase());
    let response = match TryInto::<AdmissionRequest<Widget>>::try_into(review) {
        Ok(request) if request.object.as_ref().is_none_or(is_word) => AdmissionResponse::from(&request),
        Ok(request) => AdmissionResponse::from(&request).deny("a color is one word in lowercase"),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

async fn tls_config(directory: Option<&Path>) -> Result<ServerConfig, BoxError> {
    #[allow(deprecated, reason = "it takes the provider that kube's features have picked")]
    let builder = ServerConfig::builder().with_no_client_auth();
    let Some(directory) = directory else {
        let own = rcgen::generate_simple_self_signed(["localhost".into()])?;
        return Ok(
            builder.with_single_cert(vec![own.cert.into()], own.signing_key.serialize_der().try_into()?)?
        );
    };
    let (chain, key) = (directory.join("tls.crt"), directory.join("tls.key"));
    while !(chain.exists() && key.exists()) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
    Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?)
}

type Connection = (TlsStream<TcpStream>, SocketAddr);

struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: FuturesUnordered<BoxFuture<'static, Option<Connection>>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    let handshake = tokio::time::timeout(TIME_TO_SHAKE_HANDS, self.acceptor.accept(stream));
                    self.handshakes.push(async move { Some((handshake.await.ok()?.ok()?, peer)) }.boxed());
                }
                Some(shaken) = self.handshakes.next() => if let Some(connection) = shaken {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
