//! The plain values, the metrics, and the page that lists them.

use std::time::Duration;

use kube_handover::{Election, Hook, Reason};
use kube_handover_lab::{
    Fault, Requests, eventually,
    scene::{LONG, Scene},
    seconds,
};
use prometheus_client::{metrics::counter::Counter, registry::Registry};

use crate::{maps::put, web::sample};

const PAGE: &str = include_str!("../../docs/reference.md");

#[tokio::test]
async fn a_term_shows_in_every_metric() {
    let scene = Scene::new(LONG).await;
    let hook = Hook::before_release("say \"bye\" \\", seconds(10), async |_| {
        tokio::time::sleep(Duration::from_millis(300)).await;
        Err("no disk".into())
    });
    let plan = scene.candidate("a").with(|election| election.hook(hook));
    let metrics = plan.election.metrics();
    let value = |name: &str, labels: &str| {
        sample(&metrics.to_string(), &format!("kube_handover_{name}{{name=\"worker\"{labels}}}"))
    };
    let mut a = plan.lead().await;
    a.proxy.inject(Requests::claims("a").times(1), Fault::Refuse(500));
    let client = a.leadership.try_term().unwrap().client();
    put(client.clone(), "map", "").await.unwrap();
    eventually("it renews twice", async || (a.leadership.stats().renewals().count() >= 2).then_some(()))
        .await;
    assert!((60.0..=120.0).contains(&value("time_to_deadline_seconds", "")));
    assert_eq!(value("state", ",reason=\"leading\""), 1.0);
    a.stop().await.unwrap_err();
    put(client, "map", "").await.unwrap_err();

    let (stats, hook) = (a.leadership.stats(), r#",hook="say \"bye\" \\""#);
    let renewals = stats.renewals().count() as f64;
    for (name, labels, expected) in [
        ("state", ",reason=\"stopped\"", 1.0),
        ("time_to_deadline_seconds", "", 0.0),
        ("gap_seconds_count", "", 1.0),
        ("drain_seconds_count", "", 1.0),
        ("drain_seconds_sum", "", stats.drains().last().unwrap().as_secs_f64()),
        ("hook_seconds_count", hook, 1.0),
        ("renewal_seconds_count", "", renewals),
        ("renewal_margin_seconds_count", "", renewals),
        ("renewals_failed_total", "", 1.0),
        ("terms_ended_total", ",reason=\"shutdown\"", 1.0),
        ("problems_total", ",reason=\"hook_failed\"", 1.0),
        ("problems_total", ",reason=\"api_error\"", 1.0),
        ("writes_total", "", 1.0),
        ("writes_refused_total", "", 1.0),
    ] {
        assert_eq!(value(name, labels), expected, "{name}");
    }
    assert!(value("drain_seconds_sum", "") >= value("hook_seconds_sum", hook));
    let bucket = |bound| {
        sample(
            &metrics.to_string(),
            &format!("kube_handover_drain_seconds_bucket{{le=\"{bound}\",name=\"worker\"}}"),
        )
    };
    assert_eq!((bucket("0.25"), bucket("30.0"), bucket("+Inf")), (0.0, 1.0, 1.0));
    assert_eq!(stats.ended_terms().collect::<Vec<_>>(), [(Reason::Shutdown, 1)]);
}

#[tokio::test]
async fn the_series_for_alerts_name_the_lease_in_full_and_the_process() {
    let election = Election::without_cluster();
    let (metrics, leadership) = (election.metrics(), election.leadership());
    assert!(!metrics.to_string().contains("lease_namespace"));
    tokio::spawn(election.namespace("set-later").identity("a \"pod\"").serve());
    eventually("it works", async || leadership.stats().working_for()).await;

    let identity = leadership.status().holder().unwrap().replace('"', "\\\"");
    let labels = format!(r#"{{name="disabled",lease_namespace="set-later",identity="{identity}"}}"#);
    let value = |name: &str| sample(&metrics.to_string(), &format!("kube_handover_{name}{labels}"));
    assert!(value("working_seconds") > 0.0);
    assert_eq!(value("leaderless_seconds_total"), leadership.stats().leaderless().as_secs_f64());
    let counts = ["terms_begun_total", "expiries_total", "renewals_late_total", "lease_transitions"];
    assert_eq!(counts.map(value), [1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn two_elections_join_the_applications_registry() {
    let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
    let [one, two] = ["one", "two"].map(|lease| Election::new(config.clone(), lease));
    let mut registry = Registry::default();
    registry.register("widgets", "Widgets made", Counter::<u64>::default());
    registry.register_collector(Box::new(one.metrics().and(two.metrics())));
    let text = one.probes().registry(registry).respond(&http::Method::GET, "/metrics").into_body();
    for series in [
        "widgets_total",
        "leader_election_master_status{name=\"one\"}",
        "leader_election_master_status{name=\"two\"}",
    ] {
        assert_eq!(sample(&text, series), 0.0);
    }
    assert_eq!(text.matches("# TYPE leader_election_master_status gauge").count(), 1);
    assert!(text.ends_with("# EOF\n"));
}

/// The first cell of each row in the tables under one heading, without its backticks.
fn listed(heading: &str) -> Vec<&'static str> {
    let section = PAGE.split("\n## ").find(|section| section.lines().next() == Some(heading)).unwrap();
    let mut names: Vec<_> =
        section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    names.sort_unstable();
    names
}

#[test]
fn the_docs_list_every_reason_and_no_other() {
    let source = include_str!("../../proto/src/reason.rs");
    let mut reasons: Vec<_> =
        source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\",")).collect();
    reasons.sort_unstable();
    assert!(reasons.contains(&Reason::Leading.as_str()));
    assert_eq!(listed("Reasons"), reasons);
}

#[test]
fn the_docs_list_every_metric_and_no_other() {
    let text = Election::without_cluster().metrics().to_string();
    let families = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let mut names: Vec<_> = families
        .map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" }))
        .collect();
    names.sort_unstable();
    assert_eq!(listed("Metrics"), names);
}
