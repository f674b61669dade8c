//! A way into a cluster: an address, a namespace and a credential.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::json;

use crate::{pki::Pki, random_name};

pub(crate) const AUTHORITY_FILE: &str = "ca.crt";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

#[derive(Clone, Debug)]
pub(crate) enum Credential {
    Token(String),
    TokenFile(PathBuf),
}

/// What a kubeconfig holds: where the server is, the default namespace, and who is asking.
#[derive(Clone, Debug)]
pub struct Access {
    pub(crate) scheme: Scheme,
    pub(crate) address: SocketAddr,
    pub(crate) namespace: String,
    pub(crate) credential: Credential,
    pub(crate) pki: Arc<Pki>,
    pub(crate) directory: PathBuf,
}

impl Access {
    /// The server's URL.
    pub fn url(&self) -> String {
        match self.scheme {
            Scheme::Http => format!("http://{}", self.address),
            Scheme::Https => format!("https://{}", self.address),
        }
    }

    /// The server's address, on loopback.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The default namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The PEM file of the authority that signed the server's certificate.
    pub fn authority_file(&self) -> PathBuf {
        self.directory.join(AUTHORITY_FILE)
    }

    /// The bearer token, as it is now.
    pub fn token(&self) -> String {
        match &self.credential {
            Credential::Token(token) => token.clone(),
            Credential::TokenFile(path) => fs::read_to_string(path).expect("read the token file"),
        }
    }

    /// The same, with another default namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The same, with another bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { credential: Credential::Token(token.to_owned()), ..self.clone() }
    }

    /// The same, with the token read from a file, as in a pod.
    pub fn with_token_file(&self, path: &Path) -> Self {
        Self { credential: Credential::TokenFile(path.to_owned()), ..self.clone() }
    }

    /// A configuration with kube's defaults.
    pub fn config(&self) -> kube::Config {
        let mut config = kube::Config::new(self.url().parse().expect("a valid URL"));
        config.default_namespace.clone_from(&self.namespace);
        config.root_cert = Some(vec![self.pki.authority_der.clone()]);
        match &self.credential {
            Credential::Token(token) => config.auth_info.token = Some(token.clone().into()),
            Credential::TokenFile(path) => config.auth_info.token_file = Some(path.display().to_string()),
        }
        config
    }

    /// A new client, whose requests run on the current tokio runtime.
    pub fn client(&self) -> kube::Client {
        self.config().try_into().expect("build a client")
    }

    /// The content of a kubeconfig, for a test that wants to alter it. Its one context is `lab`.
    pub fn kubeconfig_json(&self) -> serde_json::Value {
        let user = match &self.credential {
            Credential::Token(token) => json!({ "token": token }),
            Credential::TokenFile(path) => json!({ "tokenFile": path }),
        };
        let mut cluster = json!({ "server": self.url() });
        if self.scheme == Scheme::Https {
            cluster["certificate-authority"] = json!(self.authority_file());
        }
        let context = json!({ "cluster": "lab", "user": "lab", "namespace": self.namespace });
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "lab", "user": user }],
            "contexts": [{ "name": "lab", "context": context }],
        })
    }

    /// The environment of a program that uses this access. It names a small trust store, because kube
    /// loads the system's for each client of a plain HTTP server.
    pub fn environment(&self) -> [(&'static str, PathBuf); 2] {
        [("KUBECONFIG", self.kubeconfig()), ("SSL_CERT_FILE", self.authority_file())]
    }

    /// Writes a new kubeconfig file, which lasts as long as the cluster.
    pub fn kubeconfig(&self) -> PathBuf {
        let path = self.directory.join(random_name("kubeconfig"));
        fs::write(&path, self.kubeconfig_json().to_string()).expect("write a kubeconfig");
        path
    }
}
