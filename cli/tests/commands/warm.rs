//! `run --promote --demote`.

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Signal, command, commands::*, eventually};
use rustix::process::{Pid, kill_process};

use crate::program::*;

const SHORT_LEASE: &str = "--lease-duration=7s --renew-deadline=4s --retry-period=500ms";

async fn stage() -> (Namespace, Judge) {
    play_if_asked();
    (Namespace::new().await, Judge::new())
}

async fn step_down(namespace: &Namespace) {
    exits(0, &mut handover(namespace.admin(), "step-down app")).await;
}

#[tokio::test]
async fn both_programs_run_one_works_and_the_same_process_leads_again() {
    let (namespace, judge) = stage().await;
    let (a, b) = (Program::new("a", &judge), Program::new("b", &judge));
    let mut first = a.warm(namespace.admin(), "", &a.url("promote"), &a.url("demote"));
    let began = judge.started(1).await;
    let mut second = b.warm(namespace.admin(), "", &b.curl("promote"), &b.curl("demote"));
    second.line("held_by_other").await;
    assert_contains(
        &first.stdout(),
        &[&format!("got /promote from {}", namespace.held_by(LEASE, "a_").await)],
    );
    exits(0, &mut handover(namespace.admin(), "wait app")).await;

    step_down(&namespace).await;
    assert_eq!(judge.started(2).await.name, "b");
    second.line(&format!("got /promote from {}", namespace.held_by(LEASE, "b_").await)).await;
    second.line("promoted").await;
    assert_eq!(second.terminate().await.code(), Some(0));
    assert_eq!(judge.started(3).await.pid, began.pid);
    assert_eq!(first.terminate().await.code(), Some(0));

    judge.assert_safe();
    assert_eq!((judge.stops().len(), namespace.holder(LEASE).await), (3, None));
    assert!(!any_is_alive(&first).await && !any_is_alive(&second).await);
}

#[tokio::test]
async fn a_demote_that_fails_or_hangs_is_followed_by_the_kill_and_only_then_the_release() {
    let (namespace, _) = stage().await;
    for (by_url, path, cause) in [
        (true, "demote?500", "demote_failed"),
        (true, "demote?202", "demote_failed"),
        (true, "demote?hang-up", "demote_failed"),
        (true, "demote?cut-short", "demote_failed"),
        (true, "demote?gate", "drain_timeout"),
        (false, "demote?500", "demote_failed"),
        (false, "demote?gate", "drain_timeout"),
    ] {
        let judge = Judge::new();
        let a = Program::new("a", &judge);
        a.hold("gate");
        let demote = if by_url { a.url(path) } else { a.curl(path) };
        let drain = if cause == "drain_timeout" { "--drain-timeout=500ms" } else { "--drain-timeout=10m" };
        let mut first = a.warm(namespace.admin(), drain, &a.url("promote"), &demote);
        first.line("promoted").await;
        let mut second = standby(namespace.admin(), &judge, "").await;
        first.signal(Signal::TERM);
        judge.started(2).await;
        assert!(!any_is_alive(&first).await, "{demote}");
        assert_eq!(first.exited().await.code(), Some(137), "{demote}");
        assert_contains(&first.stderr(), &["command_killed", cause]);
        judge.assert_safe();
        second.terminate().await;
    }
}

#[tokio::test]
async fn a_demote_waits_for_the_promote_that_is_under_way() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    a.hold("gate");
    let mut first =
        a.warm(namespace.admin(), "--drain-timeout=10m", &a.url("promote?gate"), &a.url("demote"));
    first.line("got /promote").await;
    assert_eq!(status(&namespace).await["verdict"], "starting");
    let _second = standby(namespace.admin(), &judge, "").await;
    first.signal(Signal::TERM);
    eventually("the drain shows", async || (status(&namespace).await["verdict"] == "draining").then_some(()))
        .await;
    assert_eq!(first.count("got /demote"), 0);

    a.free("gate");
    assert_eq!(judge.started(2).await.name, "second");
    assert_eq!((first.exited().await.code(), first.count("got /demote")), (Some(0), 1));
    judge.assert_safe();
}

