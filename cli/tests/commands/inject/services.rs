//! Services that would reach standbys.

use super::*;

const FOLLOW: &str = "--service=web --keep-service=metrics";

fn bundle() -> String {
    let ours = json!({ "app": "worker" });
    let mut elsewhere = service("elsewhere", ours.clone());
    elsewhere["metadata"]["namespace"] = "other".into();
    let services = [
        service("web", ours.clone()),
        service("metrics", ours),
        service("narrower", json!({ "app": "worker", "tier": "db" })),
        service("by-hand", Value::Null),
        elsewhere,
    ];
    let workload = worker(json!({}), json!({}))
        .replace(r#""name": "worker""#, r#""name": "worker", "namespace": "shop""#);
    workload + &String::from_iter(services.map(|it| format!("{it}\n")))
}

/// The names of those that follow the leader.
fn following(output: &str) -> Vec<Value> {
    let follows = |it: &Value| !it["spec"]["selector"]["kube-handover/leader-only"].is_null();
    objects(output).into_iter().filter(follows).map(|it| it["metadata"]["name"].clone()).collect()
}

#[test]
fn each_that_selects_the_pods_has_to_be_named() {
    refuses("", bundle(), "would also reach standbys: web, metrics;");
    refuses("--service=web", bundle(), "would also reach standbys: metrics;");
    let kept = inject("--keep-service=web --keep-service=metrics", bundle());
    assert!(following(&kept).is_empty() && !kept.contains("endpointslices"), "{kept}");
    assert!(following(&inject(RELEASE_AFTER, bundle())).is_empty());

    let output = inject(FOLLOW, bundle());
    assert_eq!(following(&output), ["web"]);
    assert_contains(&command_line(&output), &["--service=web"]);
}

#[test]
fn one_that_is_kept_has_to_be_in_the_input() {
    refuses("--service=web --keep-service=metrcis", bundle(), "metrcis is not in the input");
    refuses(&format!("{FOLLOW} --keep-service=elsewhere"), bundle(), "elsewhere is not in the input");
    inject(&format!("{FOLLOW} --keep-service=narrower"), bundle());
}

#[test]
fn a_later_run_can_move_the_route_to_another_or_drop_it() {
    let output = inject(FOLLOW, bundle());
    assert_eq!(inject("--keep-service=metrics", &output), output);
    refuses("--service=metrics", &output, "would also reach standbys: web;");
    let moved = inject("--service=metrics --keep-service=web", &output);
    assert_eq!(following(&moved), ["metrics"]);
    assert!(moved.contains("metrics-ipv4") && !moved.contains("web-ipv4"), "{moved}");
    let dropped = inject("--keep-service=web --keep-service=metrics", &output);
    assert!(following(&dropped).is_empty() && !dropped.contains("--service"), "{dropped}");

    let alone = objects(&output)[0].to_string();
    assert_contains(&inject("", &alone), &["--service=web", "web-ipv4"]);
    assert_refusal(remove(&alone), "the Service web follows the leader");
}

#[test]
fn one_that_cannot_follow_the_leader_is_refused() {
    let keep = "--keep-service=web --keep-service=metrics";
    for (flags, cause) in [
        ("--service=wbe", "wbe is not in the input"),
        ("--service=narrower", "does not select its pods"),
        ("--service=web", "both --service and --keep-service"),
        ("--service=by-hand -n leases", "only if the Lease is in its namespace"),
    ] {
        refuses(&format!("{flags} {keep}"), bundle(), cause);
    }
    assert!(following(&inject(&format!("--service=by-hand {keep}"), bundle())).is_empty());
    let canary = worker(json!({}), json!({})).replace(r#""name": "worker""#, r#""name": "canary""#);
    refuses(&format!("{FOLLOW} --workload=worker"), bundle() + &canary, "deployment/canary too");
}
