//! The default tests of the machine. The long runs are in the `simulate` program.

mod batch;
mod examples;
mod excuses;
mod formats;
mod model;
mod promises;
mod route;
mod timings;

use std::time::Duration;

use kube_handover_proto::Timings;
use kube_handover_simulation::{
    check::Report,
    scenario::{Act, Edit, Fate, Incident, Node, NodeId, Scenario, Traffic, Weather, secs},
    transcript::{Detail, transcript},
    world::play,
};

const A: NodeId = 0;
const B: NodeId = 1;
const C: NodeId = 2;

/// `a` leads, and the others join a second apart.
fn ours(count: u64) -> Scenario {
    Scenario::calm((0..count).map(|id| Node::ours(secs(id))))
}

trait Scripting: Sized {
    fn incident(self, at: Duration, node: NodeId, incident: Incident) -> Self;
    fn weather(self, at: Duration, node: NodeId, hits: Traffic, fate: Fate, lasting: Duration) -> Self;
    fn cut_off(self, at: Duration, node: NodeId, lasting: Duration) -> Self {
        self.weather(at, node, Traffic::All, Fate::Lost, lasting)
    }
    fn edit(self, at: Duration, edit: Edit) -> Self;
    fn with(self, node: NodeId, change: impl FnOnce(&mut Node)) -> Self;
    /// The scenario at a 180 s lease, a 120 s deadline and a 3 s retry period.
    fn long_lease(self) -> Self;
}

impl Scripting for Scenario {
    fn incident(self, at: Duration, node: NodeId, incident: Incident) -> Self {
        self.at(at, Act::To(node, incident))
    }

    fn weather(self, at: Duration, node: NodeId, hits: Traffic, fate: Fate, lasting: Duration) -> Self {
        self.at(at, Act::Network(Some(node), Weather::all(hits, fate, lasting)))
    }

    fn edit(self, at: Duration, edit: Edit) -> Self {
        self.at(at, Act::Outsider(edit))
    }

    fn with(mut self, node: NodeId, change: impl FnOnce(&mut Node)) -> Self {
        change(&mut self.nodes[node]);
        self
    }

    fn long_lease(mut self) -> Self {
        let (lease_duration, renew_deadline, retry_period) = (secs(180), secs(120), secs(3));
        for node in &mut self.nodes {
            node.timings = Timings { lease_duration, renew_deadline, retry_period, ..node.timings };
        }
        self
    }
}

/// Plays a scenario that has to break no rule, run into no limit, and meet `expectation`.
#[track_caller]
fn expect(scenario: &Scenario, expectation: impl FnOnce(&Report) -> bool) {
    let report = play(scenario);
    let sound = report.violation.is_none() && report.excuses.is_empty();
    assert!(sound && expectation(&report), "\n{}", transcript(scenario, Detail::Story).0);
}

/// The nodes that have led, in order.
fn leaders(report: &Report) -> Vec<NodeId> {
    report.terms.iter().map(|term| term.name.node).collect()
}

/// From the end of the first term's work to the beginning of the second's.
fn gap(report: &Report) -> Duration {
    match &report.terms[..] {
        [first, second, ..] => first.gone.map_or(Duration::MAX, |gone| second.began.saturating_sub(gone)),
        _ => Duration::MAX,
    }
}

#[test]
fn every_seeded_bug_still_applies() {
    use kube_handover_simulation::bugs;
    for file in bugs::files() {
        assert!(bugs::planted(file).unwrap().contains("bug("), "{file}");
    }
}
