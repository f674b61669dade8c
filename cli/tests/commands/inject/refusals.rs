//! What it cannot do right.

use super::*;

#[test]
fn a_pod_that_the_wrapper_would_not_work_in() {
    let two = json!({ "containers": [{ "name": "a" }, { "name": "b" }] });
    let probed = json!({ "containers": [
        { "name": "a", "command": ["/a"], "ports": [{ "containerPort": 80 }] },
        { "name": "b", "readinessProbe": { "tcpSocket": { "port": 80 } } },
    ] });
    for (flags, pod, cause) in [
        ("--container=a", probed, "only a leader passes the probe of \"b\""),
        ("", two.clone(), "--container with one of a, b"),
        ("--container=c", two, "no container \"c\", only a, b"),
        ("", json!({ "containers": [7] }), "has no name"),
        ("", json!({ "automountServiceAccountToken": false }), "automountServiceAccountToken is false"),
        ("", json!({ "terminationGracePeriodSeconds": 3 }), "to at least 4"),
        ("", json!({ "terminationGracePeriodSeconds": "30" }), "not a number"),
        ("", json!({ "os": { "name": "windows" } }), "Windows"),
        ("", json!({ "volumes": [{ "name": "kube-handover" }] }), "among its volumes"),
        ("", json!({ "volumes": "none" }), "volumes is not a list"),
        ("-n elsewhere", json!({}), "names no namespace"),
        ("-- /other", json!({}), "a command that runs \"/worker\""),
        ("--no-entrypoint", json!({}), "a command that runs \"/worker\""),
        ("", json!({ "hostNetwork": true }), "pass it as --http :PORT"),
        ("--http=127.0.0.1:80", json!({}), "the kubelet has to reach"),
        (RELEASE_AFTER, json!({ "hostNetwork": true }), "hostNetwork"),
        (RELEASE_AFTER, json!({ "hostname": "same" }), "share one hostname"),
        (RELEASE_AFTER, json!({ "setHostnameAsFQDN": true, "subdomain": "s" }), "'$(POD_NAME).*'"),
        ("--release-after --holder=pod-*", json!({}), "must begin with $(POD_NAME)"),
        ("--stop-signal=KILL", json!({}), "TERM, INT"),
    ] {
        refuses(flags, worker(pod, json!({})), cause);
    }
    let account = json!({ "kind": "ServiceAccount", "metadata": { "name": "default" }, "automountServiceAccountToken": false });
    refuses(
        "",
        format!("{account}{}", worker(json!({}), json!({}))),
        "automountServiceAccountToken is false",
    );
    inject("", format!("{account}{}", worker(json!({ "automountServiceAccountToken": true }), json!({}))));
}

