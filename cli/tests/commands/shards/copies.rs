//! Each shard's copy of COMMAND is by itself.

use kube_handover_lab::{Signal, command, free_port, stage::signal_work};
use rustix::process::{Pid, kill_process};

use super::*;

/// A descendant in a session of its own does the work of shard 1, and does not stop. Its parent names the keeper.
const STUBBORN_DESCENDANT: &str =
    r#"[ $shard = 1 ] && { (setsid "$@" never &); echo "keeper $PPID"; exec sleep 600; }"#;

async fn signal_keeper(run: &Process, signal: Signal) {
    kill_process(Pid::from_raw(reported(run, "keeper ").await.parse().unwrap()).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn each_copy_knows_its_shard_gets_signals_and_is_handed_over() {
    let set = Shards::new().await;
    let prelude = r#"echo "shard $shard of $KUBE_HANDOVER_SHARD_COUNT, [$KUBE_HANDOVER_SHARDS]""#;
    let mut a = Process::spawn(set.run("a", "", prelude).env("KUBE_HANDOVER_SHARDS", "7"));
    set.workers(SHARDS).await;
    for shard in 0..SHARDS {
        a.line(&format!("shard {shard} of 4, []")).await;
    }
    let mut b = joins(&set, "b").await;
    assert_eq!(a.terminate().await.code(), Some(0));
    assert_eq!(set.workers(2 * SHARDS).await, [["a", "b"]; SHARDS]);

    // The work has no handler for this one.
    b.signal(Signal::USR1);
    b.nth_line(SHARDS, "the command exited with code 138").await;
    assert_contains(&b.line("signal_dropped").await.text, &["--stop-signal USR1"]);
    status_once(&set, "it gives way", |it| it["shards"]["replicas"][0]["state"] == "reserve").await;
    set.workers(3 * SHARDS).await;
}

#[tokio::test]
async fn a_copy_has_the_signals_and_descriptors_that_it_would_have_without_the_wrapper() {
    for show in [&["grep", "^Sig[BI]", "/proc/self/status"][..], &["ls", "-m", "/proc/self/fd"]] {
        let (set, bare) = (Shards::new().await, exits(0, command(show[0]).args(&show[1..])).await.stdout());
        let run = Process::spawn(handover(set.namespace.admin(), "run --lease=app --shards=4 --").args(show));
        run.nth_line(SHARDS, bare.lines().last().unwrap()).await;
        assert!(run.stdout().lines().all(|line| bare.lines().any(|own| own == line)), "{bare}");
    }
}

#[tokio::test]
async fn a_copy_that_exits_costs_only_its_shard_and_is_started_again() {
    let set = Shards::new().await;
    let mut run = first(&set, "", "").await;
    for (round, (signal, code)) in [(Signal::KILL, 137), (Signal::TERM, 0)].into_iter().enumerate() {
        signal_work(&set.judge(2).started(round + 1).await, signal);
        assert_contains(
            &run.line(&format!("the command exited with code {code}")).await.text,
            &["app-shard-2"],
        );
        set.judge(2).started(round + 2).await;
    }
    assert_eq!(set.workers(SHARDS + 2).await.map(|terms| terms.len()), [1, 1, 3, 1]);
    assert_eq!((run.count("backing_off"), run.terminate().await.code()), (2, Some(0)));
}

#[tokio::test]
async fn a_descendant_holds_back_its_own_shard_until_it_is_killed() {
    let set = Shards::new().await;
    let mut a = first(&set, "--drain-timeout=10m", STUBBORN_DESCENDANT).await;
    let _b = joins(&set, "b").await;
    a.signal(Signal::TERM);
    assert_eq!(set.workers(2 * SHARDS - 1).await.map(|terms| terms.len()), [2, 1, 2, 2]);
    eventually("the descendant is asked to stop", async || set.judge(1).stop_requests().pop()).await;

    a.signal(Signal::INT);
    assert_eq!(set.workers(2 * SHARDS).await, [["a", "b"]; SHARDS]);
    assert_eq!(a.exited().await.code(), Some(137));
    assert_contains(&a.line("command_killed").await.text, &["shard=1", "second_signal"]);
}

#[tokio::test]
async fn what_a_dead_keeper_leaves_is_killed_before_the_release_and_the_other_copies_go_on() {
    let set = Shards::new().await;
    let run = first(&set, "", STUBBORN_DESCENDANT).await;
    signal_keeper(&run, Signal::KILL).await;
    run.line("the process that watched the command has died").await;
    assert_eq!(set.workers(SHARDS + 1).await.map(|terms| terms.len()), [1, 2, 1, 1]);
    assert!([0, 2, 3].into_iter().all(|shard| set.judge(shard).is_working()));
}

#[tokio::test]
async fn a_frozen_keeper_does_not_keep_its_copy_from_being_killed() {
    let set = Shards::new().await;
    let a = first(&set, "--drain-timeout=1s", STUBBORN_DESCENDANT).await;
    let _b = joins(&set, "b").await;
    signal_keeper(&a, Signal::STOP).await;
    prints(&set, "step-down app-shard-1 --to=b").await;
    assert_eq!(set.workers(SHARDS + 1).await[1], ["a", "b"]);
    assert_contains(&a.line("command_killed").await.text, &["shard=1", "drain_timeout"]);
}

#[tokio::test]
async fn the_copies_die_with_the_wrapper_and_its_restart_releases_for_them() {
    let set = Shards::new().await;
    let mut crashed = first(&set, "--crash-takeover", "drain=never").await;
    crashed.signal(Signal::KILL);
    for shard in 0..SHARDS {
        set.judge(shard).idle().await;
    }
    let _restart = Process::spawn(&mut set.run("a", "--crash-takeover", ""));
    assert_eq!(set.workers(2 * SHARDS).await, [["a", "a"]; SHARDS]);
}

#[tokio::test]
async fn a_check_names_its_shard_and_a_stall_costs_only_that() {
    let set = Shards::new().await;
    let (stalled, port) = (set.namespace.directory().join("stalled"), free_port());
    let _listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let timing = r#""periodSeconds":1,"timeoutSeconds":60,"failureThreshold":1"#;
    let flags = format!(
        r#"--liveness-probe={{"exec":{{"command":["test","!","-e","{}-{{shard}}"]}},{timing}}}
        --readiness-probe={{"tcpSocket":{{"port":"{{{}+shard}}"}},"periodSeconds":60}}"#,
        stalled.display(),
        port - 3
    );
    let run = first(&set, &flags, "").await;
    assert_contains(&run.line(&format!("127.0.0.1:{port} passes")).await.text, &["shard=3"]);

    std::fs::write(format!("{}-3", stalled.display()), "").unwrap();
    assert_contains(&run.line("command_killed").await.text, &["shard=3", "stalled"]);
    assert_eq!(set.workers(SHARDS + 1).await.map(|terms| terms.len())[..3], [1, 1, 1]);
}

#[tokio::test]
async fn what_cannot_work_with_shards_is_refused_with_the_cause() {
    let set = Shards::new().await;
    for (flags, cause) in [
        ("--shards=4 --once", "--once cannot be used with --shards: a shard's work has no end"),
        ("--shards=4 --wait-timeout=0", "--wait-timeout cannot be used with --shards"),
        ("--shards=4 --service=web", "--service cannot be used with --shards"),
        ("--shards=4 --fenced", "--fenced cannot be used with --shards"),
        ("--shards=4 --health-url=http://localhost:9000/", "--health-url would ask the same of every copy"),
        (
            r#"--shards=4 --startup-probe={"tcpSocket":{"port":"{65533+shard}"}}"#,
            "--startup-probe of shard 3: the port",
        ),
        (r#"--startup-probe={"tcpSocket":{"port":"{9000+shard}"}}"#, "there is no --shards"),
    ] {
        let args = format!("run --lease={LEASE} {flags} -- true");
        fails_with(&mut handover(set.namespace.admin(), &args), &[cause]).await;
    }
    for count in [0, 121] {
        let args = format!("run --lease={LEASE} --shards={count} -- true");
        assert_contains(&exits(2, &mut handover(set.namespace.admin(), &args)).await.stderr(), &["1..=120"]);
    }
    assert!(set.namespace.lease(LEASE).await.is_none());
}
