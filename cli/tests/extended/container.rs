//! Containers and nodes, made of namespaces.

use std::process::Command;

use kube_handover_lab::{
    Access, Isolated, Process, command,
    commands::{executable, reported, through},
    eventually,
};

/// A network namespace that reaches only the API server. Its containers are `hostNetwork` pods.
pub struct Node {
    pid: String,
    _held: (Process, Isolated),
}

impl Node {
    /// The test must begin with `become_relay_if_asked`.
    pub async fn start(server: &Access) -> Self {
        let (relay, mut idle) = Isolated::wrap(
            command("sh").args(["-c", "echo; echo node $$; exec sleep 600"]),
            server.address(),
        );
        let process = Process::spawn(&mut idle);
        Self { pid: reported(&process, "node ").await, _held: (process, relay) }
    }

    /// Waits until a connection to an elector's socket has been accepted.
    pub async fn connection_to_an_elector(&self) {
        const CONNECTED: &str = " 03 ";
        eventually("an elector has a connection", async || {
            let sockets = std::fs::read_to_string(format!("/proc/{}/net/unix", self.pid)).unwrap();
            sockets.lines().any(|row| row.contains(CONNECTED) && row.contains("@kube-handover")).then_some(())
        })
        .await;
    }

    pub async fn run(&self, inner: &Command) -> Container {
        let mut launcher = enter(&self.pid);
        launcher.push("unshare");
        Container::launch(&launcher, "", inner).await
    }
}

fn enter(pid: &str) -> Vec<&str> {
    vec!["nsenter", "--target", pid, "--user", "--preserve-credentials", "--net"]
}

/// A program as PID 1 of its own PID, mount and UTS namespaces. Its host name is `node`.
pub struct Container {
    pub process: Process,
    /// Its PID 1, as the test sees it.
    pub pid: String,
}

impl Container {
    /// On the test's own network. `setup` is a shell command that runs in the container first.
    pub async fn start(setup: &str, inner: &Command) -> Self {
        Self::launch(&["unshare", "--map-root-user"], setup, inner).await
    }

    async fn launch(unshare: &[&str], setup: &str, inner: &Command) -> Self {
        let script = format!("set -e; hostname node; {setup}\nexec \"$@\"");
        let kinds = ["--pid", "--uts", "--mount-proc", "--kill-child"];
        let process =
            Process::spawn(&mut through(&[unshare, &kinds, &["sh", "-c", &script, "init"]].concat(), inner));
        let pid =
            eventually("the container starts", async || children(&process.id().to_string()).pop()).await;
        Self { process, pid }
    }

    /// As the kubelet runs an exec hook. Only for a container on a [`Node`].
    pub fn exec(&self, args: &str) -> Command {
        let nsenter = [enter(&self.pid), vec!["--pid", "--mount"]].concat();
        through(&nsenter, command(executable()).args(args.split_whitespace()))
    }

    pub async fn terminate(&mut self) -> Option<i32> {
        assert!(self.process.is_running());
        let pid = rustix::process::Pid::from_raw(self.pid.parse().unwrap()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        self.process.exited().await.code()
    }
}

/// Zombies included.
pub fn children(parent: &str) -> Vec<String> {
    let pids =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let is_child = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
        status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
    };
    pids.filter(|pid| pid.parse::<u32>().is_ok()).filter(is_child).collect()
}
