//! Promises about particular circumstances, over random timings. Every rule is checked in each as well.

mod ability;
mod crash;
mod endings;
mod faults;
mod handovers;
mod jobs;
mod last_term;
mod latecomers;
mod neighbours;
mod nomination;
mod shards;
mod starting;
mod succession;
mod trials;
mod witness;

use std::time::Duration;

use kube_handover_proto::{Action, Reason};
use kube_handover_simulation::{
    check::Report,
    fact::{Fact, Observer},
    generate,
    scenario::*,
    world::{play, play_for},
};
use proptest::prelude::*;

use crate::*;

/// Every action of every candidate, with its time.
#[derive(Default)]
struct Deeds(Vec<(Duration, Action)>);

impl Observer for Deeds {
    fn observe(&mut self, now: Duration, fact: Fact) {
        if let Fact::Did(_, action) = fact {
            self.0.push((now, action.clone()));
        }
    }
}

impl Deeds {
    /// Those of a scenario that has to break no rule.
    #[track_caller]
    fn of(scenario: &Scenario) -> Self {
        let mut deeds = Self::default();
        assert_eq!(play_for(scenario, &mut deeds).violation, None);
        deeds
    }

    fn time_of(&self, wanted: &Action) -> Option<Duration> {
        self.0.iter().find(|(_, action)| action == wanted).map(|(at, _)| *at)
    }

    fn each<T>(&self, pick: impl Fn(Duration, &Action) -> Option<T>) -> Vec<T> {
        self.0.iter().filter_map(|(at, action)| pick(*at, action)).collect()
    }
}

/// When the pod of each node became ready, or ceased to be.
#[derive(Default)]
struct Readiness {
    nodes: Vec<NodeId>,
    changes: Vec<(NodeId, Duration, bool)>,
}

impl Observer for Readiness {
    fn observe(&mut self, now: Duration, fact: Fact) {
        match fact {
            Fact::Started { name, .. } => self.nodes.push(name.node),
            Fact::Ready(pid, ready) => self.changes.push((self.nodes[pid], now, ready)),
            _ => {}
        }
    }
}

impl Readiness {
    /// That of a scenario that has to break no rule.
    #[track_caller]
    fn of(scenario: &Scenario) -> Self {
        let mut readiness = Self::default();
        assert_eq!(play_for(scenario, &mut readiness).violation, None);
        readiness
    }

    fn changes(&self, node: NodeId) -> Vec<(Duration, bool)> {
        self.changes.iter().filter(|(of, ..)| *of == node).map(|(_, at, ready)| (*at, *ready)).collect()
    }
}

/// The same cases in every run, so that a failure can be seen again.
pub fn cases(cases: u32) -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    }
}

fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(ms)
}

/// A moment when the candidates have settled, at any phase of the renewals.
fn settled() -> impl Strategy<Value = Duration> {
    millis(8000..14_000)
}

fn seeded(count: u64) -> impl Strategy<Value = Scenario> {
    any::<u64>().prop_map(move |seed| Scenario { seed, ..ours(count) })
}

fn signal_crash_delay_or_loss() -> impl Strategy<Value = Act> {
    let incident = prop_oneof![Just(Incident::Sigterm), Just(Incident::SecondSignal), Just(Incident::Crash)];
    let fate = prop_oneof![
        Just(Fate::Lost),
        Just(Fate::ReplyLost),
        millis(1..20_000).prop_map(Fate::Late),
        millis(1..20_000).prop_map(Fate::ReplyLate),
    ];
    let weather = (fate, 1..=100u8, millis(1..25_000));
    let weather =
        weather.prop_map(|(fate, percent, lasting)| Weather { fate, hits: Traffic::All, percent, lasting });
    prop_oneof![
        (0..3usize, incident).prop_map(|(node, incident)| Act::To(node, incident)),
        (proptest::option::of(0..3usize), weather).prop_map(|(node, weather)| Act::Network(node, weather)),
    ]
}

fn rough_history() -> impl Strategy<Value = Scenario> {
    let drift = generate::greatest_drift_permille(&ours(1).nodes);
    let node = (millis(0..3000), millis(0..1_000_000), 0..=drift, proptest::option::of(millis(0..25_000)));
    let node = node.prop_map(|(starts, uptime, fast_permille, drain)| Node {
        restart: Some(secs(1)),
        uptime,
        fast_permille,
        work: Work { drain, ..Work::STUCK },
        ..Node::ours(starts)
    });
    let script = proptest::collection::vec((millis(0..60_000), signal_crash_delay_or_loss()), 0..12);
    (any::<u64>(), proptest::collection::vec(node, 3), script).prop_map(|(seed, nodes, script)| Scenario {
        seed,
        script,
        ..Scenario::calm(nodes)
    })
}

