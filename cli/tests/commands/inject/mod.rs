//! `inject`.

mod applied;
mod elections;
mod flags;
mod formats;
mod probes;
mod refusals;
mod removal;
mod services;
mod shards;

use kube_handover_lab::{commands::*, inject::*};
use serde_json::{Value, json};

#[test]
fn the_timeouts_fit_what_a_prestop_hook_leaves_of_the_grace_period() {
    for (grace, hook, drain, release) in [
        (Value::Null, Value::Null, 27, 29),
        (json!(10.0), Value::Null, 7, 9),
        (json!(10), json!({ "sleep": { "seconds": 5 } }), 2, 4),
        (json!(60), json!({ "exec": { "command": ["/bin/sleep", "15"] } }), 42, 44),
        (json!(60), json!({ "exec": { "command": ["sh", "-c", "sleep 2.5s"] } }), 54, 56),
    ] {
        let input = worker(
            json!({ "terminationGracePeriodSeconds": grace }),
            json!({ "lifecycle": { "preStop": hook } }),
        );
        let timeouts = format!("--drain-timeout={drain}s --release-timeout={release}s");
        assert_eq!(
            command_line(&inject("", input)),
            format!("/handover/kube-handover run --lease=operator {timeouts} --http=:19180 -- /worker")
        );
    }
}

#[test]
fn a_later_run_brings_its_own_settings_up_to_date_and_keeps_those_made_by_hand() {
    let first = inject("", worker(json!({ "terminationGracePeriodSeconds": 10 }), json!({})));
    let edited =
        first.replace("\"--\"", r#""--retry-period", "3s", "--""#).replace("Seconds\": 10", "Seconds\": 20");
    let args = ["inject", "--run", "--lease=other", "--image=handover:2"];
    let second = stdout(feed(kube_handover_lab::command(executable()).args(args), edited.as_bytes()));
    assert_contains(
        &command_line(&second),
        &[
            "run --lease=other --drain-timeout=17s --release-timeout=19s --http=:19180 --retry-period=3s -- /worker",
        ],
    );
    assert_eq!(objects(&second).len(), 3);
    assert!(
        second.contains("handover:2") && !second.contains("handover:1") && !second.contains("operator"),
        "{second}"
    );
}

#[test]
fn the_entry_point_the_holder_and_the_stop_signal_reach_the_wrapper() {
    let input = worker(json!({ "hostNetwork": true }), json!({ "command": null, "args": ["-v"] }));
    let output = inject("--release-after --holder=$(POD_NAME)-* --stop-signal=sigquit -- /app serve", input);
    assert_contains(
        &command_line(&output),
        &["release-after", "--holder=$(POD_NAME)-* --stop-signal=QUIT", "-- /app serve"],
    );
    let container = main_container(&objects(&output)[0]).clone();
    assert_eq!((&container["args"], &container["env"][0]["name"]), (&json!(["-v"]), &json!("POD_NAME")));
}

#[test]
fn it_warns_of_what_it_cannot_be_sure_about() {
    let container =
        json!({ "args": ["--leader-election-id", "operatr"], "lifecycle": { "preStop": { "httpGet": {} } } });
    let output = attempt(RELEASE_AFTER, worker(json!({}), container));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["lease_differs", "operatr", "prestop_not_counted", "default_account"],
    );
    assert!(output.status.success());
    assert_eq!(attempt(RELEASE_AFTER, OPERATOR).stderr, b"");
}

#[test]
fn it_warns_of_what_a_cold_standby_lacks_and_of_another_cluster() {
    let container = json!({
        "lifecycle": { "postStart": { "exec": { "command": ["/warm-up"] } } },
        "env": [{ "name": "KUBECONFIG", "value": "/etc/target" }],
    });
    let output = attempt("", worker(json!({}), container));
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["poststart_on_standby", "kubeconfig_set"]);
}

#[test]
fn a_shorter_timeout_that_was_chosen_stays() {
    let variables = json!({ "env": [
        { "name": "KUBE_HANDOVER_DRAIN_TIMEOUT", "value": "5s" },
        { "name": "KUBE_HANDOVER_RELEASE_TIMEOUT", "value": "5m" },
    ] });
    let output = inject("", worker(json!({}), variables));
    assert_contains(&command_line(&output), &["--lease=operator --release-timeout=29s --http"]);
    let hooked = worker(json!({}), json!({ "lifecycle": { "preStop": { "httpGet": {} } } }));
    let lowered = inject("", hooked).replace("=27s", "=17s");
    assert_eq!(inject("", &lowered), lowered);
}

