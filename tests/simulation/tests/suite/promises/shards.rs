//! What shards promise beyond one worker for each key: even shares, few moves, and a short change of the layout.

use kube_handover_proto::{Layout, Part, ShardIndex, Timings};
use kube_handover_simulation::shards::{
    check::judge,
    history::{Author, History, Term, Write},
    scenario::{Act, Leases, Program, Replica, Scenario},
    story::story,
    world::play,
};

use super::*;

/// The first replicas have even shares by then.
const EVEN: Duration = secs(30);

fn sharded(count: u16, starts: Duration) -> Replica {
    Replica::new(Node::ours(starts), Some(Layout { count, key: None }))
}

fn one_leader(starts: Duration) -> Replica {
    Replica::new(Node::ours(starts), None)
}

fn retiring(at: Duration, replica: Replica) -> Replica {
    Replica { retires: Some(at), ..replica }
}

/// Like `replica`, one a second.
fn fleet(seed: u64, size: usize, replica: Replica) -> Scenario {
    let nth = |id| Replica { node: Node { starts: Some(secs(id)), ..replica.node }, ..replica.clone() };
    Scenario { seed, ..Scenario::calm((0..size as u64).map(nth)) }
}

/// With `maxUnavailable: 0`: an old pod is deleted once a new one has been ready for `min_ready`.
fn rolled_out(
    mut scenario: Scenario,
    at: Duration,
    new: &Replica,
    surge: usize,
    min_ready: Duration,
) -> Scenario {
    let step = secs(3) + min_ready;
    for old in 0..scenario.replicas.len() {
        let starts = at + step * (old / surge) as u32 + ms(300) * (old % surge) as u32;
        scenario.replicas[old].retires = Some(starts + secs(1) + min_ready);
        scenario.replicas.push(Replica {
            node: Node { starts: Some(starts), ..new.node },
            revision: 1,
            ..new.clone()
        });
    }
    scenario
}

/// Plays a scenario that has to break no rule, run into no limit, and meet `expectation`.
#[track_caller]
fn expect(scenario: &Scenario, expectation: impl FnOnce(&History) -> bool) {
    let history = play(scenario);
    let is_sound = judge(scenario, &history).is_ok_and(|limits| limits.is_empty());
    assert!(is_sound && expectation(&history), "\n{}", story(scenario, &history));
}

fn node(history: &History, term: &Term) -> NodeId {
    history.lives[term.pid].name.node
}

fn shares(history: &History, at: Duration, nodes: std::ops::Range<NodeId>) -> Vec<usize> {
    let mut shares =
        Vec::from_iter(nodes.map(|id| history.at_work(at).filter(|it| node(history, it) == id).count()));
    shares.sort_unstable();
    shares
}

fn moves(history: &History, since: Duration) -> impl Iterator<Item = &Term> {
    history.terms.iter().filter(move |term| term.began >= since)
}

fn moves_only_those_lost_at(at: Duration, history: &History) -> bool {
    let lost =
        Vec::from_iter(history.terms.iter().filter(|term| term.gone == Some(at)).map(|term| term.part));
    moves(history, at).all(|term| lost.contains(&term.part))
}

/// The longest that a key of `term` then went without a worker.
fn gap_after(history: &History, term: &Term) -> Duration {
    let Some(gone) = term.gone else { return Duration::ZERO };
    let next = moves(history, gone).scan(term.keys, |left, next| {
        let waits = !left.is_empty();
        *left = left.without(next.keys);
        waits.then_some((next.began, left.is_empty()))
    });
    next.last().filter(|(_, is_served)| *is_served).map_or(Duration::MAX, |(began, _)| began - gone)
}

fn longest_gap(history: &History) -> Duration {
    history.terms.iter().map(|term| gap_after(history, term)).max().unwrap_or(Duration::MAX)
}

fn wrapped(program: Program, revision: u8, replica: Replica) -> Replica {
    Replica { program: Some(program), revision, ..replica }
}

/// When the replica's last entry among the members began to show it with a share.
fn active_since(history: &History, id: NodeId) -> Option<Duration> {
    let identity = history.lives.iter().find(|life| life.name.node == id)?.name.identity();
    let shows_it = |write: &&Write| {
        write.record.as_ref().and_then(|it| it.division()?.member(&identity)).is_some_and(|it| it.is_active())
    };
    history.writes_to(Part::Whole).rev().take_while(shows_it).last().map(|write| write.at)
}

