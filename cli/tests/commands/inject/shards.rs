//! `--shards`.

use super::*;

const OWN_PORT: &str = r#"--liveness-probe={"tcpSocket":{"port":"{9000+shard}"}}"#;

#[test]
fn the_role_reaches_all_leases_also_in_a_later_run_without_the_flag() {
    let plain = inject("", worker(json!({}), json!({})));
    let sharded = inject("--shards=12", &plain);
    assert_contains(&command_line(&sharded), &["--shards=12"]);
    for output in [inject("", &sharded), sharded] {
        let role = objects(&output).into_iter().find(|it| it["kind"] == "Role").unwrap();
        let verbs = json!(["get", "watch", "update", "create"]);
        assert_eq!(
            role["rules"][0],
            json!({ "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs })
        );
    }
}

#[test]
fn a_probe_of_the_container_serves_only_where_there_is_one_process() {
    let probe = json!({ "tcpSocket": { "port": 9000 } });
    let input = worker(json!({}), json!({ "livenessProbe": probe, "ports": [{ "containerPort": 9000 }] }));
    refuses(
        "--shards=4",
        &input,
        "its livenessProbe cannot be carried over, so give another with --liveness-probe",
    );
    refuses("--shards=4", inject("", &input), "--liveness-probe would ask the same of every copy");

    let flags = format!("--shards=4 {OWN_PORT} --health-url=http://localhost:{{9100+shard}}/");
    assert_contains(&command_line(&inject(&flags, &input)), &[OWN_PORT]);
    assert!(!warnings(&flags, &input).contains("port_of_copies"));
    let unprobed = worker(json!({}), json!({ "ports": [{ "containerPort": 9000 }] }));
    assert_contains(&warnings("--shards=4", unprobed), &["port_of_copies"]);
    refuses(OWN_PORT, &input, "--liveness-probe names a shard, and there is no --shards");
    refuses(
        &format!("--shards=4 {}", OWN_PORT.replace("9000", "65533")),
        &input,
        "--liveness-probe of shard 3",
    );
    let warm =
        "--shards=4 --promote=http://localhost:9000/up/{shard} --demote=http://localhost:9000/down/{shard}";
    assert!(!warnings(warm, &input).contains("port_of_copies"));
}

#[test]
fn what_needs_one_leader_is_refused() {
    let input = worker(json!({}), json!({}));
    let with_service = format!("{input}{:#}\n", service("web", json!({ "app": "worker" })));
    refuses("--shards=4", job("CronJob").to_string(), "a job cannot have --shards");
    refuses("--shards=4 --fenced", &input, "--fenced cannot be used with --shards");
    refuses("--shards=4 --service=web", &with_service, "--service cannot be used with --shards");
    refuses("--shards=4", &with_service, "would reach any pod, whichever shards it has: web");
    let followed = inject("--service=web", &with_service);
    refuses("--shards=4", &followed, "--service cannot be used with --shards");
    assert!(!command_line(&inject("--shards=4 --keep-service=web", &followed)).contains("--service"));
}
