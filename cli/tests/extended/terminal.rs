//! `run` and `release-after` on a terminal, which `script` provides.

use std::{
    io::{PipeWriter, Write, pipe},
    process::Command,
};

use kube_handover_lab::{Namespace, Process, command, commands::*};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::container::{Container, children};

const CTRL_C: &[u8] = b"\x03";
/// It reports each signal at once, those that come together by rising number. It ends on SIGPWR.
const REPORTER: &str = r#"for s in INT TERM WINCH; do trap "echo got $s" $s; done; trap 'exit 0' 30
    sleep 600 & echo ready; while wait; [ $? -gt 128 ]; do :; done"#;

/// The wrapper as the leader of a terminal's session. `script` is in its environment, to spare the quoting.
fn on_a_terminal(namespace: &Namespace, wrapper: &str, script: &str) -> Command {
    let line = format!(r#"exec "$BINARY" {wrapper} --lease={LEASE} -- sh -c "$SCRIPT""#);
    let mut terminal = command("script");
    terminal.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    terminal
        .env("BINARY", executable())
        .env("SCRIPT", script)
        .env("KUBECONFIG", namespace.admin().kubeconfig());
    terminal
}

fn start(mut terminal: Command) -> (Process, PipeWriter) {
    let (keys, keyboard) = pipe().unwrap();
    (Process::spawn(terminal.stdin(keys)), keyboard)
}

fn only_child(parent: &str) -> Pid {
    Pid::from_raw(children(parent)[0].parse().unwrap()).unwrap()
}

#[tokio::test]
async fn the_command_reads_the_terminal_and_ctrl_c_is_a_requested_stop() {
    let namespace = Namespace::new().await;
    let script = "read a; read b </dev/tty; echo heard $a $b; exec sleep 600";
    let (mut terminal, mut keyboard) = start(on_a_terminal(&namespace, "run", script));
    keyboard.write_all(b"one\ntwo\n").unwrap();
    terminal.line("heard one two").await;
    keyboard.write_all(CTRL_C).unwrap();
    assert_eq!(terminal.exited().await.code(), Some(130));
    assert_eq!(namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn release_after_does_not_repeat_a_ctrl_c() {
    let namespace = Namespace::new().await;
    let (mut terminal, mut keyboard) =
        start(on_a_terminal(&namespace, "release-after", &format!("read a; {REPORTER}")));
    keyboard.write_all(b"\n").unwrap();
    terminal.line("ready").await;
    let wrapper = only_child(&terminal.id().to_string());
    // Two signals that come together can merge, so one round would show little.
    for round in 1..=20 {
        keyboard.write_all(CTRL_C).unwrap();
        terminal.nth_line(round, "got INT").await;
        kill_process(wrapper, Signal::WINCH).unwrap();
        terminal.nth_line(round, "got WINCH").await;
    }
    kill_process(wrapper, Signal::POWER).unwrap();
    assert_eq!((terminal.exited().await.code(), terminal.count("got INT")), (Some(0), 20));
}

#[tokio::test]
async fn under_a_containers_init_with_a_terminal_the_command_reads_and_is_outside_the_signalled_group() {
    let namespace = Namespace::new().await;
    let keyboard = namespace.directory().join("keyboard");
    exits(0, command("mkfifo").arg(&keyboard)).await;
    let terminal = on_a_terminal(&namespace, "run", &format!("read a; echo heard $a; {REPORTER}"));
    let mut container = Container::start(&format!("exec <>{}", keyboard.display()), &terminal).await;
    container.process.line("command_started").await;
    std::fs::write(&keyboard, "one\n").unwrap();
    container.process.line("ready").await;

    let wrapper = only_child(&container.pid);
    assert_ne!(rustix::process::getpgid(Some(only_child(&wrapper.to_string()))), Ok(wrapper));
    kill_process_group(wrapper, Signal::TERM).unwrap();
    container.process.line("got TERM").await;
    // After the first request, Ctrl-C is the second.
    std::fs::write(&keyboard, CTRL_C).unwrap();
    assert_eq!(container.process.exited().await.code(), Some(137));
    assert_eq!((container.process.count("heard one"), container.process.count("got ")), (1, 1));
}
