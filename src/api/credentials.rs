//! Who we are to the API server. All clients of one user and server share it, so what one learns helps the rest.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::AUTHORIZATION};
use kube::{Config, config::AuthInfo};
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

use super::{
    InUse, find_or_make,
    plugin::{Certificate, Latest, Plugin},
};
use crate::{BoxError, Reason, sync::lock};

const READ_TOKEN_FILE_EVERY: Duration = Duration::from_secs(60);

pub(crate) enum Credentials {
    /// What kube sends by itself: an inline token, a password, an auth provider's token, or nothing.
    Inline,
    /// kube would send its newline along, and not read it again when it is refused.
    TokenFile { path: String, last: Mutex<Option<(HeaderValue, Instant)>> },
    /// It starts when the first client is needed.
    Plugin { exec: Box<kube::config::ExecConfig>, running: OnceCell<Plugin> },
}

impl Credentials {
    pub fn shared(config: &Config) -> Arc<Self> {
        static ALL: LazyLock<InUse<Credentials>> = LazyLock::new(Mutex::default);
        let (server, user, mut is_new) = (&config.cluster_url, &config.auth_info, false);
        let key = format!("{server}{user:?}{}", serde_json::to_string(user).unwrap_or_default());
        let credentials = find_or_make(&ALL, key, || {
            is_new = true;
            Self::of(user)
        });
        if is_new && is_sent_in_clear(config) {
            tracing::warn!(
                reason = Reason::CleartextCredentials.as_str(),
                host = server.host(),
                "sending credentials to an http:// server: anyone on the way can read them"
            );
        }
        credentials
    }

    /// In kube's order of precedence.
    fn of(user: &AuthInfo) -> Self {
        match (&user.token_file, &user.exec) {
            _ if has_inline_secret(user) => Self::Inline,
            (Some(path), _) => Self::TokenFile { path: path.clone(), last: Mutex::default() },
            (None, Some(exec)) => Self::Plugin { exec: exec.clone().into(), running: OnceCell::new() },
            (None, None) => Self::Inline,
        }
    }

    /// Waits for a plugin's first run.
    pub async fn obtain(&self) -> Result<(), BoxError> {
        let Self::Plugin { exec, running } = self else { return Ok(()) };
        let plugin = running.get_or_try_init(async || Plugin::start(*exec.clone())).await?;
        plugin.has_run().await;
        match plugin.latest() {
            Latest { credential: None, failure: Some(failure) } => Err((*failure).into()),
            _ => Ok(()),
        }
    }

    /// Leaves in `user` only what kube is to handle, and none of what would make it panic.
    pub fn prepare(&self, user: &mut AuthInfo, certificate: Option<&Certificate>) -> Result<(), BoxError> {
        (user.token_file, user.exec) = (None, None);
        if let Some(Certificate { chain, key }) = certificate {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(chain));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        let provided = user.auth_provider.as_ref().and_then(|provider| provider.config.get("id-token"));
        if let Some(token) =
            provided.map(String::as_str).or(user.token.as_ref().map(ExposeSecret::expose_secret))
        {
            bearer(token).map_err(|why| format!("the token {why}"))?;
        }
        self.read_token_file(Duration::ZERO).map(drop)
    }

    /// The `Authorization` header, unless it is kube's to set.
    pub fn header(&self) -> Option<HeaderValue> {
        match self.plugin() {
            Some(plugin) => plugin.latest().credential?.header,
            None => self.read_token_file(READ_TOKEN_FILE_EVERY).ok()?,
        }
    }

    /// The plugin's client certificate. A client cannot change the one that it was built with.
    pub fn certificate(&self) -> Option<Arc<Certificate>> {
        self.plugin()?.latest().credential?.certificate
    }

    /// The server has answered 401. The error says why no better credential is to be had.
    pub fn refused(&self) -> Result<(), Arc<str>> {
        let _ = self.read_token_file(Duration::ZERO);
        let Some(plugin) = self.plugin() else { return Ok(()) };
        plugin.refused();
        plugin.latest().failure.map_or(Ok(()), Err)
    }

    fn plugin(&self) -> Option<&Plugin> {
        if let Self::Plugin { running, .. } = self { running.get() } else { None }
    }

    /// The last token that could be read, since some remove the file once a program has started.
    fn read_token_file(&self, if_older: Duration) -> Result<Option<HeaderValue>, BoxError> {
        let Self::TokenFile { path, last } = self else { return Ok(None) };
        let known = lock(last).clone();
        if let Some((header, _)) = known.as_ref().filter(|(_, at)| at.elapsed() < if_older) {
            return Ok(Some(header.clone()));
        }
        let read = std::fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"));
        let header = read
            .and_then(|token| Ok(bearer(token.trim_start_matches('\u{feff}').trim())?))
            .or_else(|why| known.map(|(header, _)| header).ok_or(format!("the token file {path:?} {why}")))?;
        *lock(last) = Some((header.clone(), Instant::now()));
        Ok(Some(header))
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| "has a newline or another control character in it, and cannot be sent")?;
    header.set_sensitive(true);
    Ok(header)
}

fn has_inline_secret(user: &AuthInfo) -> bool {
    user.auth_provider.is_some()
        || user.token.is_some()
        || (user.username.is_some() && user.password.is_some())
}

fn is_sent_in_clear(Config { cluster_url, auth_info: user, headers, .. }: &Config) -> bool {
    let host = cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    let has_secret = has_inline_secret(user)
        || user.token_file.is_some()
        || user.exec.is_some()
        || headers.iter().any(|(name, _)| name == AUTHORIZATION);
    cluster_url.scheme_str() == Some("http") && !is_loopback && has_secret
}
