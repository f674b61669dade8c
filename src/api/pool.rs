//! A kube client and its connections, which are replaced when they or their credentials are suspect.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{AuthError, Body, ClientBuilder, DynBody},
};
use tower::util::{BoxService, MapRequestLayer, MapResultLayer};

use super::{credentials::Credentials, impersonation, never_connected, plugin::Certificate};
use crate::{BoxError, proto::Connection, sync::lock};

/// A client that was built or answered this recently offers a connection that is as good as new.
const YOUNG: Duration = Duration::from_millis(200);

/// What a client sends its requests through.
pub(super) type Stack = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// How to get a client.
#[derive(Clone)]
pub(crate) enum Connector {
    Config(Arc<Config>, Arc<Credentials>),
    #[cfg(feature = "testing")]
    Fixed(Client),
}

/// Where a client is built, which reads files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Build {
    /// On our own runtime, which must never block, and holds a thread for this.
    OnBlockingThread,
    /// On the application's, as kube's own clients are: there may be no thread to be had.
    InPlace,
}

pub(super) struct Pool {
    connector: Connector,
    build: Build,
    current: Mutex<Option<Built>>,
    building: tokio::sync::Mutex<()>,
}

struct Built {
    client: Client,
    at: Instant,
    proven: Instant,
    certificate: Option<Arc<Certificate>>,
    /// It got a 401, or no connection. A new client reads the authority's and our own certificate again.
    failed: Arc<AtomicBool>,
}

impl Pool {
    pub fn new(connector: Connector, build: Build) -> Self {
        Self { connector, build, current: Mutex::default(), building: Default::default() }
    }

    /// A request that was sent at `sent` has its answer. Replacing the client for another request that is
    /// slow would then only cost every Lease its warm connections.
    pub fn answered(&self, sent: Instant) {
        if let Some(built) = lock(&self.current).as_mut().filter(|built| built.at <= sent) {
            built.proven = Instant::now();
        }
    }

    pub async fn client(&self, connection: Connection) -> Result<Client, BoxError> {
        #[allow(clippy::infallible_destructuring_match, reason = "only without `testing`")]
        let (config, credentials) = match &self.connector {
            Connector::Config(config, credentials) => (config, credentials),
            #[cfg(feature = "testing")]
            Connector::Fixed(client) => return Ok(client.clone()),
        };
        if let Some(client) = self.usable(connection, credentials) {
            return Ok(client);
        }
        let _building = self.building.lock().await;
        if let Some(client) = self.usable(connection, credentials) {
            return Ok(client);
        }
        credentials.obtain().await?;
        let (config, credentials) = (Config::clone(config), credentials.clone());
        let built = match self.build {
            Build::OnBlockingThread => tokio::task::spawn_blocking(|| build(config, credentials)).await?,
            Build::InPlace => build(config, credentials),
        };
        let mut current = lock(&self.current);
        match built {
            Ok(built) => Ok(current.insert(built).client.clone()),
            // As when a certificate has been replaced, and its key not yet.
            Err(error) => current.as_ref().map(|old| old.client.clone()).ok_or(error),
        }
    }

    fn usable(&self, connection: Connection, credentials: &Credentials) -> Option<Client> {
        let current = lock(&self.current);
        let built = current.as_ref().filter(|built| built.certificate == credentials.certificate())?;
        let is_sound = !built.failed.load(Relaxed) || built.at.elapsed() < YOUNG;
        (is_sound && (connection == Connection::Warm || built.proven.elapsed() < YOUNG))
            .then(|| built.client.clone())
    }
}

impl Connector {
    pub fn new(mut config: Config) -> Self {
        // As kubectl takes `HTTPS_PROXY=host:port`.
        if let Some(proxy) = config.proxy_url.as_ref().filter(|proxy| proxy.scheme().is_none()) {
            config.proxy_url = format!("http://{proxy}").parse().ok().or(config.proxy_url);
        }
        let credentials = Credentials::shared(&config);
        Self::Config(config.into(), credentials)
    }

