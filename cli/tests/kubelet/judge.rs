//! The judge of overlap. Work holds a TCP connection to it, which the kernel closes however the work ends.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use rustix::net::RecvFlags;

/// The node's address, as node.sh sets it.
const ADDRESS: &str = "10.77.0.1:7000";
pub const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Called in a pod: work has begun, and lasts until the connection closes.
pub fn report_work(token: Option<u64>) -> TcpStream {
    let mut connection = TcpStream::connect(ADDRESS).unwrap();
    let (namespace, pod) =
        (std::fs::read_to_string(NAMESPACE_FILE).unwrap(), std::env::var("HOSTNAME").unwrap());
    let greeting = serde_json::to_string(&(namespace, pod, token)).unwrap() + "\n";
    connection.write_all(greeting.as_bytes()).unwrap();
    connection
}

/// A way for the work to die, sent as one byte.
#[derive(Clone, Copy)]
pub enum Order {
    Abort,
    ExhaustMemory,
}

/// One pod's unbroken stretch of work.
pub struct Stint {
    namespace: String,
    pub pod: String,
    pub token: Option<u64>,
    pub started: Instant,
    /// Whether an earlier stint's connection was still open when this one began.
    pub overlapped: bool,
    ended: OnceLock<Instant>,
    connection: TcpStream,
}

impl Stint {
    pub fn is_working(&self) -> bool {
        let peeked = rustix::net::recv(&self.connection, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked == Err(rustix::io::Errno::AGAIN)
    }

    pub fn order(&self, order: Order) {
        (&self.connection).write_all(&[order as u8]).unwrap();
    }

    pub fn gap_until(&self, next: &Stint) -> Duration {
        assert!(!next.overlapped, "{} began to work before {} had stopped", next.pod, self.pod);
        next.started.saturating_duration_since(*self.ended.wait())
    }
}

static STINTS: Mutex<Vec<Arc<Stint>>> = Mutex::new(Vec::new());

/// The work in `namespace` so far, oldest first.
pub fn stints(namespace: &str) -> Vec<Arc<Stint>> {
    STINTS.lock().unwrap().iter().filter(|stint| stint.namespace == namespace).cloned().collect()
}

pub fn listen() {
    let listener = TcpListener::bind(ADDRESS).unwrap();
    thread::spawn(move || {
        for connection in listener.incoming() {
            thread::spawn(|| follow(connection.unwrap()));
        }
    });
}

fn follow(connection: TcpStream) {
    let (started, mut greeting) = (Instant::now(), String::new());
    BufReader::new(&connection).read_line(&mut greeting).unwrap();
    let (namespace, pod, token): (String, _, _) = serde_json::from_str(&greeting).unwrap();

    let mut all = STINTS.lock().unwrap();
    let overlapped = all.iter().any(|earlier| earlier.namespace == namespace && earlier.is_working());
    let stint =
        Arc::new(Stint { namespace, pod, token, started, overlapped, ended: OnceLock::new(), connection });
    all.push(stint.clone());
    drop(all);

    _ = (&stint.connection).read(&mut [0]);
    stint.ended.set(Instant::now()).unwrap();
}
