//! The checks of the leader's program. Startup and liveness can end its term, and readiness only steers its route.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use anyhow::ensure;
use kube_handover::{Reason, Term, internals};
use kube_handover_proto::{ShardIndex, Trial};
use tokio::{time::Instant, try_join};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    per_shard::PerShard,
    probe::{Probe, ProbeVerdict, Prober, Tolerance, awake_for},
    standby::Failing,
};
use crate::{duration, sharded};

/// The default start timeout, to which the time that the probes allow is added.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Without a check, a program proves its revision by running for this long.
const RUNNING_IS_PROOF: Duration = Duration::from_secs(5);
/// How often `--health-url` is asked once it answers, unless the health timeout is short.
const URL_PERIOD: Duration = Duration::from_secs(1);
const URL_HASTE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(40));

#[derive(clap::Args)]
#[group(id = "health")]
pub struct Flags {
    /// A Kubernetes probe in JSON. The other two wait until it passes, and COMMAND is killed if it fails
    #[arg(long, value_name = "PROBE", value_parser = PerShard::parser(Probe::that_kills))]
    startup_probe: Option<PerShard<Probe>>,
    /// A Kubernetes probe in JSON. If it fails, COMMAND is killed and the term ends as stalled
    #[arg(long, value_name = "PROBE", value_parser = PerShard::parser(Probe::that_kills))]
    liveness_probe: Option<PerShard<Probe>>,
    /// A Kubernetes probe in JSON. --service reaches the leader only while it passes. It ends no term but a trial
    #[arg(long, value_name = "PROBE", value_parser = PerShard::parser(str::parse::<Probe>))]
    readiness_probe: Option<PerShard<Probe>>,
    /// Short for a startup and a liveness probe: a term is starting until this answers, and stalled when it no longer does
    #[arg(long, value_name = "URL")]
    health_url: Option<String>,
    /// How long --promote, --startup-probe, the first answer of --health-url and a revision's trial may take, from winning [default: 2m more than the probes allow]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(requires = "starts")]
    start_timeout: Option<Duration>,
    /// How long --health-url may go without an answer after that, and a promote may be pending while a standby's check fails
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(requires = "stalls")]
    health_timeout: Duration,
}

pub struct ProgramHealth {
    startup: Option<Probe>,
    /// `--health-url`: a startup probe until it has passed, and a liveness probe from then on.
    url: Option<Probe>,
    liveness: Option<Probe>,
    readiness: Option<Probe>,
    start_timeout: Duration,
    health_timeout: Duration,
    /// Whether a term has to show that it is healthy, even without a check.
    proves_revision: bool,
}

/// Why the term has to end.
struct Stalled(String);

impl ProgramHealth {
    pub fn new(flags: &Flags, shard: Option<ShardIndex>, proves_revision: bool) -> anyhow::Result<Self> {
        let [startup, liveness, readiness] =
            flags.probes().map(|(flag, probe)| probe.map(|probe| probe.value(flag, shard)).transpose());
        let (startup, liveness, readiness) = (startup?, liveness?, readiness?);
        let allowed = allowed_start(startup.as_ref(), liveness.as_ref(), readiness.as_ref());
        let start_timeout = flags.start_timeout.unwrap_or(START_TIMEOUT.saturating_add(allowed));
        ensure!(!start_timeout.is_zero(), "the start timeout must be above 0s");
        let timeout = flags.health_timeout;
        ensure!(!timeout.is_zero(), "the health timeout must be above 0s");
        let url = flags
            .health_url
            .as_ref()
            .map(|url| shard.map_or(url.clone(), |shard| sharded::filled(url, shard)));
        let mut url = url.map(|url| Probe::of_url(&url, URL_PERIOD.min(timeout / 4))).transpose()?;
        if let Some(url) = &mut url {
            (url.timeout, url.tolerance, url.haste) = (timeout, Tolerance::Silence(timeout), URL_HASTE);
        }
        Ok(Self {
            startup,
            url,
            liveness,
            readiness,
            start_timeout,
            health_timeout: timeout,
            proves_revision,
        })
    }

    pub fn trial_of(&self, revision: String) -> Trial {
        Trial { revision: revision.into(), limit: self.start_timeout, least: RUNNING_IS_PROOF }
    }

