//! The library as an application uses it, with work that only waits to be stopped.

use futures::future::{join_all, try_join_all};
use kube_handover::{Election, Leadership, Term};
use tokio::signal::unix::{SignalKind, signal};

use super::{Settings, lease_for_slot, say};

#[derive(clap::Args)]
#[group(id = "library")]
pub struct Args {
    /// How many Leases to stand for
    #[arg(long, default_value_t = 1)]
    slots: usize,
    /// Exit on SIGTERM, and leave the Lease to expire
    #[arg(long)]
    no_release: bool,
    #[arg(long)]
    crash_takeover: bool,
}

pub async fn main(args: &Args, settings: &Settings, config: kube::Config) -> anyhow::Result<()> {
    let elections: Vec<_> = (0..args.slots).map(|slot| election(args, settings, &config, slot)).collect();
    let standing: Vec<_> = elections.iter().map(|election| knows_the_holder(election.leadership())).collect();
    tokio::spawn(async {
        join_all(standing).await;
        say("ready", 0);
    });
    if args.no_release {
        let mut sigterm = signal(SignalKind::terminate())?;
        tokio::spawn(async move {
            sigterm.recv().await;
            say("stopped", 0);
            std::process::exit(0)
        });
    }
    let runs =
        elections.into_iter().enumerate().map(|(slot, election)| election.run(move |term| work(term, slot)));
    try_join_all(runs).await?;
    Ok(())
}

fn election(args: &Args, settings: &Settings, config: &kube::Config, slot: usize) -> Election {
    let mut election = Election::new(config.clone(), lease_for_slot(&settings.lease, slot))
        .identity(&settings.identity)
        .lease_duration(settings.lease_duration)
        .renew_deadline(settings.renew_deadline)
        .retry_period(settings.retry_period);
    if args.no_release {
        election = election.shutdown_on(std::future::pending::<()>());
    }
    if args.crash_takeover {
        election = election.crash_takeover(true);
    }
    election
}

async fn work(term: Term, slot: usize) {
    say("started", slot);
    term.stopping().await;
    say("stopped", slot);
}

async fn knows_the_holder(mut leadership: Leadership) {
    while leadership.status().holder().is_none() && leadership.changed().await.is_some() {}
}
