//! The programs that the manifests in deploy/ expect. The suite's binary is each of them, by its file name.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    process::{Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

use kube_handover::{Election, Term};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{consts::SIGTERM, iterator::Signals};
use tokio::io::AsyncReadExt;

use crate::judge::{self, Order};

/// Long enough that a release which did not wait for the work would show as an overlap.
const DRAIN: Duration = Duration::from_millis(200);
pub const SHORT_LEASE: Duration = Duration::from_secs(40);
pub const RETRY_PERIOD: Duration = Duration::from_secs(3);

/// What a scenario changes about the library program, as an environment variable.
#[derive(Clone, Copy, Debug)]
pub enum Switch {
    CrashTakeover,
    ShortLease,
}

impl Switch {
    fn is_on(self) -> bool {
        env::var_os(format!("{self:?}")).is_some()
    }
}

/// deploy/library.yaml
pub fn controller() -> ExitCode {
    tracing_subscriber::fmt().init();
    let lease = if Switch::ShortLease.is_on() { SHORT_LEASE } else { Duration::from_secs(180) };
    let mut election = Election::new(kube::Config::incluster().unwrap(), "controller")
        .lease_duration(lease)
        .renew_deadline(lease * 2 / 3)
        .retry_period(RETRY_PERIOD)
        .drain_timeout(Duration::from_secs(7))
        .release_timeout(Duration::from_secs(9));
    if Switch::CrashTakeover.is_on() {
        election = election.crash_takeover(true);
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let _probes = election.probes().listen("0.0.0.0:8080").unwrap();
        election.run(work).await.unwrap();
    });
    ExitCode::SUCCESS
}

async fn work(term: Term) {
    let connection = judge::report_work(Some(term.token().get()));
    connection.set_nonblocking(true).unwrap();
    let mut connection = tokio::net::TcpStream::from_std(connection).unwrap();
    tokio::select! {
        () = term.stopping() => tokio::time::sleep(DRAIN).await,
        Ok(order) = connection.read_u8() => {
            if order == Order::Abort as u8 {
                std::process::abort();
            }
            // The container's memory limit ends this long before its bound.
            std::hint::black_box(vec![1_u8; 1 << 30]);
            panic!("the container has no memory limit");
        }
    }
}

/// deploy/run.yaml
pub fn worker() -> ExitCode {
    let mut signals = Signals::new([SIGTERM]).unwrap();
    let _working = judge::report_work(env::var("KUBE_HANDOVER_TOKEN").unwrap().parse().ok());
    signals.forever().next();
    thread::sleep(DRAIN);
    ExitCode::SUCCESS
}

/// deploy/release-after.yaml: kube-controller-manager, which never releases. It counts as working from
/// the line in which it says that it leads until it has exited.
pub fn operator() -> ExitCode {
    let mut signals = Signals::new([SIGTERM]).unwrap();
    let namespace = std::fs::read_to_string(judge::NAMESPACE_FILE).unwrap();
    let mut manager = Command::new("/kube-controller-manager")
        .args(["--secure-port=0", "--controllers=ttl", "--leader-elect-resource-name=operator"])
        .arg(format!("--leader-elect-resource-namespace={namespace}"))
        .args(env::args().skip(1))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = Pid::from_child(&manager);
    thread::spawn(move || signals.forever().for_each(|_| _ = kill_process(pid, Signal::TERM)));

    let mut working = Vec::new();
    for line in BufReader::new(manager.stderr.as_mut().unwrap().by_ref()).lines().map_while(Result::ok) {
        if line.to_lowercase().contains("successfully acquired lease") {
            working.push(judge::report_work(None));
        }
        eprintln!("{line}");
    }
    manager.wait().unwrap();
    ExitCode::SUCCESS
}
