//! What each process owes, whatever the others do.

use std::{collections::BTreeMap, time::Duration};

use kube_handover_proto::Part;

use super::{Verdict, require};
use crate::{
    check::Rule,
    scenario::{Kind, ms, secs},
    shards::history::{Author, History, Life},
};

/// Requests are counted in spans of this length.
const SPAN: Duration = secs(5);

pub fn check(history: &History) -> Verdict {
    for write in history.writes_to(Part::Whole).filter(|write| write.holder().is_some()) {
        let Author::Process { pid, .. } = write.by else { continue };
        let life = &history.lives[pid];
        require(life.replica.has_rights, Rule::OnlyTheAbleDivide, write.at, || life.name.to_string())?;
    }
    let changes = count(history.writes.iter().map(|write| (write.at, write.part)));
    for life in history.lives.iter().filter(|life| life.replica.node.kind == Kind::Ours) {
        exits_in_time(life, history.lasted)?;
        let reads = life.replica.layout.as_ref().map_or(0, |layout| u64::from(layout.count));
        for ((span, part), requests) in count(life.requests.iter().copied()) {
            // Five a second after a burst of 15, two for each change, and a read of `NAME` for each shard.
            let changed = changes.get(&(span, part)).copied().unwrap_or_default();
            let most = 15 + 5 * SPAN.as_secs() + 2 * changed + if part == Part::Whole { reads } else { 0 };
            let detail = || format!("{} sends {requests} for {part:?}", life.name);
            require(requests <= most, Rule::BoundedRequests, SPAN * span, detail)?;
        }
    }
    Ok(())
}

fn count(events: impl Iterator<Item = (Duration, Part)>) -> BTreeMap<(u32, Part), u64> {
    let mut counts = BTreeMap::new();
    events.for_each(|(at, part)| *counts.entry((at.div_duration_f32(SPAN) as u32, part)).or_default() += 1);
    counts
}

/// A drain, its unwinding, and the time for a release.
fn exits_in_time(life: &Life, lasted: Duration) -> Verdict {
    let Some(signalled) = life.signalled else { return Ok(()) };
    let timings = life.replica.node.timings;
    let frozen: Duration =
        life.freezes.iter().filter(|it| it.end > signalled).map(|it| it.end - it.start).sum();
    let due = signalled + timings.drain_timeout + ms(1200) + timings.release_timeout + frozen;
    require(life.exited.unwrap_or(lasted) <= due, Rule::ExitsInTime, due, || life.name.to_string())
}
