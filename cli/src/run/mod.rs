//! `run`: runs COMMAND only while this process leads.

mod action;
mod health;
mod job;
mod per_shard;
mod probe;
mod revision;
mod standby;
mod supervisor;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use kube_handover::{
    Election, Error, ProbeServer,
    internals::{self, with_causes},
};
use kube_handover_proto::{ShardIndex, Trial};

use self::{
    action::{WarmAction, WarmActions},
    health::ProgramHealth,
    per_shard::PerShard,
    standby::Failing,
    supervisor::{CommandEnd, Duty, Supervisor},
};
use crate::{
    cluster, duration,
    process::{self, CommandLine, KILLED, Signals},
    sharded,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("stalls").args(["promote", "health_url"]).multiple(true))]
#[command(group = clap::ArgGroup::new("starts").args(["promote", "health_url", "startup_probe", "liveness_probe", "readiness_probe"]).multiple(true))]
pub struct Args {
    /// The Lease that the candidates share
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: String,
    /// Share so many shards among the replicas, and run COMMAND once for each. A check or an action names it as {shard}, or {9000+shard}
    #[arg(long, value_name = "N", value_parser = sharded::count())]
    shards: Option<u16>,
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
    #[arg(long, value_name = "ACTION", requires = "demote", value_parser = PerShard::parser(str::parse::<WarmAction>))]
    promote: Option<PerShard<WarmAction>>,
    /// Do this at the end of a term. Its success says that the work has stopped; otherwise COMMAND is killed
    #[arg(long, value_name = "ACTION", requires = "promote", value_parser = PerShard::parser(str::parse::<WarmAction>))]
    demote: Option<PerShard<WarmAction>>,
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
COMMAND gets KUBE_HANDOVER_IDENTITY and KUBE_HANDOVER_TOKEN, and with --shards KUBE_HANDOVER_SHARD and
KUBE_HANDOVER_SHARD_COUNT. With --promote, the actions get them instead.

Examples:
  kube-handover run --lease worker -- ./worker --verbose
  kube-handover run --lease web --stop-signal QUIT -- nginx -g 'daemon off;'
  kube-handover run --lease worker --http :8080 --ready-url http://localhost:15021/healthz/ready -- ./worker
  kube-handover run --lease api --health-url http://localhost:9000/health -- ./api
  kube-handover run --lease db --liveness-probe '{\"tcpSocket\":{\"port\":5432},\"periodSeconds\":5}' -- ./db
  kube-handover run --lease api --ready-url http://localhost:9000/ready --promote http://localhost:9000/promote --demote http://localhost:9000/demote -- ./api
  kube-handover run --lease web --service web -- ./server
  kube-handover run --lease consumer --shards 12 --health-url 'http://localhost:{9000+shard}/health' -- ./consumer
  kube-handover run --lease report --once --wait-timeout 0 -- ./report
  kube-handover run --lease worker --lease-duration 3m --renew-deadline 2m --drain-timeout 8s -- ./worker";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    // First of all: until it has a handler, PID 1 ignores SIGTERM.
    let mut signals = Signals::listen(args.command.stops_on())?;
    args.check_combination()?;
    // No trial for a warm program, which has started before its pod is ready, or for a job, which has no rollout.
    let on_trial = args.revision.on_trial().filter(|_| args.promote.is_none() && args.is_service());
    let (duties, standby) = (args.duties(on_trial.is_some())?, Failing::default());
    let trial = on_trial.map(|revision| duties[0].health.trial_of(revision));
    let election = args.election(cluster.config()?, &duties[0].health, &standby, trial)?;
    election.validate()?;
    args.command.check()?;
    let _probes = args.http.as_deref().map(|address| serve_probes(&election, address)).transpose()?;

