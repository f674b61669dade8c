//! `run --http` and `run --ready-url`.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Signal, Work, commands::*, eventually, free_port};

/// Starts `run` with its probes, and returns their port too.
pub async fn serving(
    access: &kube_handover_lab::Access,
    judge: &Judge,
    work: Work,
    flags: &str,
) -> (Process, u16) {
    let port = free_port();
    let run = Process::spawn(&mut run_work(
        access,
        judge,
        "first",
        work,
        &format!("--http=127.0.0.1:{port} {flags}"),
    ));
    run.line("serving_probes").await;
    (run, port)
}

/// The status code and the whole response.
pub fn get(port: u16, path: &str) -> (u16, String) {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
}

fn codes(port: u16) -> [u16; 3] {
    ["/livez", "/readyz", "/leader"].map(|path| get(port, path).0)
}

#[tokio::test]
async fn the_probes_answer_without_an_api_server_and_follow_the_term() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let proxy = Proxy::start(namespace.admin());
    proxy.go_down();
    let (mut run, port) = serving(proxy.access(), &judge, Work::Stubborn, "--drain-timeout=10m").await;
    let gauge = || {
        get(port, "/metrics")
            .1
            .lines()
            .find(|line| line.starts_with("leader_election_master_status"))
            .unwrap()
            .ends_with('1')
    };
    assert_eq!((codes(port), gauge()), ([200, 503, 503], false));

    proxy.heal();
    let token = judge.started(1).await.token.to_string();
    assert_eq!((codes(port), gauge()), ([200, 200, 200], true));
    assert_contains(&get(port, "/leader").1, &["first_", &token]);
    let same_port = format!("--http=127.0.0.1:{port}");
    fails_with(&mut run_script(namespace.admin(), &same_port, "true"), &["cannot listen", "in use"]).await;

    run.signal(Signal::TERM);
    eventually("it is alive and not ready", async || (codes(port)[..2] == [200, 503]).then_some(())).await;
}

#[tokio::test]
async fn every_ready_url_gates_readiness_and_standing() {
    let (namespace, elsewhere, judge) = (Namespace::new().await, Namespace::new().await, Judge::new());
    // The dependency is another `run`, whose /leader answers once its Lease is free.
    elsewhere.create_lease(LEASE, held_by("other", 180)).await;
    let its_judge = Judge::new();
    let (_dependency, its_port) = serving(elsewhere.admin(), &its_judge, Work::Prompt, "").await;
    let urls = format!(
        "--ready-url=http://127.0.0.1:{its_port}/livez --ready-url=http://127.0.0.1:{its_port}/leader"
    );
    let (run, port) = serving(namespace.admin(), &judge, Work::Prompt, &urls).await;

    let warned = async || {
        run.stderr()
            .lines()
            .any(|line| line.contains("WARN") && line.contains("only on winning"))
            .then_some(())
    };
    eventually("a long wait is explained", warned).await;
    let (code, readiness) = get(port, "/readyz");
    assert_eq!((code, namespace.lease(LEASE).await), (503, None));
    assert_contains(&readiness, &["[+] ready-url-1", "[-] ready-url-2", "/leader does not answer"]);

    elsewhere.patch_lease(LEASE, held_by("", 1)).await;
    judge.started(1).await;
    assert_eq!(codes(port), [200; 3]);
}
