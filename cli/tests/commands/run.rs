//! `run`: terms, and exit codes.

use std::time::{Duration, Instant};

use kube_handover_lab::{Judge, Namespace, Process, Proxy, Requests, Signal, Work, commands::*};
use serde_json::{Value, json};

#[tokio::test]
async fn sigterm_hands_over_after_the_drain_and_both_exit_quietly() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Drains(Duration::from_secs(1)), "").await;
    let mut second = standby(namespace.admin(), &judge, "").await;
    assert_contains(&second.stderr(), &[&namespace.held_by(LEASE, "first_").await]);

    assert_eq!(first.terminate().await.code(), Some(143));
    assert!(judge.started(2).await.at > judge.stops()[0].at);
    second.signal(Signal::INT);
    assert_eq!(second.exited().await.code(), Some(130));

    judge.assert_safe();
    assert_eq!(judge.stop_requests().len(), 1, "one SIGTERM, and SIGINT for the second");
    assert_eq!(namespace.holder(LEASE).await, None);
    assert_eq!(first.count("ERROR") + second.count("ERROR"), 0);
}

#[tokio::test]
async fn a_standby_exits_143_and_never_runs_the_command() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("other-installation", 180)).await;
    let mut waiter = standby(namespace.admin(), &judge, "").await;
    assert_eq!(waiter.terminate().await.code(), Some(143));
    assert_contains(&waiter.stderr(), &["other-installation"]);
    assert_eq!((waiter.count("ERROR"), judge.starts().len()), (0, 0));
    assert_eq!(status(&namespace).await["holder"], "other-installation");
}

#[tokio::test]
async fn a_command_that_ends_by_itself_gives_its_code_after_the_release() {
    let namespace = Namespace::new().await;
    for (script, code) in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 137), ("kill -TERM $$", 143)] {
        exits(code, &mut run_script(namespace.admin(), "", script)).await;
        assert!(namespace.lease(LEASE).await.is_some() && namespace.holder(LEASE).await.is_none());
    }
}

#[tokio::test]
async fn a_requested_stop_is_0_only_for_a_service_whose_command_does_not_fail_at_it() {
    let namespace = Namespace::new().await;
    for (flags, good) in [("", 143), ("--http=127.0.0.1:0", 0), ("--http=127.0.0.1:0 --wait-timeout=1m", 143)]
    {
        for (trap, code) in [("-", good), ("'exit 0'", good), ("'exit 143'", good), ("'exit 3'", 3)] {
            let script = format!("trap {trap} TERM; echo ready; while :; do sleep 0.1; done");
            let mut run = Process::spawn(&mut run_script(namespace.admin(), flags, &script));
            reported(&run, "ready").await;
            assert_eq!(run.terminate().await.code(), Some(code), "{flags} {trap}");
        }
    }
}

#[tokio::test]
async fn the_drain_timeout_kills_and_then_releases() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Stubborn, "--drain-timeout=1500ms").await;
    let _second = standby(namespace.admin(), &judge, "").await;
    let asked = Instant::now();
    assert_eq!(first.terminate().await.code(), Some(137));
    assert!(asked.elapsed() >= Duration::from_millis(1500));
    judge.started(2).await;
    judge.assert_safe();
}

#[tokio::test]
async fn a_second_signal_forces_the_stop() {
    let namespace = Namespace::new().await;
    let script = "trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done";
    let mut run = Process::spawn(&mut run_script(namespace.admin(), "--drain-timeout=10m", script));
    reported(&run, "ready").await;
    run.signal(Signal::TERM);
    reported(&run, "asked").await;
    // A repeat within a second is the same signal.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(run.terminate().await.code(), Some(137));
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn a_program_that_cannot_start_is_named_and_nothing_stays_held() {
    use std::os::unix::fs::PermissionsExt;
    let namespace = Namespace::new().await;
    let [data, script] = ["data", "script"].map(|name| namespace.directory().join(name));
    std::fs::write(&data, "").unwrap();
    // This one looks fine until it is started.
    std::fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();

    for (program, code) in
        [("no-such-program", 127), (data.to_str().unwrap(), 126), (script.to_str().unwrap(), 127)]
    {
        assert!(namespace.lease(LEASE).await.is_none());
        let run = exits(code, handover(namespace.admin(), "run --lease=app --").arg(program)).await;
        assert_contains(&run.stderr(), &["cannot start", program]);
    }
    assert!(namespace.lease(LEASE).await.is_some() && namespace.holder(LEASE).await.is_none());
}

#[tokio::test]
async fn after_a_loss_it_stands_by_and_starts_the_command_again() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut run = leader(namespace.admin(), &judge, Work::Drains(Duration::from_millis(500)), "").await;
    namespace.patch_lease(LEASE, held_by("usurper", 180)).await;
    judge.idle().await;
    assert_eq!(judge.stops().len(), 1, "the command had its SIGTERM and its time");

    namespace.patch_lease(LEASE, json!({ "spec": { "holderIdentity": "", "leaseTransitions": 9 } })).await;
    judge.started(2).await;
    assert_eq!(run.terminate().await.code(), Some(143));
    judge.assert_safe();
}

#[tokio::test]
async fn with_the_api_server_gone_it_gives_up_releasing_within_5_s() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let proxy = Proxy::start(namespace.admin());
    let mut run = leader(proxy.access(), &judge, Work::Prompt, "").await;
    proxy.cut_off();
    assert_eq!(run.terminate().await.code(), Some(1));
    let attempts = proxy.log(Requests::releases()).len();
    assert!((1..=5).contains(&attempts), "{attempts} attempts, which are a second apart");
    assert_contains(&run.stderr(), &["expire"]);
}

#[tokio::test]
async fn logs_are_json_on_request_and_keep_other_peoples_text_inert() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    namespace.create_lease(LEASE, held_by("evil\u{1b}[2J\u{9b}\nforged line", 180)).await;
    for format in ["text", "json"] {
        let log = standby(namespace.admin(), &judge, &format!("--log-format={format}")).await.stderr();
        assert!(
            log.contains("evil") && !log.contains(['\u{1b}', '\u{9b}']) && !log.contains("\nforged"),
            "{log}"
        );
        let all_json = log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok());
        assert_eq!(all_json, format == "json", "{log}");
    }
}