fn one_after_another(report: &Report) -> bool {
    report.terms.windows(2).all(|pair| pair[0].gone.is_some_and(|gone| gone <= pair[1].began))
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn never_two_workers_under_signals_crashes_delays_and_losses(scenario in rough_history()) {
        expect(&scenario, |report| !report.terms.is_empty() && one_after_another(report));
    }

    #[test]
    fn the_lease_is_renewed_and_kept_until_the_work_has_stopped(
        scenario in seeded(3), at in settled(), drain in millis(0..19_900),
    ) {
        let scenario = scenario.with(A, |node| node.work = Work::draining(drain)).incident(at, A, Incident::Sigterm);
        expect(&scenario, |report| {
            report.terms[0].lost.is_none() && report.terms[0].gone == Some(at + drain) && gap(report) < ms(20)
        });
    }

    #[test]
    fn the_graceful_gap_does_not_depend_on_the_lease_duration(
        scenario in seeded(3), at in settled(), latency in millis(1..20), lease in 16..100_000u64,
    ) {
        let short = Scenario { latency, ..scenario }.incident(at, A, Incident::Sigterm);
        let mut long = short.clone();
        for node in &mut long.nodes {
            (node.timings.lease_duration, node.timings.renew_deadline) = (secs(lease), secs(lease * 2 / 3));
        }
        // A release, an event, an acquisition and its reply; and a second release if a renewal was in the way.
        expect(&short, |report| gap(report) <= latency * 6);
        expect(&long, |report| gap(report) == gap(&play(&short)));
    }

    #[test]
    fn a_dead_holder_is_waited_out_in_full_and_no_longer(
        seconds in 1..200i32, years_off in -1..=1i8, transitions in prop_oneof![Just(0), i32::MAX - 2..=i32::MAX],
    ) {
        let found = Found::Stranger { duration_seconds: seconds, transitions, years_off };
        let duration = secs(seconds as u64);
        let scenario = Scenario { found, ..ours(1) }.edit(secs(0), Edit::Churn(duration.min(secs(20)) + secs(2)));
        expect(&scenario, |report| (duration..duration + ms(200)).contains(&report.terms[0].began));
    }

    #[test]
    fn deleting_or_clearing_moves_leadership_within_the_drain(
        scenario in seeded(2), at in settled(), drain in millis(10..19_000),
        edit in proptest::sample::select(&[Edit::Delete, Edit::ClearHolder, Edit::ClearSpec, Edit::Wipe, Edit::Recreate, Edit::StepDown][..]),
    ) {
        let scenario = scenario.with(A, |node| node.work = Work::draining(drain)).edit(at, edit);
        expect(&scenario, |report| leaders(report) == [A, B] && report.terms[1].began < at + drain + ms(50));
    }

    #[test]
    fn a_newcomer_finds_a_deleted_lease_written_back(scenario in seeded(2), at in settled()) {
        let scenario = scenario.with(A, |node| node.work = Work::draining(secs(5))).edit(at, Edit::Delete);
        expect(&scenario.with(B, |node| node.starts = Some(at + ms(20))), |report| leaders(report) == [A, B]);
    }

    #[test]
    fn leadership_passes_to_and_from_client_go(seed: u64, at in settled()) {
        let nodes = [Node::ours(secs(0)), Node::client_go(secs(1)), Node::ours(at + secs(10))];
        let scenario = Scenario { seed, ..Scenario::calm(nodes) }
            .incident(at, A, Incident::Sigterm)
            .incident(at + secs(40), B, Incident::Sigterm);
        expect(&scenario, |report| {
            leaders(report) == [A, B, C] && gap(report) < ms(4500) && report.terms[2].began < at + ms(40_100)
        });
    }

    #[test]
    fn client_go_notices_a_new_term_on_a_wall_clock_that_stands_still(seed: u64, outage in millis(9100..13_000)) {
        let scenario = Scenario { seed, ..Scenario::calm([Node::ours(secs(0)), Node::client_go(ms(100))]) }
            .incident(secs(0), A, Incident::WallStandsStill)
            .cut_off(secs(1), A, outage)
            .weather(secs(2) + outage, A, Traffic::Writes, Fate::Lost, secs(7));
        expect(&scenario, one_after_another);
    }
}

#[test]
fn a_holder_with_the_longest_duration_is_never_taken_over() {
    let found = Found::Stranger { duration_seconds: i32::MAX, transitions: i32::MAX, years_off: 0 };
    let scenario = Scenario { found, ..ours(2) }.edit(secs(3600), Edit::ForceRelease);
    expect(&scenario, |report| (secs(3600)..secs(3601)).contains(&report.terms[0].began));
}

#[test]
fn a_holder_and_nothing_else_is_waited_out_for_our_own_duration() {
    let scenario = Scenario { found: Found::HolderOnly, ..ours(1) };
    expect(&scenario, |report| (secs(15)..ms(15_020)).contains(&report.terms[0].began));
}

#[test]
fn after_prestop_without_a_signal_the_candidate_stands_again_in_five_minutes() {
    let scenario = ours(1).incident(secs(5), A, Incident::End(Reason::PreStop)).edit(secs(300), Edit::Label);
    expect(&scenario, |report| {
        leaders(report) == [A, A] && (secs(305)..secs(306)).contains(&report.terms[1].began)
    });
}
