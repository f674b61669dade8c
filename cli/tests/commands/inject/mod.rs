//! `inject`.

mod applied;
mod formats;
mod refusals;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use kube_handover_lab::command;
use serde_json::{Value, json};

use crate::support::*;

const OPERATOR: &str = include_str!("../../manifests/operator.yaml");
const RELEASE_AFTER: &str = "--release-after";

fn feed(command: &mut Command, input: &[u8]) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may have refused its flags already.
    _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// With no kubeconfig in reach.
fn attempt(flags: &str, input: impl AsRef<[u8]>) -> Output {
    let args = format!("inject --lease=operator --image=handover:1 {flags}");
    feed(command(executable()).args(args.split_whitespace()), input.as_ref())
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Also checks that a second run changes nothing.
#[track_caller]
fn inject(flags: &str, input: impl AsRef<[u8]>) -> String {
    let once = stdout(attempt(flags, input));
    assert_eq!(stdout(attempt(flags, &once)), once);
    once
}

fn objects(json: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(json).into_iter().map(Result::unwrap).collect()
}

/// A Deployment as JSON, with these further fields in its pod and in its container.
fn worker(mut pod: Value, container: Value) -> String {
    let mut main = json!({ "name": "main", "image": "worker:1", "command": ["/worker"] });
    main.as_object_mut().unwrap().extend(container.as_object().unwrap().clone());
    pod.as_object_mut().unwrap().entry("containers").or_insert(json!([main]));
    let labels = json!({ "app": "worker" });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    format!(
        "{:#}\n",
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "worker" }, "spec": spec })
    )
}

fn main_container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

fn command_line(json: &str) -> String {
    let words: Vec<String> =
        serde_json::from_value(main_container(&objects(json)[0])["command"].clone()).unwrap();
    words.join(" ")
}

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
            format!("/handover/kube-handover run --lease=operator {timeouts} -- /worker")
        );
    }
}

#[test]
fn a_later_run_brings_its_own_settings_up_to_date_and_keeps_those_made_by_hand() {
    let first = inject("", worker(json!({ "terminationGracePeriodSeconds": 10 }), json!({})));
    let edited =
        first.replace("\"--\"", r#""--retry-period", "3s", "--""#).replace("Seconds\": 10", "Seconds\": 20");
    let args = ["inject", "--lease=other", "--image=handover:2"];
    let second = stdout(feed(command(executable()).args(args), edited.as_bytes()));
    assert_contains(
        &command_line(&second),
        &["run --lease=other --drain-timeout=17s --release-timeout=19s --retry-period=3s -- /worker"],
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
        "ports": [{ "containerPort": 80 }],
        "lifecycle": { "postStart": { "exec": { "command": ["/warm-up"] } } },
        "env": [{ "name": "KUBECONFIG", "value": "/etc/target" }],
    });
    let output = attempt("", worker(json!({}), container));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["standbys_get_traffic", "poststart_on_standby", "kubeconfig_set"],
    );
}

#[test]
fn a_shorter_timeout_that_was_chosen_stays() {
    let variables = json!({ "env": [
        { "name": "KUBE_HANDOVER_DRAIN_TIMEOUT", "value": "5s" },
        { "name": "KUBE_HANDOVER_RELEASE_TIMEOUT", "value": "5m" },
    ] });
    let output = inject("", worker(json!({}), variables));
    assert_contains(&command_line(&output), &["--lease=operator --release-timeout=29s -- "]);
    let hooked = worker(json!({}), json!({ "lifecycle": { "preStop": { "httpGet": {} } } }));
    let lowered = inject("", hooked).replace("=27s", "=17s");
    assert_eq!(inject("", &lowered), lowered);
}

#[test]
fn a_pod_on_the_nodes_network_stands_under_its_own_name() {
    let output = inject("", worker(json!({ "hostNetwork": true }), json!({})));
    assert_eq!(main_container(&objects(&output)[0])["env"][0]["name"], "POD_NAME");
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
