//! What kubectl's users type without thinking: `lease/NAME`, `--as`, `--request-timeout`, `version` and Tab.

use std::time::Duration;

use kube_handover_lab::{Binary, Fault, Namespace, Proxy, Requests, binary, command, commands::*};

#[tokio::test]
async fn a_lease_goes_by_each_of_kubectls_spellings_in_every_command() {
    let namespace = Namespace::new().await;
    for args in [
        "run --lease=lease/app -- true",
        "release-after --lease=leases/app -- true",
        "status Lease/app",
        "status leases.coordination/app",
        "check lease.coordination.k8s.io/app",
        "step-down leases.v1.coordination.k8s.io/app --force --timeout=0",
        "fence lease/app --service-account=elector",
    ] {
        exits(0, &mut handover(namespace.admin(), args)).await;
    }
    fails_with(&mut handover(namespace.admin(), "wait lease/app --timeout=0"), &["is released"]).await;
    fails_with(&mut handover(namespace.admin(), "prestop --lease lease/none"), &["the Lease \"none\""]).await;
    fails_with(&mut handover(namespace.admin(), "status leases.example.com/app"), &["example.com/app"]).await;
}

#[tokio::test]
async fn as_acts_with_that_users_rights() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("somebody", 180)).await;
    let reader =
        format!("system:serviceaccount:{}:{}", namespace.name(), namespace.user(&["get"]).await.name());
    let acting = |args: &str| handover(namespace.admin(), args);
    exits(0, &mut acting(&format!("--as {reader} status app"))).await;
    fails_with(&mut acting(&format!("status --as {reader}")), &[&reader, "cannot list"]).await;
    fails_with(&mut acting("wait app --as ana"), &["ana", "forbidden"]).await;
    fails_with(&mut acting("step-down app --as ana --as-group=devs"), &["ana", "forbidden"]).await;
    for args in ["status app", "check app"] {
        exits(0, &mut acting(&format!("{args} --as ana --as-group=devs --as-group=system:masters"))).await;
    }
}

#[tokio::test]
async fn the_request_timeout_replaces_the_limit_on_silence() {
    let namespace = Namespace::new().await;
    let [silent, slow] = [(); 2].map(|()| Proxy::start(namespace.admin()));
    silent.inject(Requests::all(), Fault::Hang);
    for (args, limit) in [
        ("status --request-timeout=1", "1s"),
        ("check app --request-timeout=50ms", "50ms"),
        ("wait app --timeout=0 --request-timeout=50ms", "50ms"),
        ("step-down app --timeout=0 --request-timeout=50ms", "50ms"),
    ] {
        fails_with(&mut handover(silent.access(), args), &[&format!("no answer within {limit}")]).await;
    }
    slow.inject(Requests::all().path("/leases"), Fault::Delay(Duration::from_millis(5500)));
    let patient = ["0", "1m"].map(async |limit| {
        exits(0, &mut handover(slow.access(), &format!("status --request-timeout={limit}"))).await
    });
    futures::future::join_all(patient).await;
}

#[tokio::test]
async fn version_needs_no_cluster() {
    let expected = format!("kube-handover {}\n", env!("CARGO_PKG_VERSION"));
    for args in [&["version"][..], &["version", "--client"], &["--version"]] {
        let mut version = command(executable());
        assert_eq!(exits(0, version.env("KUBECONFIG", "/no/such/file").args(args)).await.stdout(), expected);
    }
}

#[tokio::test]
async fn kubectl_completes_commands_flags_values_and_leases() {
    let namespace = Namespace::new().await;
    for name in ["app", "other"] {
        namespace.create_lease(name, held_by("somebody", 180)).await;
    }
    for link in ["kubectl-handover", "kubectl_complete-handover"] {
        std::os::unix::fs::symlink(executable(), namespace.directory().join(link)).unwrap();
    }
    let here = namespace.name();
    let cases: &[(&[&str], &[&str])] = &[
        (&["st"], &["status", "step-down"]),
        (&["status", "--no-h"], &["--no-headers"]),
        (&["status", "-o", "y"], &["yaml"]),
        (&["status", "--output=w"], &["wide"]),
        (&["status", "-n", here, ""], &["app", "other"]),
        (&["-n", here, "step-down", "lease/a"], &["lease/app"]),
        (&["run", "-n", here, "--lease", "o"], &["other"]),
        (&["status", ""], &[]),
        (&["status", "--context=none", ""], &[]),
    ];
    for (words, expected) in cases {
        let mut kubectl = command(binary(Binary::Kubectl));
        kubectl
            .env("PATH", namespace.directory())
            .env("KUBECONFIG", namespace.admin().in_namespace("none").kubeconfig());
        let printed = exits(0, kubectl.args(["__completeNoDesc", "handover"]).args(*words)).await.stdout();
        assert_eq!(printed.lines().collect::<Vec<_>>(), [*expected, &[":4"]].concat(), "{words:?}");
    }
}
