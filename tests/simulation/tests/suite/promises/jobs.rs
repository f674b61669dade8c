//! A candidate that waits only so long for a holder who is at work.

use kube_handover_proto::{Identity, Notice};

use super::*;

/// `node` starts at `at`, with this limit.
fn job(scenario: Scenario, node: NodeId, at: Duration, limit: Duration) -> Scenario {
    scenario.with(node, |node| node.starts = Some(at)).incident(at, node, Incident::GiveUpAfter(limit))
}

fn gave_up(scenario: &Scenario) -> Vec<Duration> {
    Deeds::of(scenario).each(|at, action| matches!(action, Action::Notice(Notice::GaveUp(_))).then_some(at))
}

/// What the Lease says of those who have given up.
#[derive(Default)]
struct Quitters {
    identities: Vec<Identity>,
    gone: Vec<Identity>,
    named: Vec<Identity>,
    led: Vec<Identity>,
    holder: Option<Identity>,
}

impl Observer for Quitters {
    fn observe(&mut self, _: Duration, fact: Fact) {
        match fact {
            Fact::Started { name, .. } => self.identities.push(name.identity()),
            Fact::Did(pid, Action::Begin { .. }) => self.led.push(self.identities[pid].clone()),
            Fact::Did(pid, Action::Notice(Notice::GaveUp(_))) => self.gone.push(self.identities[pid].clone()),
            Fact::Stored { after, .. } => self.holder = after.and_then(|record| record.holder().cloned()),
            _ => {}
        }
        self.named.extend(self.holder.clone().filter(|holder| self.gone.contains(holder)));
    }
}

proptest! {
    #![proptest_config(cases(128))]

    #[test]
    fn it_gives_up_on_time_or_at_the_first_renewal_after(
        scenario in seeded(2), at in settled(), limit in prop_oneof![Just(secs(0)), millis(0..20_000)],
        holder in proptest::sample::select(&[Kind::Ours, Kind::ClientGo][..]),
    ) {
        let scenario = job(scenario.with(A, |node| node.kind = holder), B, at, limit);
        let times = gave_up(&scenario);
        prop_assert!(times.len() == 1 && (at + limit..=at + limit.max(ms(2100))).contains(&times[0]), "{times:?}");
        let writes = Deeds::of(&scenario).each(|_, action| match action {
            Action::Send(_, kube_handover_proto::Request::Update(record), _) => record.next_in_line().cloned(),
            _ => None,
        });
        prop_assert!(writes.is_empty(), "it has left itself as the next in line");
    }

    #[test]
    fn a_holder_that_was_dead_all_along_is_waited_out(scenario in seeded(2), at in settled(), after in millis(20..9000)) {
        // Labels are no sign of life.
        let scenario = scenario.incident(at, A, Incident::Crash).edit(at + after, Edit::Churn(secs(3)));
        expect(&job(scenario, B, at + after, secs(0)), |report| leaders(report) == [A, B]);
    }

    #[test]
    fn so_is_one_that_has_renewed_and_then_fallen_silent(scenario in seeded(2), at in settled(), silence in millis(3100..12_000)) {
        let scenario = job(scenario, B, secs(1), at + silence - secs(1)).incident(at, A, Incident::Crash);
        expect(&scenario, |report| leaders(report) == [A, B]);
    }

    #[test]
    fn of_copies_that_start_at_once_one_leads_and_the_rest_leave_at_once(scenario in seeded(4)) {
        let scenario = (0..4).fold(scenario, |scenario, node| job(scenario, node, secs(0), secs(0)));
        let times = gave_up(&scenario);
        prop_assert!(times.len() == 3 && times.iter().all(|at| *at < ms(100)), "{times:?}");
        expect(&scenario, |report| report.terms.len() == 1);
    }

    #[test]
    fn the_limit_ends_with_the_first_term(scenario in seeded(2), at in settled()) {
        let scenario = job(scenario, A, secs(0), secs(0)).incident(at, A, Incident::End(Reason::StepDown));
        prop_assert!(gave_up(&scenario).is_empty());
    }
}

#[test]
fn whoever_gives_up_has_never_led_and_is_never_named_again() {
    let limits = proptest::collection::vec(prop_oneof![Just(secs(0)), millis(0..40_000)], 3);
    // The first acquisitions are still under way when their senders give up.
    let histories = (rough_history(), limits, 0..3usize, millis(1..20_000), any::<bool>());
    let quitters = std::cell::Cell::new(0);
    let outcome = proptest::test_runner::TestRunner::new(cases(512)).run(&histories, |history| {
        let (scenario, limits, slow, delay, together) = history;
        let mut scenario = scenario.weather(secs(0), slow, Traffic::Writes, Fate::Late(delay), secs(4));
        for (node, limit) in limits.into_iter().enumerate() {
            let starts = scenario.nodes[node].starts.filter(|_| !together).unwrap_or_default();
            scenario = job(scenario, node, starts, limit);
        }
        let mut seen = Quitters::default();
        prop_assert_eq!(play_for(&scenario, &mut seen).violation, None);
        prop_assert!(seen.named.is_empty() && seen.gone.iter().all(|it| !seen.led.contains(it)));
        quitters.set(quitters.get() + seen.gone.len());
        Ok(())
    });
    outcome.unwrap();
    assert!(quitters.get() > 256, "only {} gave up", quitters.get());
}
