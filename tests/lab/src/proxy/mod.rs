//! An HTTP proxy in front of the API server that injects faults and logs requests.

mod relay;
mod rules;
mod upstream;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use rules::{Fault, Logged, Requests};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Access, RUNTIME, access::Scheme, eventually, lock, pki::Pki};

/// One client's unreliable path to the API server. It runs on the lab's own threads, and closes on drop.
/// If the test panics, its log is printed.
pub struct Proxy {
    access: Access,
    state: Arc<Mutex<State>>,
    began: Instant,
    _stop: DropGuard,
}

/// A fault that was [injected](Proxy::inject). Dropping this leaves it in place.
pub struct Injected {
    index: usize,
    state: Arc<Mutex<State>>,
}

struct Rule {
    requests: Requests,
    fault: Fault,
    hits: usize,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    log: Vec<Logged>,
    accepted: Vec<Instant>,
    down: bool,
    /// Instead of the cluster's own.
    pki: Option<Arc<Pki>>,
    event_delay: Duration,
    /// All that its watches have passed on.
    delivered: String,
    /// Cancelled, and replaced, to close the connections that are open.
    connections: CancellationToken,
    /// Cancelled, and replaced, to silence the watches that are open.
    watches: CancellationToken,
}

impl State {
    /// Logs a request, and returns its place in the log and the fault that strikes it.
    fn admit(&mut self, mut request: Logged) -> (usize, Option<Fault>) {
        let applies = |rule: &&mut Rule| rule.hits < rule.requests.limit && (rule.requests.matches)(&request);
        let fault = self.rules.iter_mut().find(applies).map(|rule| {
            rule.hits += 1;
            rule.fault
        });
        request.fault = fault;
        self.log.push(request);
        (self.log.len() - 1, fault)
    }
}

impl Proxy {
    /// Starts an HTTPS proxy to the server of `upstream`. Credentials pass through.
    pub fn start(upstream: &Access) -> Self {
        Self::listen(upstream, Scheme::Https)
    }

    /// The same over plain HTTP. client-go sends no credentials there, so it adds those of `upstream`
    /// to a request that has none, as `kubectl proxy` does.
    ///
    /// Prefer it where TLS does not matter. A candidate whose requests are slow opens a connection a second,
    /// and on a busy machine the handshakes of a debug build then make every request slower still.
    pub fn start_plain(upstream: &Access) -> Self {
        Self::listen(upstream, Scheme::Http)
    }

    fn listen(upstream: &Access, scheme: Scheme) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind a loopback port");
        listener.set_nonblocking(true).expect("make the listener non-blocking");
        let address = listener.local_addr().expect("the listener's address");
        let (state, stop) = (Arc::<Mutex<State>>::default(), CancellationToken::new());
        let accept = relay::accept(listener, scheme, upstream.clone(), state.clone());
        RUNTIME.spawn(stop.clone().run_until_cancelled_owned(accept));
        let access = Access { scheme, address, ..upstream.clone() };
        Self { access, state, began: Instant::now(), _stop: stop.drop_guard() }
    }

    /// The upstream's user and namespace, through this proxy.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Makes `fault` strike these requests from now on. Of several faults, the first injected strikes.
    pub fn inject(&self, requests: Requests, fault: Fault) -> Injected {
        let mut state = lock(&self.state);
        state.rules.push(Rule { requests, fault, hits: 0 });
        Injected { index: state.rules.len() - 1, state: self.state.clone() }
    }

    /// Closes every open connection, watches included.
    pub fn close_connections(&self) {
        std::mem::take(&mut lock(&self.state).connections).cancel();
    }

    /// New connections get a certificate from a new authority. Returns that authority in PEM.
    pub fn change_authority(&self) -> String {
        let pki = Pki::generate().expect("generate certificates");
        lock(&self.state).pki.insert(pki.into()).authority_pem.clone()
    }

    /// New connections get this certificate, and a handshake that is signed with this PKCS #8 key, even a wrong one.
    pub fn present(&self, certificate: &[u8], key: &[u8]) {
        let pki = Pki::presenting(certificate, key).expect("load a key");
        lock(&self.state).pki = Some(pki.into());
    }

    /// A loud outage: closes every connection, and each new one at once, until [healed](Self::heal).
    pub fn go_down(&self) {
        lock(&self.state).down = true;
        self.close_connections();
    }

    /// A silent outage: open watches go dead, and every request hangs, until [healed](Self::heal).
    pub fn cut_off(&self) {
        self.inject(Requests::all(), Fault::Hang);
        self.silence_watches();
    }

    /// The watches that are open now stay open, and never deliver again. New ones work.
    pub fn silence_watches(&self) {
        std::mem::take(&mut lock(&self.state).watches).cancel();
    }

    /// Holds each event of every watch for this long, until [healed](Self::heal).
    pub fn delay_events(&self, delay: Duration) {
        lock(&self.state).event_delay = delay;
    }

    /// Ends every fault for new requests. What hangs already goes on hanging.
    pub fn heal(&self) {
        let mut state = lock(&self.state);
        state.down = false;
        state.event_delay = Duration::ZERO;
        state.rules.iter_mut().for_each(|rule| rule.requests.limit = 0);
    }

    /// These requests so far, in order of arrival.
    pub fn log(&self, requests: Requests) -> Vec<Logged> {
        let state = lock(&self.state);
        state.log.iter().filter(|request| (requests.matches)(request)).take(requests.limit).cloned().collect()
    }

    /// Waits until one of these requests has been answered with success, and returns the first.
    pub async fn succeeded(&self, requests: Requests) -> Logged {
        let requests = requests.filter(Logged::was_applied);
        eventually("the proxy sees the request succeed", async || self.log(requests.clone().times(1)).pop())
            .await
    }

    /// Waits until a watch has passed on an event that contains `text`.
    pub async fn delivered(&self, text: &str) {
        let found = async || lock(&self.state).delivered.contains(text).then_some(());
        eventually(&format!("a watch delivers {text:?}"), found).await;
    }

    /// How many connections were opened after `moment`, also while it was [down](Self::go_down).
    pub fn connections_since(&self, moment: Instant) -> usize {
        lock(&self.state).accepted.iter().filter(|&&at| at >= moment).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.go_down();
        if std::thread::panicking() {
            eprintln!("--- the last requests through {}", self.access.url());
            let log = self.log(Requests::all());
            for request in &log[log.len().saturating_sub(60)..] {
                let Logged { connection, method, path, status, fault, .. } = request;
                let seconds = request.at.duration_since(self.began).as_secs_f64();
                let (tail, holder) = (path.rsplit('/').next().unwrap_or(path), request.holder());
                eprintln!("{seconds:8.3} #{connection} {method} {tail} {holder:?} -> {status:?} {fault:?}");
            }
        }
    }
}

impl Injected {
    /// How many requests it has struck.
    pub fn hits(&self) -> usize {
        lock(&self.state).rules[self.index].hits
    }

    /// Waits until it has struck `count` requests.
    pub async fn struck(&self, count: usize) {
        eventually(&format!("the fault strikes {count} time(s)"), async || {
            (self.hits() >= count).then_some(())
        })
        .await;
    }

    /// Ends this fault for new requests.
    pub fn heal(&self) {
        lock(&self.state).rules[self.index].requests.limit = 0;
    }
}
