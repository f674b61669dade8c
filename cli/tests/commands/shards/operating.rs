//! `status`, `wait`, `step-down` and `check` on a Lease that is divided.

use kube_handover_lab::{CANDIDATE_VERBS, Signal, inject::kubectl};
use serde_json::json;

use super::*;

fn names(table: &str) -> Vec<&str> {
    table.lines().filter_map(|row| row.split(' ').next()).collect()
}

#[tokio::test]
async fn status_shows_the_shards_and_a_list_has_one_row_for_them() {
    let set = Shards::new().await;
    let (_a, _b) = (first(&set, "--revision=a", "").await, joins(&set, "b").await);
    prints(&set, "step-down app-shard-2 --to=b").await;
    // It may not list.
    let user = set.namespace.user(CANDIDATE_VERBS).await;
    let described = exits(0, &mut handover(user.access(), "status app")).await.stdout();
    assert_contains(&described, &["healthy: 4 of 4 shards are healthy, in shares of 3/1", "0,1,3"]);
    let row = described.lines().find(|row| row.starts_with("app-shard-2")).unwrap();
    assert_contains(row, &["b_", "healthy"]);
    let report = status(&set.namespace).await;
    assert_eq!(
        (&report["shards"]["count"], &report["shards"]["replicas"][1]["shards"]),
        (&json!(4), &json!([2]))
    );
    assert_eq!(
        (&report["revision"], &report["shards"]["leases"][2]["revision"]),
        (&Value::Null, &json!("b"))
    );

    set.namespace.create_lease("app-shard-9", json!({})).await;
    set.namespace.patch_lease(LEASE, json!({ "metadata": { "labels": { "team": "shop" } } })).await;
    assert_eq!(names(&prints(&set, "status --no-headers").await), ["app", "app-shard-9"]);
    assert_contains(
        &prints(&set, "status -l team=shop -o wide").await,
        &["4-shards", "4 of 4 shards are healthy"],
    );
    assert_eq!(names(&prints(&set, "status --no-headers -l kube-handover/shard-of=app").await).len(), SHARDS);
    assert!(!prints(&set, "status app-shard-0").await.contains("took over"));
}

#[tokio::test]
async fn one_shard_without_a_worker_decides_the_verdict_and_keeps_wait_waiting() {
    let set = Shards::new().await;
    let mended = set.namespace.directory().join("mended");
    let mut waiting = Process::spawn(&mut handover(set.namespace.admin(), "wait app --timeout=5m"));
    let watching = Process::spawn(&mut handover(set.namespace.admin(), "status app --watch"));
    let prelude = format!("[ $shard != 2 -o -e {} ] || exit 1", mended.display());
    let _run = Process::spawn(&mut set.run("a", "", &prelude));
    let is_unserved = |it: &Value| it["message"] == "shard 2 has no worker; 3 of 4 shards are healthy";
    watching.line("unserved: shard 2 has no worker").await;
    assert_eq!(
        status_once(&set, "only shard 2 is unserved", is_unserved).await["reason"],
        "shard_without_worker"
    );
    fails_with(&mut handover(set.namespace.admin(), "wait app --timeout=9s"), &["timed out", ": shard "])
        .await;
    assert!(waiting.is_running());

    std::fs::write(mended, "").unwrap();
    assert!(waiting.exited().await.success());
    assert_eq!(waiting.stdout(), "each of 4 shards has a leader\n");
    watching.line("healthy: 4 of 4").await;
}

