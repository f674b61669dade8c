//! The writes of a deposed leader, without the fence and with it. `--nocapture` shows the figures.
//!
//! All times are the stamps of the API server's audit log, so a delay in the test's own process plays no part.

use std::{fs, time::Duration};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use kube_handover::{Election, internals::Leases};
use kube_handover_lab::{
    Access, Binary, Cluster, Fault, Process, Proxy, Requests, Signal, alone, binary, commands::*, eventually,
    fenced::*, in_time, seconds,
};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const BOUND: SignedDuration = SignedDuration::from_millis(50);
const ARRIVED: &str = "requestReceivedTimestamp";
const ENDED: &str = "stageTimestamp";
const SHORT_LEASE: &str = "--lease-duration=8s --renew-deadline=6s --retry-period=1s";

struct Audited {
    cluster: Cluster,
    folder: tempfile::TempDir,
}

/// A write of the pod `old`. Its times count from the API server's reply to the takeover.
struct Write {
    arrived: SignedDuration,
    ended: SignedDuration,
    /// It arrived when the successor's dry run had been admitted.
    beside_successor: bool,
    landed: bool,
    refused: bool,
}

impl Audited {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (verbs, groups) = (["create", "update", "patch", "delete"], ["system:serviceaccounts"]);
        let leases = json!([{ "group": "coordination.k8s.io" }]);
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [
                { "level": "Request", "verbs": verbs, "userGroups": groups, "resources": leases },
                { "level": "Metadata", "verbs": verbs, "userGroups": groups },
            ],
        });
        fs::write(folder.path().join("policy"), policy.to_string()).unwrap();
        let path = folder.path().display();
        let flags = [format!("--audit-policy-file={path}/policy"), format!("--audit-log-path={path}/log")];
        Self { cluster: Cluster::start_with(&[&flags[0], &flags[1]]).await, folder }
    }

    fn log(&self, account: &Account) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        // The last line may be half written.
        let lines = log.lines().filter(|line| line.contains(account.user.name()));
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn stamp(entry: &Value, field: &str) -> Timestamp {
    entry[field].as_str().unwrap().parse().unwrap()
}

fn questions(log: &[Value]) -> impl Iterator<Item = &Value> {
    log.iter().filter(|entry| entry["requestURI"].as_str().unwrap().contains("dryRun"))
}

/// Those with `tag` in their URL that ended after the holder first began with `successor`.
fn late_writes(log: &[Value], successor: &str, tag: &str) -> Vec<Write> {
    let code = |entry: &Value| entry["responseStatus"]["code"].as_u64().unwrap();
    let takes_over = |entry: &&Value| {
        let holder = entry["requestObject"]["spec"]["holderIdentity"].as_str();
        holder.is_some_and(|holder| holder.starts_with(successor)) && code(entry) < 300
    };
    let Some(takeover) = log.iter().find(takes_over).map(|entry| stamp(entry, ENDED)) else {
        return Vec::new();
    };
    let admitted = questions(log).filter(|entry| code(entry) == 409).map(|entry| stamp(entry, ENDED));
    let admitted = admitted.filter(|at| *at > takeover).min();
    let is_work = |entry: &&Value| {
        entry["user"]["extra"]["authentication.kubernetes.io/pod-name"][0] == "old"
            && entry["requestURI"].as_str().unwrap().contains(tag)
    };
    let writes = log.iter().filter(is_work).map(|entry| Write {
        arrived: stamp(entry, ARRIVED).duration_since(takeover),
        ended: stamp(entry, ENDED).duration_since(takeover),
        beside_successor: admitted.is_some_and(|at| stamp(entry, ARRIVED) > at),
        landed: code(entry) < 300,
        refused: entry["annotations"]["validation.policy.admission.k8s.io/validation_failure"].is_string(),
    });
    writes.filter(|write| write.ended.is_positive()).collect()
}

/// The policy's copy of the Lease is only as fast as the API server. So where that is starved, and needs longer
/// than the bound for one of these very writes, that time is the bound.
fn one_landed_late(writes: &[Write]) -> bool {
    let bound = writes.iter().map(|write| write.ended - write.arrived).fold(BOUND, Ord::max);
    writes.iter().any(|write| write.landed && write.arrived >= bound)
}

fn figures(writes: &[Write]) -> String {
    let landed = || writes.iter().filter(|write| write.landed).map(|write| write.arrived);
    let (count, refused) = (landed().count(), writes.iter().filter(|write| write.refused).count());
    let [after, late] = [SignedDuration::ZERO, BOUND].map(|from| landed().filter(|at| *at >= from).count());
    let last =
        landed().max().map(|at| format!(", the last at {:.1} ms", at.as_millis_f64())).unwrap_or_default();
    format!(
        "{refused} refused, {count} landed; {after} of those arrived after the takeover, {late} of them {BOUND:#} or more{last}"
    )
}

