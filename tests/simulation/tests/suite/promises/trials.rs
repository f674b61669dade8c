//! A revision proves itself before the old one goes.

use kube_handover_proto::Notice;

use super::*;

const D: NodeId = 3;
const START: Duration = secs(1);
const START_TIMEOUT: Duration = secs(30);
/// From one term's work to the next, on a good network.
const AT_ONCE: Duration = ms(20);

const fn revision(number: u8, program: Program) -> Revision {
    Revision { number, program, start_timeout: START_TIMEOUT }
}

const OLD: Revision = revision(1, Program::Passes(START));
const GOOD: Revision = revision(2, Program::Passes(START));
const EXITS: Revision = revision(2, Program::Exits(ms(5)));
const HANGS: Revision = revision(2, Program::Hangs);

/// `a` and `b` are of the old revision. `c` and `d` are of `new`, and arrive at these times.
fn rollout(seed: u64, new: Revision, arrivals: &[Duration]) -> Scenario {
    let new = arrivals.iter().map(|at| Node { restart: Some(secs(1)), ..Node::of(new, *at) });
    Scenario {
        seed,
        ..Scenario::calm([Node::of(OLD, secs(0)), Node::of(OLD, secs(2))].into_iter().chain(new))
    }
}

fn until(scenario: Scenario, end: Duration) -> Scenario {
    scenario.edit(end, Edit::Label)
}

fn broken() -> impl Strategy<Value = Revision> {
    prop_oneof![Just(EXITS), Just(HANGS)]
}

/// When each term of the new pods began.
fn trials(report: &Report) -> Vec<Duration> {
    report.terms.iter().filter(|term| term.name.node >= C).map(|term| term.began).collect()
}

fn gaps_are_below(limit: Duration, report: &Report) -> bool {
    report.terms.windows(2).all(|pair| pair[0].gone.is_some_and(|gone| pair[1].began < gone + limit))
}

/// The reasons that were reported.
fn failures(scenario: &Scenario) -> Vec<String> {
    Deeds::of(scenario).each(|_, action| match action {
        Action::Notice(Notice::TrialFailed(failed)) => Some(failed.attempt.reason().to_owned()),
        _ => None,
    })
}

#[track_caller]
fn ready_at(scenario: &Scenario, node: NodeId) -> Duration {
    match Readiness::of(scenario).changes(node)[..] {
        [(at, true)] => at,
        ref changes => panic!("{changes:?}\n{}", transcript(scenario, Detail::Story).0),
    }
}

