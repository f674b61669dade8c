//! The program's probes go to the wrapper, and the kubelet gets the wrapper's.

use super::*;

/// The JSON of that flag, as the manifest has it.
fn carried(output: &str, flag: &str) -> Value {
    let workload = objects(output).remove(0);
    let mut words = main_container(&workload)["command"].as_array().unwrap().iter();
    let text = words.find_map(|word| word.as_str()?.strip_prefix(&format!("--{flag}-probe=")));
    text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

fn asked(output: &str, probe: &str) -> Value {
    main_container(&objects(output)[0])[probe]["httpGet"].clone()
}

#[test]
fn each_kind_is_carried_over_with_its_timings_and_a_number_for_its_port() {
    let headers = json!([{ "name": "Host", "value": "shop \"a\"" }]);
    let request = |port| json!({ "path": "/ready", "port": port, "scheme": "HTTPS", "httpHeaders": headers });
    let liveness =
        json!({ "exec": { "command": ["/alive", "-q"] }, "initialDelaySeconds": 30, "timeoutSeconds": 4 });
    let container = json!({
        "ports": [{ "name": "web", "containerPort": 8443 }, { "containerPort": 19180 }],
        "readinessProbe": { "httpGet": request(json!("web")), "successThreshold": 2, "exec": null },
        "livenessProbe": liveness,
        "startupProbe": { "tcpSocket": { "port": "web" }, "failureThreshold": 30.0 },
    });
    let output = inject("", worker(json!({}), container));
    assert_eq!(
        carried(&output, "readiness"),
        json!({ "httpGet": request(json!(8443)), "successThreshold": 2 })
    );
    assert_eq!(carried(&output, "liveness"), liveness);
    assert_eq!(carried(&output, "startup"), json!({ "tcpSocket": { "port": 8443 }, "failureThreshold": 30 }));
    assert_eq!(carried(&output, "standby"), Value::Null);
    for (probe, path) in
        [("readinessProbe", "/readyz"), ("livenessProbe", "/livez"), ("startupProbe", "/livez")]
    {
        assert_eq!(
            [&asked(&output, probe)["path"], &asked(&output, probe)["port"]],
            [&json!(path), &json!(19181)]
        );
    }
    assert_eq!(
        asked(&output, "readinessProbe"),
        json!({ "path": "/readyz", "port": 19181, "scheme": "HTTP" })
    );
}

#[test]
fn a_pod_without_probes_gets_the_wrappers_and_they_follow_its_port() {
    let output = inject("", worker(json!({}), json!({ "livenessProbe": {}, "startupProbe": null })));
    assert!(!command_line(&output).contains("-probe"));
    assert_eq!(asked(&output, "readinessProbe"), json!({ "path": "/readyz", "port": 19180 }));
    assert_eq!(asked(&output, "livenessProbe"), json!({ "path": "/livez", "port": 19180 }));
    let moved = inject("--http=:9090", &output);
    assert_eq!(objects(&moved), objects(&output.replace("19180", "9090")));
}

#[test]
fn a_dollar_means_to_the_wrapper_what_it_meant_to_the_kubelet() {
    let container = json!({
        "env": [
            { "name": "PLAIN", "value": "6379" },
            { "name": "QUOTED", "value": "a\"$b" },
            { "name": "SECRET", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } },
        ],
        "livenessProbe": { "exec": { "command": ["$(PLAIN)", "$(QUOTED)", "<$(SECRET)>", "$(date) $$ $A $$(PLAIN) $(é"] } },
        "readinessProbe": { "httpGet": { "port": 80, "path": "/$(PLAIN)/$$" } },
    });
    let output = inject("", worker(json!({}), container));
    let words = json!(["$(PLAIN)", "a\"$$b", "<>", "$$(date) $$ $$A $$(PLAIN) $$(é"]);
    assert_eq!(carried(&output, "liveness")["exec"]["command"], words);
    assert_eq!(carried(&output, "readiness")["httpGet"]["path"], "/$$(PLAIN)/$$$$");
}

#[test]
fn what_cannot_be_carried_over_is_refused_unless_it_is_replaced() {
    let tcp = json!({ "port": 80 });
    for (probe, cause) in [
        (json!({ "grpc": tcp }), "no gRPC"),
        (json!({ "tcpSocket": tcp, "terminationGracePeriodSeconds": 5 }), "terminationGracePeriodSeconds"),
        (json!({ "httpGet": { "port": "web" } }), "no port \"web\""),
        (json!({ "httpGet": tcp, "tcpSocket": tcp }), "has one of"),
        (json!({ "exec": {} }), "not a list of strings"),
        (json!("often"), "has one of"),
    ] {
        let input = worker(json!({}), json!({ "livenessProbe": probe }));
        refuses("", &input, cause);
        refuses("", &input, "give another with --liveness-probe");
        let output = inject(r#"--liveness-probe={"tcpSocket":{"port":81}}"#, input);
        assert_eq!(carried(&output, "liveness"), json!({ "tcpSocket": { "port": 81 } }));
    }
    let ftp = json!({ "livenessProbe": { "httpGet": { "port": 80, "scheme": "FTP" } } });
    refuses("", worker(json!({}), ftp), "would refuse --liveness-probe");
}

#[test]
fn a_warm_standby_has_to_pass_a_probe_that_does_not_ask_for_the_leader() {
    const WARM: &str = "--promote=/promote --demote=/demote";
    let get = |path| json!({ "httpGet": { "path": path, "port": 80 } });
    let only_readiness = worker(json!({}), json!({ "readinessProbe": get("/primary") }));
    refuses(WARM, &only_readiness, "--standby-probe");
    let chosen = inject(&format!("{WARM} --standby-probe={}", get("/up")), only_readiness);
    assert_eq!(carried(&inject("", chosen), "standby"), get("/up"));
    for (startup, of_standby) in [("/started", "/started"), ("/leader", "/live")] {
        let probes = json!({ "readinessProbe": get("/primary"), "startupProbe": get(startup), "livenessProbe": get("/live") });
        let input = worker(json!({}), probes);
        let output = inject(WARM, &input);
        assert_eq!(
            [carried(&output, "readiness"), carried(&output, "standby")],
            [get("/primary"), get(of_standby)]
        );
        assert_eq!(asked(&output, "readinessProbe")["path"], "/readyz");
        assert_contains(&warnings(WARM, input), &["standby_not_restarted"]);
    }
}

#[test]
fn the_programs_probes_show_a_port_that_no_sidecar_may_probe() {
    let probe = json!({ "tcpSocket": { "port": 80 } });
    let plain = worker(json!({}), json!({ "livenessProbe": probe }));
    for input in [inject("", &plain), plain] {
        let mut workload = objects(&input).remove(0);
        let sidecar = json!({ "name": "proxy", "readinessProbe": probe });
        workload["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
        refuses("--container=main", workload.to_string(), "only a leader passes the probe of \"proxy\"");
        workload["spec"]["template"]["spec"]["containers"][1]["ports"] = json!([{ "containerPort": 80 }]);
        inject("--container=main", workload.to_string());
    }
}