#[derive(Clone, Copy, Debug)]
enum Case {
    Frozen,
    Orphan,
    Delayed,
    ClientGo,
}

#[tokio::test]
async fn in_each_of_the_limits_cases_late_writes_land_without_the_fence_and_not_with_it() {
    // A starved scheduler writes too little in the seconds by which it outlasts its Lease.
    let _alone = alone().await;
    let server = Audited::start().await;
    let cases = [Case::Frozen, Case::Orphan, Case::Delayed, Case::ClientGo];
    join_all(cases.iter().flat_map(|&case| [false, true].map(|fenced| depose(&server, case, fenced)))).await;
}

async fn depose(server: &Audited, case: Case, fenced: bool) {
    const WRITES: usize = 20;
    let account = Account::new(&server.cluster).await;
    let (proxy, new) = (Proxy::start_plain(&account.pod("old").await), account.pod("new").await);
    if fenced {
        account.install("--enforce").await;
    }
    let maps = format!("{}/api/v1/namespaces/{}/configmaps", proxy.access().url(), account.namespace.name());
    let curl = format!(
        r#"curl -so /dev/null -H content-type:application/json -d {{\"metadata\":{{\"generateName\":\"w\"}}}} {maps}"#
    );
    // It ends with the proxy, wherever it has escaped to.
    let writing = format!("while {curl}; do sleep 0.2; done");
    let run = |access: &Access, name: &str, script: &str| {
        let mut run =
            handover(access, &format!("run --lease={LEASE} --identity={name} {SHORT_LEASE} -- sh -c"));
        Process::spawn(run.arg(script))
    };
    let work = if matches!(case, Case::ClientGo) { "/pods/" } else { "/configmaps" };
    let mut old = match case {
        Case::Frozen => run(proxy.access(), "old", &writing),
        Case::Orphan => run(proxy.access(), "old", &format!("setsid sh -c '{writing}' & wait")),
        Case::Delayed => {
            proxy.inject(Requests::writes().path(work), Fault::Straggle(seconds(15)));
            run(proxy.access(), "old", &format!("for _ in $(seq {WRITES}); do {curl} & done; wait"))
        }
        Case::ClientGo => scheduler(&account, proxy.access()).await,
    };
    account.namespace.held_by(LEASE, "old_").await;
    let successor = run(&new, "new", "exec sleep 600");
    successor.line("held_by_other").await;

    let sent = async |count| {
        let enough = async || (proxy.log(Requests::writes().path(work)).len() >= count).then_some(());
        eventually(&format!("{case:?}: the old leader has sent {count} writes"), enough).await;
    };
    let deposing = async {
        sent(if matches!(case, Case::Delayed) { WRITES } else { 1 }).await;
        match case {
            Case::Frozen => old.signal(Signal::STOP),
            Case::Orphan => old.signal(Signal::KILL),
            Case::Delayed => old.signal(Signal::TERM),
            Case::ClientGo => drop(proxy.inject(Requests::all().path("/leases"), Fault::Hang)),
        }
        successor.line("command_started").await;
        match case {
            Case::ClientGo => drop(old.exited().await),
            Case::Delayed => {}
            _ => sent(proxy.log(Requests::writes().path(work)).len() + WRITES).await,
        }
    };
    // A scheduler without nodes writes the status of each pod that it cannot place.
    let feeding = async {
        for number in 0.. {
            sleep(Duration::from_millis(250)).await;
            account.create_pod(&format!("job-{number}"), account.namespace.name()).await;
        }
    };
    tokio::select! {
        () = deposing => {}
        () = feeding, if matches!(case, Case::ClientGo) => {}
    }
    let writes = eventually(&format!("{case:?}: the late writes are in the audit log"), async || {
        let writes = late_writes(&server.log(&account), "new_", work);
        (matches!(case, Case::ClientGo) || writes.len() >= WRITES).then_some(writes)
    })
    .await;
    println!("{case:?}, fenced: {fenced}: {}", figures(&writes));
    let refused = writes.iter().any(|write| write.refused);
    assert_eq!((one_landed_late(&writes), refused), (!fenced, fenced), "{case:?}, fenced: {fenced}");
}

