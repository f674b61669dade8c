//! Its output, as kubectl and a real API server take it.

use kube_handover_lab::{Namespace, Process, eventually};

use super::*;

const RIGHTS: &str = include_str!("../../manifests/operator-rights.yaml");

async fn passes_check(namespace: &Namespace, args: &str) {
    let passes = async || {
        Process::spawn(&mut handover(namespace.admin(), args)).exited().await.success().then_some(())
    };
    eventually("the Role takes effect", passes).await;
}

#[tokio::test]
async fn the_pipeline_survives_a_moving_status_changes_nothing_twice_and_can_be_undone() {
    let namespace = Namespace::new().await;
    kubectl(&namespace, APPLY, OPERATOR);
    let original = get(&namespace, "deploy/operator")["spec"].take();
    let pipeline = || inject(RELEASE_AFTER, kubectl(&namespace, "get deploy operator -o yaml", ""));
    let injected = pipeline();
    kubectl(&namespace, r#"patch deploy operator --subresource=status -p {"status":{"replicas":1}}"#, "");
    kubectl(&namespace, "apply -f -", &injected);
    let first = get(&namespace, "deploy/operator")["spec"].take();
    assert_eq!(first["template"]["spec"]["containers"][0]["command"][1], "release-after");
    let account = format!("system:serviceaccount:{}:operator", namespace.name());
    passes_check(&namespace, &format!("check operator --release-after --as={account}")).await;

    kubectl(&namespace, APPLY, &pipeline());
    assert_eq!(get(&namespace, "deploy/operator")["spec"], first);
    let removed = stdout(remove(&kubectl(&namespace, "get deploy operator -o yaml", "")));
    for (verb, manifest) in [(APPLY, OPERATOR), (APPLY, &removed), ("replace -f -", &removed)] {
        kubectl(&namespace, APPLY, &pipeline());
        kubectl(&namespace, verb, manifest);
        assert_eq!(get(&namespace, "deploy/operator")["spec"], original);
    }
}

#[tokio::test]
async fn its_pod_is_admitted_where_the_original_just_is() {
    let namespace = Namespace::new().await;
    kubectl(
        &namespace,
        &format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", namespace.name()),
        "",
    );
    // No controller runs that would fill in the quota's status.
    let hard = json!({ "requests.cpu": "50m", "requests.memory": "64Mi", "limits.cpu": "1", "limits.memory": "256Mi" });
    let used =
        json!({ "requests.cpu": "0", "requests.memory": "0", "limits.cpu": "0", "limits.memory": "0" });
    let quota = json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "q" }, "spec": { "hard": hard } });
    kubectl(&namespace, APPLY, &format!("{RIGHTS}---\n{quota}"));
    let status = json!({ "status": { "hard": hard, "used": used } });
    kubectl(&namespace, &format!("patch quota q --subresource=status -p {status}"), "");

    // What the profile asks for may be set on the pod, or on each container.
    let on_pod = "      securityContext:\n        runAsNonRoot: true # The image names the user.\n        seccompProfile:\n          type: RuntimeDefault\n";
    let on_container =
        "runAsNonRoot: true\n          seccompProfile: { type: RuntimeDefault }\n          capabilities:";
    assert!(OPERATOR.contains(on_pod));
    for manifest in [OPERATOR.into(), OPERATOR.replace(on_pod, "").replace("capabilities:", on_container)] {
        kubectl(&namespace, APPLY, &inject(RELEASE_AFTER, manifest));
        let spec = get(&namespace, "deploy/operator")["spec"]["template"]["spec"].take();
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": spec });
        let create = |pod: &Value| {
            try_kubectl(&namespace, "create --validate=false --dry-run=server -f -", &pod.to_string())
        };
        for (field, objection) in [("resources", "failed quota"), ("securityContext", "violates PodSecurity")]
        {
            let mut without = pod.clone();
            without["spec"]["initContainers"][0][field].take();
            let objects =
                async || String::from_utf8_lossy(&create(&without).stderr).contains(objection).then_some(());
            eventually(objection, objects).await;
        }
        stdout(create(&pod));
    }
}

