//! One worker and growing tokens, and the exact circumstances in which they are not promised.

use std::time::Duration;

use super::{
    Verdict,
    ledger::{Ledger, Stint, TermLog},
    require,
};
use crate::{
    fact::{Author, Change, Pid},
    scenario::{Edit, ms, secs},
};

/// What the work of a process that wakes too late gets to unwind.
pub const AFTER_WAKING: Duration = ms(1200);

/// A limit that `docs/safety.md` states. Each has an example of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// The earlier holder was frozen when its work had to be gone, and is so still or has only just woken.
    Frozen,
    /// The earlier holder's wrapper was killed, its command runs on, and its lease has run out.
    Orphan,
    /// The earlier holder is client-go, and its lease has run out or it has released ahead of its work.
    ClientGoStopsLate,
    /// A third party cleared a client-go holder, which cannot be told from its release.
    ClientGoCleared,
    /// The Lease was deleted or cleared, and client-go took it before the holder had written it back.
    VacatedAndTakenByClientGo,
    /// As above, but it was one of ours, which had not been shown both the holder and its removal.
    VacatedUnseen,
    /// An operator declared a live holder dead.
    ForcedRelease,
    /// A peer wrote over the holder without a precondition.
    Usurped,
    /// etcd was restored under the earlier holder, or under the later one's view, or a write from before
    /// the restore met its precondition because a version was issued again. Or such versions made the later one
    /// take the earlier one's holding and removal for stale events.
    Restored,
}

/// Judges the term that `pid` has just begun against every other. Two of client-go's are not our concern.
pub fn check_begin(ledger: &Ledger, now: Duration, pid: Pid, limits: &mut Vec<Limit>) -> Verdict {
    let Some((new, others)) = ledger.terms.split_last() else { return Ok(()) };
    require!(new.stint < ledger.stints.len(), OneWorker, "{} works, and has never held the Lease", new.name);
    for other in others {
        // A reply can be so late that the term that begins last is not the one that acquired last.
        let (earlier, later) = if other.stint <= new.stint { (other, new) } else { (new, other) };
        let ours = [pid, other.pid].map(|pid| ledger.processes[pid].is_ours());
        if other.gone.is_none() && ours.contains(&true) {
            let limit = excuse(ledger, now, earlier, later).filter(|_| other.pid != pid);
            require!(limit.is_some(), OneWorker, "{} begins while {} works", new.name, other.name);
            limits.extend(limit);
        } else if ours == [true; 2] && new.token <= other.token {
            let limit = match earlier == new {
                true => excuse(ledger, now, earlier, later),
                false => edited_between(
                    ledger,
                    Edit::Restore,
                    ledger.stints[other.stint].from,
                    ledger.states.len(),
                )
                .then_some(Limit::Restored),
            };
            require!(limit.is_some(), TokensGrow, "{} has {:?} after {:?}", new.name, new.token, other.token);
            limits.extend(limit);
        }
    }
    Ok(())
}

/// The limit that let `later` acquire while `earlier` was not over.
fn excuse(ledger: &Ledger, now: Duration, earlier: &TermLog, later: &TermLog) -> Option<Limit> {
    let taking = &ledger.stints[later.stint];
    let stint = ledger.stints_of(earlier).find(|stint| stint.from < taking.from)?;
    let (ended, by) = stint.ended?;
    let (holder, taker) = (&ledger.processes[earlier.pid], &ledger.processes[later.pid]);
    let timings = holder.node.timings;
    // When a clock that is as fast as the promise allows could have counted out the lease.
    let expiry =
        holder.clock.after(stint.last_sent, (timings.renew_deadline + timings.lease_duration - secs(1)) / 2);
    let expired = ledger.states[taking.from].at >= expiry;
    let shown = taker.shown.iter().take_while(|(_, last_request)| *last_request < taking.request);
    let shown: Vec<Change> = shown.map(|(change, _)| *change).collect();
    let viewed = shown.last().copied().unwrap_or_default();

    let version = ledger.states[ended - 1].version;
    let reissued = ledger.states[..ended - 1].iter().any(|state| state.version == version);
    let stale_write_matched = reissued && matches!(by, Author::Process(_));

    if stale_write_matched || edited_between(ledger, Edit::Restore, stint.from.min(viewed), taking.from + 1) {
        return Some(Limit::Restored);
    } else if edited_between(ledger, Edit::ForceRelease, stint.from, taking.from) {
        return Some(Limit::ForcedRelease);
    } else if expired && !holder.alive {
        return Some(Limit::Orphan);
    } else if expired && holder.frozen_until >= earlier.began && now <= holder.frozen_until + AFTER_WAKING {
        return Some(Limit::Frozen);
    }
    let released = matches!(by, Author::Process(sender) if sender.pid == earlier.pid);
    if !holder.is_ours() && (expired || (released && earlier.lost.is_some())) {
        return Some(Limit::ClientGoStopsLate);
    }
    match by {
        Author::Outsider(Edit::Usurp) => Some(Limit::Usurped),
        Author::Outsider(Edit::Delete | Edit::ClearHolder | Edit::ClearSpec | Edit::Wipe) => {
            if !taker.is_ours() {
                Some(Limit::VacatedAndTakenByClientGo)
            } else if !holder.is_ours() && ledger.states[ended].version.is_some() {
                Some(Limit::ClientGoCleared)
            } else if !knew(ledger, &shown, stint, ended) {
                Some(Limit::VacatedUnseen)
            } else {
                let credible =
                    Vec::from_iter(shown.into_iter().filter(|change| !taker.masked.contains(change)));
                (!knew(ledger, &credible, stint, ended)).then_some(Limit::Restored)
            }
        }
        _ => None,
    }
}

/// Whether the states `shown` prove that `stint` was there, and that a third party cut it off at `ended`.
fn knew(ledger: &Ledger, shown: &[Change], stint: &Stint, ended: Change) -> bool {
    // A mark that could not be read, and was then removed, never showed that the holder is one of ours.
    let last = shown.iter().rfind(|change| **change < ended);
    let marked_holder = |change: &Change| {
        let state = &ledger.states[*change];
        (stint.from..ended).contains(change)
            && (state.mark_readable || (state.marked && last == Some(change)))
    };
    if ledger.states[ended].version.is_none() {
        // Whatever comes after a deletion has another uid.
        return shown.iter().any(|change| (stint.from..ended).contains(change));
    }
    shown.contains(&ended) && (ledger.states[ended].marked || shown.iter().any(marked_holder))
}

fn edited_between(ledger: &Ledger, edit: Edit, after: Change, before: Change) -> bool {
    let states = ledger.states.get(after + 1..before).unwrap_or_default();
    states.iter().any(|state| matches!(state.by, Author::Outsider(made) if made == edit))
}
