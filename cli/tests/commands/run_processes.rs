//! `run` as a parent.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, process::Stdio};

use kube_handover_lab::{Judge, Namespace, Process, Signal, Work, command, commands::*};

#[tokio::test]
async fn arguments_streams_and_environment_reach_the_command() {
    let namespace = Namespace::new().await;
    let script = r#"echo "$KUBE_HANDOVER_IDENTITY" "$KUBE_HANDOVER_TOKEN"; printf '[%s]' "$@" | tr '\377' '?'; echo; cat; echo oops >&2"#;
    let mut command = run_script(namespace.admin(), "--identity=Me", script);
    command.args(["sh", "", "a b", "--", "-n", "--help", "$HOME"]).arg(OsStr::from_bytes(b"\xff"));
    let mut run = Process::spawn(command.stdin(Stdio::piped()));
    let holder = namespace.held_by(LEASE, "Me_").await;
    run.feed(b"from stdin\n");
    assert!(run.exited().await.success());

    let stdout = run.stdout();
    let (term, rest) = stdout.split_once('\n').unwrap();
    assert!(term.strip_prefix(&format!("{holder} ")).unwrap().parse::<u64>().unwrap() > 0);
    assert_eq!(rest, "[][a b][--][-n][--help][$HOME][?]\nfrom stdin\n");
    assert!(run.stderr().lines().any(|line| line == "oops"));
}

#[tokio::test]
async fn its_own_variables_replace_inherited_ones_and_the_rest_pass_as_they_are() {
    let namespace = Namespace::new().await;
    let mut command = handover(namespace.admin(), "run --lease=app -- env");
    command.env("KUBE_HANDOVER_TOKEN", "stale").env("ODD", "a=b c").env("EMPTY", "");
    let stdout = exits(0, &mut command).await.stdout();
    let tokens = Vec::from_iter(stdout.lines().filter_map(|line| line.strip_prefix("KUBE_HANDOVER_TOKEN=")));
    assert!(matches!(tokens[..], [token] if token.parse::<u64>().is_ok()), "{tokens:?}");
    assert_contains(&format!("\n{stdout}"), &["\nODD=a=b c\n", "\nEMPTY=\n"]);
}

#[tokio::test]
async fn the_command_has_the_signals_and_descriptors_that_it_would_have_without_the_wrapper() {
    let namespace = Namespace::new().await;
    let nohup = ["sh", "-c", r#"trap '' HUP; exec "$@""#, "sh"];
    for show in [&["grep", "^Sig[BI]", "/proc/self/status"][..], &["ls", "/proc/self/fd"]] {
        let bare = exits(0, &mut through(&nohup, command(show[0]).args(&show[1..]))).await;
        let mut run = handover(namespace.admin(), "run --lease=app --");
        assert_eq!(exits(0, &mut through(&nohup, run.args(show))).await.stdout(), bare.stdout());
    }
}

#[tokio::test]
async fn a_script_without_an_interpreter_line_runs_with_any_number_of_arguments() {
    let namespace = Namespace::new().await;
    let script = namespace.directory().join("script");
    // Written by another process, since a descriptor here could pass to a fork and keep the file busy.
    exits(0, command("sh").args(["-c", r#"echo 'echo $#' >"$0"; chmod +x "$0""#]).arg(&script)).await;
    let mut run = handover(namespace.admin(), "run --lease=app --");
    assert_eq!(exits(0, run.arg(script).args(vec!["x"; 30_000])).await.stdout(), "30000\n");
}

#[tokio::test]
async fn other_signals_are_passed_on() {
    let namespace = Namespace::new().await;
    let script = "for s in HUP USR1 USR2 WINCH ALRM; do trap \"echo got $s\" $s; done; echo ready; while :; do sleep 0.1; done";
    let mut run = Process::spawn(&mut run_script(namespace.admin(), "", script));
    reported(&run, "ready").await;
    let signals = [
        ("HUP", Signal::HUP),
        ("USR1", Signal::USR1),
        ("USR2", Signal::USR2),
        ("WINCH", Signal::WINCH),
        ("ALRM", Signal::ALARM),
    ];
    for (name, signal) in signals {
        run.signal(signal);
        reported(&run, &format!("got {name}")).await;
    }
    assert!(namespace.holder(LEASE).await.is_some());
}

#[tokio::test]
async fn the_release_waits_for_a_descendant_in_another_session() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    // One drains, and one has to be killed. The shell above them dies at once.
    let drains = Work::Drains(std::time::Duration::from_secs(1));
    for (round, (work, flags, code)) in
        [(drains, "", 143), (Work::Stubborn, "--drain-timeout=1s", 137)].into_iter().enumerate()
    {
        let mut command = run_script(namespace.admin(), flags, r#"(setsid "$@" &); exec sleep 600"#);
        let mut first = Process::spawn(command.arg("sh").args(judge.work("first", work)));
        judge.started(2 * round + 1).await;
        let mut second = standby(namespace.admin(), &judge, "").await;
        assert_eq!(first.terminate().await.code(), Some(code));
        judge.started(2 * round + 2).await;
        second.terminate().await;
    }
    judge.assert_safe();
    assert_eq!(judge.stops().len(), 3, "only the stubborn one was killed");
}

#[tokio::test]
async fn what_a_finished_command_leaves_behind_is_killed_and_the_code_stays_its_own() {
    let namespace = Namespace::new().await;
    for (flags, code) in [("", 5), ("", 0), ("--once", 0), ("--promote=true --demote=true", 0)] {
        let script = format!("trap '' TERM; setsid sleep 600 & echo orphan $!; exit {code}");
        let flags = format!("--drain-timeout=1s {flags}");
        let run = exits(code, &mut run_script(namespace.admin(), &flags, &script)).await;
        assert!(!is_alive(&reported(&run, "orphan ").await));
        assert_eq!((namespace.holder(LEASE).await, run.count("ERROR")), (None, 0), "{}", run.stderr());
    }
}

#[tokio::test]
async fn the_command_dies_with_the_wrapper() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut run = leader(namespace.admin(), &judge, Work::Stubborn, "").await;
    assert!(judge.is_working());
    run.signal(Signal::KILL);
    judge.idle().await;
}

#[tokio::test]
async fn a_child_from_before_the_wrapper_is_not_the_commands() {
    let namespace = Namespace::new().await;
    let entry_point = ["sh", "-c", r#"sleep 600 >&- 2>&- & echo helper $!; exec "$@""#, "sh"];
    let run =
        exits(0, &mut through(&entry_point, &run_script(namespace.admin(), "--drain-timeout=10m", "true")))
            .await;
    assert!(is_alive(&reported(&run, "helper ").await));
    assert_eq!(namespace.holder(LEASE).await, None);
}
