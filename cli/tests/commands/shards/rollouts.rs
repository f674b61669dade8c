//! Trials, and changes of the layout.

use kube_handover_lab::{Signal, free_port};

use super::*;
use crate::run_probes::get;

struct Pod {
    run: Process,
    port: u16,
}

impl Pod {
    fn start(revision: &str, wrapper: impl FnOnce(&str) -> std::process::Command) -> Self {
        let port = free_port();
        Self {
            run: Process::spawn(&mut wrapper(&format!("--http=127.0.0.1:{port} --template-hash={revision}"))),
            port,
        }
    }

    fn sharded(set: &Shards, revision: &str, prelude: &str) -> Self {
        Self::start(revision, |flags| set.run(revision, flags, prelude))
    }

    async fn says(&self, code: u16, text: &str) {
        self.run.line("serving_probes").await;
        let said = async || Some(get(self.port, "/readyz")).filter(|it| it.0 == code && it.1.contains(text));
        eventually(&format!("/readyz says {code} {text}"), said).await;
    }
}

#[tokio::test]
async fn a_trial_risks_one_shard_and_only_a_proven_revision_inherits() {
    let set = Shards::new().await;
    let mut old = Pod::sharded(&set, "old", "");
    old.says(200, "").await;
    let bad = Pod::sharded(&set, "bad", "exit 3");
    bad.says(503, "work_failed: the command exited with code 3").await;
    assert_eq!(set.workers(SHARDS + 1).await.map(|terms| terms.len()), [2, 1, 1, 1]);
    let report = status_once(&set, "all shards work", |it| it["verdict"] == "healthy").await;
    assert_eq!(
        [&report["trials"][0]["state"], &report["shards"]["replicas"][1]["state"]],
        ["failed", "unproven"]
    );

    let good = Pod::sharded(&set, "good", "");
    good.says(200, "").await;
    assert_eq!(set.workers(SHARDS + 2).await.map(|terms| terms.len()), [3, 1, 1, 1]);
    status_once(&set, "it has a share", |it| it["shards"]["replicas"][2]["state"] == "ready").await;
    old.run.terminate().await;
    assert!(set.workers(2 * SHARDS + 1).await.iter().all(|terms| terms.last().unwrap() == "good"));
    assert_eq!(bad.run.count("command_started"), 1);
}

#[tokio::test]
async fn a_change_of_the_layout_has_no_trial_and_status_shows_it() {
    for (layout, change) in
        [("--shards=6", "a change to 6 shards is under way"), ("", "a change to one leader is under way")]
    {
        let set = Shards::new().await;
        let mut old = Pod::sharded(&set, "old", "");
        old.says(200, "").await;
        let script = "echo works; exec sleep 600";
        let new = Pod::start("new", |flags| {
            run_script(set.namespace.admin(), &format!("{flags} {layout} --revision=v2"), script)
        });
        new.says(200, "").await;
        let report = status_once(&set, change, |it| it["message"].as_str().unwrap().contains(change)).await;
        assert_eq!((&report["verdict"], new.run.count("works")), (&"healthy".into(), 0));

        let mut waiting = Process::spawn(&mut handover(set.namespace.admin(), "wait app --revision=v2"));
        old.run.signal(Signal::TERM);
        assert!(waiting.exited().await.success());
        new.run.nth_line(if layout.is_empty() { 1 } else { 6 }, "works").await;
    }
}
