//! How `kube-handover prestop` reaches the elections of its own container.
//!
//! Each process listens on an abstract Unix socket with a random name. The client finds the names in
//! `/proc/net/unix`, and sends one line of JSON. The server answers with one line that counts the
//! elections concerned, and with another once they have handed over.

#[cfg(feature = "unstable-internals")]
mod client;
mod peer;
mod server;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

#[cfg(feature = "unstable-internals")]
pub use self::client::hand_over;
pub(crate) use self::server::register;

const SOCKET_PREFIX: &str = "kube-handover/control/";
const LONGEST_LINE: u64 = 1 << 20;

/// The binary and the library in one container can be of different releases, so these only ever gain fields.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
enum Order {
    PreStop { lease: Option<String> },
}

#[derive(Serialize, Deserialize)]
struct Concerned {
    leases: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Done {
    reports: Vec<Report>,
}

/// What one election did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// `namespace/name`.
    pub lease: String,
    /// What became of it.
    pub result: HandOver,
}

/// How an election left the race, from best to worst. With shards it is the worst of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HandOver {
    /// It had no term.
    Standby,
    /// Its work has stopped, and the Lease is released.
    Released,
    /// Its work has stopped, but the Lease was lost or is left to expire.
    NotReleased,
    /// The election or its process ended before it could answer.
    #[serde(other)]
    Ended,
}

struct Lines(BufReader<UnixStream>);

impl Lines {
    async fn send(&mut self, message: &impl Serialize) -> std::io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.write_all(line.as_bytes()).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> std::io::Result<T> {
        let mut line = String::new();
        (&mut self.0).take(LONGEST_LINE).read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}
