//! The seeded batch.

use kube_handover_simulation::{
    batch,
    check::{Branch, Limit},
    generate, shards,
    shrink::shrink,
    transcript::{Detail, transcript},
    world::play,
};

fn run(seeds: std::ops::Range<u64>) -> batch::Tally {
    batch::run(seeds, || {}).unwrap_or_else(|failure| panic!("\n{failure}"))
}

/// Most mistakes show this soon, so the hunt for seeded bugs begins here.
#[test]
fn no_history_of_the_first_thousand_breaks_a_rule() {
    assert_eq!(run(0..1000).histories, 1000);
}

#[test]
fn no_history_breaks_a_rule_and_every_rare_branch_and_limit_is_reached() {
    let tally = run(1000..20_000);
    // That one takes some hundred thousand histories.
    assert!(Limit::ALL.iter().all(|limit| *limit == Limit::Outraced || tally.needed(*limit) > 0), "{tally}");
    assert!(tally.branches.len() == Branch::ALL.len() && !tally.branches.contains(&0), "{tally}");
}

/// Three holders in a row write the same `acquireTime`, and two of them end without a release.
#[test]
fn no_history_with_a_stopped_wall_clock_hides_a_term_from_the_checker() {
    assert_eq!(run(315_267..315_268).histories, 1);
}

/// A restore brings back a term that was asked in vain already.
#[test]
fn no_history_waives_a_trial_for_one_request_that_was_in_vain_twice() {
    assert_eq!(run(466_117..466_118).histories, 1);
}

/// A revision that hangs is restarted again and again, on a clock that is half as fast again as the good one's.
#[test]
fn no_history_lets_a_fast_clock_keep_a_failed_revision_in_the_lead() {
    assert_eq!(run(582_187..582_188).histories, 1);
}

/// Two revisions keep exiting, and a sound one has lost its first trial to an outage.
#[test]
fn no_history_keeps_a_sound_revision_out_beyond_its_pause() {
    assert_eq!(run(408_017..408_018).histories, 1);
}

#[test]
fn a_seed_replays_to_the_message() {
    for seed in 0..20 {
        let replay = || transcript(&generate::scenario(seed), Detail::Messages);
        assert_eq!(replay(), replay());
    }
}

#[test]
fn a_long_history_shrinks_to_its_cause() {
    let overlaps = |scenario: &_| play(scenario).limits().contains(&Limit::ForcedRelease);
    let long =
        (0..5000).map(generate::scenario).find(|scenario| scenario.script.len() > 12 && overlaps(scenario));
    let short = shrink(long.expect("no history runs into the limit"), overlaps);
    assert!(overlaps(&short) && short.script.len() <= 3, "{}", transcript(&short, Detail::Story).0);
}

#[test]
fn a_seeded_bug_hides_behind_every_limit() {
    assert_eq!(kube_handover_simulation::bugs::untried_limits(), []);
}

#[test]
fn no_history_of_shards_breaks_a_rule_and_every_limit_is_reached() {
    let tally = shards::batch::run(0..2000, || {}).unwrap_or_else(|failure| panic!("\n{failure}"));
    assert!(tally.limits.len() == shards::batch::CEILINGS.len() && tally.layout_changes > 500, "{tally}");
}

#[test]
fn a_seed_of_shards_replays() {
    for seed in 0..20 {
        assert_eq!(shards::batch::replay_shrunk(seed), shards::batch::replay_shrunk(seed));
    }
}
