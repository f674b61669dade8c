//! What the benchmark does to a user's cluster and machine, and how it refuses.

use std::{fs, time::Duration};

use kube_handover_lab::{Namespace, Process, Proxy, Requests, Signal, eventually, throughout};
use serde_json::json;

use super::{bench, finish, kube_handover, lease_names};

/// How many live processes were given this namespace.
fn candidates_in(namespace: &Namespace) -> usize {
    let setting = format!("BENCH_NAMESPACE={}", namespace.name());
    let environments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("environ")).ok());
    environments.filter(|environment| String::from_utf8_lossy(environment).contains(&setting)).count()
}

/// A run that stays busy for minutes, with a leader and a standby up.
async fn running(namespace: &Namespace) -> Process {
    let mut command = bench(namespace, "--only idle --contenders run --samples 1");
    let process = Process::spawn(command.env("TMPDIR", namespace.directory()));
    eventually("two wrappers and a command run", async || (candidates_in(namespace) == 3).then_some(()))
        .await;
    process
}

#[tokio::test]
async fn never_picks_a_cluster_by_itself() {
    let namespace = Namespace::new().await;
    let current = Proxy::start(namespace.admin());
    let kubeconfig = current.access().kubeconfig();
    for arguments in [&["bench"][..], &["bench", "--quick", "-n", namespace.name()], &["bench", "--context="]]
    {
        let (succeeded, process) = finish(kube_handover(arguments).env("KUBECONFIG", &kubeconfig)).await;
        assert!(!succeeded);
        assert!(process.stderr().contains("--kubeconfig or --context"));
    }
    assert!(current.log(Requests::all()).is_empty());

    let named = ["bench", "--context=lab", "--only=sigterm", "--contenders=floor", "--samples=1"];
    assert!(finish(kube_handover(&named).env("KUBECONFIG", &kubeconfig)).await.0);
    assert!(!current.log(Requests::all()).is_empty());
}

#[tokio::test]
async fn refuses_bad_input_before_any_request() {
    let namespace = Namespace::new().await;
    let proxy = Proxy::start(namespace.admin());
    for (options, complaint) in [
        ("--only nothing", "possible values"),
        ("--samples 0", "--samples"),
        ("--contenders kubert", "no contender \"kubert\""),
        ("--only crash --contenders floor", "takes part"),
        ("--command true", "NAME=COMMAND"),
        ("--command run=true", "two contenders"),
        ("--command <b>=true", "NAME is made of"),
        ("--lease-duration 5s", "renew deadline"),
        ("--idle -1s", "negative"),
        ("--save /proc/none/report.json", "cannot write"),
    ] {
        let mut command = kube_handover(&["bench", "--kubeconfig"]);
        let (succeeded, process) =
            finish(command.arg(proxy.access().kubeconfig()).args(options.split(' '))).await;
        assert!(!succeeded && process.stderr().contains(complaint), "{options}");
    }
    assert!(proxy.log(Requests::all()).is_empty());
}

#[tokio::test]
async fn names_a_missing_permission() {
    let namespace = Namespace::new().await;
    let user = namespace.user(&[]).await;
    let (succeeded, process) =
        finish(kube_handover(&["bench", "--kubeconfig"]).arg(user.access().kubeconfig())).await;
    assert!(!succeeded);
    assert!(process.stderr().contains("cannot read Leases") && process.stderr().contains("forbidden"));
}

#[tokio::test]
async fn removes_its_own_leases_processes_and_files_when_interrupted() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let namespace = Namespace::new().await;
        namespace.create_lease("handover-bench-of-another-run", json!({})).await;
        let mut process = running(&namespace).await;
        assert_eq!(lease_names(&namespace).await.len(), 2);
        process.signal(signal);
        assert!(!process.exited().await.success());
        assert!(process.stderr().contains("interrupted"));
        // A leader that lived on would write its Lease back.
        throughout(Duration::from_secs(1), "only the other Lease is left", async || {
            lease_names(&namespace).await == ["handover-bench-of-another-run"]
        })
        .await;
        assert_eq!(candidates_in(&namespace), 0);
        assert_eq!(fs::read_dir(namespace.directory()).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn its_candidates_die_when_it_is_killed() {
    let namespace = Namespace::new().await;
    let mut process = running(&namespace).await;
    process.signal(Signal::KILL);
    eventually("no candidate is left", async || (candidates_in(&namespace) == 0).then_some(())).await;
}
