//! Whether the policy of `fence` locks the leader out.

use std::time::Duration;

use anyhow::bail;
use kube_handover::{
    Reason,
    internals::{Leases, Lockout, Objection},
};
use kube_handover_proto::{Identity, Record, Tenure};

use crate::text;

/// The policy's copy of the Lease lags a little, and the holder can change between two requests.
const LOOKS: usize = 10;
const PAUSE: Duration = Duration::from_millis(200);

/// Prints nothing if no fence objects to `candidate`. `asker` is whoever runs the command, perhaps the same.
pub async fn check(candidate: &Leases, asker: &Leases, name: &str, impersonated: bool) -> anyhow::Result<()> {
    for look in 1..=LOOKS {
        let objection = match candidate.ask_fence(name).await {
            Ok(Some(objection)) => objection,
            Ok(None) => break,
            // A quota on Leases can refuse the dry run, and yet not keep a candidate from a Lease that exists.
            Err(error) => return text::print(&text::escape(&format!("# cannot ask for a fence: {error}"))),
        };
        if !impersonated && !objection.names_a_pod() {
            return locked_out(&objection, "any leader with these credentials", Lockout::NoPod);
        }
        let record = candidate.get(name).await?.record().cloned().unwrap_or_default();
        if objection.saw(record.holder()) {
            return check_name(&objection, asker, &record).await;
        } else if look == LOOKS {
            return locked_out(&objection, "the next leader, or this one", Lockout::StaleCopy);
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// The objection is right for a standby, so what remains to ask is whether any pod has the leader's name.
async fn check_name(objection: &Objection, asker: &Leases, record: &Record) -> anyhow::Result<()> {
    let Some(leader) = leader(record) else { return say(objection, "every pod, since nobody leads") };
    let pod = leader.as_str().split('_').next().unwrap_or_default();
    match asker.has_pod(objection.namespace().unwrap_or(asker.namespace()), pod).await {
        Ok(true) => say(objection, &format!("every pod but {pod:?}, while that holds the Lease")),
        Ok(false) => locked_out(objection, &format!("{leader:?}, which names no pod"), Lockout::OtherName),
        Err(error) if error.reason == Reason::Forbidden => {
            let advice =
                format!("You may not get pods. If there is none of that name, {}", Lockout::OtherName);
            say(objection, &format!("every pod but {pod:?}. {advice}"))
        }
        Err(error) => Err(error.into()),
    }
}

/// The holder, or the last one if its term failed: a leader that finds itself locked out releases.
fn leader(record: &Record) -> Option<&Identity> {
    match record.tenure() {
        Tenure::Held(holder) => Some(holder),
        Tenure::Released(Some(mark)) if !mark.ended_well => Some(&mark.holder),
        _ => None,
    }
}

fn locked_out(objection: &Objection, whom: &str, lockout: Lockout) -> anyhow::Result<()> {
    if objection.enforced {
        bail!("{}: the fence refuses {whom}, because {lockout}", Reason::FencedOut);
    }
    say(objection, &format!("{whom}, because {lockout} ({})", Reason::FencedOut))
}

fn say(objection: &Objection, whom: &str) -> anyhow::Result<()> {
    let verb = if objection.enforced { "refuses" } else { "would refuse" };
    text::print(&text::escape(&format!("# the fence {verb} {whom}")))
}