#[tokio::test]
async fn an_emptied_replica_inherits_nothing_until_it_is_told_to() {
    let set = Shards::new().await;
    let _a = first(&set, "", "").await;
    let step_down = |flags: &str| handover(set.namespace.admin(), &format!("step-down app {flags}"));
    fails_with(&mut step_down("--from=a"), &["no replica of another name is ready"]).await;
    let (mut b, _c) = (joins(&set, "b").await, joins(&set, "c").await);
    fails_with(&mut step_down("--from=d"), &[r#""d" is none of its replicas"#]).await;
    fails_with(&mut step_down("--force"), &["would cancel the work of all shards"]).await;

    assert_contains(&prints(&set, "step-down app --from=pod/a").await, &["4 shards have left", "15m"]);
    assert_contains(&prints(&set, "status app").await, &["in reserve"]);
    b.terminate().await;
    status_once(&set, "c has all", |it| it["message"].as_str().unwrap().ends_with("in shares of 0/4")).await;
    assert_eq!(set.workers(2 * SHARDS).await.concat().iter().filter(|name| *name == "a").count(), SHARDS);

    prints(&set, "step-down app --from=a --for=0").await;
    status_once(&set, "a has a share", |it| it["shards"]["replicas"][0]["state"] == "ready").await;
}

#[tokio::test]
async fn the_shards_of_a_dead_replica_are_released_by_force_and_no_others() {
    let set = Shards::new().await;
    let (mut a, _b) = (first(&set, "", "").await, joins(&set, "b").await);
    prints(&set, "step-down app-shard-0 --to=b").await;
    a.signal(Signal::KILL);
    let overdue = status_once(&set, "its shards are overdue", |it| it["verdict"] == "overdue").await;
    assert_contains(overdue["remedy"].as_str().unwrap(), &["--force"]);
    let mut waiting = handover(set.namespace.admin(), "wait app --timeout=5s");
    fails_with(&mut waiting, &["timed out"]).await;
    let released = prints(&set, "step-down app --from=a --force --timeout=1m").await;
    assert_eq!(released, "released 3 shards, which have new leaders\n");
    assert_eq!(status(&set.namespace).await["shards"]["replicas"].as_array().unwrap().len(), 1);
    assert_eq!(set.workers(2 * SHARDS).await, [["a", "b"]; SHARDS]);
}

#[tokio::test]
async fn after_an_uninstall_status_explains_each_lease_and_its_command_removes_them() {
    let set = Shards::new().await;
    first(&set, "", "").await.terminate().await;
    let listed: Value = serde_json::from_str(&prints(&set, "status -o json").await).unwrap();
    let verdicts = Vec::from_iter(listed.as_array().unwrap().iter().map(|row| &row["verdict"]));
    assert_eq!(verdicts, ["released", "unused", "unused", "unused", "unused"]);
    let described = prints(&set, "status app-shard-3").await;
    assert_contains(&described, &["it is for shard 3 of app, which is not divided now"]);

    kubectl(&set.namespace, described.split("`kubectl ").nth(1).unwrap().split('`').next().unwrap(), "");
    assert_eq!(prints(&set, "status -o name").await.lines().count(), 1);
}

#[tokio::test]
async fn check_asks_for_all_leases_and_its_role_is_enough() {
    let set = Shards::new().await;
    let user = set.namespace.user(&[]).await;
    let account = format!("--as=system:serviceaccount:{}:{}", set.namespace.name(), user.name());
    let check = |flags: &str| handover(set.namespace.admin(), &format!("check app {account} {flags}"));
    let mend = async |flags| {
        kubectl(&set.namespace, "apply --validate=false -f -", &exits(1, &mut check(flags)).await.stdout());
        eventually("it passes", async || {
            Process::spawn(&mut check(flags)).exited().await.success().then_some(())
        })
        .await;
    };
    mend("").await;
    assert_contains(
        &exits(1, &mut check("--shards")).await.stderr(),
        &["missing on leases: get, watch, update"],
    );

    let mut a = first(&set, "", "").await;
    mend("").await;
    let _b = Process::spawn(set.run("b", "", "").env("KUBECONFIG", user.access().kubeconfig()));
    set.has_member("b").await;
    a.terminate().await;
    assert_eq!(set.workers(2 * SHARDS).await, [["a", "b"]; SHARDS]);
}
