//! deploy/alerts.yaml and deploy/podmonitor.yaml.

mod incidents;
mod prometheus;

use std::fs;

use kube_handover_lab::{Binary, binary, command, commands::exits};
use serde_json::Value;

const ALERTS: &str = include_str!("../../../../deploy/alerts.yaml");
const MONITOR: &str = include_str!("../../../../deploy/podmonitor.yaml");
const RUNBOOK: &str = include_str!("../../../../docs/troubleshooting.md");

fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

/// The rules for a plain Prometheus, cut out as the docs do it.
fn plain_rules() -> &'static str {
    ALERTS.split_once("\nspec:\n").unwrap().1
}

#[tokio::test]
async fn promtool_accepts_the_rules_and_passes_their_cases() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.yml"), plain_rules()).unwrap();
    fs::write(folder.path().join("cases.yaml"), include_str!("cases.yaml")).unwrap();
    for arguments in [["check", "rules", "rules.yml"], ["test", "rules", "cases.yaml"]] {
        exits(0, command(binary(Binary::Promtool)).args(arguments).current_dir(folder.path())).await;
    }
}

#[test]
fn the_pod_monitor_finds_the_probes_of_the_shipped_pods() {
    let monitor = &parse(MONITOR)["spec"];
    let port = &monitor["podMetricsEndpoints"][0]["port"];
    for manifest in [
        include_str!("../../../../deploy/run.yaml"),
        include_str!("../../../../deploy/run-shards.yaml"),
        include_str!("../../../../deploy/library.yaml"),
        include_str!("../../../../deploy/warm.yaml"),
    ] {
        let pod = &parse(manifest.split("\n---\n").next().unwrap())["spec"]["template"];
        for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&pod["metadata"]["labels"][key], value);
        }
        let container = &pod["spec"]["containers"][0];
        assert!(container["ports"].as_array().unwrap().iter().any(|it| &it["name"] == port));
        assert_eq!(&container["readinessProbe"]["httpGet"]["port"], port);
    }
}

#[test]
fn the_runbook_has_every_alert_and_no_other() {
    let rules = parse(ALERTS);
    let rules = rules["spec"]["groups"][0]["rules"].as_array().unwrap();
    let alerts: Vec<_> = rules.iter().filter_map(|rule| rule["alert"].as_str()).collect();
    let entries: Vec<_> = RUNBOOK.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(alerts, entries);
}