/// A moment when the shares are even, at any phase of the renewals.
fn even() -> impl Strategy<Value = Duration> {
    millis(0..5000).prop_map(|phase| EVEN + phase)
}

fn three_or_five() -> impl Strategy<Value = usize> {
    prop_oneof![Just(3), Just(5)]
}

proptest! {
    #![proptest_config(cases(8))]

    #[test]
    fn ready_replicas_hold_equal_shares_even_if_they_may_not_watch(seed: u64, size in three_or_five(), may_watch: bool) {
        let mut replica = sharded(20, secs(0));
        replica.node.may_watch = may_watch;
        let expected = if size == 3 { vec![6, 7, 7] } else { vec![4; 5] };
        expect(&fleet(seed, size, replica), |history| shares(history, history.lasted, 0..size) == expected);
    }

    #[test]
    fn a_rollout_moves_each_shard_once(seed: u64, at in even()) {
        for (size, surge, min_ready) in [(3, 1, 0), (3, 1, 30), (3, 2, 0), (3, 2, 30), (5, 1, 0), (5, 1, 30), (5, 2, 0), (5, 2, 30)] {
            let replica = sharded(20, secs(0));
            let scenario = rolled_out(fleet(seed, size, replica.clone()), at, &replica, surge, secs(min_ready));
            expect(&scenario, |history| moves(history, at).count() == 20 && longest_gap(history) < ms(100));
        }
    }

    #[test]
    fn a_crash_moves_only_that_replicas_shards(
        seed: u64, at in even(), size in three_or_five(), victim in 0..3usize, restart in proptest::option::of(millis(100..30_000)), takeover: bool,
    ) {
        let mut replica = sharded(20, secs(0));
        (replica.node.restart, replica.node.pod) = (restart, takeover.then(Pod::default));
        let scenario = Scenario { lasts: at + secs(60), ..fleet(seed, size, replica) }.at(at, Act::To(victim, Incident::Crash));
        expect(&scenario, |history| moves_only_those_lost_at(at, history) && longest_gap(history) < secs(16));
    }

    #[test]
    fn a_slow_drain_holds_back_only_its_own_shard(seed: u64, at in even(), drain in millis(3000..19_000)) {
        let mut slow = Replica { slow_shard: Some(ShardIndex(7)), ..retiring(at, sharded(20, secs(0))) };
        slow.node.work = Work::draining(drain);
        let scenario = Scenario { seed, ..Scenario::calm([slow, sharded(20, at - secs(1))]) };
        expect(&scenario, |history| shares(history, at + ms(200), 1..2) == [19] && shares(history, at + drain - ms(1), 0..1) == [1]);
    }

    #[test]
    fn from_one_replica_to_five_the_shares_are_even_within_30_s(seed: u64, at in even(), apart in millis(0..1000)) {
        let replicas = [sharded(20, secs(0))].into_iter().chain((0..4).map(|nth| sharded(20, at + apart * nth)));
        expect(&Scenario { seed, lasts: at + secs(30), ..Scenario::calm(replicas) }, |history| {
            shares(history, at + secs(30), 0..5) == [4; 5] && moves(history, at).count() == 16 && longest_gap(history) < ms(100)
        });
    }

    #[test]
    fn a_stuck_rollout_has_a_worker_for_every_key_and_is_balanced_in_the_end(seed: u64, at in even(), count in 19..=20u16) {
        let mut scenario = Scenario { lasts: at + secs(130), ..fleet(seed, 3, sharded(20, secs(0))) };
        scenario.replicas[0].retires = Some(at + secs(1));
        scenario.replicas.extend([at, at + secs(3)].map(|starts| Replica { revision: 1, ..sharded(count, starts) }));
        let expected = if count == 20 { [5; 4] } else { [0, 0, 10, 10] };
        expect(&scenario, |history| shares(history, history.lasted, 1..5) == expected && longest_gap(history) < secs(1));
    }

    #[test]
    fn a_change_of_the_layout_leaves_no_key_without_a_worker_for_a_second(seed: u64, at in even(), surge in 1..=2usize) {
        let by_team = Replica::new(Node::ours(secs(0)), Some(Layout { count: 6, key: Some("team".into()) }));
        let client_go = Replica::new(Node::client_go(secs(0)), None);
        for other in [sharded(4, secs(0)), by_team, one_leader(secs(0)), client_go] {
            let six = sharded(6, secs(0));
            for (old, new) in [(&six, &other), (&other, &six)] {
                let poll = if new.node.kind == Kind::ClientGo { ms(4400) } else { Duration::ZERO };
                let scenario = Scenario { lasts: at + secs(20), ..rolled_out(fleet(seed, 3, old.clone()), at, new, surge, secs(0)) };
                expect(&scenario, |history| {
                    // The old replicas on client-go hand over to each other by polling too.
                    let is_polled = |term: &Term| old.node.kind == Kind::ClientGo && history.layout(term).is_none();
                    let mut terms = history.terms.iter();
                    history.at_work(history.lasted).all(|term| history.layout(term) == new.layout.as_ref())
                        && terms.all(|term| gap_after(history, term) < secs(1) + poll || is_polled(term))
                });
            }
        }
    }

    #[test]
    fn after_a_crash_of_the_last_member_the_other_side_works_in_time(seed: u64, at in even()) {
        let client_go = Replica::new(Node::client_go(secs(5)), None);
        for (other, within) in [(sharded(3, secs(5)), secs(16)), (one_leader(secs(5)), secs(46)), (client_go, secs(54))] {
            let scenario = Scenario { seed, lasts: at + secs(60), ..Scenario::calm([sharded(4, secs(0)), other]) };
            expect(&scenario.at(at, Act::To(A, Incident::Crash)), |history| longest_gap(history) < within);
        }
    }

    #[test]
    fn a_replica_without_rights_on_the_shards_never_divides(seed: u64, at in even()) {
        let unable = Replica { has_rights: false, ..sharded(4, secs(0)) };
        expect(&Scenario { seed, ..Scenario::calm([unable, one_leader(at)]) }, |history| {
            history.writes_to(Part::Whole).all(|write| write.at > at) && history.terms[0].began < at + ms(100)
        });
    }

    #[test]
    fn idle_replicas_send_little_more_than_a_renewal_for_each_shard(seed: u64) {
        expect(&Scenario { lasts: EVEN + secs(120), ..fleet(seed, 5, sharded(20, secs(0))) }, |history| {
            let requests = history.lives.iter().flat_map(|life| &life.requests);
            let idle = requests.filter(|(at, _)| (EVEN..EVEN + secs(120)).contains(at)).count();
            (1200..=1500).contains(&idle)
        });
    }

    #[test]
    fn many_members_on_a_slow_server_keep_their_terms(seed: u64, delay in millis(500..1500)) {
        let slow = Act::Network(None, Leases::All, Weather::all(Traffic::All, Fate::Late(delay), secs(60)));
        let scenario = fleet(seed, 20, sharded(20, secs(0))).at(secs(50), slow);
        expect(&scenario, |history| history.terms.iter().all(|term| term.stopped.is_none_or(|(_, reason)| reason == Reason::StepDown)));
    }

    #[test]
    fn a_witness_or_a_restart_releases_every_shard(seed: u64, at in even(), has_witness: bool) {
        let mut scenario = fleet(seed, 2, sharded(20, secs(0))).at(at, Act::To(A, Incident::Crash));
        scenario.replicas[A].node.pod = Some(Pod::default());
        scenario.replicas[A].node.restart = (!has_witness).then_some(ms(100));
        scenario.replicas.extend(has_witness.then(|| Replica::new(Node::witness(A, secs(0)), None)));
        expect(&scenario, |history| shares(history, at - ms(1), 0..2) == [10, 10] && longest_gap(history) < ms(500));
    }

    #[test]
    fn a_shard_goes_to_the_replica_that_an_operator_names(seed: u64, at in even(), pod in 1..3usize) {
        let (shard, mut scenario) = (Part::Shard(ShardIndex(0)), fleet(seed, 3, sharded(1, secs(0))));
        scenario.script.extend([at, at + secs(1)].map(|at| (at, Act::Outsider(shard, Edit::StepDownTo(pod)))));
        expect(&scenario, |history| Vec::from_iter(moves(history, at).map(|term| node(history, term))) == [pod]);
    }

    #[test]
    fn a_shard_that_an_operator_has_moved_stays_while_the_balance_moves_another(seed: u64, at in even()) {
        let shard = Part::Shard(ShardIndex(0));
        let scenario = fleet(seed, 2, sharded(6, secs(0))).at(at, Act::Outsider(shard, Edit::StepDown));
        expect(&scenario, |history| {
            matches!(Vec::from_iter(moves(history, at))[..], [first, second] if first.part == shard && second.part != shard)
        });
    }

    #[test]
    fn a_replica_in_reserve_gets_no_shard_until_its_time_is_over_or_it_is_alone(seed: u64, at in even(), others_leave: bool) {
        let mut scenario = fleet(seed, 3, sharded(12, secs(0)))
            .at(at, Act::To(A, Incident::GiveWay(secs(60))))
            .at(at + ms(100), Act::To(A, Incident::End(Reason::StepDown)));
        scenario.replicas[1..].iter_mut().for_each(|other| other.retires = others_leave.then_some(at + secs(30)));
        expect(&scenario, |history| {
            shares(history, at + secs(29), 0..3) == [0, 6, 6]
                && shares(history, at + secs(59), 0..1) == [if others_leave { 12 } else { 0 }]
                && longest_gap(history) < ms(300)
        });
    }

    #[test]
    fn a_sound_revision_proves_itself_on_one_shard_and_its_rollout_costs_one_move_more(seed: u64, at in even(), size in three_or_five()) {
        let replica = wrapped(Program::Sound, 0, sharded(20, secs(0)));
        let scenario = rolled_out(fleet(seed, size, replica.clone()), at, &replica, 1, secs(6));
        expect(&scenario, |history| {
            let on_trial = Vec::from_iter(moves(history, at).filter(|term| term.began < at + secs(5)).map(|term| term.part));
            on_trial == [Part::Shard(ShardIndex(0))] && moves(history, at).count() <= 21 && longest_gap(history) < ms(100)
        });
    }

    #[test]
    fn a_revision_that_fails_costs_one_shard_once_and_inherits_nothing(seed: u64, at in even(), count in 11..=12u16) {
        let mut scenario = Scenario { lasts: at + secs(200), ..fleet(seed, 3, wrapped(Program::Sound, 0, sharded(count, secs(0)))) };
        scenario.replicas.extend([at, at + secs(1)].map(|starts| wrapped(Program::Exits, 1, sharded(count, starts))));
        scenario.replicas[B].retires = Some(at + secs(20));
        expect(&scenario, |history| {
            let risked = Vec::from_iter(history.terms.iter().filter(|term| node(history, term) >= 3).map(|term| term.part));
            risked == [Part::Shard(ShardIndex(0))] && active_since(history, 3).is_none() && longest_gap(history) < ms(300)
        });
    }

    #[test]
    fn a_proven_replica_gets_back_what_an_unproven_one_took_in_its_absence(seed: u64, at in even()) {
        let (good, bad) = (wrapped(Program::Sound, 0, sharded(6, secs(0))), wrapped(Program::FailsOnFirstShard, 1, sharded(6, at)));
        let back = Replica { node: Node::ours(at + secs(20)), ..good.clone() };
        let scenario = Scenario { seed, lasts: at + secs(60), ..Scenario::calm([retiring(at + secs(10), good), bad, back]) };
        expect(&scenario, |history| shares(history, at + secs(19), 1..2) == [5] && shares(history, at + secs(59), 2..3) == [6]);
    }

    #[test]
    fn an_emptied_replica_goes_before_one_that_has_failed(seed: u64, at in even()) {
        let mut scenario = fleet(seed, 2, wrapped(Program::Sound, 0, sharded(6, secs(0))))
            .at(at + secs(5), Act::To(A, Incident::GiveWay(secs(60))))
            .at(at + secs(6), Act::To(A, Incident::End(Reason::StepDown)));
        scenario.replicas[B].retires = Some(at + secs(20));
        scenario.replicas.push(wrapped(Program::Exits, 1, sharded(6, at)));
        expect(&scenario, |history| shares(history, at + secs(21), 0..1) == [6]);
    }

    #[test]
    fn a_first_installation_works_on_all_shards_during_its_trial(seed: u64) {
        expect(&Scenario { lasts: EVEN, ..fleet(seed, 3, wrapped(Program::Sound, 0, sharded(12, secs(0)))) }, |history| {
            history.at_work(secs(1)).count() == 12 && (0..3).all(|id| active_since(history, id) < Some(secs(7)))
        });
    }

    #[test]
    fn a_replica_that_waits_with_another_layout_shows_for_as_long_as_it_lives(seed: u64, at in even()) {
        let replicas = [sharded(4, secs(0)), retiring(at + secs(200), sharded(6, at))];
        expect(&Scenario { seed, lasts: at + secs(300), ..Scenario::calm(replicas) }, |history| {
            history.writes_to(Part::Whole).all(|write| {
                let shown = write.record.as_ref().and_then(|it| Some(it.next_entry()?.layout.as_ref()?.count));
                let (lives, is_long_gone) = ((at + secs(1)..at + secs(200)).contains(&write.at), write.at > at + secs(251));
                (!lives || shown == Some(6)) && (!is_long_gone || shown.is_none())
            })
        });
    }

    #[test]
    fn a_shard_has_a_worker_although_its_heir_cannot_take_it(seed: u64, at in even()) {
        let cut_off = Act::Network(Some(C), Leases::Shards, Weather::cut_off(secs(30)));
        let scenario = Scenario::calm([retiring(at, sharded(4, secs(0))), sharded(4, secs(1)), sharded(4, at - secs(2))]);
        expect(&Scenario { seed, ..scenario }.at(at - secs(1), cut_off), |history| shares(history, at + ms(500), 1..2) == [4]);
    }
}