    /// `None` unless it leads to a cluster.
    pub fn config(&self) -> Option<&Config> {
        match self {
            Self::Config(config, _) => Some(config),
            #[cfg(feature = "testing")]
            Self::Fixed(_) => None,
        }
    }
}

fn build(mut config: Config, credentials: Arc<Credentials>) -> Result<Built, BoxError> {
    let (certificate, failed) = (credentials.certificate(), Arc::new(AtomicBool::new(false)));
    credentials.prepare(&mut config.auth_info, certificate.as_deref())?;
    // kube's own retry would send a write again long after its sender has moved on.
    config.default_retry = false;
    impersonation::spell_out(&mut config)?;
    config.root_cert_file.take_if(|file| config.root_cert.is_some() && !file.is_file());

    let (of_requests, failing) = (credentials.clone(), failed.clone());
    let authorize = MapRequestLayer::new(move |mut request: Request<Body>| {
        request.headers_mut().extend(of_requests.header().map(|header| (AUTHORIZATION, header)));
        request
    });
    let notice_failures = MapResultLayer::new(move |result: Result<Response<_>, BoxError>| {
        let refused = result.as_ref().is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED);
        if refused || result.as_ref().is_err_and(|error| never_connected(error.as_ref())) {
            failing.store(true, Relaxed);
        }
        if refused {
            credentials.refused().map_err(|why| kube::Error::Auth(AuthError::AuthExec(why.to_string())))?;
        }
        result.map_err(|error| {
            error.downcast().map_or_else(|other| other, |error| without_output(*error).into())
        })
    });
    let builder = builder(config)
        .map_err(|error| error.downcast().map_or_else(|other| other, |error| explain(*error)))?;
    let (client, at) = (builder.with_layer(&authorize).with_layer(&notice_failures).build(), Instant::now());
    Ok(Built { client, at, proven: at, certificate, failed })
}

fn builder(config: Config) -> Result<ClientBuilder<Stack>, BoxError> {
    #[cfg(feature = "unstable-internals")]
    if let Some(builder) = super::tls::builder(&config)? {
        return Ok(builder);
    }
    Ok(ClientBuilder::try_from(config)?)
}

/// Names the cause where kube does not.
fn explain(error: kube::Error) -> BoxError {
    match error {
        kube::Error::Auth(error) => without_output(error).into(),
        // rustls blames the key. Its error's type exists only with a feature that the application picks.
        _ if format!("{error:?}").contains("UnsupportedCertVersion") => {
            "a certificate is X.509 version 1, as MicroK8s issues to clients, and kube takes only version 3: \
             have it issued again with an extension, or use a token (`kubectl create token`)"
                .into()
        }
        other => other.into(),
    }
}

/// kube quotes what an auth provider's command has printed, and that is the credential.
fn without_output(error: AuthError) -> kube::Error {
    kube::Error::Auth(match error {
        AuthError::AuthExecRun { cmd, out } => AuthError::AuthExec(format!("{cmd:?} failed: {}", out.status)),
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_its_own_answer_keeps_a_client_from_being_replaced() {
        let mut config = Config::new("http://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        let pool = Pool::new(Connector::new(config), Build::InPlace);
        let times = || lock(&pool.current).as_ref().map(|built| (built.at, built.proven)).unwrap();
        let on_an_earlier_client = Instant::now();
        pool.client(Connection::Warm).await.unwrap();
        let (first, _) = times();
        tokio::time::sleep(YOUNG).await;
        pool.answered(on_an_earlier_client);
        pool.client(Connection::New).await.unwrap();
        assert!(times().0 > first);

        tokio::time::sleep(YOUNG).await;
        let sent = Instant::now();
        pool.answered(sent);
        assert!(times().1 >= sent);
    }
}
