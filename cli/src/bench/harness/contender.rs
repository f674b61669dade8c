//! The electors that can be compared, and how each is started.

use std::{
    env,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;
use tokio::process::Command;

use super::{Setup, Site, Trigger, process::Dialect};
use crate::bench::candidate::{SLOW, WORKER};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Timings {
    pub const DEFAULT: Self = Self::seconds(15, 10, 2);

    pub const fn seconds(lease_duration: u64, renew_deadline: u64, retry_period: u64) -> Self {
        Self {
            lease_duration: Duration::from_secs(lease_duration),
            renew_deadline: Duration::from_secs(renew_deadline),
            retry_period: Duration::from_secs(retry_period),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contender {
    /// Release, watch event and acquire as bare calls on warm connections.
    Floor,
    /// The same calls, around the exit and the spawn of the command that `Run` has.
    FloorWithSpawn,
    Library,
    Run,
    /// `run` with URLs for `--promote` and `--demote`.
    RunWarm,
    /// The library in a process that exits on SIGTERM without releasing.
    NoRelease,
    /// A program from the `peers` workspace.
    Peer {
        name: &'static str,
        program: PathBuf,
    },
    /// client-go with a release.
    Scheduler(PathBuf),
    /// client-go without one.
    ControllerManager(PathBuf),
    /// The user's own elector, as a shell command.
    Command {
        name: String,
        line: String,
    },
}

impl Contender {
    pub const BUILT_IN: [Self; 6] =
        [Self::Floor, Self::FloorWithSpawn, Self::Library, Self::Run, Self::RunWarm, Self::NoRelease];

    pub fn name(&self) -> &str {
        match self {
            Self::Floor => "floor",
            Self::FloorWithSpawn => "floor+spawn",
            Self::Library => "library",
            Self::Run => "run",
            Self::RunWarm => "run-warm",
            Self::NoRelease => "no-release",
            Self::Peer { name, .. } => name,
            Self::Scheduler(_) => "client-go",
            Self::ControllerManager(_) => "client-go-no-release",
            Self::Command { name, .. } => name,
        }
    }

    pub fn is_built_in(&self) -> bool {
        Self::BUILT_IN.contains(self)
    }

    pub fn is_floor(&self) -> bool {
        matches!(self, Self::Floor | Self::FloorWithSpawn)
    }

    /// A span that covers its rhythm of renewing and polling, over which the signal's moment is drawn.
    pub fn rhythm(&self, timings: Timings) -> Duration {
        match self {
            Self::Peer { .. } | Self::Command { .. } => timings.lease_duration,
            // Its standbys poll at uneven steps of up to 2.2 retry periods.
            Self::Scheduler(_) | Self::ControllerManager(_) => timings.retry_period * 5,
            _ => timings.retry_period,
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Self::Run | Self::RunWarm => Dialect::Run,
            Self::Scheduler(_) | Self::ControllerManager(_) => Dialect::ClientGo,
            _ => Dialect::Plain,
        }
    }
}

/// What one process is told.
pub(super) struct Launch<'a> {
    pub site: &'a Site,
    pub setup: &'a Setup,
    pub lease: &'a str,
    pub identity: &'a str,
    pub kubeconfig: &'a Path,
}

impl Launch<'_> {
    pub fn candidate(&self) -> anyhow::Result<Command> {
        let takeover = (self.setup.trigger == Trigger::CrashAndRestart).then_some("--crash-takeover");
        let mut command = match &self.setup.contender {
            Contender::Floor => self.built_in(&["floor"])?,
            Contender::FloorWithSpawn => self.built_in(&["floor", "--spawn"])?,
            Contender::NoRelease => self.built_in(&["library", "--no-release"])?,
            Contender::Library => self.built_in(&["library", &format!("--slots={}", self.setup.slots)])?,
            Contender::Run | Contender::RunWarm => return self.run(takeover),
            Contender::Peer { program, .. } => self.command(program),
            Contender::Scheduler(program) => self.scheduler(program)?,
            Contender::ControllerManager(program) => self.controller_manager(program),
            Contender::Command { line, .. } => {
                let mut command = self.command("/bin/sh".as_ref());
                command.args(["-c", line]);
                command
            }
        };
        command.args(takeover);
        Ok(command)
    }

    fn run(&self, takeover: Option<&str>) -> anyhow::Result<Command> {
        let mut command = self.own(&["run", "--lease", self.lease, "--identity", self.identity])?;
        command.args(self.timing_flags("")).args(takeover);
        let mut address = None;
        if self.setup.contender == Contender::RunWarm {
            let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            command.args(
                ["ready-url", "promote", "demote"].map(|flag| format!("--{flag}=http://{free}/{flag}")),
            );
            address = Some(free.to_string());
        }
        command.arg("--").arg(env::current_exe()?).arg(WORKER);
        command.args(self.setup.starts_slowly.then_some(SLOW)).args(address);
        Ok(command)
    }

    /// A floor candidate that watches, and never acquires.
    pub fn bare_watcher(&self) -> anyhow::Result<Command> {
        self.built_in(&["floor", "--watch-only"])
    }

    /// This binary.
    pub fn own(&self, arguments: &[&str]) -> anyhow::Result<Command> {
        let mut command = self.command(&env::current_exe()?);
        command.arg("--kubeconfig").arg(self.kubeconfig).args(arguments);
        Ok(command)
    }

    fn built_in(&self, arguments: &[&str]) -> anyhow::Result<Command> {
        self.own(&[&["bench", "candidate"], arguments].concat())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // The kubeconfig names the proxy if there is one, and the user's settings for `run` would skew the comparison.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy().to_uppercase();
            if text.starts_with("KUBE_HANDOVER_") || text == "HTTPS_PROXY" || text == "HTTP_PROXY" {
                command.env_remove(name);
            }
        }
        let timings = self.setup.timings;
        command
            .env("KUBECONFIG", self.kubeconfig)
            .env("BENCH_NAMESPACE", self.site.namespace())
            .env("BENCH_LEASE", self.lease)
            .env("BENCH_IDENTITY", self.identity)
            .env("BENCH_LEASE_DURATION", timings.lease_duration.as_secs_f64().ceil().to_string())
            .env("BENCH_RENEW_DEADLINE", timings.renew_deadline.as_secs_f64().to_string())
            .env("BENCH_RETRY_PERIOD", timings.retry_period.as_secs_f64().to_string());
        command
    }

    fn timing_flags(&self, prefix: &str) -> [String; 3] {
        let Timings { lease_duration, renew_deadline, retry_period } = self.setup.timings;
        [
            ("lease-duration", lease_duration),
            ("renew-deadline", renew_deadline),
            ("retry-period", retry_period),
        ]
        .map(|(name, value)| format!("--{prefix}{name}={}ms", value.as_millis()))
    }

    /// Under a name that no pod asks for, so it schedules nothing.
    fn scheduler(&self, program: &Path) -> anyhow::Result<Command> {
        let configuration = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig},
            "delayCacheUntilActive": true,
            "profiles": [{"schedulerName": self.lease}],
        });
        let file = self.site.write(&format!("{}-{}.json", self.lease, self.identity), &configuration)?;
        let mut command = self.client_go(program);
        command.arg("--config").arg(file);
        Ok(command)
    }

    /// The list has no `*`, so no controller runs.
    fn controller_manager(&self, program: &Path) -> Command {
        let mut command = self.client_go(program);
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig)
            .arg("--controllers=-serviceaccount-token-controller");
        command
    }

    fn client_go(&self, program: &Path) -> Command {
        let mut command = self.command(program);
        command.args(["--secure-port=0", "--leader-elect=true"]).args(self.timing_flags("leader-elect-"));
        command.args(["--leader-elect-resource-name", self.lease]);
        command.args(["--leader-elect-resource-namespace", self.site.namespace()]);
        command
    }
}