#[test]
fn a_container_that_it_would_break() {
    let get = |path| json!({ "httpGet": { "path": path, "port": 8080 } });
    let variable = |name, value| json!([{ "name": name, "value": value }]);
    for (flags, container, cause) in [
        ("", json!({ "command": null }), "give the Entrypoint and Cmd that `docker image inspect worker:1`"),
        ("", json!({ "command": [], "args": ["-v"] }), "give the Entrypoint that"),
        ("", json!({ "command": ["sleep", 5] }), "not a list of strings"),
        ("", json!({ "command": ["/kube-handover", "run"] }), "not by `inject`"),
        ("--http=:8080", json!({ "readinessProbe": get("/") }), "uses port 8080"),
        ("", json!({ "args": ["--leader-elect"] }), "pass --release-after"),
        ("", json!({ "lifecycle": { "preStop": { "sleep": { "seconds": 28 } } } }), "hook sleeps 28s"),
        ("", json!({ "volumeMounts": [{ "name": "v", "mountPath": "/handover/" }] }), "mounts something at"),
        ("", json!({ "command": ["sh", "-c", "exec /manager --leader-elect"] }), "pass --release-after"),
        ("", json!({ "lifecycle": { "postStart": get("/warm") } }), "postStart hook calls the program"),
        ("", json!({ "command": [], "args": ["/worker"] }), "--no-entrypoint if it has none"),
        ("--no-entrypoint", json!({ "command": [], "args": ["-v"] }), "args do not begin with a program"),
        ("", json!({ "readinessProbe": get("/"), "env": variable("POD_IP", "10.0.0.1") }), "POD_IP is not"),
        (
            "--release-after --holder=$(POD_NAME)_*",
            json!({ "env": variable("POD_NAME", "a") }),
            "POD_NAME is not the pod's metadata.name",
        ),
        (RELEASE_AFTER, json!({ "args": ["--leader-elect=false"] }), "election off"),
        (RELEASE_AFTER, json!({ "args": ["--leader-elect=False"] }), "election off"),
        (RELEASE_AFTER, json!({ "readinessProbe": get("/readyz/leader") }), "only a leader passes"),
    ] {
        refuses(flags, worker(json!({}), container), cause);
    }
    // client-go's check of that name passes on a standby.
    inject(RELEASE_AFTER, worker(json!({}), json!({ "livenessProbe": get("/healthz/leaderElection") })));
    let elsewhere = worker(json!({}), json!({ "env": variable("POD_NAMESPACE", "b") }));
    refuses(
        "",
        elsewhere.replace(r#""name": "worker""#, r#""name": "worker", "namespace": "a""#),
        "POD_NAMESPACE is \"b\"",
    );
    refuses("", inject(RELEASE_AFTER, OPERATOR), "under `release-after` already");
}

#[test]
fn input_that_has_not_exactly_one_workload() {
    refuses("", "", "no Kubernetes object");
    refuses("", "kind: Pod\n---\nkind: CronJob\n", "only CronJob, Pod");
    refuses("", "a: 1\n---\nb: 1\n  c: 2\n", "line 4");
    refuses("", "metadata:\n  name: {{ .Release.Name }}\n", "render a template first");
    refuses("", b"kind: \xff", "UTF-8");
    refuses("", "# filler\n".repeat(4 << 20), "more than 32 MiB");
    refuses("", "a: \"\\q\\'\"\n", "unknown escape");
    refuses("-f /no/such/file", "", "No such file");
    let both = format!("{OPERATOR}---\n{}", worker(json!({}), json!({})));
    refuses("", &both, "--workload with one of deployment/operator, deployment/worker");
    refuses("--workload=ds/worker", &both, "no workload \"ds/worker\"");
    assert!(inject("--container=main", &both).starts_with(OPERATOR));
}

#[test]
fn no_mode_or_two() {
    for flags in [&[][..], &["--run", RELEASE_AFTER]] {
        let mut inject = kube_handover_lab::command(executable());
        assert_refusal(
            feed(inject.args(["inject", "--lease=a", "--image=b"]).args(flags), OPERATOR.as_bytes()),
            RELEASE_AFTER,
        );
    }
}

#[test]
fn a_stateful_set_whose_replicas_may_each_have_to_work() {
    let mut set = objects(&worker(json!({}), json!({})).replace("Deployment", "StatefulSet")).remove(0);
    inject("", set.to_string());
    let spec = json!({ "scaleTargetRef": { "kind": "StatefulSet", "name": "worker" }, "maxReplicas": 3 });
    refuses(
        "",
        format!("{set}{}", json!({ "kind": "HorizontalPodAutoscaler", "spec": spec })),
        "--interchangeable",
    );
    let mut keda = json!({ "kind": "ScaledObject", "spec": { "scaleTargetRef": spec["scaleTargetRef"] } });
    for most in [Value::Null, json!(5)] {
        keda["spec"]["maxReplicaCount"] = most;
        refuses("", format!("{set}{keda}"), "--interchangeable");
    }
    keda["spec"]["maxReplicaCount"] = 1.into();
    inject("", format!("{set}{keda}"));
    refuses("", set.to_string().replace("StatefulSet", "DaemonSet"), "--interchangeable");
    set["spec"]["replicas"] = 2.into();
    refuses("", set.to_string(), "--interchangeable");
    inject("--interchangeable", set.to_string());
    inject(RELEASE_AFTER, set.to_string());
}

#[test]
fn rights_of_its_name_that_are_somebody_elses() {
    let plain = worker(json!({}), json!({}));
    let wrapped = objects(&inject("", &plain));
    let secrets = json!({ "apiGroups": [""], "resources": ["secrets"], "verbs": ["get"] });
    for (index, list, item) in
        [(1, "rules", secrets), (2, "subjects", json!({ "kind": "User", "name": "a" }))]
    {
        let mut theirs = wrapped[index].clone();
        // What `-o rights` has printed may be kept among the manifests.
        warnings("", format!("{plain}{theirs}"));
        theirs[list].as_array_mut().unwrap().push(item);
        for flags in ["", "-o rights"] {
            refuses(flags, format!("{plain}{theirs}"), "\"worker-kube-handover\" that is not the wrapper's");
        }
        assert_eq!(objects(&stdout(remove(&format!("{}{theirs}", wrapped[0]))))[1], theirs);
    }
}
