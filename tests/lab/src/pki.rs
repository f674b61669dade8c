//! A throwaway certificate authority, and the loopback certificate of the API server and its proxies.

use std::{fmt, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        self, ClientConfig, RootCertStore, ServerConfig,
        pki_types::PrivatePkcs8KeyDer,
        sign::{CertifiedKey, SingleCertAndKey},
    },
};

pub(crate) struct Pki {
    pub(crate) authority_pem: String,
    pub(crate) authority_der: Vec<u8>,
    pub(crate) certificate_pem: String,
    pub(crate) key_pem: String,
    pub(crate) public_key_pem: String,
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl Pki {
    pub(crate) fn generate() -> Result<Self, Box<dyn std::error::Error>> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "kube-handover lab");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let key = KeyPair::generate()?;
        let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;

        #[allow(deprecated, reason = "ring builds without cmake, and loopback needs no post-quantum keys")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();

        Ok(Self {
            authority_pem: authority.pem(),
            authority_der: authority.der().to_vec(),
            certificate_pem: certificate.pem(),
            key_pem: key.serialize_pem(),
            public_key_pem: key.public_key_pem(),
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
        })
    }

    /// One whose server shows another's certificate.
    pub(crate) fn presenting(certificate: &[u8], key: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let pki = Self::generate()?;
        let mut server = ServerConfig::clone(pki.acceptor.config());
        let key = PrivatePkcs8KeyDer::from(key.to_vec()).into();
        let key = server.crypto_provider().key_provider.load_private_key(key)?;
        let identity = CertifiedKey::new(vec![certificate.to_vec().into()], key);
        server.cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        Ok(Self { acceptor: Arc::new(server).into(), ..pki })
    }
}

impl fmt::Debug for Pki {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pki").finish_non_exhaustive()
    }
}
