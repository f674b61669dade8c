//! Which signals stop `run` and `release-after`, and what COMMAND gets of them.

use std::{process::Command, time::Duration};

use kube_handover_lab::{
    Fault, Judge, Namespace, Process, Proxy, Requests, Signal, Work, commands::*, eventually,
};
use rustix::process::{Pid, kill_process, kill_process_group};
use tokio::time::sleep;

const WRAPPERS: [&str; 2] = ["run", "release-after"];
/// Beyond the second in which a repeated signal is the same signal.
const LATER: Duration = Duration::from_millis(1100);
/// It reports each signal at once, those that come together by rising number. It ends on SIGPWR.
const REPORTER: &str = r#"for s in INT QUIT TERM WINCH; do trap "echo got $s" $s; done; trap 'exit 0' 30
    sleep 600 & echo ready $$; while wait; [ $? -gt 128 ]; do :; done"#;

fn wrap(namespace: &Namespace, wrapper: &str, script: &str) -> Command {
    let mut command = handover(namespace.admin(), &format!("{wrapper} --lease={LEASE} -- sh -c"));
    command.arg(script);
    command
}

/// The exit code where COMMAND has exited 0 on being asked.
fn stopped_by(wrapper: &str, signal: Signal) -> Option<i32> {
    Some(if wrapper == "run" { 128 + signal.as_raw() } else { 0 })
}

fn pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap()).unwrap()
}

#[tokio::test]
async fn sigterm_twice_in_a_moment_is_one_request() {
    for wrapper in WRAPPERS {
        let namespace = Namespace::new().await;
        let mut process = Process::spawn(&mut wrap(&namespace, wrapper, REPORTER));
        reported(&process, "ready").await;
        process.signal(Signal::TERM);
        sleep(Duration::from_millis(10)).await;
        process.signal(Signal::TERM);
        process.line("got TERM").await;
        process.signal(Signal::WINCH);
        process.line("got WINCH").await;
        process.signal(Signal::POWER);
        assert_eq!(process.exited().await.code(), stopped_by(wrapper, Signal::TERM), "{wrapper}");
        assert_eq!((process.count("got TERM"), process.count("forced")), (1, 0), "{wrapper}");
    }
}

#[tokio::test]
async fn a_forced_stop_names_its_cause() {
    let cases = [
        ("--drain-timeout=10m", Some((Signal::INT, Duration::ZERO)), "second_signal"),
        ("--drain-timeout=10m", Some((Signal::TERM, LATER)), "second_signal"),
        ("--drain-timeout=100ms", None, "drain_timeout"),
    ];
    // `release-after` kills only what COMMAND leaves behind.
    let script = "(trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done) & wait";
    for wrapper in WRAPPERS {
        for (flag, second, cause) in cases {
            let namespace = Namespace::new().await;
            let mut process = Process::spawn(&mut wrap(&namespace, &format!("{wrapper} {flag}"), script));
            reported(&process, "ready").await;
            process.signal(Signal::TERM);
            if let Some((signal, pause)) = second {
                reported(&process, "asked").await;
                sleep(pause).await;
                process.signal(signal);
            }
            process.exited().await;
            assert_contains(&process.line("command_killed").await.text, &[cause]);
        }
    }
}

/// As dumb-init does it: a session for its child, and signals to that whole group.
#[tokio::test]
async fn a_signal_to_the_wrappers_group_reaches_the_command_once() {
    for wrapper in WRAPPERS {
        let namespace = Namespace::new().await;
        let mut process = Process::spawn(&mut through(&["setsid"], &wrap(&namespace, wrapper, REPORTER)));
        let command = pid(&reported(&process, "ready ").await);
        // While the wrapper is stopped, a signal can reach the command only directly.
        process.signal(Signal::STOP);
        kill_process_group(pid(&process.id().to_string()), Signal::TERM).unwrap();
        kill_process(command, Signal::WINCH).unwrap();
        process.line("got WINCH").await;
        process.signal(Signal::CONT);
        process.line("got TERM").await;
        assert!(process.stdout().ends_with("got WINCH\ngot TERM\n"), "{wrapper}");
        process.signal(Signal::POWER);
        assert_eq!(
            (process.exited().await.code(), process.count("got TERM")),
            (stopped_by(wrapper, Signal::TERM), 1),
            "{wrapper}"
        );
    }
}

