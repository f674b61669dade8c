//! Running the binary's commands, and reading what they print.

use std::{ffi::OsStr, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{Access, Judge, Namespace, Process, Work, command, eventually};

pub const LEASE: &str = "app";
/// Longer than a test's patience, so that any wait for expiry fails it.
pub const LONG_LEASE: &str = "--lease-duration=180s --renew-deadline=120s --retry-period=3s";

/// The binary, which cargo names only to the tests of its own package.
pub fn executable() -> String {
    std::env::var("CARGO_BIN_EXE_kube-handover").expect("cargo names the binary")
}

/// The binary with these space-separated arguments.
pub fn handover(access: &Access, args: &str) -> Command {
    let mut handover = command(executable());
    handover.env("KUBECONFIG", access.kubeconfig()).args(args.split_whitespace());
    handover
}

/// `run` with a long lease, of a shell script.
pub fn run_script(access: &Access, flags: &str, script: &str) -> Command {
    let mut run = handover(access, &format!("run --lease={LEASE} {LONG_LEASE} {flags} -- sh -c"));
    run.arg(script);
    run
}

/// `run` with a long lease, of work that `judge` watches.
pub fn run_work(access: &Access, judge: &Judge, name: &str, work: Work, flags: &str) -> Command {
    let mut run = handover(access, &format!("run --lease={LEASE} --identity={name} {LONG_LEASE} {flags} --"));
    run.args(judge.work(name, work));
    run
}

/// Returns once its work has started.
pub async fn leader(access: &Access, judge: &Judge, work: Work, flags: &str) -> Process {
    let process = Process::spawn(&mut run_work(access, judge, "first", work, flags));
    judge.started(1).await;
    process
}

/// Returns once it has seen the leader.
pub async fn standby(access: &Access, judge: &Judge, flags: &str) -> Process {
    let process = Process::spawn(&mut run_work(access, judge, "second", Work::Prompt, flags));
    process.line("held_by_other").await;
    process
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Runs to the end, which must come with this exit code.
pub async fn exits(code: i32, command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    assert_eq!(process.exited().await.code(), Some(code));
    process
}

/// Must fail with one line on stderr, which holds each of `parts`.
pub async fn fails_with(command: &mut Command, parts: &[&str]) {
    let stderr = exits(1, command).await.stderr();
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_contains(&stderr, parts);
}

pub async fn status(namespace: &Namespace) -> Value {
    let process = exits(0, &mut handover(namespace.admin(), &format!("status {LEASE} -o json"))).await;
    serde_json::from_str(&process.stdout()).unwrap()
}

/// A Lease's timestamp, this many seconds from now.
pub fn stamp(seconds: i64) -> String {
    format!("{:.6}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
}

/// A Lease that another elector has just taken.
pub fn held_by(holder: &str, duration: i32) -> Value {
    let now = stamp(0);
    json!({ "spec": { "holderIdentity": holder, "leaseDurationSeconds": duration, "acquireTime": now, "renewTime": now } })
}

pub fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

/// The rest of the first line that starts with `label`.
pub async fn reported(process: &Process, label: &str) -> String {
    let find = async || process.stdout().lines().find_map(|line| Some(line.strip_prefix(label)?.to_owned()));
    eventually(label, find).await
}

/// `inner`, started by another program.
pub fn through(wrapper: &[impl AsRef<OsStr>], inner: &Command) -> Command {
    let mut outer = command(&wrapper[0]);
    outer.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}