proptest! {
    #![proptest_config(cases(32))]

    #[test]
    fn a_good_rollout_changes_leader_once_and_is_ready_on_its_proof(seed: u64, at in settled(), second in millis(0..4000)) {
        let scenario = rollout(seed, GOOD, &[at, at + ms(10) + second]);
        let scenario = scenario.incident(at + secs(2), A, Incident::Sigterm).incident(at + secs(5), B, Incident::Sigterm);
        expect(&scenario, |report| leaders(report) == [A, C] && gap(report) < AT_ONCE);
        let passed = play(&scenario).terms[1].began + START;
        prop_assert!((passed..passed + ms(100)).contains(&ready_at(&scenario, C)));
        prop_assert!((passed..passed.max(at + second) + ms(100)).contains(&ready_at(&scenario, D)));
    }

    #[test]
    fn a_broken_revision_is_never_ready_and_an_old_pod_leads_again_at_once(
        seed: u64, at in settled(), new in broken(), old_standby: bool, second in millis(0..4000),
    ) {
        let scenario = rollout(seed, new, &[at, at + second]).with(B, |node| node.starts = node.starts.filter(|_| old_standby));
        let scenario = until(scenario, secs(500));
        expect(&scenario, |report| {
            let lasted = report.terms[1].gone.unwrap() - report.terms[1].began;
            matches!(leaders(report)[..], [A, C | D, A | B]) && gaps_are_below(AT_ONCE, report) && lasted < START_TIMEOUT + AT_ONCE
        });
        let readiness = Readiness::of(&scenario);
        prop_assert_eq!([readiness.changes(C), readiness.changes(D)], [[], []]);
        prop_assert_eq!(failures(&scenario), [if new == HANGS { "work_stalled" } else { "work_failed" }]);
    }

    #[test]
    fn an_old_pod_that_polls_and_has_missed_the_trial_leads_again_at_its_next_look(seed: u64, at in settled()) {
        let scenario = rollout(seed, EXITS, &[at]).with(A, |node| node.may_watch = false).with(B, |node| node.starts = None);
        expect(&until(scenario, secs(30)), |report| leaders(report) == [A, C, A] && gaps_are_below(ms(2100), report));
    }

    #[test]
    fn a_trial_whose_pod_is_killed_has_failed_and_its_successor_says_so(seed: u64, at in settled()) {
        let scenario = until(rollout(seed, HANGS, &[at]).incident(at + secs(3), C, Incident::Crash), secs(500));
        expect(&scenario, |report| matches!(leaders(report)[..], [A, C, A | B]));
        prop_assert_eq!(failures(&scenario), ["unfinished"]);
    }

    #[test]
    fn a_program_that_passes_only_while_it_is_being_stopped_proves_nothing(seed: u64, at in settled()) {
        let scenario = rollout(seed, GOOD, &[at]).with(C, |node| node.work = Work::draining(secs(2)));
        let scenario = until(scenario.incident(at + ms(500), C, Incident::End(Reason::WorkFailed)), secs(30));
        prop_assert_eq!(Readiness::of(&scenario).changes(C), []);
    }

    #[test]
    fn a_good_revision_whose_trial_was_interrupted_tries_again_in_a_minute(seed: u64, at in settled()) {
        let scenario = until(rollout(seed, GOOD, &[at]).incident(at + ms(500), C, Incident::Sigterm), secs(100));
        prop_assert!((at + secs(60)..at + secs(64)).contains(&ready_at(&scenario, C)));
    }

    #[test]
    fn a_failed_revision_lets_an_old_standby_go_first_and_leads_if_there_is_none(seed: u64, at in settled()) {
        let scenario = rollout(seed, HANGS, &[at]).incident(secs(60), A, Incident::End(Reason::StepDown));
        let scenario = scenario.incident(secs(70), B, Incident::End(Reason::StepDown));
        let scenario = scenario.incident(secs(80), A, Incident::Sigterm).incident(secs(90), B, Incident::Sigterm);
        expect(&scenario, |report| matches!(trials(report)[..], [_, again] if (secs(90)..secs(96)).contains(&again)));
    }

    #[test]
    fn a_rollback_and_a_scale_up_are_ready_at_once_and_ask_nobody(seed: u64, at in settled(), comes in proptest::sample::select(&[OLD, GOOD][..])) {
        let mut scenario = rollout(seed, GOOD, &[at]).incident(secs(20), A, Incident::Sigterm).incident(secs(20), B, Incident::Sigterm);
        scenario.nodes.push(Node::of(comes, secs(30)));
        expect(&scenario, |report| leaders(report) == [A, C]);
        prop_assert!(ready_at(&scenario, D) < secs(30) + AT_ONCE);
    }

    #[test]
    fn a_first_installation_has_one_trial(seed: u64, starts in proptest::collection::vec(millis(0..1500), 3)) {
        let scenario = Scenario { seed, ..Scenario::calm(starts.into_iter().map(|at| Node::of(GOOD, at))) };
        expect(&scenario, |report| report.terms.len() == 1);
        prop_assert!([A, B, C].iter().all(|node| ready_at(&scenario, *node) < secs(3)));
    }

    #[test]
    fn two_new_revisions_take_turns(seed: u64, at in settled(), later in millis(0..900), first in prop_oneof![Just(GOOD), broken()]) {
        let mut scenario = rollout(seed, first, &[at]);
        scenario.nodes.push(Node::of(Revision { number: 3, ..GOOD }, at + ms(10) + later));
        expect(&scenario, |report| trials(report).len() == 2 && leaders(report).last() == Some(&D));
        prop_assert_eq!(failures(&scenario).len(), usize::from(first != GOOD));
    }

    #[test]
    fn a_holder_that_cannot_be_asked_leaves_the_pod_ready_until_it_has_failed(seed: u64, at in settled(), is_a_job: bool) {
        let holder = if is_a_job { Node { once: true, ..Node::ours(secs(0)) } } else { Node::client_go(secs(0)) };
        let scenario = Scenario { seed, ..Scenario::calm([holder, Node::of(HANGS, at)]) };
        let scenario = until(scenario.incident(secs(30), A, Incident::Sigterm), secs(70));
        expect(&scenario, |report| report.terms[0].stopped == Some((Reason::Shutdown, secs(30))));
        let changes = Readiness::of(&scenario).changes(B);
        prop_assert!(
            matches!(changes[..], [(ready, true), (failed, false)] if ready < at + ms(2100) && failed > secs(60)),
            "{changes:?}"
        );
    }

    #[test]
    fn a_holder_that_stops_but_never_releases_is_asked_only_twice(seed: u64, at in settled()) {
        let work = Work { ended_by: EndedBy::Force, hooked: true, ..Work::STUCK };
        let scenario = until(rollout(seed, GOOD, &[at]).with(A, |node| node.work = work), secs(200));
        expect(&scenario, |report| leaders(report) == [A, A, A]);
        prop_assert!(ready_at(&scenario, C) > play(&scenario).terms[2].began);
    }

    #[test]
    fn a_job_still_steps_down_for_an_operator(seed: u64, at in settled()) {
        let scenario = Scenario { seed, ..Scenario::calm([Node { once: true, ..Node::ours(secs(0)) }, Node::of(GOOD, at)]) };
        expect(&scenario.edit(secs(30), Edit::StepDown), |report| leaders(report) == [A, B] && report.terms[1].began > secs(30));
    }

    #[test]
    fn a_dead_holder_is_waited_out_and_then_the_revision_is_tried(seed: u64, at in settled()) {
        let scenario = rollout(seed, GOOD, &[at]).incident(at - ms(100), A, Incident::Crash);
        expect(&scenario, |report| matches!(leaders(report)[..], [A, C] | [A, B, C]));
        prop_assert!(ready_at(&scenario, C) > trials(&play(&scenario))[0] + START);
    }

    #[test]
    fn a_pod_that_polls_gets_the_lead_that_it_has_asked_for(seed: u64, at in settled(), drain in millis(0..5000)) {
        let scenario = rollout(seed, GOOD, &[at]).with(A, |node| node.work = Work::draining(drain));
        expect(&scenario.with(C, |node| node.may_watch = false), |report| leaders(report) == [A, C]);
    }

    #[test]
    fn a_pod_that_keeps_losing_the_race_asks_less_and_less_often(seed: u64, at in settled()) {
        let scenario = rollout(seed, GOOD, &[at]).weather(secs(0), C, Traffic::Watches, Fate::Late(ms(1500)), secs(300));
        let scenario = scenario.weather(secs(0), C, Traffic::Reads, Fate::ReplyLate(ms(1500)), secs(300));
        expect(&scenario, |report| report.terms.len() < 10 && leaders(report).last() == Some(&C));
        prop_assert!(ready_at(&scenario, C) > secs(300));
    }

    #[test]
    fn a_deleted_lease_takes_neither_a_proof_nor_a_failure_with_it(seed: u64, at in settled()) {
        let scenario = until(rollout(seed, HANGS, &[at]).edit(secs(60), Edit::Delete), secs(500));
        expect(&scenario, |report| trials(report).len() == 1);
    }
}

proptest! {
    #![proptest_config(cases(4))]

    #[test]
    fn a_failed_revision_tries_again_ever_more_rarely_however_often_its_pods_restart(seed: u64, at in settled(), new in broken()) {
        let restart = |scenario: Scenario, minute: u64| scenario.incident(secs(minute * 60), C, Incident::Crash);
        let scenario = until((1..8).fold(rollout(seed, new, &[at, at + secs(1)]), restart), secs(5000));
        expect(&scenario, |report| {
            let pauses = Vec::from_iter(trials(report).windows(2).map(|pair| (pair[1] - pair[0]).as_secs() / 60));
            pauses == [10, 20, 40]
        });
    }
}
