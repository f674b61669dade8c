//! Choosing the successor.

use kube_handover_proto::{LONGEST_HEAD_START, Request};

use super::*;

/// When each write was sent.
#[derive(Default)]
pub struct Writes(Vec<Duration>);

impl Writes {
    pub fn of(scenario: &Scenario, within: std::ops::Range<Duration>) -> usize {
        let mut writes = Self::default();
        play_for(scenario, &mut writes);
        writes.0.iter().filter(|at| within.contains(at)).count()
    }
}

impl Observer for Writes {
    fn observe(&mut self, now: Duration, fact: Fact) {
        if let Fact::Did(_, Action::Send(_, Request::Create(_) | Request::Update(_), _)) = fact {
            self.0.push(now);
        }
    }
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn a_rollout_changes_leader_once(scenario in seeded(6), order in Just([A, B, C]).prop_shuffle(), pace in millis(1000..8000)) {
        let mut scenario = scenario;
        for (step, old) in order.into_iter().enumerate() {
            let at = secs(10) + pace * step as u32;
            scenario = scenario.with(3 + step, |new| new.starts = Some(at)).incident(at + ms(500), old, Incident::Sigterm);
        }
        expect(&scenario, |report| matches!(leaders(report)[..], [A, new] if new > C) && gap(report) < ms(15));
    }

    #[test]
    fn on_a_slow_server_the_successor_still_goes_first(scenario in seeded(3), at in settled(), latency in millis(100..400)) {
        // Each message takes from half of that to all of it, so a fixed head start of 100 ms would be a race.
        let scenario = Scenario { latency, ..scenario }.with(C, |node| node.starts = Some(secs(5)));
        expect(&scenario.incident(at + secs(5), A, Incident::Sigterm), |report| leaders(report) == [A, C]);
    }

    #[test]
    fn a_hint_never_ends_a_term(
        scenario in seeded(4), write in millis(500..4700), joins in millis(10_000..40_000), standbys_are_slow: bool,
    ) {
        let slowed = if standbys_are_slow { 0..4 } else { 0..1 };
        let scenario = slowed.fold(scenario, |it, node| it.weather(secs(0), node, Traffic::Writes, Fate::Late(write), secs(90)));
        let scenario = (1..4).fold(scenario, |it, node| it.with(node, |it| it.starts = Some(joins + write * node as u32)));
        expect(&scenario, |report| report.terms.len() == 1 && report.terms[0].lost.is_none());
    }

    #[test]
    fn jobs_go_in_the_order_of_their_arrival(scenario in seeded(8), run in millis(1500..6000)) {
        // Three are waiting before the first ends, and then one more comes during each run.
        let scenario = (0..8).fold(scenario, |it, node| {
            let starts = if node < 4 { secs(node as u64) } else { secs(10) + run * (node as u32 - 4) + ms(100) };
            let it = it.with(node, |it| (it.once, it.starts) = (true, Some(starts)));
            if node < 7 { it.incident(secs(10) + run * node as u32, node, Incident::Sigterm) } else { it }
        });
        expect(&scenario, |report| leaders(report) == Vec::from_iter(0..8));
    }

    #[test]
    fn late_renewals_lengthen_the_head_start_up_to_its_bound_and_for_a_while(scenario in seeded(3), at in settled()) {
        let scenario = scenario.weather(at, A, Traffic::Writes, Fate::Late(ms(600)), secs(2)).incident(at, C, Incident::Crash);
        let signalled_after = |span| scenario.clone().incident(at + span, A, Incident::Sigterm);
        expect(&signalled_after(secs(4)), |report| (secs(1)..LONGEST_HEAD_START + ms(10)).contains(&gap(report)));
        expect(&signalled_after(secs(64)), |report| gap(report) < ms(150));
    }

    #[test]
    fn a_standby_that_gives_way_lets_every_other_go_first(
        scenario in seeded(3), at in settled(), later in millis(0..5000),
        other in proptest::sample::select(vec![Kind::Ours, Kind::ClientGo]),
    ) {
        let scenario = scenario.with(B, |node| node.kind = other).incident(at, C, Incident::GiveWay(secs(30)));
        expect(&scenario.incident(at + later, A, Incident::Sigterm), |report| {
            leaders(report) == [A, B] && (other == Kind::ClientGo || gap(report) < ms(15))
        });
    }

    #[test]
    fn a_standby_that_gives_way_leads_if_nobody_else_does(scenario in seeded(2), at in settled()) {
        let scenario = scenario.incident(at, B, Incident::GiveWay(secs(30)));
        let signalled_after = |span| scenario.clone().incident(at + span, A, Incident::Sigterm);
        expect(&signalled_after(secs(1)), |report| (secs(5)..ms(5020)).contains(&gap(report)));
        expect(&signalled_after(secs(31)), |report| gap(report) < ms(15));
    }

    #[test]
    fn a_successor_that_is_gone_costs_at_most_150_ms(
        scenario in seeded(3), at in settled(),
        fate in proptest::sample::select(vec![Incident::Crash, Incident::Sigterm, Incident::Freeze(secs(5)), Incident::Unready(secs(5))]),
    ) {
        let scenario = scenario.incident(at, C, fate).incident(at + secs(1), A, Incident::Sigterm);
        expect(&scenario, |report| leaders(report) == [A, B] && gap(report) < ms(150));
    }
}

/// After B has taken over, C offers itself at a random moment. The newcomer is tried at every one.
#[test]
fn a_newcomer_is_next_even_if_an_old_standby_offers_itself_at_the_same_moment() {
    for arrival in 100..2400 {
        let scenario = Scenario::calm([secs(0), secs(2), secs(1), secs(5) + ms(arrival)].map(Node::ours));
        let scenario =
            scenario.incident(secs(5), A, Incident::Sigterm).incident(secs(10), B, Incident::Sigterm);
        expect(&scenario, |report| matches!(leaders(report)[..], [A, B, new] if new > C));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..cases(4) })]

    #[test]
    fn a_hundred_standbys_write_little_and_do_not_race_the_successor(seed: u64) {
        let crowd = (0..100).map(|id| Node::ours(secs(1) + ms(id % 10)));
        let scenario = Scenario { seed, ..Scenario::calm([Node::ours(secs(0))].into_iter().chain(crowd)) };
        let scenario = scenario.incident(secs(21), A, Incident::Sigterm);
        expect(&scenario, |report| report.terms.len() == 2 && report.terms[0].lost.is_none() && gap(report) < ms(10));
        prop_assert!(Writes::of(&scenario, secs(1)..secs(5)) <= 200);
        prop_assert_eq!(Writes::of(&scenario, secs(5)..secs(21)), 8, "only the renewals");
        prop_assert_eq!(Writes::of(&scenario, secs(21)..ms(21_250)), 2, "a release and an acquisition");
    }
}