/// The old side leaves only once the new one is ready, so a trial would wait for ever.
#[test]
fn another_layout_is_ready_untried_also_once_the_pause_after_a_failure_is_over() {
    let sides = [
        (one_leader(secs(0)), sharded(2, secs(0))),
        (sharded(2, secs(0)), one_leader(secs(0))),
        (sharded(3, secs(0)), sharded(2, secs(0))),
    ];
    for (old, new) in sides {
        let at = |starts, replica: &Replica| Replica { node: Node::ours(secs(starts)), ..replica.clone() };
        let failed = retiring(secs(3), wrapped(Program::Exits, 1, new.clone()));
        let newcomers = [1, 2].map(|revision| wrapped(Program::Sound, revision, at(20, &new)));
        let scenario = Scenario::calm([failed, at(10, &old)].into_iter().chain(newcomers));
        expect(&Scenario { lasts: secs(3000), ..scenario }, |history| {
            let waived = |id: usize| history.lives[id].waived.unwrap_or(Duration::MAX);
            (secs(600)..secs(3000)).contains(&waived(2)) && waived(3) < secs(21)
        });
    }
}

/// The dead replica still counts as a member when its restart has waited long enough to ask.
#[test]
fn a_prompt_restart_asks_for_no_shard_of_the_living() {
    let mut replica = sharded(12, secs(0));
    replica.node.restart = Some(ms(100));
    for at in (0..5).map(|phase| EVEN + secs(phase)) {
        let scenario = Scenario { lasts: at + secs(60), ..fleet(0, 4, replica.clone()) };
        expect(&scenario.at(at, Act::To(B, Incident::Crash)), |history| {
            moves_only_those_lost_at(at, history)
        });
    }
}

