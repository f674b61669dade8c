//! `status`.

use std::time::Duration;

use kube_handover_lab::{Judge, Namespace, Process, Work, commands::*, eventually};
use serde_json::{Value, json};

#[tokio::test]
async fn it_shows_a_healthy_leader_its_revision_and_who_is_next() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let _first = leader(namespace.admin(), &judge, Work::Prompt, "--revision=v1").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    let report = eventually("there is a next", async || {
        Some(status(&namespace).await).filter(|report| report["next"].is_string())
    })
    .await;
    let holder = namespace.held_by(LEASE, "first_").await;
    assert_eq!(
        (&report["holder"], &report["verdict"], &report["revision"]),
        (&json!(holder), &json!("healthy"), &json!("v1"))
    );
    assert!(
        report["message"].is_string()
            && report["ageSeconds"].as_f64() >= report["lastRenewalSeconds"].as_f64()
    );

    let text = exits(0, &mut handover(namespace.admin(), "status app")).await.stdout();
    assert_contains(&text, &[&holder, "v1", "second_", "healthy", " ago", "3m0s"]);
}

#[tokio::test]
async fn it_judges_and_lists_anyones_leases() {
    let namespace = Namespace::new().await;
    assert_eq!(exits(0, &mut handover(namespace.admin(), "status -o json")).await.stdout(), "[]\n");
    let mut flapping = held_by("a", 180);
    flapping["spec"]["leaseTransitions"] = json!(i32::MAX);
    let leases = [
        ("healthy", held_by("a", 180)),
        ("never held", json!({})),
        ("released", held_by("", 1)),
        ("flapping", flapping),
        ("implausible duration", held_by("a", i32::MAX)),
        ("overdue", json!({ "spec": { "holderIdentity": "a", "leaseDurationSeconds": 3 } })),
    ];
    for (verdict, lease) in &leases {
        namespace.create_lease(&verdict.replace(' ', "-"), lease.clone()).await;
    }
    let listed = exits(0, &mut handover(namespace.admin(), "status -o json")).await.stdout();
    let reports: Vec<Value> = serde_json::from_str(&listed).unwrap();
    assert_eq!(reports.len(), leases.len());
    for report in reports {
        assert_eq!(report["verdict"], report["name"].as_str().unwrap().replace('-', " "));
        assert_eq!(report["remedy"].is_string(), report["verdict"] != "healthy");
    }
    let table = exits(0, &mut handover(namespace.admin(), "status")).await.stdout();
    assert_eq!(table.lines().count(), 1 + leases.len());

    let absent = exits(1, &mut handover(namespace.admin(), "status app -o json")).await.stdout();
    assert_eq!(serde_json::from_str::<Value>(&absent).unwrap()["verdict"], "absent");
}

#[tokio::test]
async fn a_dead_holder_is_overdue_with_the_time_that_is_left() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    drop(leader(namespace.admin(), &judge, Work::Prompt, "").await);
    tokio::time::sleep(Duration::from_secs(9)).await;
    let report = status(&namespace).await;
    assert_eq!(report["verdict"], "overdue");
    assert!((100.0..173.0).contains(&report["freeInSeconds"].as_f64().unwrap()), "{report}");
    assert_contains(report["message"].as_str().unwrap(), &["can be taken in 2m"]);
}

#[tokio::test]
async fn a_skewed_clock_is_not_death_and_not_life_either() {
    let namespace = Namespace::new().await;
    namespace.create_lease(LEASE, held_by("skewed", 9)).await;
    for skew in [-86_400, 86_400] {
        let renew =
            async || namespace.patch_lease(LEASE, json!({ "spec": { "renewTime": stamp(skew) } })).await;
        renew().await;
        let keep_renewing = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                renew().await;
            }
        };
        let report = tokio::select! { report = status(&namespace) => report, never = keep_renewing => never };
        assert_eq!(report["verdict"], "healthy");
    }
    assert_eq!(status(&namespace).await["verdict"], "overdue");
}

#[tokio::test]
async fn the_remedy_for_an_implausible_duration_works() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("dead", i32::MAX)).await;
    let _second = standby(namespace.admin(), &judge, "").await;
    let report = status(&namespace).await;
    let remedy = report["remedy"].as_str().unwrap().split('`').nth(1).unwrap();
    exits(0, &mut handover(namespace.admin(), remedy.strip_prefix("kube-handover").unwrap())).await;
    judge.started(1).await;
}

#[tokio::test]
async fn watch_prints_each_change_and_the_gap_also_without_the_watch_verb() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let reader = namespace.user(&["get"]).await;
    let watches = [namespace.admin(), reader.access()]
        .map(|access| Process::spawn(&mut handover(access, "status app --watch")));
    let all_print =
        async |text| futures::future::join_all(watches.iter().map(|watch| watch.line(text))).await;
    all_print("healthy: first_").await;
    first.terminate().await;
    all_print("released").await;
    let _second = Process::spawn(&mut run_work(namespace.admin(), &judge, "second", Work::Prompt, ""));
    for line in all_print("healthy: second_").await {
        assert_contains(&line.text, &[", gap "]);
    }
    // A drain is shown only if it takes a while.
    assert_eq!(watches[0].lines().len() - watches[0].count("draining"), 3, "renewals are not changes");
}

#[tokio::test]
async fn other_peoples_text_stays_text() {
    let namespace = Namespace::new().await;
    let holder = "evil\u{1b}]0;title\u{7}\u{9b}\u{202e}\r\n\tforged";
    namespace.create_lease(LEASE, held_by(holder, 180)).await;
    for args in [
        "status",
        "status app",
        "status -o wide",
        "status app -o json",
        "status app -o yaml",
        "status app --watch",
        "wait app --timeout=0",
        "step-down app",
    ] {
        let process = Process::spawn(&mut handover(namespace.admin(), args));
        assert_contains(&process.line("evil").await.text, &["forged"]);
        assert!(
            process.lines().iter().all(|line| line.text.chars().all(|c| matches!(c, ' '..='~'))),
            "{args}"
        );
    }
    assert_eq!(status(&namespace).await["holder"], holder);
}