/// `create` leaves no record of what was applied, as Helm does not.
#[tokio::test]
async fn probes_are_replaced_in_a_workload_that_was_never_applied_and_the_role_follows_the_lease() {
    let (namespace, elsewhere) = (Namespace::new().await, Namespace::new().await);
    let request = json!({ "path": "/", "port": 443, "scheme": "HTTPS", "host": "h", "httpHeaders": [{ "name": "a", "value": "b" }] });
    let probes = json!({
        "readinessProbe": { "httpGet": request, "initialDelaySeconds": 7 },
        "livenessProbe": { "exec": { "command": ["/alive"] } },
        "startupProbe": { "tcpSocket": { "port": 443 } },
    });
    let input = worker(json!({ "serviceAccountName": "worker" }), probes).replace("Deployment", "DaemonSet");
    kubectl(&namespace, "create --validate=false -f -", &input);
    let original = get(&namespace, "daemonset/worker")["spec"].take();
    let flags = format!("--interchangeable --http=:8089 -n {}", elsewhere.name());
    let injected = inject(&flags, kubectl(&namespace, "get daemonsets -o yaml --show-managed-fields", ""));
    kubectl(&namespace, APPLY, &injected);

    let applied = get(&namespace, "daemonset/worker");
    assert_contains(
        &command_line(&applied.to_string()),
        &["--http=:8089", &format!("--namespace={}", elsewhere.name())],
    );
    for (probe, path) in
        [("readinessProbe", "/readyz"), ("livenessProbe", "/livez"), ("startupProbe", "/livez")]
    {
        assert_eq!(
            main_container(&applied)[probe]["httpGet"],
            json!({ "path": path, "port": 8089, "scheme": "HTTP" })
        );
    }
    assert_eq!(main_container(&applied)["readinessProbe"]["initialDelaySeconds"], Value::Null);
    passes_check(
        &elsewhere,
        &format!("check operator --as=system:serviceaccount:{}:worker", namespace.name()),
    )
    .await;
    kubectl(&namespace, "replace -f -", &stdout(remove(&applied.to_string())));
    assert_eq!(get(&namespace, "daemonset/worker")["spec"], original);
}

#[tokio::test]
async fn the_rights_for_a_service_pass_the_check_and_a_job_with_a_witness_is_admitted() {
    let namespace = Namespace::new().await;
    let input = worker(json!({ "serviceAccountName": "worker" }), json!({}));
    kubectl(
        &namespace,
        APPLY,
        &inject("--service=web", input + &service("web", json!({ "app": "worker" })).to_string()),
    );
    let account = format!("system:serviceaccount:{}:worker", namespace.name());
    let check = format!("check operator --service=web --as={account}");
    passes_check(&namespace, &check).await;
    let granted = exits(0, &mut handover(namespace.admin(), &check)).await.stdout();
    assert!(granted.contains("endpointslices/restricted") && !granted.contains("not granted"), "{granted}");

    for kind in ["Job", "CronJob"] {
        kubectl(&namespace, "apply -f -", &inject("--crash-takeover", job(kind).to_string()));
    }
}

#[tokio::test]
async fn kubectl_reads_all_else_as_before_also_where_an_alias_had_to_be_written_out() {
    const INPUT: &str = r##"
apiVersion: apps/v1
kind: Deployment
metadata: { name: odd }
odd: &odd [on, No, y, "off", 0755, 0o17, 089, 0x1F, 0b11, 1_000, 1e3, -.5, +1, 1:30, 2001-01-01, 1.2.3, ~, "~", !!str 1,
  9007199254740993, 18446744073709551615, 123456789012345678901234567890, "é\u0085\t", 'a: #b', "", inf, -inf, <<, -]
lax: {a: -, b: [-, "\'\\'"]}# c
laxer: "text"# c
spec:
  template:
    spec:
      initContainers:
      - &base
        name: first
        command: &command [/bin/sh, -c, "on"]
        volumeMounts: &mounts
        - name: a
          odd: *odd
          kept: |+
            x
             # y

          folded: >-
            a
            b
      containers:
      - <<: *base
        name: main
        args: *command
      volumes: *mounts
"##;
    let namespace = Namespace::new().await;
    let read = |text: &str| objects(&kubectl(&namespace, "label --local -f - a=b -o json", text)).remove(0);
    let injected = inject("", INPUT);
    let mut after = read(&injected);
    after["spec"]["template"].as_object_mut().unwrap().remove("metadata");
    let pod = &mut after["spec"]["template"]["spec"];
    for list in ["/initContainers", "/volumes", "/containers/0/volumeMounts"] {
        assert_eq!(
            pod.pointer_mut(list).unwrap().as_array_mut().unwrap().pop().unwrap()["name"],
            "kube-handover"
        );
    }
    pod["containers"][0]["command"].as_array_mut().unwrap().drain(..7);
    pod["containers"][0]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !field.ends_with("Probe") && field != "env" && field != "ports");
    assert_eq!(after, read(INPUT));
    assert_eq!(read(&stdout(remove(&injected))), read(INPUT));
}
