//! Cleaning up after a test process, also when it is killed.
//!
//! Statics are never dropped and SIGKILL runs no code, but the kernel always closes a pipe. So a shell
//! waits for the end of its stdin, and then cleans up.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

#[derive(Debug)]
struct Tether(Child);

impl Tether {
    fn new(cleanup: &str, argument: &OsStr) -> Self {
        let script = format!("trap '' HUP INT QUIT TERM USR1 USR2; read -r _; {cleanup}");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, "lab-tether"]).arg(argument).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("start /bin/sh"))
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.0.wait();
    }
}

/// A process group that is killed on drop, or when this process ends.
#[derive(Debug)]
pub(crate) struct Group(Tether);

impl Group {
    pub(crate) fn new() -> Self {
        Self(Tether::new("kill -s KILL 0", OsStr::new("")))
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        crate::signals::catch_the_ignored();
        command.process_group(self.0.0.id().cast_signed()).spawn()
    }
}

/// A private directory that is removed on drop, or when this process ends.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    _tether: Tether,
}

impl Directory {
    pub(crate) fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("kube-handover-lab-").tempdir();
        let path = directory.expect("create a temporary directory").keep();
        // The second try is for a server that was still writing during the first.
        let tether = Tether::new(r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#, path.as_os_str());
        Self { path, _tether: tether }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
