//! Asking whether an endpoint answers. Each attempt opens a new connection, as a new caller would.

mod get;
mod reference;

use http::{Request, Uri, uri::Authority};
use kube::client::Body;

pub use self::get::Get;
#[cfg(feature = "unstable-internals")]
pub use self::get::Miss;
use crate::{BoxError, api::never_connected, error::Invalid};

pub(super) fn address(text: String) -> Result<Authority, Invalid> {
    let parsed = text.parse::<Authority>().ok();
    parsed
        .filter(|address| is_plain(address) && address.port().is_some())
        .ok_or_else(|| Invalid::Address(without_secrets(&text)))
}

fn url(text: String) -> Result<Uri, Invalid> {
    let usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.authority().is_some_and(is_plain)
    };
    text.parse().ok().filter(usable).ok_or_else(|| Invalid::Url(without_secrets(&text)))
}

/// A URL for the log, without its user, password, query and fragment.
pub fn without_secrets(url: &str) -> String {
    const QUERY: [char; 2] = ['?', '#'];
    let without_query = |text: &str| text.split(QUERY).next().unwrap_or_default().to_owned();
    let Some((before, rest)) = url.rsplit_once('@') else { return without_query(url) };
    let scheme = before.split_once("://").filter(|(name, _)| name.chars().all(char::is_alphanumeric));
    let scheme = scheme.map(|(name, _)| format!("{name}://")).unwrap_or_default();
    match before.contains(QUERY) {
        // That is either in a password, or has begun a query that goes on.
        true => format!("{scheme}***"),
        false => format!("{scheme}***@{}", without_query(rest)),
    }
}

/// A host, and perhaps a port that can be dialled. `Authority` also takes a user name, and any text as a port.
fn is_plain(authority: &Authority) -> bool {
    let has_port = authority.port_u16().is_some_and(|port| port > 0);
    !authority.host().is_empty()
        && !authority.as_str().contains('@')
        && (has_port || authority.as_str() == authority.host())
}

pub(super) async fn accepts(address: Authority) -> Result<(), BoxError> {
    tokio::net::TcpStream::connect(address.as_str()).await?;
    Ok(())
}

pub(super) async fn shakes_hands(address: Authority) -> Result<(), BoxError> {
    let client = client(format!("https://{address}").parse()?)?;
    match client.send(Request::new(Body::empty())).await {
        Err(error) if never_connected(&error) => Err(root_cause(&error)),
        // What follows the handshake need not be HTTP, and may want a certificate of ours.
        _ => Ok(()),
    }
}

/// kube's client speaks TLS with whichever provider the application has picked. This one has no credentials.
fn client(origin: Uri) -> kube::Result<kube::Client> {
    let mut config = kube::Config::new(origin);
    config.default_retry = false;
    config.disable_compression = true;
    config.accept_invalid_certs = true;
    // An empty image has no trust store to load.
    config.root_cert = Some(Vec::new());
    config.try_into()
}

/// The layers above it only say that there was an error.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> BoxError {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string().into()
}
