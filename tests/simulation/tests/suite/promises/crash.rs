//! Taking over after a crash.

use super::{succession::Writes, *};

pub const RESTART: Duration = ms(500);

/// At a 180 s lease, each in a pod of its own, and `a` restarts.
pub fn opted_in(count: u64) -> impl Strategy<Value = Scenario> {
    seeded(count).prop_map(|mut scenario| {
        for (id, node) in (0..).zip(&mut scenario.nodes) {
            node.pod = Some(Pod { host: id, boot: 0, netns: id });
        }
        scenario.long_lease().with(A, |node| node.restart = Some(RESTART))
    })
}

pub fn waits_for_expiry(report: &Report) -> bool {
    report.terms[1].began > secs(180)
}

pub fn longest_gap(report: &Report) -> Duration {
    let gaps =
        report.terms.windows(2).map(|pair| pair[0].gone.map(|gone| pair[1].began.saturating_sub(gone)));
    gaps.map(|gap| gap.unwrap_or(Duration::MAX)).max().unwrap_or(Duration::MAX)
}

proptest! {
    #![proptest_config(cases(32))]

    #[test]
    fn a_lone_replica_resumes_within_a_second_of_its_restart(scenario in opted_in(1), at in settled()) {
        expect(&scenario.incident(at, A, Incident::Crash), |report| gap(report) < RESTART + secs(1));
    }

    #[test]
    fn a_healthy_standby_leads_after_a_crash_even_before_it_is_next_in_line(scenario in opted_in(2), at in settled()) {
        let scenario = scenario.with(B, |node| node.starts = Some(at + RESTART + ms(20))).incident(at, A, Incident::Crash);
        expect(&scenario, |report| leaders(report) == [A, B] && gap(report) < RESTART + ms(150));
    }

    #[test]
    fn the_next_in_line_keeps_its_place_after_a_crash(scenario in opted_in(2), at in settled()) {
        expect(&scenario.incident(at, A, Incident::Crash), |report| leaders(report) == [A, B] && gap(report) < RESTART + ms(20));
    }

    #[test]
    fn on_a_slow_server_a_healthy_standby_still_leads_after_a_crash(scenario in opted_in(2), at in settled()) {
        let slow = |scenario: Scenario, node, delay| scenario.weather(at, node, Traffic::Writes, Fate::Late(delay), secs(5));
        // It comes too late to be next in line, so only the rest of the restarted one lets it go first.
        let scenario = scenario.with(B, |node| node.starts = Some(at + RESTART));
        let scenario = slow(slow(scenario, A, ms(200)), B, ms(700));
        expect(&scenario.incident(at, A, Incident::Crash), |report| leaders(report) == [A, B]);
    }

    #[test]
    fn a_crash_loop_is_no_write_storm(scenario in opted_in(1)) {
        let crashes = (1..60).map(|second| (secs(second), Act::To(A, Incident::Crash)));
        let scenario = Scenario { script: crashes.collect(), ..scenario };
        expect(&scenario, |report| report.terms.len() > 1);
        prop_assert!(Writes::of(&scenario, secs(0)..secs(60)) <= 2 * 60);
    }

    #[test]
    fn a_standby_in_the_same_network_namespace_does_not_rest_as_the_restart_does(
        scenario in opted_in(2), at in settled(), restart in millis(1..300),
    ) {
        // As hostNetwork pods on one node. Each crash befalls the leader, and both others can prove it.
        let shared = |node: &mut Node| (node.pod, node.restart, node.container) = (Some(Pod::default()), Some(restart), Container::Own);
        let scenario = (0..8).fold(scenario.with(A, shared).with(B, shared), |scenario, round| {
            scenario.incident(at + secs(10) * round, [A, B][round as usize % 2], Incident::Crash)
        });
        expect(&scenario, |report| leaders(report) == [A, B, A, B, A, B, A, B, A] && longest_gap(report) < ms(270));
    }

    #[test]
    fn a_standby_in_the_same_network_namespace_waits_for_the_whole_container(
        scenario in opted_in(2), at in settled(), span in millis(1..3000),
    ) {
        let shared = |node: &mut Node| (node.pod, node.container) = (Some(Pod::default()), Container::Own);
        let scenario = scenario.with(A, shared).with(B, shared).incident(at, A, Incident::SlowDeath(span));
        expect(&scenario, |report| leaders(report) == [A, B] && gap(report) < ms(20));
    }

    #[test]
    fn a_standby_that_has_only_the_socket_to_go_by_gives_the_container_time_to_die(
        scenario in opted_in(2), at in settled(),
    ) {
        let shared = |node: &mut Node| (node.pod, node.restart) = (Some(Pod::default()), None);
        let scenario = scenario.with(A, shared).with(B, shared).incident(at, A, Incident::Crash);
        expect(&scenario, |report| leaders(report) == [A, B] && (ms(250)..ms(530)).contains(&gap(report)));
    }

    #[test]
    fn a_holder_that_lives_is_waited_out(scenario in opted_in(2), at in settled(), place in 0..4u8, frozen: bool) {
        // The same pod, one of the same name, and one that has only the cookie or the boot in common.
        let pod = [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 1)].map(|(host, boot, netns)| Pod { host, boot, netns });
        let scenario = scenario.with(B, |node| node.pod = Some(pod[usize::from(place)]));
        let scenario = match frozen {
            true => scenario.incident(at, A, Incident::Freeze(secs(140))).cut_off(at, A, secs(200)),
            false => scenario.cut_off(at, A, secs(200)),
        };
        expect(&scenario, waits_for_expiry);
    }

    #[test]
    fn a_descendant_with_the_socket_holds_the_takeover_up(scenario in opted_in(2), at in settled(), span in millis(1000..100_000)) {
        expect(&scenario.incident(at, A, Incident::Orphan(span)), |report| gap(report) < ms(400));
    }

    #[test]
    fn a_holder_that_did_not_opt_in_is_waited_out(scenario in opted_in(2), at in settled()) {
        let scenario = scenario.with(A, |node| node.pod = None).with(B, |node| node.pod = Some(Pod::default()));
        expect(&scenario.incident(at, A, Incident::Crash), waits_for_expiry);
    }

    #[test]
    fn a_proof_left_by_an_earlier_term_proves_nothing(scenario in opted_in(2), at in settled()) {
        let scenario = scenario
            .with(A, |node| node.restart = Some(secs(200)))
            .with(B, |node| node.kind = Kind::ClientGo)
            .incident(at, A, Incident::Crash)
            .edit(at + secs(220), Edit::Label);
        expect(&scenario, |report| leaders(report) == [A, B] && report.terms[1].gone.is_none());
    }
}
