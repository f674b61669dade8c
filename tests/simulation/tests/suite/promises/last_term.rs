//! A term that no other may follow in its process.

use kube_handover_proto::Notice;

use super::*;

fn last(scenario: Scenario) -> Scenario {
    scenario.incident(ms(500), A, Incident::LastTerm)
}

fn exit(scenario: &Scenario) -> Duration {
    Deeds::of(scenario).time_of(&Action::Finished).unwrap()
}

fn said(scenario: &Scenario) -> Vec<Reason> {
    Deeds::of(scenario).each(|_, action| match action {
        Action::Notice(Notice::LastTermOver(reason)) => Some(*reason),
        _ => None,
    })
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn the_election_ends_with_the_release(
        scenario in seeded(2), at in settled(),
        reason in proptest::sample::select(&[Reason::StepDown, Reason::WorkFailed, Reason::WorkStalled, Reason::CacheStale][..]),
    ) {
        let scenario = last(scenario).incident(at, A, Incident::End(reason));
        expect(&scenario, |report| leaders(report) == [A, B] && gap(report) < ms(15));
        prop_assert!(exit(&scenario) < at + ms(70) && said(&scenario) == [reason]);
    }

    #[test]
    fn a_shutdown_needs_no_word_of_it(scenario in seeded(2), at in settled()) {
        prop_assert!(said(&last(scenario).incident(at, A, Incident::Sigterm)).is_empty());
    }

    #[test]
    fn after_a_loss_it_ends_at_once_also_amid_prestop(scenario in seeded(2), at in settled(), prestop: bool) {
        let scenario = last(scenario).with(A, |node| node.work = Work::draining(secs(if prestop { 9 } else { 1 })));
        let scenario = scenario.cut_off(at, A, secs(30));
        let scenario = if prestop { scenario.incident(at + secs(5), A, Incident::End(Reason::PreStop)) } else { scenario };
        expect(&scenario, |report| leaders(report) == [A, B] && Some(exit(&scenario)) == report.terms[0].gone);
    }

    #[test]
    fn a_release_that_fails_is_given_up_well_before_the_expiry(scenario in seeded(2), at in settled(), after in millis(0..8000)) {
        let scenario = last(scenario).with(A, |node| node.timings.release_timeout = secs(25));
        let scenario = scenario.cut_off(at, A, secs(30)).incident(at + after, A, Incident::End(Reason::StepDown));
        expect(&scenario, |report| exit(&scenario) + secs(2) < report.terms[1].began);
    }
}

#[test]
fn after_prestop_it_waits_for_the_signal_and_never_stands_again() {
    let scenario =
        last(ours(2)).incident(secs(5), A, Incident::End(Reason::PreStop)).edit(secs(310), Edit::Label);
    assert_eq!((exit(&scenario), said(&scenario)), (secs(305), vec![Reason::PreStop]));
    let signalled = scenario.incident(secs(20), A, Incident::Sigterm);
    assert_eq!((exit(&signalled), said(&signalled)), (secs(20), vec![]));
}
