//! A pod that cannot elect is not ready.

use kube_handover_proto::Request;

use super::*;

/// `b` is probed, and joins a leader of ours or of client-go's at 1 s.
fn joining() -> impl Strategy<Value = Scenario> {
    let kind = prop_oneof![Just(Kind::Ours), Just(Kind::ClientGo)];
    (seeded(2), kind, any::<bool>()).prop_map(|(scenario, kind, may_watch)| {
        scenario
            .with(A, |node| node.kind = kind)
            .with(B, |node| (node.probed, node.may_watch) = (true, may_watch))
    })
}

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn a_standby_is_ready_at_once_and_no_outage_takes_that_back(scenario in joining(), at in settled()) {
        let readiness = Readiness::of(&scenario.cut_off(at, B, secs(60))).changes(B);
        prop_assert!(matches!(readiness[..], [(at, true)] if at < ms(1020)), "{readiness:?}");
    }

    #[test]
    fn a_standby_is_not_ready_before_it_can_write(
        scenario in joining(), until in settled(),
        hits in prop_oneof![Just(Traffic::All), Just(Traffic::Writes)],
        fate in prop_oneof![Just(Fate::Lost), Just(Fate::Refused(Reason::Forbidden))],
    ) {
        let scenario = scenario.weather(secs(0), B, hits, fate, until).edit(until + secs(15), Edit::Label);
        let readiness = Readiness::of(&scenario).changes(B);
        prop_assert!(matches!(readiness[..], [(at, true)] if at >= until), "{readiness:?}");
    }

    #[test]
    fn finding_that_out_takes_a_write_or_two(scenario in joining()) {
        let deeds = Deeds::of(&scenario.edit(secs(60), Edit::Label));
        let rehearsals = deeds.each(|at, action| {
            matches!(action, Action::Send(_, Request::Update(record), _) if record.holder().is_none()).then_some(at)
        });
        prop_assert!(rehearsals.len() <= 2, "{rehearsals:?}");
    }
}
