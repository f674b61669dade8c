//! Terms whose work reports its health.

use kube_handover_proto::Request;

use super::*;

fn starting_in(scenario: Scenario, time: Duration) -> Scenario {
    scenario.with(A, |node| node.work.starts_in = Some(time))
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn the_end_of_a_start_is_written_soon_but_not_at_once(scenario in seeded(1), start in millis(0..1500)) {
        let deeds = Deeds::of(&starting_in(scenario, start).edit(secs(5), Edit::Label));
        let began = deeds.each(|at, action| matches!(action, Action::Begin { .. }).then_some(at))[0];
        let healthy = deeds.each(|at, action| match action {
            Action::Send(_, Request::Update(record), _) if !record.current_mark()?.starting => Some(at),
            _ => None,
        });
        prop_assert!((ms(40)..ms(60)).contains(&(healthy[0] - began - start)));
        prop_assert!(healthy[1] - healthy[0] > secs(1), "one write is enough");
    }

    #[test]
    fn the_backoff_grows_however_long_a_failed_start_takes(scenario in seeded(1)) {
        let stalls = [secs(120), secs(240), secs(360)];
        let stall = |scenario: Scenario, at| scenario.incident(at, A, Incident::End(Reason::WorkStalled));
        let scenario = stalls.into_iter().fold(starting_in(scenario, secs(1000)), stall);
        expect(&scenario, |report| report.terms[3].began >= stalls[2] + secs(4));
    }
}
