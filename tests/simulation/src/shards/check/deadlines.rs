//! By when a term's work has to be gone. The times are those of the docs, and none is the machine's.

use std::time::Duration;

use kube_handover_proto::{Layout, Part};

use super::{Verdict, require};
use crate::{
    check::Rule,
    scenario::{Kind, ms, secs},
    shards::history::{Author, History, Life, Term, Write},
};

/// What the work of a process that wakes too late gets to unwind.
const AFTER_WAKING: Duration = ms(1200);
/// What the work gets once its process has been shown that a Lease is another's.
const AFTER_SEEING: Duration = secs(2);

pub fn check(history: &History) -> Verdict {
    for term in &history.terms {
        let (life, end) = (&history.lives[term.pid], history.end(term));
        let ends_by = |due: Duration, rule| {
            let detail = || format!("{} works on {:?} until {end:.3?}", life.name, term.part);
            require(end <= after_freezes(life, due), rule, due, detail)
        };
        if life.replica.node.kind == Kind::ClientGo {
            let timings = life.replica.node.timings;
            let gives_up = timings.retry_period + timings.renew_deadline * 2 + ms(1);
            ends_by(life.clock.after(term.confirmed, gives_up), Rule::WorkStopsInTime)?;
            continue;
        }
        ends_by(expiry(history, term, end), Rule::WorkStopsInTime)?;
        let Some(layout) = history.layout(term) else { continue };
        let renewal = history.writes_to(Part::Whole).rfind(|it| it.at <= end && is_renewal(it, layout));
        let renewed = renewal.map_or(Duration::ZERO, |write| write.at);
        ends_by(life.clock.after(renewed, forced_stop(life) * 3), Rule::WorkIsCovered)?;
        if let Some(seen) = saw_division_taken(history, term, layout) {
            ends_by(life.clock.after(seen, AFTER_SEEING), Rule::OverlapEndsInTime)?;
        }
    }
    Ok(())
}

fn forced_stop(life: &Life) -> Duration {
    let timings = life.replica.node.timings;
    (timings.renew_deadline + timings.lease_duration - secs(1)) / 2
}

/// The forced stop that follows from the last write for `term` that was applied by `at`.
pub fn expiry(history: &History, term: &Term, at: Duration) -> Duration {
    let life = &history.lives[term.pid];
    let identity = life.name.identity();
    let sent = history.writes_to(term.part).rev().find_map(|write| match write.by {
        Author::Process { pid, sent }
            if pid == term.pid && write.at <= at && write.holder() == Some(&identity) =>
        {
            Some(sent)
        }
        _ => None,
    });
    life.clock.after(sent.unwrap_or_default(), forced_stop(life))
}

fn is_renewal(write: &Write, layout: &Layout) -> bool {
    matches!(write.by, Author::Process { .. }) && write.holder() == Some(&layout.holder())
}

/// When the process of a shard's term was shown that `NAME` has another holder.
fn saw_division_taken(history: &History, term: &Term, layout: &Layout) -> Option<Duration> {
    let sightings = history.lives[term.pid].sightings.iter();
    let mut meanwhile = sightings
        .filter(|(at, part, _)| *part == Part::Whole && (term.began..history.end(term)).contains(at));
    let is_taken = |version| {
        let write = &history.writes[history.writes.partition_point(|write| write.version < version)];
        write.holder().is_some_and(|holder| *holder != layout.holder())
    };
    meanwhile.find(|(at, _, version)| *at > term.began && is_taken(*version)).map(|(at, ..)| *at)
}

/// `due`, or later if the process slept through the time in which it would have stopped the work.
fn after_freezes(life: &Life, due: Duration) -> Duration {
    let stop_window = forced_stop(life) - life.replica.node.timings.renew_deadline;
    let from = due.saturating_sub(stop_window.max(AFTER_SEEING));
    life.freezes.iter().fold(due, |due, freeze| match freeze.start <= due && freeze.end >= from {
        true => due.max(life.clock.after(freeze.end, AFTER_WAKING)),
        false => due,
    })
}