#[test]
fn a_pod_learns_its_name_namespace_address_and_revision_from_the_downward_api() {
    let fields = |flags, kind| {
        let pod = json!({ "setHostnameAsFQDN": kind == "StatefulSet" });
        let output = objects(&inject(flags, worker(pod, json!({})).replace("Deployment", kind))).remove(0);
        let source = |it: &Value| format!("{} {}", it["name"], it["valueFrom"]["fieldRef"]["fieldPath"]);
        Vec::from_iter(main_container(&output)["env"].as_array().unwrap().iter().map(source))
            .join(", ")
            .replace('"', "")
    };
    let names = "POD_NAME metadata.name, POD_NAMESPACE metadata.namespace";
    assert_eq!(fields(RELEASE_AFTER, "Deployment"), names);
    for (kind, label) in [
        ("Deployment", "pod-template-hash"),
        ("StatefulSet", "controller-revision-hash"),
        ("DaemonSet", "controller-revision-hash"),
    ] {
        let hash = format!("KUBE_HANDOVER_TEMPLATE_HASH metadata.labels['{label}']");
        assert_eq!(fields("--interchangeable", kind), format!("{names}, POD_IP status.podIP, {hash}"));
    }
}

#[test]
fn the_images_words_are_kept_from_the_kubelet_and_the_containers_own_are_not() {
    let input = worker(json!({}), json!({ "command": null, "args": ["$(A)"] }));
    let output = inject("-- sh -c $$:$(A):$B", input);
    assert_contains(&command_line(&output), &["-- sh -c $$$$:$$(A):$$B"]);
    assert_eq!(main_container(&objects(&output)[0])["args"], json!(["$(A)"]));
    assert!(
        command_line(&inject("", worker(json!({}), json!({ "command": ["$(A)"] })))).ends_with("-- $(A)")
    );
}

#[test]
fn a_program_can_be_all_in_args() {
    let output =
        inject("--no-entrypoint", worker(json!({}), json!({ "command": null, "args": ["/worker", "-v"] })));
    assert!(command_line(&output).ends_with("--http=:19180 --"), "{output}");
    assert_eq!(main_container(&objects(&output)[0])["args"], json!(["/worker", "-v"]));
    assert_eq!(inject("", &output), output);
}

#[test]
fn its_volume_alone_is_marked_safe_to_evict() {
    const MARK: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    for (before, after) in
        [(json!({}), "kube-handover"), (json!({ MARK: "tmp,cache" }), "tmp,cache,kube-handover")]
    {
        let mut input = objects(&worker(json!({}), json!({}))).remove(0);
        input["spec"]["template"]["metadata"]["annotations"] = before;
        let output = objects(&inject("", input.to_string())).remove(0);
        assert_eq!(output["spec"]["template"]["metadata"]["annotations"][MARK], after);
    }
}

#[test]
fn a_program_keeps_its_low_ports_and_the_loss_of_another_capability_is_told() {
    let outcome = |pod: Value, added: &str, escalates: bool| {
        let context = json!({ "allowPrivilegeEscalation": escalates, "capabilities": { "add": [added] } });
        let input = worker(pod, json!({ "securityContext": context }));
        let flags = "--http=:9090";
        let sysctls = pod_spec(&objects(&inject(flags, &input))[0])["securityContext"]["sysctls"].clone();
        (sysctls, warnings(flags, input).contains("capability_lost"))
    };
    let low_ports = json!([{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }]);
    assert_eq!(outcome(json!({}), "NET_BIND_SERVICE", false), (low_ports, false));
    assert_eq!(outcome(json!({ "hostNetwork": true }), "NET_BIND_SERVICE", false), (Value::Null, true));
    let from_443 = json!([{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "443" }]);
    let pod = json!({ "securityContext": { "sysctls": from_443 } });
    assert_eq!(outcome(pod, "NET_BIND_SERVICE", false), (from_443, true));
    assert_eq!(outcome(json!({}), "NET_RAW", false), (Value::Null, true));
    assert_eq!(outcome(json!({}), "NET_BIND_SERVICE", true), (Value::Null, false));
    assert_eq!(
        outcome(json!({ "securityContext": { "runAsUser": 0 } }), "NET_RAW", false),
        (Value::Null, false)
    );
}

#[test]
fn namesakes_with_leases_in_one_namespace_get_a_role_each() {
    let role = |home: &str| {
        let named = format!(r#""name": "worker", "namespace": "{home}""#);
        let input = worker(json!({}), json!({})).replace(r#""name": "worker""#, &named);
        objects(&inject("-n leases", input))[1]["metadata"].clone()
    };
    assert_eq!(role("shop"), json!({ "name": "shop.worker-kube-handover", "namespace": "leases" }));
    assert_eq!(role("leases"), json!({ "name": "worker-kube-handover", "namespace": "leases" }));
}
