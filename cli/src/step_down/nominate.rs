//! `step-down --to`: the requests of a [`Nomination`].

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use kube_handover::internals::Leases;
use kube_handover_proto::{
    Identity, Record,
    commands::{Nomination, Turn},
};

use super::{ATTEMPTS, refusal};
use crate::{duration, follow::RetryWindow};

/// A standby answers in one round trip, or after its next read if its watch has died.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const SLOW_WRITE: Duration = Duration::from_secs(1);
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
    window: &mut RetryWindow,
) -> anyhow::Result<()> {
    let nomination = Nomination::new(pod.clone(), &record);
    let time_to_answer = timeout.min(TIME_TO_ANSWER);
    // The time to answer runs from the first invitation that has landed.
    let mut answer: Option<RetryWindow> = None;
    let (mut attempts, mut slowest) = (0, Duration::ZERO);
    while attempts < ATTEMPTS {
        let write = match nomination.turn(&record, answer.is_some()).map_err(|why| refusal(why, &record))? {
            Turn::TermOver => return Ok(()),
            Turn::Invite(_) if record.is_slow() => bail!(
                "its holder's writes are so slow that an invitation could cost it a renewal, so the leader stays; \
                 try again later, or without --to"
            ),
            Turn::AwaitAnswer if !answer.as_ref().is_some_and(RetryWindow::is_over) => None,
            Turn::AwaitAnswer => nomination.withdrawal(&record).map(|write| (write, Write::Withdrawal)),
            Turn::Invite(write) => Some((write, Write::Invitation)),
            Turn::Ask(write) => Some((write, Write::Request)),
        };
        if let Some((write, what)) = write {
            let sent = Instant::now();
            let written = leases.write(name, write).await;
            slowest = slowest.max(sent.elapsed());
            match (written, what) {
                (Ok(true), Write::Invitation) => {
                    answer.get_or_insert_with(|| RetryWindow::new(time_to_answer));
                    attempts += 1;
                }
                (Ok(true), Write::Request) => return Ok(()),
                (Ok(true), Write::Withdrawal) => bail!(
                    "{pod:?} has not answered within {}, so the leader stays: {}",
                    duration::show(time_to_answer),
                    why_no_answer(slowest)
                ),
                (Ok(false), _) => attempts += 1,
                (Err(error), _) => window.bear(error).await?,
            }
        } else {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        let seen = window.retry(async || leases.get(name).await).await?;
        record = seen.record().cloned().context("it has been deleted")?;
    }
    let left = if nomination.withdrawal(&record).is_some() {
        "; the invitation stays until this term ends"
    } else {
        ""
    };
    bail!("it changed under each of {ATTEMPTS} attempts, which took up to {}{left}", duration::show(slowest))
}

fn why_no_answer(slowest: Duration) -> String {
    match slowest > SLOW_WRITE {
        true => format!(
            "writes take up to {}, so its answer may have lost to the leader's renewals",
            duration::show(slowest)
        ),
        false => {
            "it is no ready standby of this Lease, may not watch it, or runs a release without --to".into()
        }
    }
}

enum Write {
    Invitation,
    Request,
    Withdrawal,
}
