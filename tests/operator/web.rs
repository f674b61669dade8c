//! Asking a probe port.

use std::net::SocketAddr;

use kube_handover_lab::{eventually, in_time};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A status code and a body.
pub type Answer = (u16, String);

/// `None` if the connection is refused, or closed without an answer.
pub async fn send(address: SocketAddr, request: &[u8]) -> Option<Answer> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    // The server may answer, and hang up, before it has read everything.
    let _ = stream.write_all(request).await;
    let mut answer = Vec::new();
    let _ = in_time("the server answers", stream.read_to_end(&mut answer)).await;
    let answer = String::from_utf8(answer).unwrap();
    Some((answer.get(9..12)?.parse().unwrap(), answer.split_once("\r\n\r\n")?.1.to_owned()))
}

pub async fn ask(address: SocketAddr, method: &str, path: &str) -> Option<Answer> {
    send(address, format!("{method} {path} HTTP/1.1\r\nhost: pod\r\nconnection: close\r\n\r\n").as_bytes())
        .await
}

pub async fn get(address: SocketAddr, path: &str) -> Answer {
    ask(address, "GET", path).await.unwrap_or_else(|| panic!("{path} is not answered"))
}

/// Waits until the answer has this status and contains `text`, and returns its body.
pub async fn answers(address: SocketAddr, path: &str, status: u16, text: &str) -> String {
    let wanted = |(code, body): &Answer| *code == status && body.contains(text);
    let what = format!("{path} answers {status} with {text:?}");
    eventually(&what, async || ask(address, "GET", path).await.filter(wanted)).await.1
}

/// The value of one series in the text of `/metrics`.
#[track_caller]
pub fn sample(text: &str, series: &str) -> f64 {
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
}
