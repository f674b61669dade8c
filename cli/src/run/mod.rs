//! `run`: runs COMMAND only while this process leads.

mod action;
mod health;
mod job;
mod probe;
mod revision;
mod standby;
mod supervisor;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail};
use kube_handover::{
    Election, Error, ProbeServer,
    internals::{self, with_causes},
};

use self::{
    action::WarmAction,
    health::ProgramHealth,
    supervisor::{CommandEnd, Supervisor},
};
use crate::{
    cluster, duration,
    process::{CommandLine, Signals},
};

/// What a shell reports for SIGKILL.
const FORCED: u8 = 128 + libc::SIGKILL as u8;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("stalls").args(["promote", "health_url"]).multiple(true))]
#[command(group = clap::ArgGroup::new("starts").args(["promote", "health_url", "startup_probe", "liveness_probe", "readiness_probe"]).multiple(true))]
pub struct Args {
    /// The Lease that the candidates share
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: String,
    /// This candidate's name; a random suffix is added [default: the pod or host name]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    #[command(flatten)]
    revision: revision::Flags,
    /// How long standbys wait for a silent leader [default: 15s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    lease_duration: Option<Duration>,
    /// How long the leader works on without a renewal [default: 10s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    renew_deadline: Option<Duration>,
    /// The time between renewals [default: 2s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    retry_period: Option<Duration>,
    /// The time from COMMAND's stop signal to its SIGKILL [default: 20s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    drain_timeout: Option<Duration>,
    /// How long to try to release, once COMMAND is gone. Set it to what the grace period leaves [default: 4.5s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    release_timeout: Option<Duration>,
    /// Serve /readyz, /livez, /leader and /metrics here, such as :8080 or 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    #[command(flatten)]
    standby: standby::Flags,
    /// Start COMMAND at once, passive, and do this on winning: an http:// URL to POST to, or a command line
    #[arg(long, value_name = "ACTION", requires = "demote")]
    promote: Option<WarmAction>,
    /// Do this at the end of a term. Its success says that the work has stopped; otherwise COMMAND is killed
    #[arg(long, value_name = "ACTION", requires = "promote")]
    demote: Option<WarmAction>,
    #[command(flatten)]
    health: health::Flags,
    /// Make this Service, which has no selector, reach only the leader
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    job: job::Flags,
    /// Let the restarted container release for this one. Only if all work dies with the container
    #[arg(long)]
    crash_takeover: bool,
    /// Start COMMAND once the policy of `fence` admits this pod's writes, and say if it does not
    #[arg(long)]
    fenced: bool,
    #[command(flatten)]
    command: CommandLine,
}

const EXAMPLES: &str = "\
COMMAND gets KUBE_HANDOVER_IDENTITY and KUBE_HANDOVER_TOKEN. With --promote, the actions get them instead.

Examples:
  kube-handover run --lease worker -- ./worker --verbose
  kube-handover run --lease web --stop-signal QUIT -- nginx -g 'daemon off;'
  kube-handover run --lease worker --http :8080 --ready-url http://localhost:15021/healthz/ready -- ./worker
  kube-handover run --lease api --health-url http://localhost:9000/health -- ./api
  kube-handover run --lease db --liveness-probe '{\"tcpSocket\":{\"port\":5432},\"periodSeconds\":5}' -- ./db
  kube-handover run --lease api --ready-url http://localhost:9000/ready --promote http://localhost:9000/promote --demote http://localhost:9000/demote -- ./api
  kube-handover run --lease web --service web -- ./server
  kube-handover run --lease report --once --wait-timeout 0 -- ./report
  kube-handover run --lease worker --lease-duration 3m --renew-deadline 2m --drain-timeout 8s -- ./worker";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    // First of all: until it has a handler, PID 1 ignores SIGTERM.
    let signals = Signals::listen(args.command.stops_on())?;
    // No trial for a warm program, which has started before its pod is ready, or for a job, which has no rollout.
    let on_trial = args.revision.on_trial().filter(|_| args.promote.is_none() && args.is_service());
    let health = ProgramHealth::new(&args.health, on_trial)?;
    let election = args.election(cluster.config()?, &health)?;
    election.validate()?;
    if args.job.once && args.promote.is_some() {
        bail!(
            "--once cannot be used with --promote, which starts COMMAND on every replica and keeps it running"
        );
    }
    args.command.check()?;
    for (flag, action) in [("--promote", &args.promote), ("--demote", &args.demote)] {
        if let Some(WarmAction::Run(command)) = action {
            command.check().context(flag)?;
            crate::process::check_keeper(&format!("a command as {flag}"))?;
        }
    }
    let _probes = args.http.as_deref().map(|address| serve_probes(&election, address)).transpose()?;

    let leadership = election.leadership();
    args.job.limit_wait(&leadership);
    let (mut supervisor, election, work) = Supervisor::new(&args, &health, signals, election)?;
    let elected = tokio::select! {
        biased;
        never = supervisor.serve() => match never {},
        elected = internals::work_dies_when_forced(election).run(move |term| work.run(term)) => elected,
    };
    let stopped = if args.is_service() { 0 } else { supervisor.request().exit_code() };
    let ending = supervisor.finish().await?;
    Ok(args.job.exit_code(&leadership, ending, exit_code(ending, elected)?, stopped).into())
}

