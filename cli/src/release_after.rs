//! `release-after`: releases for a program that elects by itself, once it has exited.

use std::{cell::OnceCell, env, pin::pin, process::ExitCode, time::Duration};

use anyhow::{anyhow, ensure};
use futures::FutureExt;
use kube_handover::internals::{Leases, name_in_token, with_causes};
use kube_handover_proto::{
    Record, TIME_TO_RELEASE,
    commands::{Disuse, NoRelease, OwnName, Pod, Program, Unsure, Usage},
};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use crate::{
    clock, cluster, duration,
    process::{CommandLine, KillCause, ProcessFamily, Received, SignalEvent, Signals},
};

/// How long a silent API server can delay the program's start.
const HEAD_START: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_millis(300);
/// A request that takes longer is given up in favour of a new connection.
const ATTEMPT_LIMIT: Duration = Duration::from_millis(3500);
/// The pause between reads of the Lease, until it is seen in use.
const LOOK_PERIOD: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The Lease that COMMAND elects on
    #[arg(long, value_name = "NAME", value_parser = crate::lease_name::parse)]
    lease: String,
    /// COMMAND's holder identity, or its part before `_`. No other pod may use it [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    identity: Option<String>,
    /// COMMAND's holder identity, with `*` for any text. It begins with this pod's name and a separator
    #[arg(long, value_name = "PATTERN")]
    holder: Option<String>,
    /// The time from SIGTERM to SIGKILL for descendants that COMMAND leaves behind
    #[arg(long, value_name = "D", default_value = "20s", value_parser = duration::parse, allow_hyphen_values = true)]
    drain_timeout: Duration,
    /// How long to try to release, once COMMAND is gone. Set it to what the grace period leaves [default: 4.5s]
    #[arg(long, value_name = "D", value_parser = duration::parse, allow_hyphen_values = true)]
    release_timeout: Option<Duration>,
    #[command(flatten)]
    command: CommandLine,
}

const EXAMPLES: &str = "\
Examples:
  kube-handover release-after --lease 4f2a91.example.com -- /manager --leader-elect
  kube-handover release-after --lease cert-manager-controller --holder \"$POD_NAME-external-*\" -- /controller";

pub async fn main(args: Args, cluster: &cluster::Flags) -> anyhow::Result<ExitCode> {
    let (mut signals, family) = (Signals::listen(args.command.stops_on())?, ProcessFamily::adopt_orphans()?);
    let config = cluster.config()?;
    let leases = Leases::new(config.clone(), Some(&args.lease))?;
    let release_timeout = args.release_timeout.unwrap_or(TIME_TO_RELEASE);
    ensure!(!release_timeout.is_zero(), "the release timeout must be above 0s");
    let name = own_name(&args, &config)?;

    let mut releaser = Releaser { leases, lease: &args.lease, last_seen: None };
    let first_seen = OnceCell::new();
    let hurried = {
        let (tried, first_attempt) = tokio::sync::oneshot::channel();
        let reading = async {
            let first = releaser.read_once(tried).await;
            releaser.report_usage(first_seen.get_or_init(|| first), name.as_ref()).await;
        };
        let mut reading = pin!(reading.fuse());
        let mut may_start = pin!(timeout(HEAD_START, first_attempt));
        loop {
            tokio::select! {
                biased;
                event = signals.next() => match event {
                    SignalEvent::Stop(signal) | SignalEvent::Hurry(signal) => return Ok(signal.exit_code().into()),
                    SignalEvent::Other(signal) => report_dropped(signal, &args.command),
                    SignalEvent::ChildChanged => {}
                },
                () = &mut reading => {}
                _ = &mut may_start => break,
            }
        }
        family.note_strangers();
        family.start(&args.command, &[], None)?;
        let reading = reading.then(|()| std::future::pending());
        tokio::select! {
            hurried = supervise(&family, &mut signals, &args) => hurried,
            hurried = reading => hurried,
        }
    };

    if let Some(name) = name {
        let program = Program { name, first_seen: first_seen.into_inner(), exited: clock::now() };
        let second_signal =
            async { while !hurried && !matches!(signals.next().await, SignalEvent::Hurry(_)) {} };
        releaser.release(&program, release_timeout, second_signal).await;
    }
    Ok(family.state().code.map_or(ExitCode::FAILURE, ExitCode::from))
}

/// `None` if nothing tells this pod's holder from another's.
fn own_name(args: &Args, config: &kube::Config) -> anyhow::Result<Option<OwnName>> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let named = name_in_token(Some(config));
    // An empty variable counts too, since only in a pod would anybody blank it.
    let unnamed = if env::var_os("KUBERNETES_SERVICE_HOST").is_some() { Pod::Unnamed } else { Pod::None };
    let pod = named.as_deref().map_or(unnamed, Pod::Named);
    match OwnName::new(args.identity.as_deref(), args.holder.as_deref(), &host, pod) {
        Ok(name) => Ok(Some(name)),
        Err(bad_input @ Unsure::LoosePattern { .. }) => Err(bad_input.into()),
        Err(unsure) => {
            warn!(reason = unsure.reason(), "the Lease will not be released: {unsure}");
            Ok(None)
        }
    }
}

fn report_dropped(signal: Received, command: &CommandLine) {
    if let (Some(signal), None) = (signal.as_stop_signal(), command.stop_signal) {
        warn!(
            reason = "signal_dropped",
            "got SIG{signal} before the command's start; if that is the image's STOPSIGNAL, pass --stop-signal {signal}"
        );
    }
}

