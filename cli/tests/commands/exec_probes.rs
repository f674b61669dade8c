//! The processes of an exec probe, which are not COMMAND's.

use std::{fs, path::Path};

use kube_handover_lab::{Namespace, Process, Signal, commands::*, eventually, free_port};
use serde_json::json;

/// Leaves one process in its group and an orphan in a session of its own, and notes their ids and its own.
const LITTER: &str = r#"sleep 600 & a=$!; b=$(setsid sleep 600 >&- & echo $!); echo $$ $a $b >>"$0""#;

/// `run` with a probe of that kind, whose script has the file `pids` as `$0`.
fn start(
    namespace: &Namespace,
    flags: &str,
    command: &str,
    kind: &str,
    script: &str,
    timeout: u32,
) -> Process {
    let exec = json!({ "command": ["sh", "-c", script, namespace.directory().join("pids")] });
    let probe = json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": timeout, "failureThreshold": 1 });
    let mut run = run_script(namespace.admin(), flags, command);
    Process::spawn(run.env(format!("KUBE_HANDOVER_{kind}_PROBE"), probe.to_string()))
}

async fn first_attempt(namespace: &Namespace) -> Vec<String> {
    let read = async || {
        let text = fs::read_to_string(namespace.directory().join("pids")).ok()?;
        Some(text.split_once('\n')?.0.split(' ').map(str::to_owned).collect())
    };
    eventually("an attempt has begun", read).await
}

/// A zombie is still in /proc.
async fn are_reaped(pids: &[String]) {
    let is_gone = |pid: &String| !Path::new("/proc").join(pid).exists();
    eventually("all are reaped", async || pids.iter().all(is_gone).then_some(())).await;
}

#[tokio::test]
async fn at_its_timeout_it_is_killed_and_reaped_with_all_that_it_has_started() {
    let namespace = Namespace::new().await;
    let script = format!(r#"trap '' TERM; echo $PPID >>"$0.keepers"; {LITTER}; wait"#);
    let mut run = start(&namespace, "", "sleep 600", "READINESS", &script, 2);
    let mut pids = first_attempt(&namespace).await;
    let keepers = fs::read_to_string(namespace.directory().join("pids.keepers")).unwrap();
    pids.extend(keepers.lines().next().map(str::to_owned));
    are_reaped(&pids).await;
    assert_contains(&run.line("command_unready").await.text, &["timed out after 2s"]);
    assert_eq!(run.terminate().await.code(), Some(143));
}

#[tokio::test]
async fn one_that_hangs_holds_up_no_release_and_outlives_neither_the_term_nor_the_wrapper() {
    let hangs = format!("trap '' TERM; {LITTER}; wait");
    let namespace = Namespace::new().await;
    let mut run = start(&namespace, "--drain-timeout=10m", "exec sleep 600", "LIVENESS", &hangs, 600);
    let pids = first_attempt(&namespace).await;
    assert_eq!((run.terminate().await.code(), namespace.holder(LEASE).await), (Some(143), None));
    assert_eq!(run.count("command_killed"), 0);
    are_reaped(&pids).await;

    for signal in [Signal::TERM, Signal::KILL] {
        let namespace = Namespace::new().await;
        let drains = "trap '' TERM; echo deaf; sleep 600";
        let mut run = start(&namespace, "--drain-timeout=10m", drains, "LIVENESS", &hangs, 600);
        let pids = first_attempt(&namespace).await;
        run.line("deaf").await;
        run.signal(signal);
        are_reaped(&pids).await;
    }
}

#[tokio::test]
async fn what_it_leaves_behind_is_not_held_against_a_promote_or_a_demote() {
    let namespace = Namespace::new().await;
    // Each action lasts until two more attempts have begun.
    let (action, pids) = (namespace.directory().join("action"), namespace.directory().join("pids"));
    let count = format!("$(wc -l <{})", pids.display());
    fs::write(&action, format!("n={count}; until [ {count} -gt $((n + 1)) ]; do sleep 0.1; done")).unwrap();
    let exec = json!({ "command": ["sh", "-c", LITTER, pids] });
    let probe = json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": 60 });
    let mut run = run_script(namespace.admin(), "--drain-timeout=10m", "exec sleep 600");
    run.envs(
        ["PROMOTE", "DEMOTE"].map(|it| (format!("KUBE_HANDOVER_{it}"), format!("sh {}", action.display()))),
    );
    let run = Process::spawn(run.env("KUBE_HANDOVER_STANDBY_PROBE", probe.to_string()));
    run.line("promoted").await;
    are_reaped(&first_attempt(&namespace).await).await;
    let _asking = Process::spawn(&mut handover(namespace.admin(), "step-down app"));
    run.line("demoted").await;
    assert_eq!(run.count("command_killed"), 0);
}

#[tokio::test]
async fn its_failure_is_quoted_as_text_and_it_gets_no_input_and_no_settings() {
    let namespace = Namespace::new().await;
    let script = r#"cat; yes | head -c 1000000; printf 'no\033[2J\nway%s ' "$KUBE_HANDOVER_LIVENESS_PROBE" >&2; exit 127"#;
    let run = start(&namespace, "", "sleep 600", "LIVENESS", script, 60);
    let line = run.line("ending the term").await.text;
    assert_contains(&line, &["work_stalled", r"no\u{1b}[2J\nway (exit code 127)"]);
    assert!(line.len() < 1000, "{line}");
}

#[tokio::test]
async fn a_command_that_cannot_be_started_counts_neither_way() {
    let namespace = Namespace::new().await;
    let file = namespace.directory().join("check");
    let exec = json!({ "command": [file] });
    let liveness = json!({ "exec": exec, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1 });
    // This one shows that some periods have passed.
    let readiness =
        json!({ "tcpSocket": { "port": free_port() }, "periodSeconds": 1, "failureThreshold": 4 });
    let flags = format!("--liveness-probe={liveness} --readiness-probe={readiness}");
    let run = Process::spawn(&mut run_script(namespace.admin(), &flags, "sleep 600"));
    assert_contains(&run.line("probe_inconclusive").await.text, &["cannot start", "No such file"]);
    run.line("command_unready").await;
    assert_eq!((run.count("probe_inconclusive"), run.count("work_stalled")), (1, 0));
    std::os::unix::fs::symlink("/bin/false", file).unwrap();
    run.line("work_stalled").await;
}
