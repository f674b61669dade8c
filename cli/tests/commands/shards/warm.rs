//! One process on warm standby for all of a replica's shards.

use kube_handover_lab::{Judge, Signal};

use super::*;
use crate::program::{Program, any_is_alive, play_if_asked};

async fn promoted(set: &Shards, program: &Program, promote: &str, demote: &str) -> Process {
    let run = program.warm(set.namespace.admin(), "--shards=4 --drain-timeout=10m", promote, demote);
    run.nth_line(SHARDS, "promoted the command").await;
    run
}

#[tokio::test]
async fn each_action_is_told_its_shard_and_a_slow_one_holds_back_no_other() {
    play_if_asked();
    let (set, program) = (Shards::new().await, Program::new("a", &Judge::new()));
    let gate = set.namespace.directory().join("gate");
    let demote = format!(
        "sh -c 'echo down {{shard}} $KUBE_HANDOVER_SHARD of $KUBE_HANDOVER_SHARD_COUNT; \
         until [ {{shard}} != 2 -o -e {} ]; do sleep 0.1; done'",
        gate.display()
    );
    let mut a = promoted(&set, &program, &program.url("up/{shard}"), &demote).await;
    let _b = joins(&set, "b").await;
    a.signal(Signal::TERM);
    for shard in [0, 1, 3] {
        set.judge(shard).started(1).await;
    }
    assert!(set.judge(2).starts().is_empty());
    assert!(any_is_alive(&a).await);

    std::fs::write(gate, "").unwrap();
    assert_eq!(set.workers(SHARDS).await, [["b"]; SHARDS]);
    assert_eq!((a.exited().await.code(), a.count("command_started")), (Some(0), 1));
    for shard in 0..SHARDS {
        let told = [format!("/up/{shard} is for {shard} of 4"), format!("down {shard} {shard} of 4")];
        assert_contains(&a.stdout(), &[&told[0], &told[1]]);
    }
}

#[tokio::test]
async fn one_failed_demote_costs_the_process_and_so_all_of_its_shards() {
    play_if_asked();
    let (set, program) = (Shards::new().await, Program::new("a", &Judge::new()));
    let mut a = promoted(&set, &program, &program.url("up"), &program.url("down?500")).await;
    let _b = joins(&set, "b").await;
    prints(&set, "step-down app-shard-3").await;
    assert!(!any_is_alive(&a).await);
    assert_eq!(set.workers(SHARDS).await, [["b"]; SHARDS]);
    assert_eq!(a.exited().await.code(), Some(137));
    assert_eq!(
        (a.count("got /down"), a.count("command_killed"), a.count("killed for another shard")),
        (1, 1, 3)
    );
}

#[tokio::test]
async fn a_program_that_exits_releases_all_shards_and_gives_its_code() {
    let set = Shards::new().await;
    let gate = set.namespace.directory().join("gate");
    let script = format!(
        r#"echo "[$KUBE_HANDOVER_SHARD] of $KUBE_HANDOVER_SHARD_COUNT"; until [ -e {} ]; do sleep 0.1; done; exit 5"#,
        gate.display()
    );
    let mut run = run_script(set.namespace.admin(), "--shards=4 --promote=true --demote=true", &script);
    let mut run = Process::spawn(run.env("KUBE_HANDOVER_SHARD", "9"));
    run.nth_line(SHARDS, "promoted the command").await;
    std::fs::write(gate, "").unwrap();
    assert_eq!((run.exited().await.code(), set.held().await, run.stdout()), (Some(5), 0, "[] of 4\n".into()));
}