/// kube-scheduler under `release-after`. client-go names itself after the host, which in a pod is the pod.
async fn scheduler(account: &Account, access: &Access) -> Process {
    let (namespace, user) = (account.namespace.name(), account.user_name());
    account
        .kubectl(
            &format!("create clusterrolebinding {namespace} --clusterrole=cluster-admin --user={user}"),
            "",
        )
        .await;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": { "kubeconfig": access.kubeconfig() },
        "profiles": [{ "schedulerName": namespace }],
        "leaderElection": {
            "resourceName": LEASE, "resourceNamespace": namespace,
            "leaseDuration": "10s", "renewDeadline": "9s", "retryPeriod": "1s",
        },
    });
    let file = account.namespace.directory().join("scheduler.json");
    fs::write(&file, config.to_string()).unwrap();
    let mut wrapped = handover(access, &format!("release-after --lease={LEASE} --identity=old --"));
    wrapped.arg(binary(Binary::Scheduler)).arg("--secure-port=0").arg("--config").arg(file);
    let in_a_pod = ["unshare", "--map-root-user", "--uts", "sh", "-c", "hostname old && exec \"$@\"", "sh"];
    Process::spawn(&mut through(&in_a_pod, &wrapped))
}

#[tokio::test]
async fn in_a_hundred_takeovers_no_write_lands_that_came_50_ms_late_and_no_first_write_is_refused() {
    const LANES: usize = 4;
    const ROUNDS: usize = 25;
    let server = Audited::start().await;
    let lane = async |number: usize| {
        let account = Account::new(&server.cluster).await;
        let (old, new) = (account.pod("old").await.client(), account.pod("new").await);
        account.install("--enforce").await;
        // Handshakes for each round, or lanes that write at the same time, would starve the API server.
        let (_connections, client) = (Leases::new(new.config(), None).unwrap(), new.client());
        sleep(Duration::from_millis(300) * number as u32).await;
        let mut successors = Vec::new();
        for round in 0..ROUNDS {
            successors.push(take_over(&account, &old, (&new, &client), &format!("round-{round}-")).await);
        }
        (account, successors)
    };
    let (mut writes, mut took) = (Vec::new(), Vec::new());
    for (account, successors) in join_all((0..LANES).map(lane)).await {
        let log = server.log(&account);
        for (round, successor) in successors.iter().enumerate() {
            let late = late_writes(&log, successor, &format!("round-{round}-"));
            assert!(
                late.iter().any(|write| write.beside_successor && write.arrived >= BOUND),
                "round {round}"
            );
            writes.extend(late);
        }
        took.extend(questions(&log).map(|entry| stamp(entry, ENDED).duration_since(stamp(entry, ARRIVED))));
    }
    took.sort();
    println!("100 takeovers: {}", figures(&writes));
    println!(
        "they added {} requests, of {:.1} ms in the median",
        took.len(),
        took[took.len() / 2].as_millis_f64()
    );
    assert!(!one_landed_late(&writes));
    assert!(!writes.iter().any(|write| write.landed && write.beside_successor));
}

/// A candidate waits out a holder that has stopped renewing, and writes on. Returns the candidate's identity.
async fn take_over(account: &Account, old: &Client, (new, client): (&Access, &Client), tag: &str) -> String {
    account.namespace.delete_lease(LEASE).await;
    account.namespace.create_lease(LEASE, held_by("old_1", 1)).await;
    let (stop, deposed) = (CancellationToken::new(), CancellationToken::new());
    let election = Election::new(new.config(), LEASE)
        .identity("new")
        .lease_duration(seconds(180))
        .renew_deadline(seconds(120))
        .events(false)
        .fenced(true)
        .shutdown_on(stop.clone().cancelled_owned());
    let leadership = election.leadership();
    let writing = async {
        eventually("the candidate has read the Lease", async || leadership.status().holder().map(drop)).await;
        sleep(leadership.status().expires_in().unwrap_or_default().saturating_sub(BOUND.unsigned_abs()))
            .await;
        while !deposed.is_cancelled() {
            let _ = write(old, tag).await;
            sleep(Duration::from_millis(2)).await;
        }
        // These come after the bound, however slow the machine. The first is logged before the log is read.
        for _ in 0..2 {
            let _ = write(old, tag).await;
        }
        stop.cancel();
    };
    let leading = async {
        let term = in_time("the takeover", leadership.term()).await.unwrap();
        write(client, "first").await.expect("the first write is admitted");
        sleep(BOUND.unsigned_abs() * 2).await;
        deposed.cancel();
        term.identity().to_owned()
    };
    let (elected, (), identity) = tokio::join!(election.serve(), writing, leading);
    elected.unwrap();
    identity
}