impl Args {
    /// Whether the flags show COMMAND to be a service. Anything else may be a job, which exit code 0 would mark as done.
    fn is_service(&self) -> bool {
        (self.http.is_some() || self.promote.is_some() || self.service.is_some()) && !self.job.is_one()
    }

    fn election(&self, config: kube::Config, health: &ProgramHealth) -> anyhow::Result<Election> {
        fn set<T>(election: Election, value: Option<T>, setter: fn(Election, T) -> Election) -> Election {
            value.into_iter().fold(election, setter)
        }
        let mut election = Election::new(config, &self.lease);
        election = set(election, self.identity.clone(), Election::identity);
        election = set(election, self.revision.revision.clone(), Election::revision);
        election = set(election, self.service.clone(), Election::service);
        election = set(election, self.lease_duration, Election::lease_duration);
        election = set(election, self.renew_deadline, Election::renew_deadline);
        election = set(election, self.retry_period, Election::retry_period);
        election = set(election, self.drain_timeout, Election::drain_timeout);
        election = set(election, self.release_timeout, Election::release_timeout);
        let checks = self.standby.checks(self.promote.is_some(), &health.standby)?;
        election = checks.into_iter().fold(election, Election::check);
        election = internals::reports_health(election, self.promote.is_some() || health.has_checks());
        election = internals::with_trial(election, health.trial.clone(), !self.job.once);
        Ok(election.crash_takeover(self.crash_takeover).fenced(self.fenced))
    }
}

fn serve_probes(election: &Election, address: &str) -> anyhow::Result<ProbeServer> {
    let server = match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
        // As in Go: every address, of both families where there is IPv6.
        Some(port) => election
            .probes()
            .listen(&[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()][..]),
        None => election.probes().listen(address),
    };
    let server =
        server.with_context(|| format!("cannot listen on {address:?} (--http takes HOST:PORT or :PORT)"))?;
    tracing::info!(reason = "serving_probes", address = %server.local_addr(), "serving the probes");
    Ok(server)
}

fn exit_code(ending: Option<CommandEnd>, elected: Result<(), Error>) -> anyhow::Result<u8> {
    let code = match (ending, &elected) {
        (Some(CommandEnd::ByItself(code)), _) => code,
        (Some(CommandEnd::Killed), _) | (_, Err(Error::Forced)) => FORCED,
        (Some(CommandEnd::Stopped(code)), _) if code != 0 => code,
        (_, Ok(())) => 0,
        (_, Err(error)) => bail!(with_causes(error)),
    };
    // A failure of COMMAND has been logged already. Killing what a finished COMMAND has left behind is no error.
    let is_news = |error: &Error| {
        !matches!((error, ending), (Error::Work(_), _) | (Error::Forced, Some(CommandEnd::ByItself(_))))
    };
    if let Some(error) = elected.err().filter(is_news) {
        tracing::error!("{}", with_causes(&error));
    }
    Ok(code)
}
