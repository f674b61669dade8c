//! A sidecar that releases for a dead container.

use super::{
    crash::{RESTART, longest_gap, opted_in, waits_for_expiry},
    *,
};

/// As in the kubelet's back-off.
const LATE_RESTART: Duration = secs(20);
const WITNESS: NodeId = 2;
/// A release, an event, an acquisition, and one conflict.
const AT_ONCE: Duration = ms(20);

/// `a` and `b`, and after them a witness for each. `a`'s starts before it, or after it has begun to lead.
fn witnessed() -> impl Strategy<Value = Scenario> {
    (opted_in(2), millis(0..6000)).prop_map(|(mut scenario, starts)| {
        for node in &mut scenario.nodes {
            (node.container, node.restart) = (Container::Own, Some(LATE_RESTART));
        }
        scenario.nodes.extend([Node::witness(A, starts), Node::witness(B, starts)]);
        scenario
    })
}

fn left_to_the_restart(report: &Report) -> bool {
    leaders(report) == [A, B] && (LATE_RESTART..LATE_RESTART + ms(100)).contains(&gap(report))
}

proptest! {
    #![proptest_config(cases(32))]

    #[test]
    fn every_crash_is_taken_over_at_once_and_only_when_its_container_is_gone(
        scenario in witnessed(), at in settled(), span in millis(1..2000), under_init: bool,
    ) {
        let scenario = scenario.with(A, |node| node.container = if under_init { Container::UnderInit } else { Container::Own });
        let scenario = (0..10).fold(scenario, |scenario, round| {
            scenario.incident(at + secs(30) * round, [A, B][round as usize % 2], Incident::SlowDeath(span))
        });
        expect(&scenario, |report| report.terms.len() == 11 && longest_gap(report) < AT_ONCE);
    }

    #[test]
    fn without_evidence_it_leaves_the_case_to_the_restart(
        scenario in witnessed(), at in settled(), span in millis(1..2000), case in 0..3u8,
    ) {
        let scenario = match case {
            0 => scenario.with(A, |node| node.container = Container::NotShown),
            1 => scenario.with(A, |node| node.container = Container::Shared),
            _ => scenario.with(WITNESS, |node| node.starts = Some(at + span / 2 + ms(1))),
        };
        expect(&scenario.incident(at, A, Incident::SlowDeath(span)), left_to_the_restart);
    }

    #[test]
    fn a_witness_that_dies_or_is_cut_off_costs_only_its_speed(scenario in witnessed(), at in settled(), case in 0..3u8) {
        let scenario = match case {
            0 => scenario.incident(at - ms(100), WITNESS, Incident::Crash),
            1 => scenario.incident(at - ms(100), WITNESS, Incident::Freeze(secs(60))),
            _ => scenario.cut_off(at - ms(100), WITNESS, secs(60)),
        };
        expect(&scenario.incident(at, A, Incident::Crash), left_to_the_restart);
    }

    #[test]
    fn a_restarted_witness_serves_the_holder_that_it_finds(scenario in witnessed(), at in settled()) {
        let scenario = scenario.with(WITNESS, |node| node.restart = Some(RESTART)).incident(at - secs(1), WITNESS, Incident::Crash);
        expect(&scenario.incident(at, A, Incident::Crash), |report| gap(report) < AT_ONCE);
    }

    #[test]
    fn late_word_of_one_death_says_nothing_of_the_next_process(scenario in witnessed(), at in settled()) {
        // It wakes to a Lease that the restarted `a` holds, and that one takes long to die.
        let scenario = scenario
            .with(A, |node| node.restart = Some(RESTART))
            .with(B, |node| node.starts = None)
            .incident(at - ms(100), WITNESS, Incident::Freeze(secs(5)))
            .incident(at, A, Incident::Crash)
            .incident(at + secs(10), A, Incident::SlowDeath(secs(2)));
        expect(&scenario, |report| leaders(report) == [A, A, A]);
    }

    #[test]
    fn a_holder_that_lives_is_waited_out_whatever_the_witness_is_told(scenario in witnessed(), at in settled(), frozen: bool) {
        let scenario = scenario.incident(at, A, Incident::ForgedDeath).cut_off(at, A, secs(200));
        let scenario = if frozen { scenario.incident(at, A, Incident::Freeze(secs(140))) } else { scenario };
        expect(&scenario, waits_for_expiry);
    }

    #[test]
    fn a_lease_that_is_left_to_expire_on_purpose_does_expire(scenario in witnessed(), at in settled()) {
        let scenario = scenario.with(A, |node| node.work = Work { hooked: true, ..Work::draining(secs(600)) });
        expect(&scenario.incident(at, A, Incident::Sigterm), waits_for_expiry);
    }

    #[test]
    fn its_own_sigterm_does_not_cut_a_release_short(scenario in witnessed(), at in settled()) {
        let scenario = scenario
            .weather(at - ms(1), WITNESS, Traffic::Writes, Fate::Refused(Reason::ApiUnreachable), ms(200))
            .incident(at, A, Incident::Crash)
            .incident(at + ms(50), WITNESS, Incident::Sigterm);
        expect(&scenario, |report| gap(report) < ms(500));
    }

    #[test]
    fn it_does_not_race_the_restart_into_a_back_off(scenario in witnessed(), at in settled()) {
        // Both send a release, and the witness's lands first.
        let scenario = scenario
            .with(A, |node| node.restart = Some(ms(10)))
            .with(B, |node| node.starts = None)
            .weather(at, WITNESS, Traffic::Writes, Fate::Late(ms(20)), secs(200))
            .weather(at, A, Traffic::Writes, Fate::Late(ms(20)), secs(200));
        let scenario = (0..8).fold(scenario, |scenario, round| scenario.incident(at + secs(20) * round, A, Incident::Crash));
        expect(&scenario, |report| report.terms.len() == 9 && longest_gap(report) < ms(400));
    }

    #[test]
    fn idle_it_does_not_poll_the_kernel(scenario in witnessed()) {
        let deeds = Deeds::of(&scenario.edit(secs(300), Edit::Label));
        let count = |wanted: fn(&Action) -> bool| deeds.each(|_, action| wanted(action).then_some(())).len();
        prop_assert_eq!(count(|action| matches!(action, Action::Observe(..))), 1);
        prop_assert_eq!(count(|action| matches!(action, Action::Probe(_))), 0);
    }
}
