//! `--remove`. The helper `inject` also checks it, on every input that is JSON.

use super::*;

/// As release 0.1.0 has printed it, with `--replace-probes=8089`.
const RELEASED: &str = include_str!("../../manifests/injected-by-0.1.0.json");

#[test]
fn yaml_comes_back_byte_for_byte_where_no_probe_was_replaced() {
    let input = format!("---\n# Source: a\n{OPERATOR}---\n# last\nkind: ConfigMap\n");
    assert_eq!(stdout(remove(&inject(RELEASE_AFTER, &input))), input);
    assert_refusal(remove(&input), "no wrapper that `inject` has put in");
}

#[test]
fn what_was_empty_is_empty_again() {
    let pod = json!({ "initContainers": null, "volumes": [], "securityContext": {} });
    let context =
        json!({ "allowPrivilegeEscalation": false, "capabilities": { "add": ["NET_BIND_SERVICE"] } });
    let container =
        json!({ "command": [], "env": null, "ports": [], "readinessProbe": {}, "securityContext": context });
    let input = worker(pod, container);
    let first = inject("--crash-takeover -- /worker", &input);
    assert_eq!(
        objects(&stdout(remove(&inject("--http=:9090 --no-witness -- /other", first)))),
        objects(&input)
    );
}

#[test]
fn what_has_been_changed_since_stays() {
    let change = |mut workload: Value| {
        let template = &mut workload["spec"]["template"];
        template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "today".into();
        let container = &mut template["spec"]["containers"][0];
        container["image"] = "worker:2".into();
        container["livenessProbe"] = json!({ "tcpSocket": { "port": 81 } });
        container["command"].as_array_mut().unwrap().push("-v".into());
        container["env"].as_array_mut().unwrap().push(json!({ "name": "B" }));
        template["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({ "name": "proxy" }));
        workload
    };
    let container = json!({ "env": [{ "name": "POD_NAME", "value": "own" }], "livenessProbe": { "tcpSocket": { "port": 80 } } });
    let input = worker(json!({}), container);
    let changed = change(objects(&inject("", &input)).remove(0)).to_string();
    for wrapped in [inject("", &changed), changed] {
        assert_eq!(objects(&stdout(remove(&wrapped))), [change(objects(&input).remove(0))]);
    }
}

#[test]
fn what_the_first_release_has_wrapped_is_brought_up_to_date_or_unwrapped() {
    let original = objects(&worker(json!({}), json!({})));
    let updated = inject("", RELEASED);
    assert_contains(&updated, &["--http=:8089", "KUBE_HANDOVER_TEMPLATE_HASH", "/livez"]);
    assert_eq!(objects(&stdout(remove(&updated))), original);
    let removal = remove(RELEASED);
    for said in [&*warnings("", RELEASED), &*String::from_utf8_lossy(&removal.stderr)] {
        assert_contains(said, &["probes_lost"]);
    }
    assert_eq!(objects(&stdout(removal)), original);
}

#[test]
fn a_record_that_it_cannot_read_is_refused() {
    let output = inject("", worker(json!({}), json!({})));
    assert_refusal(remove(&output.replace(r#"\"v\":1"#, r#"\"v\":2"#)), "from a later release");
    assert_refusal(remove(&output.replace(r#"\"v\":1"#, "?")), "is garbled");
}
