//! The checks of a history of shards. They judge by key, and know nothing of how the machines decide.

mod conduct;
mod deadlines;
mod overlaps;

use std::{collections::BTreeSet, time::Duration};

use super::{
    history::{History, Keys},
    scenario::Scenario,
};
use crate::{
    check::{Limit, Rule, Violation},
    scenario::{Kind, secs},
};

type Verdict = Result<(), Violation>;

fn require(holds: bool, rule: Rule, at: Duration, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { rule, at, detail: detail() }) }
}

/// Gives the documented limits that the history ran into, unless it breaks a rule.
pub fn judge(scenario: &Scenario, history: &History) -> Result<BTreeSet<Limit>, Violation> {
    let limits = overlaps::check(history)?;
    deadlines::check(history)?;
    conduct::check(history)?;
    rest(history, scenario.healed_at())?;
    Ok(limits)
}

/// Every key has a worker that has been renewed since the healing, and the shares of proven revisions are even.
pub(super) fn rest(history: &History, healed_at: Duration) -> Verdict {
    let now = history.lasted;
    let able = || {
        let alive = history.lives.iter().zip(0..).filter(|(life, _)| life.exited.is_none());
        alive.filter(|(life, _)| life.replica.has_rights && life.replica.node.witness_of.is_none())
    };
    let is_quiet = history.lives.iter().all(|life| life.signalled.is_none() || life.exited.is_some());
    require(is_quiet, Rule::ExitsInTime, now, || "a replica has not exited".into())?;
    // client-go cannot take every record that we can, so the promise needs one of ours.
    if able().all(|(life, _)| life.replica.node.kind == Kind::ClientGo) {
        return Ok(());
    }
    let steady = Vec::from_iter(
        history
            .at_work(now)
            .filter(|term| term.stopped.is_none() && term.confirmed > term.began.max(healed_at) + secs(3)),
    );
    let unserved = steady.iter().fold(Keys::ALL, |keys, term| keys.without(term.keys));
    require(unserved.is_empty(), Rule::LeaderAfterHealing, now, || "a key has no steady worker".into())?;
    let members = able().filter(|(life, _)| life.replica.layout.as_ref() == history.layout(steady[0]));
    let members = members.filter(|(life, _)| history.is_proven(&life.replica));
    let shares = Vec::from_iter(members.map(|(_, pid)| steady.iter().filter(|term| term.pid == pid).count()));
    let is_even = shares.iter().all(|more| shares.iter().all(|less| *more <= less + 1));
    require(is_even, Rule::EvenShares, now, || format!("the shares are {shares:?}"))
}

/// A drain, a restart, a backoff, a division and a shard to wait out, and the wait while revisions are mixed.
pub(super) fn time_to_recover(scenario: &Scenario) -> Duration {
    let spans = scenario.replicas.iter().map(|replica| {
        let timings = replica.node.timings;
        timings.drain_timeout + replica.node.restart.unwrap_or_default() + timings.lease_duration * 4
    });
    spans.max().unwrap_or_default() + secs(30 + 120)
}