    let leadership = election.leadership();
    args.job.limit_wait(&leadership);
    let (supervisor, election) = Supervisor::new(&args, duties, standby, election)?;
    let (work, assignments) = supervisor::assignments();
    let elected = tokio::select! {
        biased;
        never = supervisor.serve(&mut signals, assignments) => match never {},
        elected = internals::work_dies_when_forced(election).run(move |term| work.run(term)) => elected,
    };
    let stopped =
        if args.is_service() || args.shards.is_some() { 0 } else { supervisor.request().exit_code() };
    let ending = supervisor.finish(&mut signals).await?;
    Ok(args.job.exit_code(&leadership, ending, exit_code(ending, elected)?, stopped).into())
}

impl Args {
    /// Whether the flags show COMMAND to be a service. Anything else may be a job, which exit code 0 would mark as done.
    fn is_service(&self) -> bool {
        (self.http.is_some() || self.promote.is_some() || self.service.is_some()) && !self.job.is_one()
    }

    fn check_combination(&self) -> anyhow::Result<()> {
        ensure!(
            !(self.job.once && self.promote.is_some()),
            "--once cannot be used with --promote, which starts COMMAND on every replica and keeps it running"
        );
        if self.shards.is_some() {
            let given = [
                ("once", self.job.once),
                ("wait-timeout", self.job.wait_timeout.is_some()),
                ("service", self.service.is_some()),
                ("fenced", self.fenced),
            ];
            sharded::ensure_none_needs_one_leader(|flag| given.contains(&(flag, true)))?;
            if self.promote.is_none() {
                self.health.ensure_each_names_shard()?;
                process::check_keeper("--shards")?;
            }
        }
        Ok(())
    }

    /// For `inject`: whether the flags that can name a shard make sense for this one.
    pub fn check_for(&self, shard: Option<ShardIndex>) -> anyhow::Result<()> {
        for (flag, action) in [("promote", &self.promote), ("demote", &self.demote)] {
            action.iter().try_for_each(|action| action.value(flag, shard).map(drop))?;
        }
        ProgramHealth::new(&self.health, shard, false).map(drop)
    }

    /// One for each shard, or else one.
    fn duties(&self, has_trial: bool) -> anyhow::Result<Vec<Duty>> {
        let duty = |index| {
            let shard = self.shards.map(|_| ShardIndex(index));
            let action = |flag, action: &PerShard<WarmAction>| action.value(flag, shard)?.checked(flag);
            let actions = self.promote.as_ref().zip(self.demote.as_ref()).map(|(promote, demote)| {
                anyhow::Ok(WarmActions {
                    promote: action("promote", promote)?,
                    demote: action("demote", demote)?,
                })
            });
            Ok(Duty {
                health: ProgramHealth::new(&self.health, shard, has_trial)?,
                actions: actions.transpose()?,
            })
        };
        (0..self.shards.unwrap_or(1)).map(duty).collect()
    }

    fn election(
        &self,
        config: kube::Config,
        health: &ProgramHealth,
        standby: &Failing,
        trial: Option<Trial>,
    ) -> anyhow::Result<Election> {
        fn set<T>(election: Election, value: Option<T>, setter: fn(Election, T) -> Election) -> Election {
            value.into_iter().fold(election, setter)
        }
        let mut election = Election::new(config, &self.lease);
        election = set(election, self.identity.clone(), Election::identity);
        election = set(election, self.revision.revision.clone(), Election::revision);
        election = set(election, self.shards, Election::shards);
        election = set(election, self.service.clone(), Election::service);
        election = set(election, self.lease_duration, Election::lease_duration);
        election = set(election, self.renew_deadline, Election::renew_deadline);
        election = set(election, self.retry_period, Election::retry_period);
        election = set(election, self.drain_timeout, Election::drain_timeout);
        election = set(election, self.release_timeout, Election::release_timeout);
        let checks = self.standby.checks(self.promote.is_some(), standby)?;
        election = checks.into_iter().fold(election, Election::check);
        election = internals::reports_health(election, self.promote.is_some() || health.has_checks());
        election = internals::with_trial(election, trial, !self.job.once);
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
        (Some(CommandEnd::Killed), _) | (_, Err(Error::Forced)) => KILLED,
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
