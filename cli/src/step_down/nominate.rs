//! `step-down --to`: the requests of a [`Nomination`].

use std::time::Duration;

use anyhow::{Context, bail};
use kube_handover::internals::Leases;
use kube_handover_proto::{
    Identity, Record,
    commands::{Nomination, Turn},
};

use super::{ATTEMPTS, refusal};
use crate::{duration, follow::Patience};

/// A standby answers in one round trip, or after its next read if its watch has died.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// The value parser for clap.
pub fn pod(text: &str) -> Result<Identity, &'static str> {
    match ["pod/", "pods/", "po/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text) {
        "" => Err("it needs a pod's name"),
        name => Ok(name.into()),
    }
}

/// Returns once the leader has been asked with `pod` next in line, or its term is over.
pub async fn order(
    leases: &Leases,
    name: &str,
    pod: &Identity,
    mut record: Record,
    timeout: Duration,
    patience: &mut Patience,
) -> anyhow::Result<()> {
    let nomination = Nomination::new(pod.clone(), &record);
    let time_to_answer = timeout.min(TIME_TO_ANSWER);
    let answer = Patience::new(time_to_answer);
    let (mut invited, mut attempts) = (false, 0);
    while attempts < ATTEMPTS {
        let write = match nomination.turn(&record, invited).map_err(|why| refusal(why, &record))? {
            Turn::TermOver => return Ok(()),
            Turn::AwaitAnswer if !answer.is_over() => None,
            Turn::AwaitAnswer => nomination.withdrawal(&record).map(|write| (write, Write::Withdrawal)),
            Turn::Invite(write) => Some((write, Write::Invitation)),
            Turn::Ask(write) => Some((write, Write::Request)),
        };
        if let Some((write, what)) = write {
            match (leases.write(name, write).await, what) {
                (Ok(true), Write::Invitation) => (invited, attempts) = (true, attempts + 1),
                (Ok(true), Write::Request) => return Ok(()),
                (Ok(true), Write::Withdrawal) => bail!(
                    "{pod:?} has not answered within {}, so the leader stays: it is no ready standby of this Lease, \
                     may not watch it, or runs a release without --to",
                    duration::show(time_to_answer)
                ),
                (Ok(false), _) => attempts += 1,
                (Err(error), _) => patience.bear(error).await?,
            }
        } else {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        let seen = patience.retry(async || leases.get(name).await).await?;
        record = seen.record().cloned().context("it has been deleted")?;
    }
    bail!("it changed under each of {ATTEMPTS} attempts")
}

enum Write {
    Invitation,
    Request,
    Withdrawal,
}
