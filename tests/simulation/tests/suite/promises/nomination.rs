//! `step-down --to`.

use kube_handover_proto::LONGEST_HEAD_START;

use super::*;

/// The command's two writes: the invitation, and after `pause` the request.
fn step_down_to(scenario: Scenario, node: NodeId, at: Duration, pause: Duration) -> Scenario {
    scenario.edit(at, Edit::StepDownTo(node)).edit(at + pause, Edit::StepDownTo(node))
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn the_invited_standby_leads_next_and_at_once(scenario in seeded(4), at in settled(), pod in 1..4usize) {
        expect(&step_down_to(scenario, pod, at, secs(1)), |report| leaders(report) == [A, pod] && gap(report) < ms(15));
    }

    #[test]
    fn a_standby_that_arrives_during_the_drain_does_not_take_its_place(
        scenario in seeded(3), at in settled(), arrival in millis(1010..5900),
    ) {
        let scenario = scenario.with(A, |node| node.work = Work::draining(secs(5)));
        let scenario = scenario.with(C, |node| node.starts = Some(at + arrival));
        expect(&step_down_to(scenario, B, at, secs(1)), |report| leaders(report) == [A, B]);
    }

    #[test]
    fn the_leader_stays_if_the_pod_could_not_lead(
        scenario in seeded(3), at in settled(),
        fate in proptest::sample::select(vec![
            Incident::Crash, Incident::Sigterm, Incident::Unready(secs(5)), Incident::GiveWay(secs(5)),
            Incident::End(Reason::PreStop),
        ]),
    ) {
        // It is the newest, and so next in line already.
        let scenario = step_down_to(scenario.incident(at, C, fate), C, at + ms(100), secs(1));
        expect(&scenario, |report| leaders(report) == [A] && report.terms[0].stopped.is_none());
    }

    #[test]
    fn the_others_wait_for_a_slow_pod_but_not_for_long(scenario in seeded(3), at in settled()) {
        let befalls = |fate| step_down_to(scenario.clone(), B, at, secs(1)).incident(at + secs(1), B, fate);
        expect(&befalls(Incident::Freeze(ms(900))), |report| leaders(report) == [A, B]);
        expect(&befalls(Incident::Crash), |report| {
            leaders(report) == [A, C] && gap(report) < LONGEST_HEAD_START + ms(15)
        });
    }

    #[test]
    fn an_invitation_that_is_left_behind_costs_one_short_head_start(scenario in seeded(2), at in settled()) {
        let scenario = scenario.edit(at, Edit::StepDownTo(C)).incident(at + secs(1), A, Incident::Sigterm);
        expect(&scenario, |report| leaders(report) == [A, B] && gap(report) < ms(150));
    }

    #[test]
    fn never_two_workers_whoever_is_invited_when(
        scenario in rough_history(),
        orders in proptest::collection::vec((0..3usize, millis(0..60_000), millis(1..2000)), 1..8),
    ) {
        let scenario =
            orders.into_iter().fold(scenario, |scenario, (pod, at, pause)| step_down_to(scenario, pod, at, pause));
        expect(&scenario, one_after_another);
    }
}
