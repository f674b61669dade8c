//! What `status` makes of candidates and terms that are over.

use kube_handover_lab::{Judge, Namespace, Work, commands::*, eventually};
use serde_json::{Value, json};

#[tokio::test]
async fn a_job_that_runs_often_is_flapping_only_if_it_fails() {
    for (code, verdict) in [(0, "healthy"), (3, "flapping")] {
        let (namespace, judge) = (Namespace::new().await, Judge::new());
        namespace.create_lease(LEASE, json!({ "spec": { "leaseTransitions": 100 } })).await;
        exits(code, &mut run_script(namespace.admin(), "", &format!("exit {code}"))).await;
        let _next_run = leader(namespace.admin(), &judge, Work::Prompt, "").await;
        assert_eq!(status(&namespace).await["verdict"], verdict);
    }
}

#[tokio::test]
async fn the_next_standby_is_shown_with_its_age_and_not_once_it_has_let_a_release_lie() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let mut second = standby(namespace.admin(), &judge, "").await;
    let age = async || status(&namespace).await["nextAgeSeconds"].as_f64();
    let offered = eventually("there is a next", age).await;
    second.terminate().await;
    eventually("its entry grows older", async || age().await.filter(|age| *age > offered + 1.0)).await;

    first.terminate().await;
    let report = status(&namespace).await;
    assert_eq!((&report["verdict"], &report["next"]), (&json!("released"), &Value::Null));
}