#[tokio::test]
async fn the_stop_signal_stops_the_wrapper_and_is_what_the_command_gets() {
    for wrapper in WRAPPERS {
        for signal in [Signal::QUIT, Signal::TERM] {
            let namespace = Namespace::new().await;
            let flags = format!("{wrapper} --stop-signal=SIGQUIT --identity=pod-1");
            let mut process = Process::spawn(&mut wrap(&namespace, &flags, REPORTER));
            reported(&process, "ready").await;
            if wrapper == "release-after" {
                namespace.create_lease(LEASE, held_by("pod-1_x", 180)).await;
            }
            process.signal(signal);
            process.line("got QUIT").await;
            process.signal(Signal::POWER);
            assert_eq!(process.exited().await.code(), stopped_by(wrapper, signal));
            assert_eq!((process.count("got "), namespace.holder(LEASE).await), (1, None), "{wrapper}");
            assert_eq!(process.count("work_finished"), 0);
        }
    }
}

#[tokio::test]
async fn the_stop_signal_ends_a_standby_and_a_leader() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let first = leader(namespace.admin(), &judge, Work::Prompt, "--stop-signal=USR1").await;
    let second = standby(namespace.admin(), &judge, "--stop-signal=USR1").await;
    for mut process in [second, first] {
        process.signal(Signal::USR1);
        assert_eq!(process.exited().await.code(), stopped_by("run", Signal::USR1));
    }
    assert_eq!((judge.starts().len(), namespace.holder(LEASE).await), (1, None));
}

#[tokio::test]
async fn without_the_flag_a_standby_that_gets_such_a_signal_gives_way() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let mut first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let mut doomed = standby(namespace.admin(), &judge, "").await;
    let next_is = async |name: &str| {
        let named = async || status(&namespace).await["next"].as_str()?.starts_with(name).then_some(());
        eventually(&format!("{name} is next in line"), named).await;
    };
    next_is("second_").await;
    doomed.signal(Signal::QUIT);
    assert_contains(&doomed.line("signal_dropped").await.text, &["--stop-signal QUIT"]);

    let third = Process::spawn(&mut run_work(namespace.admin(), &judge, "third", Work::Prompt, ""));
    third.line("held_by_other").await;
    first.terminate().await;
    assert_eq!(judge.started(2).await.name, "third");
    assert!(doomed.is_running());
}

#[tokio::test]
async fn a_signal_that_cannot_be_caught_is_refused() {
    let namespace = Namespace::new().await;
    let refused = exits(2, &mut wrap(&namespace, "run --stop-signal=KILL", "true")).await;
    assert_contains(&refused.stderr(), &["'KILL'", "QUIT"]);
}

#[tokio::test]
async fn the_command_is_stopped_with_the_signal_that_the_wrapper_got() {
    let warm = "run --promote=true --demote=true";
    for (wrapper, got, code) in [
        ("run", "got INT", 130),
        (warm, "got INT", 0),
        ("release-after", "got INT", 0),
        ("run --stop-signal=TERM", "got TERM", 130),
    ] {
        let namespace = Namespace::new().await;
        let mut process = Process::spawn(&mut wrap(&namespace, wrapper, REPORTER));
        reported(&process, "ready").await;
        process.signal(Signal::INT);
        assert_eq!(process.line("got ").await.text, got, "{wrapper}");
        process.signal(Signal::POWER);
        assert_eq!((process.exited().await.code(), process.count("got ")), (Some(code), 1), "{wrapper}");
    }
}

#[tokio::test]
async fn a_stop_before_the_commands_start_is_no_success() {
    for wrapper in WRAPPERS {
        let proxy = Proxy::start_plain(Namespace::new().await.admin());
        let asked = proxy.inject(Requests::all(), Fault::Hang);
        let mut process =
            Process::spawn(&mut handover(proxy.access(), &format!("{wrapper} --lease={LEASE} -- sleep 600")));
        asked.struck(1).await;
        assert_eq!(process.terminate().await.code(), Some(143), "{wrapper}");
    }
}