#[test]
fn the_greatest_count_works() {
    let replica = sharded(kube_handover_proto::MOST_SHARDS, secs(0));
    let scenario = rolled_out(fleet(0, 3, replica.clone()), EVEN, &replica, 1, secs(0));
    expect(&scenario, |history| {
        shares(history, history.lasted, 3..6) == [40; 3] && moves(history, EVEN).count() == 120
    });
}

/// `b` hears nothing of `NAME` until 26 s. It acquires the shard that `a` has swept at 24 s, and `c` then leads.
fn acquired_behind_a_closing(weather: Weather) -> Scenario {
    let replicas = [retiring(secs(24), sharded(1, secs(0))), sharded(1, secs(1)), one_leader(ms(24_300))];
    Scenario::calm(replicas).at(secs(10), Act::Network(Some(B), Leases::Only(Part::Whole), weather))
}

#[test]
fn an_acquisition_from_before_a_reunion_begins_no_term_in_the_next_division() {
    let mut scenario = acquired_behind_a_closing(Weather::cut_off(secs(16)));
    scenario.replicas[C].retires = Some(ms(24_600));
    scenario.replicas.push(sharded(1, secs(25)));
    let on_shards = |hits, fate| Act::Network(Some(B), Leases::Shards, Weather::all(hits, fate, ms(200)));
    // Here `b` learns of its acquisition only after it has seen the new division.
    let told_late = scenario
        .clone()
        .at(ms(23_900), on_shards(Traffic::Watches, Fate::Late(ms(150))))
        .at(ms(24_100), on_shards(Traffic::All, Fate::ReplyLate(secs(4))));
    for scenario in
        [scenario, told_late.at(ms(24_300), Act::Network(Some(B), Leases::Shards, Weather::cut_off(secs(4))))]
    {
        expect(&scenario, |history| history.terms.iter().any(|term| node(history, term) == C));
    }
}

