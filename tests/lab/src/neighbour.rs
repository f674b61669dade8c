//! The other electors, as processes.

use std::{
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, Instant},
};

use crate::{Binary, Namespace, Process, binary, build_peers, command};

pub const LEASE: &str = "shared";
pub const LEASE_DURATION: Duration = Duration::from_secs(15);

const PEER: &str = "peer-kube-leader-election";
static PEER_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build_peers(&[PEER]).join(PEER));

#[derive(Clone, Copy)]
pub enum Neighbour {
    /// client-go, which releases on SIGTERM there.
    Scheduler,
    KubeLeaderElection,
}

impl Neighbour {
    /// Starts one, and waits until it stands for election. client-go picks its own name.
    pub async fn start(self, namespace: &Namespace, name: &str) -> Process {
        let kubeconfig = namespace.admin().kubeconfig();
        let (process, ready) = match self {
            Self::Scheduler => {
                let mut scheduler = command(binary(Binary::Scheduler));
                scheduler.arg("--kubeconfig").arg(kubeconfig).arg("--secure-port=0");
                scheduler.args(["--leader-elect-resource-name", LEASE]);
                scheduler.args(["--leader-elect-resource-namespace", namespace.name()]);
                (Process::spawn(&mut scheduler), "ttempting to acquire leader lease")
            }
            Self::KubeLeaderElection => {
                let mut peer = command(&*PEER_PROGRAM);
                peer.env("KUBECONFIG", kubeconfig).env("BENCH_NAMESPACE", namespace.name());
                peer.env("BENCH_LEASE", LEASE).env("BENCH_IDENTITY", name);
                peer.env("BENCH_LEASE_DURATION", LEASE_DURATION.as_secs().to_string());
                (Process::spawn(&mut peer), "ready")
            }
        };
        process.line(ready).await;
        process
    }

    /// Waits until it says that it leads, and gives the moment of that.
    pub async fn leads(self, process: &Process) -> Instant {
        process.line(self.on_leading()).await.at
    }

    pub fn has_led(self, process: &Process) -> bool {
        process.count(self.on_leading()) > 0
    }

    /// Whether it is in its first term still, and has had no error with the Lease.
    pub fn is_undisturbed(self, process: &mut Process) -> bool {
        let quiet = match self {
            Self::Scheduler => !process
                .stderr()
                .lines()
                .any(|line| line.starts_with('E') && line.contains("leaderelection.go")),
            Self::KubeLeaderElection => process.count("stopped") == 0 && process.stderr().is_empty(),
        };
        quiet && process.is_running() && process.count(self.on_leading()) == 1
    }

    /// Without its first letter, whose case differs between versions of client-go.
    fn on_leading(self) -> &'static str {
        match self {
            Self::Scheduler => "uccessfully acquired lease",
            Self::KubeLeaderElection => "started",
        }
    }
}
