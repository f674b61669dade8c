//! What our candidates may write, and when.

use std::time::Duration;

use kube_handover_proto::{Action, Record, Request, RevisionState, store::Refusal};

use super::{Excuse, Limit, Verdict, ledger::Ledger, require};
use crate::{
    fact::{Author, Fact, Pid, Sender},
    scenario::secs,
};

pub fn check(ledger: &Ledger, now: Duration, fact: Fact, excuses: &mut Vec<Excuse>) -> Verdict {
    let ours = |pid: Pid| ledger.processes[pid].is_ours();
    match fact {
        Fact::Did(pid, Action::Send(_, request, _)) if ours(pid) => check_sent(ledger, pid, request),
        Fact::Refused(Sender { pid, .. }, Refusal::Invalid(field)) if ours(pid) => {
            Err((super::Rule::WritesAreWellFormed, format!("{field} is invalid")))
        }
        Fact::Stored { by: Author::Process(sender), change, before: Some(before), after: Some(after) }
            if ours(sender.pid) =>
        {
            check_applied(ledger, now, sender.pid, before, after).or_else(|broken| {
                // It has landed on a state that it was not made on.
                let writes = ledger.blind(sender, change).ok_or(broken)?;
                let mut excuse = Excuse::new(ledger, Limit::Restored, writes);
                excuse.writes.push(now);
                excuses.push(excuse);
                Ok(())
            })
        }
        _ => Ok(()),
    }
}

fn check_sent(ledger: &Ledger, pid: Pid, request: &Request) -> Verdict {
    let name = ledger.processes[pid].name;
    let (Request::Create(record) | Request::Update(record)) = request else { return Ok(()) };
    let conditional = record.uid.is_some() && record.version.is_some();
    require!(
        conditional || matches!(request, Request::Create(_)),
        WritesAreWellFormed,
        "{name} lacks a precondition"
    );
    require!(
        record.holder().is_some() || ledger.term(pid).is_none(),
        ReleaseFollowsWork,
        "{name} releases at work"
    );
    Ok(())
}

fn check_applied(ledger: &Ledger, now: Duration, pid: Pid, before: &Record, after: &Record) -> Verdict {
    let (writer, spec) = (&ledger.processes[pid], &after.spec);
    let name = writer.name;
    require!(before.foreign == after.foreign, WritesAreWellFormed, "{name} drops what belongs to others");
    let proven = |record: &Record| {
        let all = record.known_revisions().into_iter().flat_map(|known| &known.revisions);
        Vec::from_iter(all.filter(|it| it.state == RevisionState::Proven).map(|it| it.name.clone()))
    };
    require!(proven(after).starts_with(&proven(before)), ProofIsFinal, "{name} takes a proof off the Lease");
    let holder = ledger.named(before);
    if after.holder().is_some_and(|holder| *holder != writer.identity) {
        require!(before.spec == after.spec, WritesAreWellFormed, "{name} changes another's spec");
        let on_ours = holder.is_some_and(|holder| ledger.processes[holder].is_ours());
        require!(on_ours, WritesAreWellFormed, "{name} annotates another elector's term");
        return Ok(());
    }
    let complete = spec.holder.is_some() && spec.acquired.is_some() && spec.renewed.is_some();
    let complete = complete && spec.duration_seconds.is_some() && spec.transitions.is_some();
    require!(complete, WritesAreWellFormed, "{name} leaves a field out");
    if before.holder().is_none() || holder == Some(pid) {
        return Ok(());
    }
    // Taking back an acquisition that is in flight is a release, and needs what the acquisition needs.
    if after.holder().is_none() && writer.last_claimed != before.version {
        let dead = holder.map(|holder| &ledger.processes[holder]);
        let dead = dead.is_some_and(|dead| !dead.alive && dead.term.is_none() && dead.node.pod.is_some());
        require!(
            dead,
            ReleaseFollowsWork,
            "{name} releases for {:?}, which is not proved dead",
            before.holder()
        );
    } else {
        let recorded = before.spec.duration_seconds.map(|seconds| secs(seconds.unsigned_abs().into()));
        let expiry =
            writer.clock.after(ledger.renewed_at(), recorded.unwrap_or(writer.node.timings.lease_duration));
        require!(
            now >= expiry,
            NoEarlyTakeover,
            "{name} takes from {:?} before {expiry:.3?}",
            before.holder()
        );
    }
    Ok(())
}
