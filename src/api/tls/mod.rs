//! The binary's client for certificates that kubectl takes, and kube's own client does not.
//!
//! kube has no place for a `ClientConfig` of ours, so this builds the connector again. Every other configuration
//! stays with kube's.

mod pinned;

use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{ClientBuilder, ConfigExt, DynBody},
    config::AuthInfo,
};
use rustls::{
    ClientConfig, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::{Service, ServiceBuilder, ServiceExt};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use self::pinned::Pinned;
use super::pool::Stack;
use crate::BoxError;

/// `None` if kube's own client will do, or will say what is wrong.
pub(super) fn builder(config: &Config) -> Result<Option<ClientBuilder<Stack>>, BoxError> {
    let (chain, roots) = (unusual_chain(&config.auth_info), roots_with_the_servers_own(config));
    if chain.is_none() && roots.is_none() {
        return Ok(None);
    }
    let mut usual = config.clone();
    if chain.is_some() {
        let user = &mut usual.auth_info;
        (user.client_certificate, user.client_certificate_data) = (None, None);
        (user.client_key, user.client_key_data) = (None, None);
    }
    let mut tls = usual.rustls_client_config()?;
    if let Some(chain) = chain {
        let identity = identity(chain, &config.auth_info, &tls)?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if let Some(roots) = roots {
        let verifier = Pinned::new(roots, tls.crypto_provider().clone())?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    let name = config.tls_server_name.clone().map(ServerName::try_from).transpose()?;
    let stack = Dialer { config, tls, name }.stack()?;
    Ok(Some(ClientBuilder::new(stack, &config.default_namespace)))
}

/// A client certificate that rustls cannot read, as one of X.509 version 1. It is the server's to judge.
fn unusual_chain(user: &AuthInfo) -> Option<Vec<CertificateDer<'static>>> {
    let pem = load(user.client_certificate_data.as_deref(), user.client_certificate.as_deref()).ok()?;
    Some(certificates(&pem))
        .filter(|it| it.first().is_some_and(|own| ParsedCertificate::try_from(own).is_err()))
}

/// The authorities, if one of them is made out to the server.
fn roots_with_the_servers_own(config: &Config) -> Option<Vec<CertificateDer<'static>>> {
    let roots = match &config.root_cert_file {
        _ if config.accept_invalid_certs => return None,
        Some(file) => certificates(&fs::read(file).ok()?),
        None => config.root_cert.iter().flatten().cloned().map(Into::into).collect(),
    };
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host())?;
    let name = ServerName::try_from(host.trim_matches(['[', ']'])).ok()?;
    roots.iter().any(|root| pinned::check_name(root, &name).is_ok()).then_some(roots)
}

fn identity(
    chain: Vec<CertificateDer<'static>>,
    user: &AuthInfo,
    tls: &ClientConfig,
) -> Result<CertifiedKey, BoxError> {
    let pem =
        load(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref())
            .map_err(|why| format!("cannot read the client's key: {why}"))?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| "the client's key is no private key in PEM")?;
    let key = tls.crypto_provider().key_provider.load_private_key(key)?;
    let own =
        Certificate::from_der(&chain[0]).map_err(|why| format!("the client certificate is broken: {why}"))?;
    let certified = own.tbs_certificate().subject_public_key_info().to_der()?;
    if key.public_key().is_some_and(|public| *public != *certified) {
        return Err(rustls::Error::from(InconsistentKeys::KeyMismatch).into());
    }
    Ok(CertifiedKey::new(chain, key))
}

fn load(base64: Option<&str>, file: Option<&str>) -> Result<Vec<u8>, BoxError> {
    match base64 {
        Some(data) => Ok(BASE64_STANDARD.decode(data)?),
        None => Ok(fs::read(file.ok_or("none is named")?)?),
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

struct Dialer<'a> {
    config: &'a Config,
    tls: ClientConfig,
    name: Option<ServerName<'static>>,
}

impl Dialer<'_> {
    fn stack(&self) -> Result<Stack, BoxError> {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        let Some(proxy) = self.config.proxy_url.clone() else { return self.over(direct) };
        match proxy.scheme_str() {
            Some("socks5" | "socks5h") => self.over(SocksV5::new(proxy, direct)),
            Some("http" | "https") => {
                let parsed =
                    Matcher::builder().all(proxy.to_string()).build().intercept(&self.config.cluster_url);
                let login = parsed.and_then(|proxy| proxy.basic_auth().cloned());
                self.over(login.into_iter().fold(Tunnel::new(proxy, self.secure(direct)), Tunnel::with_auth))
            }
            _ => Err("the proxy's scheme is none of http, https and socks5".into()),
        }
    }

    fn secure<C>(&self, connector: C) -> HttpsConnector<C> {
        let builder = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        let builder = match self.name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        };
        builder.enable_http1().wrap_connector(connector)
    }

    fn over<C>(&self, connector: C) -> Result<Stack, BoxError>
    where
        C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
        C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    {
        let (config, mut connector) = (self.config, TimeoutConnector::new(self.secure(connector)));
        connector.set_connect_timeout(config.connect_timeout);
        connector.set_read_timeout(config.read_timeout);
        connector.set_write_timeout(config.write_timeout);
        connector.set_reset_reader_on_write(config.reset_reader_on_write);
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(client);
        let boxed = |body: hyper::body::Incoming| Box::new(body.map_err(BoxError::from)) as Box<DynBody>;
        Ok(ServiceExt::boxed(service.map_response(move |response: http::Response<_>| response.map(boxed))))
    }
}
