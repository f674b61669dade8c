//! HTTP checks are sent and judged as the kubelet's are.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Work, commands::*, eventually};
use serde_json::{Value, json};

use crate::run_probes::{get, serving};

/// Answers as the target says, and keeps the head of each request.
#[derive(Clone)]
struct Server {
    port: u16,
    heads: Arc<Mutex<Vec<Vec<String>>>>,
}

impl Server {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let own = server.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|connection| _ = own.answer(connection))
        });
        server
    }

    /// `/STATUS/…?LOCATION`, a chain of `/hops/N` redirects, or a body of which `/body/N` bytes come.
    fn answer(&self, mut connection: TcpStream) -> Option<()> {
        let lines = BufReader::new(&connection).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first()?.split(' ').nth(1)?.to_owned();
        self.heads.lock().unwrap().push(head);
        let (path, location) = target.split_once('?').unwrap_or((&target, ""));
        let rest = match path.split('/').collect::<Vec<_>>()[1..] {
            ["hops", "0"] => "200 OK\r\n\r\n".to_owned(),
            ["hops", left] => format!("302 Found\r\nLocation: {}\r\n\r\n", left.parse::<u8>().ok()? - 1),
            ["body", sent] => {
                format!("200 OK\r\nContent-Length: 99999\r\n\r\n{}", "a".repeat(sent.parse().ok()?))
            }
            [status, ..] => format!("{status} Said\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"),
            [] => return None,
        };
        connection.write_all(format!("HTTP/1.1 {rest}").as_bytes()).ok()
    }

    fn probe(&self, path: &str, headers: &[(&str, &str)]) -> Value {
        let headers: Vec<_> =
            headers.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        json!({ "httpGet": { "port": self.port, "path": path, "httpHeaders": headers }, "timeoutSeconds": 60 })
    }

    /// Those of the first request for `target`, in order of their names.
    async fn headers(&self, target: &str) -> Vec<String> {
        let request = format!("GET {target} HTTP/1.1");
        let find = async || self.heads.lock().unwrap().iter().find(|head| head[0] == request).cloned();
        let mut headers = eventually(&request, find).await.split_off(1);
        headers.sort();
        headers
    }
}

#[tokio::test]
async fn statuses_redirects_and_bodies_are_judged_by_the_kubelets_rule() {
    let (namespace, server, other_port) = (Namespace::new().await, Server::start(), Server::start());
    let tls = Proxy::start(namespace.admin());
    let cases = [
        ("204".to_owned(), None),
        ("/399".into(), None),
        ("/400".into(), Some("status 400")),
        ("/301?/200".into(), None),
        ("/301?/500".into(), Some("status 500")),
        ("/302?/500".into(), Some("status 500")),
        ("/303?/500".into(), Some("status 500")),
        ("/307?/500".into(), Some("status 500")),
        ("/308/a?../500".into(), Some("status 500")),
        ("/300?/500".into(), None),
        ("/302".into(), None),
        (format!("/302?http://localhost:{}/500/elsewhere", server.port), None),
        (format!("/302?http://127.0.0.1:{}/500", other_port.port), Some("status 500")),
        (format!("/302?{}/livez", tls.access().url()), None),
        ("/302?http://".into(), Some("Location is not valid")),
        ("/hops/9".into(), None),
        ("/hops/10".into(), Some("stopped after 10 redirects")),
        ("/body/10240".into(), None),
        ("/body/10".into(), Some("a broken body")),
    ];
    let mut flags: Vec<_> = cases.iter().map(|(path, _)| server.probe(path, &[])).collect();
    let port: u16 = tls.access().address().to_string().rsplit(':').next().unwrap().parse().unwrap();
    flags.push(
        json!({ "httpGet": { "port": port, "scheme": "HTTPS", "path": "/livez" }, "timeoutSeconds": 60 }),
    );
    let flags: String = flags.iter().map(|probe| format!(" --standby-probe={probe}")).collect();
    let (_run, port) = serving(namespace.admin(), &Judge::new(), Work::Prompt, &flags).await;

    let settled = async || Some(get(port, "/readyz").1).filter(|report| !report.contains("not run yet"));
    let report = eventually("each has been asked", settled).await;
    let mut lines = report.lines().filter(|line| line.starts_with('['));
    for ((path, failure), line) in cases.iter().zip(&mut lines) {
        assert!(failure.map_or(line.starts_with("[+]"), |cause| line.contains(cause)), "{path}: {line}");
    }
    assert_eq!(lines.next(), Some("[+] standby-probe-20"));
    assert!(!server.heads.lock().unwrap().iter().any(|head| head[0].contains("GET /500/elsewhere")));
}

#[tokio::test]
async fn it_sends_the_kubelets_headers_unless_the_probe_has_its_own() {
    let (namespace, server) = (Namespace::new().await, Server::start());
    let (origin, host) =
        (format!("http://127.0.0.1:{}", server.port), format!("host: 127.0.0.1:{}", server.port));
    let own = [("user-agent", "mine"), ("Accept", "a/b"), ("Host", "example"), ("X-A", "1"), ("X-A", "é")];
    let probes = [
        server.probe("/200/own", &own),
        server.probe("/200/none", &[("Accept", ""), ("User-Agent", "")]),
        server.probe("/302?/200/relative", &[("Host", "example")]),
        server.probe(&format!("/302?{origin}/200/absolute"), &[("Host", "example"), ("X-A", "1")]),
    ];
    let flags: String = probes.iter().map(|probe| format!(" --standby-probe={probe}")).collect();
    let mut run =
        run_script(namespace.admin(), &format!("{flags} --health-url={origin}/200/url"), "sleep 600");
    let _run = Process::spawn(
        run.env("KUBE_HANDOVER_READINESS_PROBE", server.probe("200/a b?c#d", &[]).to_string()),
    );

    for target in ["/200/url", "/200/a%20b?c"] {
        let expected = ["accept: */*", "connection: close", &host, "user-agent: kube-probe/1.34"];
        assert_eq!(server.headers(target).await, expected);
    }
    let expected =
        ["accept: a/b", "connection: close", "host: example", "user-agent: mine", "x-a: 1", "x-a: é"];
    assert_eq!(server.headers("/200/own").await, expected);
    assert_eq!(server.headers("/200/none").await, ["connection: close", &host]);
    let referer = format!("referer: {origin}/302?/200/relative");
    assert_contains(&server.headers("/200/relative").await.join("\n"), &["host: example", &referer]);
    assert_contains(&server.headers("/200/absolute").await.join("\n"), &[&host, "x-a: 1"]);
}
