//! The electors that can be compared, and how each is started.

use std::{env, ffi::OsStr, path::Path, sync::Arc, time::Duration};

use tokio::process::Command;

use super::{Event, Moment, Setup, Site, Trigger};
use crate::bench::candidate::WORKER;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Release, watch event and acquire as bare calls on warm connections.
    Floor,
    /// The same calls, around the exit and the spawn of the command that `Run` has.
    FloorWithSpawn,
    Library,
    Run,
    /// The library in a process that exits on SIGTERM without releasing.
    NoRelease,
    /// The user's own elector, as a shell command.
    Command,
    /// Another elector, which is known to take seconds.
    Peer,
}

type Start = dyn Fn(&Launch) -> anyhow::Result<Command> + Send + Sync;

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub kind: Kind,
    pub start: Arc<Start>,
    /// The event in a line of its output, which was read at that moment.
    pub parse: fn(&str, Moment) -> Option<Event>,
    /// If not, its work counts as stopped at the signal.
    pub reports_stop: bool,
    /// A span that covers its rhythm of renewing and polling, over which the signal's moment is drawn.
    pub rhythm: fn(Timings) -> Duration,
}

impl Contender {
    /// One that speaks the protocol of `--command`.
    pub fn new(
        name: &str,
        kind: Kind,
        start: impl Fn(&Launch) -> anyhow::Result<Command> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            start: Arc::new(start),
            parse: match kind {
                Kind::Run => |line, now| {
                    if line.contains("held_by_other") { Some(Event::Ready) } else { Event::parse(line, now) }
                },
                _ => Event::parse,
            },
            reports_stop: true,
            rhythm: match kind {
                Kind::Command | Kind::Peer => |timings| timings.lease_duration,
                _ => |timings| timings.retry_period,
            },
        }
    }

    pub fn built_in() -> Vec<Self> {
        let library = |launch: &Launch| {
            let mut command = launch.candidate(&["library", &format!("--slots={}", launch.setup.slots)]);
            command.args(launch.takeover_flag());
            Ok(command)
        };
        vec![
            Self::new("floor", Kind::Floor, |launch| Ok(launch.candidate(&["floor"]))),
            Self::new("floor+spawn", Kind::FloorWithSpawn, |launch| {
                Ok(launch.candidate(&["floor", "--spawn"]))
            }),
            Self::new("library", Kind::Library, library),
            Self::run(),
            Self::no_release(),
        ]
    }

    pub fn run() -> Self {
        Self::new("run", Kind::Run, |launch| {
            let mut command = launch.run();
            command.arg("--").arg(&launch.site.binary).arg(WORKER);
            Ok(command)
        })
    }

    pub fn no_release() -> Self {
        Self::new("no-release", Kind::NoRelease, |launch| Ok(launch.candidate(&["library", "--no-release"])))
    }

    pub fn command(name: &str, line: String) -> Self {
        Self::new(name, Kind::Command, move |launch| {
            let mut command = launch.program("/bin/sh");
            command.args(["-c", &line]);
            Ok(command)
        })
    }
}

/// What one process is told.
pub struct Launch<'a> {
    pub site: &'a Site,
    pub setup: &'a Setup,
    pub lease: &'a str,
    pub identity: &'a str,
    pub kubeconfig: &'a Path,
}

impl Launch<'_> {
    /// `kube-handover run`, so far without its command.
    pub fn run(&self) -> Command {
        let mut command = self.binary(&["run", "--lease", self.lease, "--identity", self.identity]);
        command.args(self.timing_flags("")).args(self.takeover_flag());
        command
    }

    /// One of the candidates that are built into the binary.
    pub(super) fn candidate(&self, arguments: &[&str]) -> Command {
        self.binary(&[&["bench", "candidate"], arguments].concat())
    }

    fn binary(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.site.binary);
        command.arg("--kubeconfig").arg(self.kubeconfig).args(arguments);
        command
    }

    fn takeover_flag(&self) -> Option<&str> {
        (self.setup.trigger == Trigger::CrashAndRestart).then_some("--crash-takeover")
    }

    /// Any program, with the settings in its environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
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

    pub fn timing_flags(&self, prefix: &str) -> [String; 3] {
        let Timings { lease_duration, renew_deadline, retry_period } = self.setup.timings;
        [
            ("lease-duration", lease_duration),
            ("renew-deadline", renew_deadline),
            ("retry-period", retry_period),
        ]
        .map(|(name, value)| format!("--{prefix}{name}={}ms", value.as_millis()))
    }
}
