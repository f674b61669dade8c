//! deploy/warm.yaml: Debian's Redis on warm standby. It works where it takes writes.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    app::{App, DEPLOY},
    service::watch_routes,
    summary,
};

const STEP_DOWNS: usize = 6;
const PASSWORD: &str = "for-clients";

struct Handover {
    successor: String,
    /// The old leader's.
    last_write: Instant,
    /// From then to the successor's first.
    gap: Duration,
}

pub fn handovers(name: &str) -> String {
    let mut app = App::new(name, "warm");
    app.container().command.as_mut().unwrap().insert(2, "--service=worker".into());
    app.kubectl(&["create", "-f", &format!("{DEPLOY}/service.yaml")]);
    let clients = format!("--from-literal=app={PASSWORD}");
    app.kubectl(&["create", "secret", "generic", "redis", "--from-literal=admin=for-actions", &clients]);
    let (_watch, routes) = watch_routes(name);
    app.create(&app.deployment);
    let (mut gaps, mut until_named) = (Vec::new(), Vec::new());
    let mut measure = |Handover { successor, last_write, gap }| {
        let named = || {
            let routes = routes.lock().unwrap();
            routes.iter().find(|(pod, at)| *pod == successor && *at > last_write).map(|(_, at)| *at)
        };
        until_named.push(app.until("the slice to name the successor", named) - last_write);
        gaps.push(gap);
    };
    // Every second one goes back to the process that led first.
    for _ in 0..STEP_DOWNS {
        measure(hand_over(&app, |_| drop(app.operate("step-down", &[]))));
    }
    measure(hand_over(&app, |leader| drop(app.kubectl(&["delete", "pod", leader, "--wait=false"]))));

    settle(&app);
    app.kubectl(&["rollout", "restart", "deployment", "redis"]);
    app.kubectl(&["rollout", "status", "deployment", "redis", "--timeout=150s"]);
    let [mut leader, standby] = settle(&app);
    assert!(leader.takes_a_write() && standby.connect().is_none());
    let mut stranger = leader.connect().unwrap();
    assert!(ask(&mut stranger, "REPLICAOF NO ONE").starts_with("-NOAUTH"));
    assert!(ask(leader.connection.as_mut().unwrap(), "REPLICAOF NO ONE").starts_with("-NOPERM"));
    let statuses = app.pods().into_iter().filter_map(|pod| pod.status?.container_statuses).flatten();
    assert_eq!(statuses.map(|status| status.restart_count).sum::<i32>(), 0, "restarts");

    let report = format!(
        "no write taken for {}; until the slice names the successor {}; never two writable",
        summary(&mut gaps),
        summary(&mut until_named)
    );
    assert!(gaps.iter().all(|gap| *gap < Duration::from_secs(2)), "over 2s: {report}");
    report
}

/// Writes to both without a pause while `end_term` runs.
fn hand_over(app: &App, end_term: impl FnOnce(&str) + Send) -> Handover {
    let [mut old, mut new] = settle(app);
    let (leader, began) = (old.pod.clone(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| end_term(&leader));
        let mut last_write = began;
        while !new.takes_a_write() {
            // The address of a deleted pod does not answer, and waiting for it would count as the gap.
            if old.connection.is_some() && old.takes_a_write() {
                last_write = Instant::now();
            }
            assert!(began.elapsed() < Duration::from_secs(60), "{} is never promoted", new.pod);
            thread::sleep(Duration::from_millis(1));
        }
        let gap = last_write.elapsed();
        assert!(!old.takes_a_write(), "{} and {} both take writes", old.pod, new.pod);
        Handover { successor: new.pod, last_write, gap }
    })
}

/// The leader and the standby, once exactly two pods are there and the standby is next in line.
fn settle(app: &App) -> [Redis; 2] {
    app.until("one Redis that takes writes, and one that stands by", || {
        let pods: [Pod; 2] = app.pods().try_into().ok()?;
        let mut both = [Redis::of(&pods[0])?, Redis::of(&pods[1])?];
        if both[1].takes_a_write() {
            both.reverse();
        }
        let next = app.kubectl(&[
            "get",
            "leases",
            "-o=jsonpath={.items[*].metadata.annotations.kube-handover/next}",
        ]);
        (both[0].takes_a_write() && next.contains(&both[1].pod)).then_some(both)
    })
}

type Connection = BufReader<TcpStream>;

/// A client of one pod, which connects again when it has been hung up on.
struct Redis {
    pod: String,
    address: SocketAddr,
    connection: Option<Connection>,
}

impl Redis {
    fn of(pod: &Pod) -> Option<Self> {
        let address =
            pod.status.as_ref()?.pod_ip.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        Some(Self {
            pod: pod.name_any(),
            address: SocketAddr::new(address.parse().ok()?, 6379),
            connection: None,
        })
    }

    fn connect(&self) -> Option<Connection> {
        let connection = TcpStream::connect_timeout(&self.address, Duration::from_secs(1)).ok()?;
        connection.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        Some(BufReader::new(connection))
    }

    /// A Redis that takes none hangs up or refuses the connection, and never answers READONLY.
    fn takes_a_write(&mut self) -> bool {
        let log_in = |mut connection| {
            ask(&mut connection, &format!("AUTH app {PASSWORD}"));
            connection
        };
        let Some(mut connection) = self.connection.take().or_else(|| self.connect().map(log_in)) else {
            return false;
        };
        let answer = ask(&mut connection, "INCR writes");
        assert!(answer.is_empty() || answer.starts_with(':'), "{answer}");
        self.connection = (!answer.is_empty()).then_some(connection);
        self.connection.is_some()
    }
}

/// The answer is empty if the connection has ended.
fn ask(connection: &mut Connection, command: &str) -> String {
    let mut answer = String::new();
    _ = connection.get_mut().write_all(format!("{command}\r\n").as_bytes());
    _ = connection.read_line(&mut answer);
    answer
}