#[test]
fn a_read_that_was_sent_before_an_acquisition_does_not_confirm_it() {
    for delay in (500..4000).step_by(250) {
        let late = Weather::all(Traffic::Reads, Fate::ReplyLate(ms(delay)), secs(16));
        let mut scenario = acquired_behind_a_closing(late);
        for hits in [Traffic::Writes, Traffic::Watches] {
            let lost = Weather::all(hits, Fate::Lost, secs(16));
            scenario = scenario.at(secs(10), Act::Network(Some(B), Leases::Only(Part::Whole), lost));
        }
        expect(&scenario, |history| history.terms.iter().all(|term| node(history, term) != B));
    }
}

#[test]
fn a_release_from_before_the_closing_is_no_sweep() {
    let mut old = retiring(secs(5), sharded(1, secs(0)));
    old.node.work = Work::draining(secs(3));
    // `b` last sees the shard as it was created.
    let cut_off = Act::Network(Some(B), Leases::Shards, Weather::cut_off(secs(20)));
    let scenario = Scenario::calm([old, sharded(2, ms(50))]).at(ms(100), cut_off);
    expect(&scenario, |history| {
        history.writes_to(Part::Whole).all(|write| write.holder().is_some() || write.at > secs(8))
    });
}

#[test]
fn a_sweeper_waits_for_a_holder_whose_lease_it_saw_deleted() {
    let mut old = retiring(secs(11), sharded(1, secs(0)));
    old.node.work = Work::STUCK;
    // `c` knows nothing of `a`, and creates the shard anew after the closing.
    let scenario = Scenario::calm([old, sharded(2, secs(1)), sharded(2, secs(12))])
        .at(secs(10), Act::Network(Some(A), Leases::Shards, Weather::cut_off(secs(20))))
        .at(secs(10), Act::Network(Some(C), Leases::Only(Part::Whole), Weather::cut_off(secs(20))))
        .at(ms(10_500), Act::Outsider(Part::Shard(ShardIndex(0)), Edit::Delete));
    let history = play(&scenario);
    let waits = history.terms[1].began > history.end(&history.terms[0]);
    assert!(judge(&scenario, &history).is_ok() && waits, "\n{}", story(&scenario, &history));
}

#[test]
fn a_member_with_a_short_lease_leaves_the_recorded_duration_as_it_is() {
    let mut short = sharded(2, secs(1));
    short.node.timings = Timings {
        lease_duration: secs(4),
        renew_deadline: secs(3),
        retry_period: secs(1),
        ..short.node.timings
    };
    expect(&Scenario::calm([sharded(2, secs(0)), short]), |history| {
        let mut renewals = history
            .writes_to(Part::Whole)
            .filter(|write| matches!(write.by, Author::Process { pid: B, .. }))
            .peekable();
        renewals.peek().is_some()
            && renewals.all(|write| write.record.as_ref().and_then(|it| it.duration()) == Some(secs(45)))
    });
}
