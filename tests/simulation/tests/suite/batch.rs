//! The seeded batch.

use kube_handover_simulation::{
    batch,
    check::{Branch, Limit},
    generate,
    shrink::shrink,
    transcript::{Detail, transcript},
    world::play,
};

#[test]
fn no_history_breaks_a_rule_and_every_rare_branch_is_reached() {
    let tally = batch::run(0..20_000, || {}).unwrap_or_else(|transcript| panic!("\n{transcript}"));
    assert!(tally.branches.len() == Branch::ALL.len() && !tally.branches.contains(&0), "{tally}");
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
    let overlaps = |scenario: &_| play(scenario).limits.contains(&Limit::ForcedRelease);
    let long =
        (0..5000).map(generate::scenario).find(|scenario| scenario.script.len() > 12 && overlaps(scenario));
    let short = shrink(long.expect("no history runs into the limit"), overlaps);
    assert!(overlaps(&short) && short.script.len() <= 3, "{}", transcript(&short, Detail::Story).0);
}