#[tokio::test]
async fn a_promote_whose_outcome_is_unknown_is_followed_by_the_kill_and_no_demote() {
    let (namespace, _) = stage().await;
    for (by_url, path, flags, cause) in [
        (true, "promote?hang-up", "", "promote_in_doubt"),
        (true, "promote?504", "", "promote_in_doubt"),
        (true, "promote?202", "", "promote_in_doubt"),
        (false, "promote?500", "", "promote_in_doubt"),
        (true, "promote?gate", "--start-timeout=500ms", "stalled"),
    ] {
        let judge = Judge::new();
        let a = Program::new("a", &judge);
        a.hold("gate");
        let promote = if by_url { a.url(path) } else { a.curl(path) };
        let mut run = a.warm(namespace.admin(), flags, &promote, &a.url("demote"));
        assert_eq!(run.exited().await.code(), Some(137), "{promote}");
        assert_contains(&run.stderr(), &["command_killed", cause]);
        assert!(run.line("command_killed").await.at <= run.line("\"released\"").await.at);
        assert_eq!((run.count("got /demote"), namespace.holder(LEASE).await), (0, None), "{promote}");
        assert!(!any_is_alive(&run).await);
    }
}

#[tokio::test]
async fn a_process_that_promote_has_left_behind_cannot_land_after_a_demote() {
    let (namespace, judge) = stage().await;
    for detach in ["", "setsid"] {
        let a = Program::new("a", &judge);
        let promote = format!("sh -c '{detach} sleep 100 & echo straggler $!'");
        let mut run = a.warm(namespace.admin(), "", &promote, &a.url("demote"));
        run.line("promoted").await;
        assert_eq!(run.terminate().await.code(), Some(137));
        assert_contains(&run.stderr(), &["promote_left_process"]);
        assert!(!is_alive(&reported(&run, "straggler ").await) && run.count("got /demote") == 0);
    }
}

#[tokio::test]
async fn a_process_that_demote_has_left_behind_cannot_land_in_the_next_term() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    let demote = "sh -c 'setsid sleep 100 & echo straggler $!'";
    let mut run = a.warm(namespace.admin(), "", &a.url("promote"), demote);
    run.line("promoted").await;
    assert_eq!(run.terminate().await.code(), Some(137));
    assert_contains(&run.stderr(), &["demote_failed", "still runs"]);
    assert!(!is_alive(&reported(&run, "straggler ").await));
}

#[tokio::test]
async fn a_promote_that_is_refused_is_undone_and_tried_again_after_a_backoff() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    let mut run = a.warm(namespace.admin(), "", &a.url("promote?503"), &a.url("demote"));
    assert_eq!(judge.started(1).await.pid, judge.started(2).await.pid);
    run.nth_line(2, "backing_off").await;
    assert_contains(&run.stderr(), &["work_failed", "status 503"]);
    assert_eq!(run.terminate().await.code(), Some(0));
    judge.assert_safe();
}

#[tokio::test]
async fn a_leader_that_is_cut_off_is_killed_in_time_if_its_demote_hangs() {
    let (namespace, judge) = stage().await;
    let (a, proxy) = (Program::new("a", &judge), Proxy::start_plain(namespace.admin()));
    a.hold("gate");
    let flags = format!("{SHORT_LEASE} --drain-timeout=10m");
    let mut first =
        Process::spawn(&mut a.run(proxy.access(), &flags, &[&a.url("promote"), &a.url("demote?gate")]));
    first.line("promoted").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    proxy.go_down();
    judge.started(2).await;
    assert!(!any_is_alive(&first).await);
    assert_eq!(first.exited().await.code(), Some(137));
    assert_contains(&first.stderr(), &["lease_lost"]);
    judge.assert_safe();
}

#[tokio::test]
async fn a_wrapper_that_was_frozen_past_its_term_sends_no_promote() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    a.hold("listen");
    let mut first =
        Process::spawn(&mut a.run(namespace.admin(), SHORT_LEASE, &[&a.url("promote"), &a.url("demote")]));
    first.line("promote_waits").await;
    first.signal(Signal::STOP);
    let _second = standby(namespace.admin(), &judge, "").await;
    a.free("listen");
    reported(&first, "listening").await;
    assert_eq!(judge.started(1).await.name, "second");
    first.signal(Signal::CONT);
    first.line("deadline_passed").await;
    eventually("it stands by or exits", async || {
        (first.count("held_by_other") > 0 || !first.is_running()).then_some(())
    })
    .await;
    assert_eq!(first.count("got /promote"), 0);
    judge.assert_safe();
}

