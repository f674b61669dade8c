//! Running a part of the calling test in a process of its own.

use std::env;

use kube_handover::BoxError;
use kube_handover_lab::{Access, Process, command, this_test};

const ARGUMENTS: &str = "TEST_ARGUMENTS";

/// In a copy, this runs `main` with the copy's arguments, and exits. In the test itself it does nothing.
pub fn becomes(main: fn(Vec<String>) -> Result<(), BoxError>) {
    let Ok(arguments) = env::var(ARGUMENTS) else { return };
    // The test's thread is inside a runtime already.
    let main = std::thread::spawn(move || main(arguments.lines().map(str::to_owned).collect()));
    let failure = main.join().unwrap().err().inspect(|error| eprintln!("Error: {error}"));
    std::process::exit(failure.is_some().into());
}

/// Starts a copy. `name` is its pod's name, and its temporary files go to `directory`.
pub fn start(name: &str, access: &Access, directory: &std::path::Path, arguments: &[&str]) -> Process {
    let (test, mut shell) = (this_test(), command("sh"));
    // An abort is to leave no core file.
    shell.args(["-c", r#"ulimit -c 0; exec "$@""#, "sh"]).arg(test.get_program()).args(test.get_args());
    shell.env("KUBECONFIG", access.kubeconfig()).env("POD_NAME", name).env("TMPDIR", directory);
    Process::spawn(shell.env(ARGUMENTS, arguments.join("\n")))
}