    pub fn has_checks(&self) -> bool {
        [&self.startup, &self.url, &self.liveness, &self.readiness].into_iter().any(Option::is_some)
    }

    /// Resolves when the time to start is over, with its length in words.
    pub async fn start_limit(&self) -> String {
        awake_for(self.start_timeout).await;
        duration::show(self.start_timeout)
    }

    /// Resolves, with the reason, when a promote is not worth waiting for any longer.
    pub async fn promote_limit(
        &self,
        standby: &Failing,
        start_limit: impl Future<Output = String>,
    ) -> String {
        tokio::select! {
            limit = start_limit => format!("promote has not succeeded within the start timeout of {limit}"),
            failure = standby.throughout(self.health_timeout) => format!(
                "promote has not succeeded within the health timeout of {}, and {failure}",
                duration::show(self.health_timeout)
            ),
        }
    }

    /// Checks a COMMAND that has run since `started`. Returns only after it has ended the term as stalled.
    pub async fn watch(&self, term: &Term, started: Instant, start_limit: impl Future<Output = String>) {
        if !self.has_checks() {
            if self.proves_revision {
                awake_for(RUNNING_IS_PROOF).await;
                internals::report_healthy(term);
            }
            return pending().await;
        }
        let Err(Stalled(why)) = self.check(term, started, start_limit).await;
        internals::give_up(term, Reason::WorkStalled, &why);
    }

    async fn check(
        &self,
        term: &Term,
        started: Instant,
        start_limit: impl Future<Output = String>,
    ) -> Result<Infallible, Stalled> {
        let prober = |probe: &Option<Probe>| probe.as_ref().map(|probe| Prober::new(probe, started));
        let (began, mut start_limit) = (Instant::now(), pin!(start_limit));
        internals::report_ready(term, false);
        start(prober(&self.startup), term, &mut start_limit).await?;
        let url = start(prober(&self.url), term, &mut start_limit).await?;

        let [answered, lived, was_ready] = [(); 3].map(|()| CancellationToken::new());
        // A liveness probe's delay can be minutes, in which the others have long shown that the program serves.
        let is_delayed = self.liveness.as_ref().is_some_and(|probe| !probe.delay.is_zero());
        if is_delayed && (self.startup.is_some() || self.url.is_some() || self.readiness.is_some()) {
            lived.cancel();
        }
        let passing_once = async {
            tokio::join!(answered.cancelled(), lived.cancelled(), was_ready.cancelled());
            on_all_passed(term, began);
            Ok(())
        };
        let (never, ..) = try_join!(
            follow_readiness(prober(&self.readiness), term, &was_ready),
            follow_liveness(url, term, &answered),
            follow_liveness(prober(&self.liveness), term, &lived),
            passing_once,
        )?;
        Ok(never)
    }
}

