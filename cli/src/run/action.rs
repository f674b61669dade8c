//! What `--promote` and `--demote` do: a POST, or a command.

use std::{io, str::FromStr};

use anyhow::{Context, ensure};
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use kube_handover::{Check, Term, internals};
use tokio::net::TcpStream;

use crate::process::{CommandLine, check_keeper};

#[derive(Clone)]
pub enum WarmAction {
    Post(Url),
    Run(CommandLine),
}

/// How a warm COMMAND is switched.
pub struct WarmActions {
    pub promote: WarmAction,
    pub demote: WarmAction,
}

#[derive(Clone)]
pub struct Url(Uri);

/// Why an action has not succeeded.
#[derive(Debug, thiserror::Error)]
pub enum ActionFailure {
    /// The action is over, and will have no further effect.
    #[error("{0}")]
    Refused(String),
    /// The action may yet take effect.
    #[error("{0}")]
    InDoubt(String),
}

impl WarmAction {
    /// Fails at the start, and not in a term, if it is a command that cannot be run.
    pub fn checked(self, flag: &str) -> anyhow::Result<Self> {
        if let Self::Run(command) = &self {
            command.check().with_context(|| format!("--{flag}"))?;
            check_keeper(&format!("a command as --{flag}"))?;
        }
        Ok(self)
    }
}

impl FromStr for WarmAction {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        if let Some((scheme, _)) = text.split_once("://").filter(|(start, _)| !start.contains([' ', '\t'])) {
            ensure!(scheme == "http", "an action's URL begins with http://; for any other, use a command");
            let is_usable = internals::validate_check(&Check::http("action", text)).is_ok();
            ensure!(is_usable, "the URL needs a host, a port from 1 to 65535 if any, and no user or spaces");
            return Ok(Self::Post(Url(text.parse()?)));
        }
        let words = shlex::split(text).context("a quote is not closed")?;
        if let Some(operator) = shell_operator(text) {
            anyhow::bail!("no shell reads an action, so {operator:?} would be an argument; use sh -c '...'");
        }
        CommandLine::new(words).map(Self::Run).context("an action is an http:// URL or a command line")
    }
}

/// The first shell operator that is not quoted. Without a shell it would be an argument, and half of the action would
/// silently not happen.
fn shell_operator(text: &str) -> Option<char> {
    let (mut quote, mut before, mut rest) = (None, ' ', text.chars());
    while let Some(c) = rest.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => _ = rest.next(),
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, ';' | '|' | '<' | '>' | '\n') => return Some(c),
            // Inside a word it may be part of a URL's query.
            (None, '&')
                if before == ' ' || rest.clone().next().is_none_or(|next| matches!(next, '&' | ' ')) =>
            {
                return Some(c);
            }
            _ => {}
        }
        before = c;
    }
    None
}

impl Url {
    /// Each action has a new connection. One that was kept could be closed just as it is used, which leaves the
    /// outcome unknown, and would meanwhile block a server that takes one client at a time.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let (host, port) = (self.0.host().unwrap_or_default(), self.0.port_u16().unwrap_or(80));
        TcpStream::connect(format!("{host}:{port}")).await
    }

    pub async fn post(&self, connection: TcpStream, term: &Term) -> Result<(), ActionFailure> {
        match self.exchange(connection, term).await {
            // The request is only queued, or a proxy has passed it on and given up.
            Ok(status @ (StatusCode::ACCEPTED | StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)) => {
                Err(ActionFailure::InDoubt(format!("status {status}")))
            }
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(ActionFailure::Refused(format!("status {status}"))),
            Err(error) => Err(ActionFailure::InDoubt(internals::with_causes(error.as_ref()))),
        }
    }

    async fn exchange(&self, connection: TcpStream, term: &Term) -> anyhow::Result<StatusCode> {
        let query = self.0.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut request = Request::post(format!("{}{query}", self.0.path()))
            .header(header::HOST, self.0.authority().map_or("", |authority| authority.as_str()))
            .header(header::CONNECTION, "close")
            .header(header::CONTENT_LENGTH, 0)
            .header("kube-handover-identity", term.identity().as_bytes())
            .header("kube-handover-token", term.token().get());
        if let Some(shard) = term.shard() {
            request = request.header("kube-handover-shard", shard.index());
            request = request.header("kube-handover-shard-count", shard.count());
        }
        let request = request.body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(connection)).await?;
        let answer = async {
            let mut response = sender.send_request(request).await?;
            // A program can send its status first, and end the body when it is done.
            while response.body_mut().frame().await.transpose()?.is_some() {}
            Ok(response.status())
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            Err(error) = connection => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_is_a_plain_url_or_words() {
        for text in ["http://localhost:9000/promote?now=1", "http://[::1]:9000", " http://localhost/a\n"] {
            assert!(matches!(text.parse(), Ok(WarmAction::Post(_))), "{text}");
        }
        for text in [
            "curl -XPOST https://localhost/",
            "sh -c 'a && b'",
            "redis-cli set a '>'",
            "curl h/?a=1&b=2 \\\n -d \"\\\";\"",
        ] {
            assert!(matches!(text.parse(), Ok(WarmAction::Run(_))), "{text}");
        }
        for (text, cause) in [
            (" ", "URL or a command line"),
            ("https://localhost/promote", "begins with http://"),
            ("http://user:secret@localhost/", "no user"),
            ("http://localhost:99999/", "a port"),
            ("sh -c 'a", "quote"),
            ("pause && flush", "sh -c"),
            ("pause&&flush", "sh -c"),
            ("pause 'a'; flush", "sh -c"),
            ("pause\nflush", "sh -c"),
            ("pause>file", "sh -c"),
            ("pause&", "sh -c"),
        ] {
            assert!(
                text.parse::<WarmAction>().is_err_and(|error| error.to_string().contains(cause)),
                "{text}"
            );
        }
    }
}
