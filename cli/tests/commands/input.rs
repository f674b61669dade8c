//! Bad input, and a missing namespace, permission or cluster.

use std::time::Instant;

use kube_handover_lab::{Fault, Namespace, Process, Proxy, Requests, commands::*};

const OPERATOR_COMMANDS: [&str; 6] =
    ["status", "status app", "status app --watch", "step-down app", "wait app", "check app"];

#[tokio::test]
async fn bad_input_is_refused_before_any_request_with_the_value_and_the_rule() {
    let proxy = Proxy::start(Namespace::new().await.admin());
    let began = Instant::now();
    let too_long = format!("run --lease={} -- true", "a".repeat(254));
    let cases: &[(&str, &[&str])] = &[
        ("run -- true", &["required", "--lease"]),
        ("run --lease=app", &["required", "COMMAND"]),
        ("run --lease=app --lease-duration=10s -- true", &["10s", "1s above the renew deadline"]),
        ("run --lease=app --lease-duration=500ms -- true", &["500ms", "1s above"]),
        ("run --lease=app --retry-period=9s -- true", &["9s", "1.2 times"]),
        ("run --lease=app --retry-period=0 -- true", &["retry period", "at least"]),
        ("run --lease=app --drain-timeout=0s -- true", &["drain timeout", "above 0s"]),
        ("run --lease=app --drain-timeout -5s -- true", &["-5s", "--drain-timeout", "negative"]),
        ("run --lease=app --renew-deadline=10 -- true", &["'10'", "unit"]),
        ("run --lease=app --lease-duration= -- true", &["--lease-duration", "unit"]),
        ("run --lease=app --lease-duration=9999999999h -- true", &["9999999999h", "292 years"]),
        ("run --lease=abc. -- true", &["abc.", "253"]),
        ("run --lease=MyHost -- true", &["MyHost", "lower"]),
        ("run --lease= -- true", &["\"\"", "253"]),
        (&too_long, &["aaaa", "253"]),
        ("run --lease=app -n a/b -- true", &["a/b", "namespace"]),
        ("run --lease=app --kubeconfig=/no/such/file -- true", &["/no/such/file", "No such file"]),
        ("run --lease=app --context=nope -- true", &["\"nope\"", "[\"lab\"]"]),
        ("run --lease=app --http=8080 -- true", &["\"8080\"", "HOST:PORT"]),
        ("run --lease=app --ready-url=localhost:80 -- true", &["localhost:80", "http"]),
        ("witness --lease=MyHost", &["MyHost"]),
        ("release-after --lease=MyHost -- true", &["MyHost"]),
        ("release-after --lease=app --identity= -- true", &["--identity"]),
        ("status ../secrets", &["../secrets"]),
        ("status --watch", &["required", "NAME"]),
        ("status app -o xml", &["xml", "json"]),
        ("status pod/app", &["pod/app"]),
        ("status lease/", &["\"\""]),
        ("status app -A", &["--all-namespaces", "NAME"]),
        ("status app -l a=b", &["--selector", "NAME"]),
        ("status --heartbeats", &["required", "--all-namespaces"]),
        ("status --as-group=admins", &["--as-group", "--as too"]),
        ("status --request-timeout -1", &["-1", "negative"]),
        ("run --lease=app --request-timeout=1s -- true", &["--request-timeout", "run"]),
        ("step-down app --to=", &["--to", "pod's name"]),
        ("step-down app --to=b --force", &["--to", "--force"]),
        ("wait app,x=y", &["app,x=y"]),
        ("wait app --timeout -1s", &["-1s", "negative"]),
        ("step-down A", &["\"A\""]),
        ("check A", &["\"A\""]),
        ("fence app", &["required", "--service-account"]),
        ("fence a'+' --service-account=b", &["a'+'", "Lease name"]),
        ("fence app --service-account=b -n a'b", &["a'b", "namespace"]),
        ("fence app --service-account=b'||true||'", &["b'||true||'", "service account"]),
        ("fence app --service-account=a.b:c", &["a.b", "NAMESPACE:ACCOUNT"]),
        ("fence app --service-account=", &["\"\"", "service account"]),
        ("fence app --service-account=b --except=*", &["'*'", "plural"]),
        ("fence app --service-account=b --except=pods/\"]", &["pods/", "plural"]),
        ("fence app --service-account=b --except=leases", &["always"]),
    ];
    for (args, parts) in cases {
        let mut process = Process::spawn(&mut handover(proxy.access(), args));
        assert!(matches!(process.exited().await.code(), Some(1 | 2)), "{args}");
        assert_contains(&process.stderr(), parts);
    }
    assert_eq!(proxy.connections_since(began), 0);
}

#[tokio::test]
async fn a_missing_namespace_lease_or_permission_is_one_line() {
    let namespace = Namespace::new().await;
    let (nobody, stranger) = (namespace.user(&[]).await, namespace.admin().with_token("wrong"));
    for args in OPERATOR_COMMANDS {
        let nowhere = format!("{args} -n nowhere");
        fails_with(&mut handover(namespace.admin(), &nowhere), &["namespace \"nowhere\" does not exist"])
            .await;
        fails_with(&mut handover(&stranger, args), &["401"]).await;
        let cause = if args.starts_with("check") { "missing on leases" } else { "forbidden" };
        fails_with(&mut handover(nobody.access(), args), &[cause]).await;
    }
    fails_with(&mut handover(namespace.admin(), "status app"), &["/app is absent"]).await;
    fails_with(&mut handover(namespace.admin(), "step-down app"), &["/app", "does not exist"]).await;
}

#[tokio::test]
async fn a_dead_silent_or_throttling_cluster_is_one_line_within_seconds() {
    let namespace = Namespace::new().await;
    let [dead, silent, broken] = [(); 3].map(|()| Proxy::start(namespace.admin()));
    dead.go_down();
    silent.cut_off();
    broken.inject(Requests::all(), Fault::Refuse(503));
    // These two try until their timeout, and `status --watch` has none.
    let commands = ["step-down app --timeout=0", "wait app --timeout=0", "status", "status app", "check app"];
    for (proxy, cause) in
        [(&dead, dead.access().url()), (&silent, "no answer within 5s".into()), (&broken, String::new())]
    {
        let all = commands.map(async |args| fails_with(&mut handover(proxy.access(), args), &[&cause]).await);
        futures::future::join_all(all).await;
    }
    assert_eq!(broken.log(Requests::all().path("/apis/")).len(), commands.len(), "no retries");
}