#[tokio::test]
async fn a_wrapper_that_is_killed_takes_the_program_and_a_running_promote_along() {
    let (namespace, judge) = stage().await;
    let a = Program::new("a", &judge);
    let promote = "sh -c 'sleep 100 & echo promoting $!; wait'";
    let mut run = a.warm(namespace.admin(), "", promote, &a.url("demote"));
    let pids = [reported(&run, "program ").await, reported(&run, "promoting ").await];
    run.signal(Signal::KILL);
    eventually("both are dead", async || (!pids.iter().any(|pid| is_alive(pid))).then_some(())).await;
}

#[tokio::test]
async fn the_wrapper_exits_with_the_program_whether_it_leads_or_stands_by() {
    let (namespace, judge) = stage().await;
    let (a, b) = (Program::new("a", &judge), Program::new("b", &judge));
    let first = a.warm(namespace.admin(), "", &a.url("promote"), &a.url("demote"));
    first.line("promoted").await;
    let second = b.warm(namespace.admin(), "", &b.url("promote"), &b.url("demote"));
    second.line("held_by_other").await;
    for mut run in [second, first] {
        let program = Pid::from_raw(reported(&run, "program ").await.parse().unwrap()).unwrap();
        kill_process(program, Signal::USR1).unwrap();
        assert_eq!(run.exited().await.code(), Some(128 + Signal::USR1.as_raw()));
        assert!(!any_is_alive(&run).await);
    }
    assert_eq!((namespace.holder(LEASE).await, judge.starts().len()), (None, 1));
}

#[tokio::test]
async fn a_passive_program_is_stopped_after_the_release_and_killed_if_it_ignores_that() {
    let namespace = Namespace::new().await;
    let script = "trap 'echo asked' TERM; echo \"token=$KUBE_HANDOVER_TOKEN.\"; while :; do sleep 0.2; done";
    let start = async |drain: &str, state: &str| {
        let flags = format!("--promote=true --demote=true --drain-timeout={drain}");
        let run =
            Process::spawn(run_script(namespace.admin(), &flags, script).env("KUBE_HANDOVER_TOKEN", "7"));
        assert_eq!(reported(&run, "token=").await, ".", "an outer term's token");
        run.line(state).await;
        run
    };
    let mut first = start("10m", "promoted").await;
    let mut second = start("300ms", "held_by_other").await;
    assert_eq!(second.terminate().await.code(), Some(137));
    assert_contains(&second.stderr(), &["drain_timeout"]);

    first.signal(Signal::TERM);
    reported(&first, "asked").await;
    assert_eq!(namespace.holder(LEASE).await, None);
    first.signal(Signal::INT);
    assert_eq!(first.exited().await.code(), Some(137));
}

#[tokio::test]
async fn a_leader_that_is_cut_off_is_demoted_and_its_process_leads_again() {
    let (namespace, judge) = stage().await;
    let (a, proxy) = (Program::new("a", &judge), Proxy::start_plain(namespace.admin()));
    let flags = "--lease-duration=60s --renew-deadline=4s --retry-period=500ms";
    let run = Process::spawn(&mut a.run(proxy.access(), flags, &[&a.url("promote"), &a.url("demote")]));
    run.line("promoted").await;
    proxy.go_down();
    run.line("demoted").await;
    proxy.heal();
    assert_eq!(judge.started(2).await.pid, judge.starts()[0].pid);
    judge.assert_safe();
}

#[tokio::test]
async fn a_bad_action_is_named_before_the_program_starts() {
    let namespace = Namespace::new().await;
    for (flags, code, cause) in [
        ("--promote=true", 2, "--demote"),
        ("--demote=true", 2, "--promote"),
        ("--promote=https://localhost/ --demote=true", 2, "http://"),
        ("--promote=true --demote=no-such-program", 127, "--demote: cannot start"),
        ("--health-timeout=5s", 2, "--health-url"),
        ("--health-url=localhost:80", 1, "localhost:80"),
        ("--health-url=http://localhost/ --start-timeout=0", 1, "start timeout"),
    ] {
        let run = exits(code, &mut run_script(namespace.admin(), flags, "echo started")).await;
        assert_contains(&run.stderr(), &[cause]);
        assert_eq!(run.stdout(), "");
    }
}