impl Flags {
    fn probes(&self) -> [(&'static str, Option<&PerShard<Probe>>); 3] {
        [
            ("startup-probe", self.startup_probe.as_ref()),
            ("liveness-probe", self.liveness_probe.as_ref()),
            ("readiness-probe", self.readiness_probe.as_ref()),
        ]
    }

    pub fn ensure_each_names_shard(&self) -> anyhow::Result<()> {
        let probes = self.probes().map(|(flag, probe)| (flag, probe.map(|probe| &probe.text)));
        let mut checks = probes.into_iter().chain([("health-url", self.health_url.as_ref())]);
        checks
            .try_for_each(|(flag, text)| text.map_or(Ok(()), |text| sharded::ensure_names_shard(flag, text)))
    }
}

/// The longest that the probes may rightly take to pass for the first time.
fn allowed_start(startup: Option<&Probe>, liveness: Option<&Probe>, readiness: Option<&Probe>) -> Duration {
    let until_it_fails = |probe: &Probe| match probe.tolerance {
        Tolerance::Failures(most) => probe.time_for(most),
        Tolerance::Silence(limit) => limit,
    };
    let (startup, liveness) = (startup.map(until_it_fails), liveness.map(until_it_fails));
    let readiness = readiness.map(|probe| probe.time_for(probe.successes));
    startup.unwrap_or_default().saturating_add(liveness.max(readiness).unwrap_or_default())
}

/// Each check of the program, readiness included, has passed once in this term.
fn on_all_passed(term: &Term, began: Instant) {
    internals::report_healthy(term);
    info!(
        reason = "command_healthy",
        "the command has passed its checks after {}",
        duration::show(began.elapsed())
    );
}

/// Makes one attempt, and notes a miss as the cause in case the trial runs out of time. Cancel-safe.
async fn attempt(prober: &mut Prober, term: &Term) {
    prober.next().await;
    if let ProbeVerdict::Open(cause) | ProbeVerdict::Fails(cause) = prober.verdict() {
        internals::diagnose(term, &format!("{}: {cause}", prober.probe.target));
    }
}

/// Runs a startup probe, and gives its prober back once it has passed.
async fn start(
    prober: Option<Prober>,
    term: &Term,
    limit: &mut (impl Future<Output = String> + Unpin),
) -> Result<Option<Prober>, Stalled> {
    let Some(mut prober) = prober else { return Ok(None) };
    loop {
        let over = tokio::select! {
            biased;
            () = attempt(&mut prober, term) => None,
            limit = &mut *limit => Some(limit),
        };
        return Err(Stalled(match (prober.verdict(), over) {
            (ProbeVerdict::Passes, _) => return Ok(Some(prober)),
            (ProbeVerdict::Open(_), None) => continue,
            (ProbeVerdict::Open(cause), Some(limit)) => format!(
                "{} has not answered within the start timeout of {limit} ({})",
                prober.probe.target,
                internals::printable(cause)
            ),
            (ProbeVerdict::Fails(cause), _) => format!("startup: {}", prober.failure(cause)),
        }));
    }
}

async fn follow_liveness(
    prober: Option<Prober>,
    term: &Term,
    passed: &CancellationToken,
) -> Result<(), Stalled> {
    let Some(mut prober) = prober else {
        passed.cancel();
        return Ok(());
    };
    loop {
        match prober.verdict() {
            ProbeVerdict::Open(_) => {}
            ProbeVerdict::Passes => passed.cancel(),
            ProbeVerdict::Fails(cause) => {
                return Err(Stalled(format!("liveness: {}", prober.failure(cause))));
            }
        }
        attempt(&mut prober, term).await;
    }
}

async fn follow_readiness(
    prober: Option<Prober>,
    term: &Term,
    passed: &CancellationToken,
) -> Result<Infallible, Stalled> {
    let Some(mut prober) = prober else {
        internals::report_ready(term, true);
        passed.cancel();
        return pending().await;
    };
    loop {
        let before = std::mem::discriminant(prober.verdict());
        attempt(&mut prober, term).await;
        if std::mem::discriminant(prober.verdict()) == before {
            continue;
        }
        internals::report_ready(term, *prober.verdict() == ProbeVerdict::Passes);
        if let ProbeVerdict::Fails(cause) = prober.verdict() {
            warn!(reason = "command_unready", "readiness: {}", prober.failure(cause));
        } else {
            info!(reason = "command_ready", "readiness: {} passes", prober.probe.target);
            passed.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_default_start_timeout_outlasts_what_the_probes_allow() {
        let start_timeout = |flag: &str| {
            let cli = crate::Cli::parse_from(["", "run", "--lease=a", flag, "true"]);
            let crate::Command::Run(args) = cli.command else { unreachable!() };
            ProgramHealth::new(&args.health, None, false).unwrap().start_timeout.as_secs()
        };
        assert_eq!(start_timeout("--health-url=http://localhost/"), 120);
        for (kind, fields, allowed) in [
            ("startup", r#""initialDelaySeconds":300,"failureThreshold":60"#, 900),
            ("startup", r#""timeoutSeconds":30,"failureThreshold":60"#, 1800),
            ("readiness", r#""initialDelaySeconds":600"#, 600),
        ] {
            let flag = format!(r#"--{kind}-probe={{"tcpSocket":{{"port":1}},{fields}}}"#);
            assert!((allowed + 120..allowed + 180).contains(&start_timeout(&flag)), "{flag}");
        }
    }
}
