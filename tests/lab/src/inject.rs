//! Running `inject` and kubectl, and manifests to give them.

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};

use crate::{
    Binary, Namespace, binary, command,
    commands::{assert_contains, executable},
};

pub const OPERATOR: &str = include_str!("../../../cli/tests/manifests/operator.yaml");
pub const RELEASE_AFTER: &str = "--release-after";

pub fn feed(command: &mut Command, input: &[u8]) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may have refused its flags already.
    _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// With no kubeconfig in reach. The mode is `--run` unless `flags` have the other.
pub fn attempt(flags: &str, input: impl AsRef<[u8]>) -> Output {
    let mode = if flags.contains(RELEASE_AFTER) { "" } else { "--run" };
    let args = format!("inject --lease=operator --image=handover:1 {mode} {flags}");
    feed(command(executable()).args(args.split_whitespace()), input.as_ref())
}

#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Also checks that a second run changes nothing, and for JSON that `--remove` gives the input back.
#[track_caller]
pub fn inject(flags: &str, input: impl AsRef<[u8]>) -> String {
    let once = stdout(attempt(flags, &input));
    assert_eq!(stdout(attempt(flags, &once)), once);
    let input = String::from_utf8_lossy(input.as_ref());
    if input.starts_with('{') && !input.contains("/handover/") && !input.contains("resourceVersion") {
        assert_eq!(objects(&stdout(remove(&once))), objects(&input));
    }
    once
}

pub fn remove(input: &str) -> Output {
    feed(command(executable()).args(["inject", "--remove"]), input.as_bytes())
}

#[track_caller]
pub fn warnings(flags: &str, input: impl AsRef<[u8]>) -> String {
    let output = attempt(flags, input);
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{stderr}");
    stderr
}

#[track_caller]
pub fn refuses(flags: &str, input: impl AsRef<[u8]>, cause: &str) {
    assert_refusal(attempt(flags, input), cause);
}

#[track_caller]
pub fn assert_refusal(output: Output, cause: &str) {
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{cause}: {output:?}");
    assert_contains(&String::from_utf8_lossy(&output.stderr), &[cause]);
}

pub fn objects(json: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(json).into_iter().map(Result::unwrap).collect()
}

/// A Deployment as JSON, with these further fields in its pod and in its container.
pub fn worker(mut pod: Value, container: Value) -> String {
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

pub fn job(kind: &str) -> Value {
    let template =
        objects(&worker(json!({ "restartPolicy": "Never" }), json!({})))[0]["spec"]["template"]["spec"]
            .take();
    let mut spec = json!({ "template": { "spec": template } });
    if kind == "CronJob" {
        spec = json!({ "schedule": "@hourly", "jobTemplate": { "spec": spec } });
    }
    json!({ "apiVersion": "batch/v1", "kind": kind, "metadata": { "name": "report" }, "spec": spec })
}

pub fn service(name: &str, selector: Value) -> Value {
    let spec = json!({ "selector": selector, "ports": [{ "port": 80 }] });
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": spec })
}

pub fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"].pointer("/jobTemplate/spec").unwrap_or(&workload["spec"])["template"]["spec"]
}

pub fn main_container(workload: &Value) -> &Value {
    &pod_spec(workload)["containers"][0]
}

pub fn command_line(json: &str) -> String {
    let words: Vec<String> =
        serde_json::from_value(main_container(&objects(json)[0])["command"].clone()).unwrap();
    words.join(" ")
}

pub const APPLY: &str = "apply --validate=false -f -";

pub fn try_kubectl(namespace: &Namespace, args: &str, input: &str) -> Output {
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.env("KUBECONFIG", namespace.admin().kubeconfig()).env("HOME", namespace.directory());
    feed(kubectl.args(args.split(' ')), input.as_bytes())
}

#[track_caller]
pub fn kubectl(namespace: &Namespace, args: &str, input: &str) -> String {
    stdout(try_kubectl(namespace, args, input))
}

pub fn get(namespace: &Namespace, object: &str) -> Value {
    objects(&kubectl(namespace, &format!("get {object} -o json"), "")).remove(0)
}
