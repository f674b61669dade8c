//! Programs that elect by themselves, which `run` would keep from ever working.

use super::*;

fn with_variables(variables: Value) -> String {
    let entries =
        variables.as_object().unwrap().iter().map(|(name, value)| json!({ "name": name, "value": value }));
    worker(json!({}), json!({ "env": Vec::from_iter(entries) }))
}

fn config_map(data: Value) -> String {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "config" }, "data": data })
        .to_string()
}

fn with_file(text: &str, args: &[&str]) -> String {
    let pod = json!({ "volumes": [{ "name": "v", "configMap": { "name": "config" } }] });
    let container = json!({ "args": args, "volumeMounts": [{ "name": "v", "mountPath": "/etc/app" }] });
    worker(pod, container) + &config_map(json!({ "app.conf": text }))
}

fn with_args(args: &str) -> String {
    worker(json!({}), json!({ "args": Vec::from_iter(args.split(' ')) }))
}

#[test]
fn run_is_refused_where_flags_variables_or_configuration_show_an_election() {
    let from_map = json!({ "envFrom": [{ "prefix": "LEADER_", "configMapRef": { "name": "config" } }] });
    let by_key = json!({
        "args": ["--lease-lock-name=$(A)"],
        "env": [{ "name": "A", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }],
    });
    let secret = json!({ "kind": "Secret", "metadata": { "name": "s" }, "data": { "k": "b3BlcmF0b3I=" } });
    for (input, evidence) in [
        (with_args("--election-id operator"), "--election-id"),
        (with_args("--enable-leader-election"), "--enable-leader-election"),
        (with_args("--leader-elect --leader-elect-resource-lock=leases"), "--leader-elect"),
        (with_args("--disable-leader-election=false"), "--disable-leader-election"),
        (with_args("-leaderElectionID=shop/operator"), "-leaderElectionID"),
        (with_variables(json!({ "LEADER_ELECTION_ID": "operator" })), "LEADER_ELECTION_ID"),
        (with_variables(json!({ "ENABLE_LEADER_ELECTION": "true" })), "ENABLE_LEADER_ELECTION"),
        (with_variables(json!({ "EXTRA_ARGS": "-v 2 --leader-elect" })), "--leader-elect"),
        (worker(json!({}), from_map) + &config_map(json!({ "ELECT": "1" })), "LEADER_ELECT"),
        (format!("{}{secret}", worker(json!({}), by_key)), "--lease-lock-name"),
        (with_file("leaderElection:\n  leaderElect: true\n", &[]), "leaderElection.leaderElect"),
        (
            with_file(r#"{"leaderElection": {"resourceName": "operator"}}"#, &[]),
            "leaderElection.resourceName",
        ),
        (with_file("[leader_election]\r\nenabled = true # why\r\n", &[]), "leader_election.enabled"),
        (with_file("port=80\nlease.name=\"operator\"\n", &[]), "lease.name"),
        (
            with_args("--leader-elect=true --webhook-leader-elect=false --leader-election-id=operator"),
            "--leader-election-id",
        ),
        (with_args("--leader-elect --webhook-leader-elect=false"), "--leader-elect"),
        (with_args("--leader-election-id=operator --webhook-leader-elect=false"), "--leader-election-id"),
        (with_args("--leader-elect false --leader-election-id=operator"), "--leader-election-id"),
        (
            with_variables(json!({ "ENABLE_LEADER_ELECTION": "true", "SCHEDULER_LEADER_ELECTION": "false" })),
            "ENABLE_LEADER_ELECTION",
        ),
        (
            with_file(
                "#!/bin/sh\nexec /manager --bind=:80 --leader-elect --leader-election-id=operator\n",
                &[],
            ),
            "--leader-election-id",
        ),
        (with_file("exec /manager --election-id \\\n  operator\n", &[]), "--election-id"),
        (
            with_file("port: a\ncontrollers: [{leaderElect: true}, {leaderElect: false}]\n", &[]),
            "controllers.0.leaderElect",
        ),
        (with_args("--leaderelection.leasename=operator"), "--leaderelection.leasename"),
        (with_args("--leader-election-resource=operator"), "--leader-election-resource"),
        (with_variables(json!({ "X_LEADERELECTION_LEASENAME": "operator" })), "X_LEADERELECTION_LEASENAME"),
        (with_args("--leader-elect --lock-file-name=x --lease-holder-id=y"), "--leader-elect"),
    ] {
        refuses("", &input, &format!("{evidence:?}"));
        refuses("", &input, "pass --release-after");
        inject(RELEASE_AFTER, &input);
    }
}

#[test]
fn the_name_of_the_lease_alone_is_no_election() {
    for input in [
        with_args("--name operator --release=operator --selector=operator --lease-namespace=operator"),
        with_args("--leader-elect=false --leader-election-id=operator"),
        with_variables(
            json!({ "HELM_RELEASE_NAME": "operator", "KUBE_HANDOVER_LEASE": "operator", "LEADER_ELECT": "" }),
        ),
        with_file("leaderElection:\n  leaderElect: false\n  resourceName: operator\n", &[]),
        with_args("--releasename=operator --leader-elect --leader-elect=false"),
        with_args("--webhook-leader-elect=false --webhook-leader-election-id=operator"),
        with_file("leaderElection:\n  leaderElect: true\n", &["--enable-leader-election=false"]),
        with_file(
            "# --leader-elect\nexec /manager --leader-elect=false --leader-election-id=operator\n",
            &[],
        ),
        with_file("exec /manager --leader-elect=true \"$@\"\n", &["--leader-elect=false"]),
        with_file("# leaderElect: true\n", &[]),
        with_file("leaderElect: true\n", &["--leader-elect=false"]),
        worker(json!({}), json!({})) + &config_map(json!({ "not-mounted": "leaderElect: true" })),
    ] {
        assert!(!warnings("", input).contains("elects"));
    }
    assert_contains(
        &warnings("", with_args("--leader-elect --leader-election-id=other")),
        &["program_elects"],
    );
}
