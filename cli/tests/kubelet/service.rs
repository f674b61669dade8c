//! nginx behind deploy/service.yaml, with a client that reaches it through kube-proxy.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    app::{App, DEPLOY, kubectl_in},
    nginx, summary,
};

const ROLLOUTS: usize = 3;
const BETWEEN_REQUESTS: Duration = Duration::from_millis(5);
/// Far below the second after which the kernel would send a lost SYN again.
const TIME_TO_CONNECT: Duration = Duration::from_millis(100);

/// Ends with the scenario.
pub struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub fn rollouts(name: &str) -> String {
    let mut app = nginx::app(name, &["--service=worker", "--health-url=http://127.0.0.1:8000/health"]);
    app.set_replicas(1);
    app.kubectl(&["create", "-f", &format!("{DEPLOY}/service.yaml")]);
    let (_watch, routes) = watch_routes(name);
    app.start();
    let service =
        app.kubectl(&["get", "service", "worker", "-o=jsonpath={.spec.clusterIP}:80"]).parse().unwrap();

    let (mut until_named, mut outages) = (Vec::new(), Vec::new());
    for _ in 0..ROLLOUTS {
        let old = app.settle();
        outages.push(client_gap(&app, service, || {
            app.roll_out();
            let new = app.settle();
            let named = || routes.lock().unwrap().iter().find(|(pod, _)| *pod == new.pod).map(|(_, at)| *at);
            let named = app.until("the slice to name the successor", named);
            assert!(named > new.started, "the slice named {} before it worked", new.pod);
            until_named.push(old.gap_until(&new) + (named - new.started));
        }));
    }

    app.kubectl(&["scale", "deployment", "worker", "--replicas=0"]);
    app.until("the slice to go with its pod", || {
        app.kubectl(&["get", "endpointslices", "-o=name"]).is_empty().then_some(())
    });
    let report = format!(
        "from nginx's exit until the slice names the successor {}; a client's longest gap {}",
        summary(&mut until_named),
        summary(&mut outages)
    );
    assert!(outages.iter().all(|outage| *outage < Duration::from_secs(5)), "over 5s: {report}");
    report
}

pub type Routes = Arc<Mutex<Vec<(String, Instant)>>>;

/// Each pod that the slice names, and when a watcher heard of it.
pub fn watch_routes(namespace: &str) -> (Daemon, Routes) {
    let mut watch = kubectl_in(namespace);
    watch.args(["get", "endpointslices", "--watch"]);
    watch.arg(r#"-o=jsonpath={.endpoints[*].targetRef.name}{"\n"}"#);
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let (lines, routes) = (BufReader::new(watch.stdout.take().unwrap()).lines(), Routes::default());
    let heard = routes.clone();
    thread::spawn(move || {
        lines.map_while(Result::ok).for_each(|pod| heard.lock().unwrap().push((pod, Instant::now())))
    });
    (Daemon(watch), routes)
}

/// The longest time between two answers, each on a new connection, from before `action` until after it.
pub fn client_gap(app: &App, service: SocketAddr, action: impl FnOnce()) -> Duration {
    app.until("the Service to answer", || answers(service).then_some(()));
    let done = Arc::new(AtomicBool::new(false));
    let client = thread::spawn({
        let done = done.clone();
        move || longest_outage(service, &done)
    });
    action();
    app.until("the Service to answer again", || answers(service).then_some(()));
    done.store(true, Relaxed);
    client.join().unwrap()
}

fn longest_outage(service: SocketAddr, done: &AtomicBool) -> Duration {
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    loop {
        let is_last = done.load(Relaxed);
        if answers(service) {
            (longest, last) = (longest.max(last.elapsed()), Instant::now());
        }
        if is_last {
            return longest.max(last.elapsed());
        }
        thread::sleep(BETWEEN_REQUESTS);
    }
}

fn answers(service: SocketAddr) -> bool {
    let ask = || {
        let mut connection = TcpStream::connect_timeout(&service, TIME_TO_CONNECT)?;
        connection.set_read_timeout(Some(Duration::from_secs(1)))?;
        connection.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
        let mut answer = String::new();
        connection.read_to_string(&mut answer).map(|_| answer)
    };
    ask().is_ok_and(|answer| answer.starts_with("HTTP/1.1 200"))
}