#[tokio::test]
async fn a_promote_that_is_pending_while_the_program_fails_its_check_ends_at_the_health_timeout() {
    let (namespace, _) = stage().await;
    for by_url in [true, false] {
        let judge = Judge::new();
        let a = Program::new("a", &judge);
        a.hold("gate");
        let promote = if by_url { a.url("promote?gate") } else { a.curl("promote?gate") };
        let mut first =
            a.warm(namespace.admin(), "--start-timeout=10m --health-timeout=3s", &promote, &a.url("demote"));
        first.line("got /promote").await;
        let mut second = standby(namespace.admin(), &judge, "").await;
        let program = Pid::from_raw(reported(&first, "program ").await.parse().unwrap()).unwrap();
        kill_process(program, Signal::STOP).unwrap();
        assert_eq!(judge.started(1).await.name, "second");
        assert_eq!(first.exited().await.code(), Some(137));
        assert_contains(&first.stderr(), &["work_stalled", "health timeout of 3s", "/ready has failed"]);
        second.terminate().await;
    }
}

#[tokio::test]
async fn a_slow_promote_of_a_program_that_passes_its_check_outlasts_the_health_timeout() {
    let namespace = Namespace::new().await;
    let probe = r#"--standby-probe={"exec":{"command":["true"]},"timeoutSeconds":60}"#;
    let flags = format!("--demote=true --health-timeout=100ms {probe}");
    let mut run = run_script(namespace.admin(), &flags, "exec sleep 600");
    let mut run = Process::spawn(run.env("KUBE_HANDOVER_PROMOTE", "sleep 1"));
    run.line("promoted").await;
    assert_eq!(run.terminate().await.code(), Some(0));
}

#[tokio::test]
async fn an_orphan_that_the_program_makes_during_an_action_is_not_the_actions() {
    let namespace = Namespace::new().await;
    let [ask, answer] = ["ask", "answer"].map(|name| namespace.directory().join(name).display().to_string());
    exits(0, command("mkfifo").args([&ask, &answer])).await;
    let script =
        format!("while read -r _ <{ask}; do (setsid sleep 600 & echo worker $!); echo >{answer}; done");
    let action = format!("sh -c 'echo >{ask}; read -r _ <{answer}'");
    let mut run = run_script(namespace.admin(), "", &script);
    let mut run =
        Process::spawn(run.env("KUBE_HANDOVER_PROMOTE", &action).env("KUBE_HANDOVER_DEMOTE", &action));
    run.line("promoted").await;
    assert_eq!(run.terminate().await.code(), Some(0), "{}", run.stderr());
    assert_eq!((run.count("demoted"), run.count("worker "), run.count("command_killed")), (1, 2, 0));
    assert!(!is_alive(&reported(&run, "worker ").await));
}

#[tokio::test]
async fn what_promote_has_left_behind_counts_only_while_it_runs() {
    let namespace = Namespace::new().await;
    let mut run = run_script(namespace.admin(), "--demote=true", "exec sleep 600");
    let mut run =
        Process::spawn(run.env("KUBE_HANDOVER_PROMOTE", "sh -c 'setsid sleep 600 & echo left $! $PPID'"));
    run.line("promoted").await;
    let left = reported(&run, "left ").await;
    let (straggler, keeper) = left.split_once(' ').unwrap();
    kill_process(Pid::from_raw(straggler.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    let is_reaped = async || (!std::path::Path::new("/proc").join(keeper).exists()).then_some(());
    eventually("its keeper has gone", is_reaped).await;
    assert_eq!((run.terminate().await.code(), run.count("demoted")), (Some(0), 1));
}

#[tokio::test]
async fn a_promote_whose_keeper_is_killed_is_in_doubt() {
    let namespace = Namespace::new().await;
    let mut run = run_script(namespace.admin(), "--demote=true", "exec sleep 600");
    let promote = "sh -c 'setsid sleep 600 & echo straggler $!; kill -KILL $PPID; wait'";
    let run = exits(137, run.env("KUBE_HANDOVER_PROMOTE", promote)).await;
    assert_contains(&run.stderr(), &["promote_in_doubt"]);
    assert!(!is_alive(&reported(&run, "straggler ").await));
}