/// Returns once the family is gone, with whether a second request to stop has come.
async fn supervise(family: &ProcessFamily, signals: &mut Signals, args: &Args) -> bool {
    let mut hurried = false;
    while family.has_command() {
        let event = family.next(signals).await;
        hurried |= matches!(event, SignalEvent::Hurry(_));
        match event {
            SignalEvent::Stop(signal) | SignalEvent::Hurry(signal) => {
                family.forward(args.command.stop_for(signal))
            }
            SignalEvent::Other(signal) => family.forward(signal),
            SignalEvent::ChildChanged => {}
        }
    }
    let mut drained = pin!(sleep(args.drain_timeout).fuse());
    while family.state().is_alive {
        let cause = tokio::select! {
            event = family.next(signals) => match event {
                SignalEvent::Hurry(_) => KillCause::SecondSignal,
                _ => continue,
            },
            () = &mut drained => KillCause::DrainTimeout,
        };
        hurried |= matches!(cause, KillCause::SecondSignal);
        family.kill();
        cause.log(family.state().code);
    }
    hurried
}

struct Releaser<'a> {
    leases: Leases,
    lease: &'a str,
    last_seen: Option<Record>,
}

impl Releaser<'_> {
    async fn read(&mut self) -> anyhow::Result<Record> {
        let record = self.leases.get(self.lease).await?.record().cloned().unwrap_or_default();
        Ok(self.last_seen.insert(record).clone())
    }

    /// Tries until one read succeeds. `tried` is dropped after the first attempt.
    async fn read_once(&mut self, tried: tokio::sync::oneshot::Sender<()>) -> Record {
        let mut tried = Some(tried);
        loop {
            match self.read().await {
                Ok(record) => return record,
                Err(error) if tried.take().is_some() => {
                    let error = with_causes(error.as_ref());
                    warn!(
                        reason = "api_unreachable",
                        error, "cannot read the Lease yet; starting the command all the same"
                    );
                }
                Err(_) => {}
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Reads the Lease until somebody elects on it, since a wrong name would otherwise show only in a slow rollout.
    async fn report_usage(&mut self, first: &Record, name: Option<&OwnName>) {
        let (began, mut warned) = (Instant::now(), false);
        loop {
            sleep(LOOK_PERIOD).await;
            let Ok(latest) = self.read().await else { continue };
            match Usage::of(first, &latest, began.elapsed(), name) {
                Usage::InUse if warned => {
                    return info!(reason = "lease_in_use", "the Lease is in use after all");
                }
                Usage::InUse => return,
                Usage::UnderOtherName { holder, flags } => {
                    let refusal = NoRelease::SimilarHolder { holder, flags };
                    return warn!(reason = refusal.reason(), "the Lease will not be released: {refusal}");
                }
                Usage::Unused(disuse) if !warned => {
                    self.warn_of(&disuse);
                    warned = true;
                }
                Usage::Unused(_) | Usage::TooEarly => {}
            }
        }
    }

    fn warn_of(&self, disuse: &Disuse) {
        warn!(
            reason = "lease_unused",
            "the command does not seem to elect on the Lease {}/{}: {disuse}; check --lease and --namespace, and that its election is on",
            self.leases.namespace(),
            self.lease
        );
    }

    async fn release(&mut self, program: &Program, limit: Duration, second_signal: impl Future<Output = ()>) {
        let (began, mut trouble) = (Instant::now(), anyhow!("no answer"));
        let attempts = async {
            loop {
                let until = began + Program::time_to_release(limit, self.last_seen.as_ref());
                if Instant::now() >= until {
                    return None;
                }
                match timeout_at(until.min(Instant::now() + ATTEMPT_LIMIT), self.try_release(program)).await {
                    Ok(Ok(outcome)) => return Some(outcome),
                    Ok(Err(error)) => trouble = error,
                    Err(_) => continue,
                }
                sleep_until(until.min(Instant::now() + RETRY_PERIOD)).await;
            }
        };
        let outcome = tokio::select! {
            outcome = attempts => outcome,
            // A forced stop still releases, so a second signal only cuts the timeout back to its default.
            () = second_signal.then(|()| sleep_until(began + TIME_TO_RELEASE)) => None,
        };
        match outcome {
            Some(Ok(())) => info!(reason = "released", "released the Lease for the command"),
            Some(Err(refusal @ (NoRelease::NoHolder | NoRelease::OtherHolder(_)))) => {
                info!(reason = refusal.reason(), "not releasing the Lease: {refusal}");
                if self.last_seen.as_ref().is_some_and(|record| record.uid.is_none()) {
                    self.warn_of(&Disuse::Absent);
                }
            }
            Some(Err(refusal)) => warn!(reason = refusal.reason(), "not releasing the Lease: {refusal}"),
            None => {
                let error = with_causes(trouble.as_ref());
                warn!(reason = "not_released", error, "gave up releasing the Lease; it is left to expire");
            }
        }
    }

    async fn try_release(&mut self, program: &Program) -> anyhow::Result<Result<(), NoRelease>> {
        let write = match program.release(&self.read().await?, clock::now()) {
            Ok(write) => write,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let written = self.leases.write(self.lease, write).await?;
        ensure!(written, "the Lease keeps changing");
        Ok(Ok(()))
    }
}
