//! Many histories of shards, and what they came across.

use std::{collections::BTreeMap, fmt, ops::Range, time::Duration};

use super::{
    check::judge,
    generate,
    scenario::{Replica, Scenario},
    story::story,
    world::play,
};
use crate::{check::Limit, scenario::Node};

/// How many of 10,000 random histories may need each limit: about half as many again as do.
pub const CEILINGS: [(Limit, u64); 7] = [
    (Limit::Frozen, 150),
    (Limit::ClientGoStopsLate, 110),
    (Limit::ClientGoCleared, 60),
    (Limit::VacatedAndTakenByClientGo, 25),
    (Limit::VacatedUnseen, 70),
    (Limit::ForcedRelease, 160),
    (Limit::Usurped, 30),
];

#[derive(Debug, Default)]
pub struct Tally {
    pub histories: u64,
    pub terms: usize,
    /// How often a term began with another layout than the one before it.
    pub layout_changes: usize,
    pub simulated: Duration,
    /// How many histories needed each excuse.
    pub limits: BTreeMap<Limit, u64>,
}

impl Tally {
    /// Each limit, how many histories needed it, and how many may. A small batch gets room for chance.
    fn excuses(&self) -> [(Limit, u64, u64); CEILINGS.len()] {
        CEILINGS.map(|(limit, ceiling)| {
            let share = self.histories.saturating_mul(ceiling) / 10_000;
            (limit, self.limits.get(&limit).copied().unwrap_or_default(), share + share.isqrt() + 5)
        })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { histories, terms, layout_changes, .. }, hours) = (self, self.simulated.as_secs() / 3600);
        writeln!(
            formatter,
            "{histories} histories, {terms} terms, {layout_changes} changes of the layout, {hours} simulated hours"
        )?;
        writeln!(formatter, "Histories that a documented limit excused, and the most that it may:")?;
        self.excuses()
            .iter()
            .try_for_each(|(limit, needed, most)| writeln!(formatter, "{needed:9} {most:9}  {limit:?}"))
    }
}

/// Plays the history of each seed. The error is the first failure's shrunk story, or an excuse above its ceiling.
pub fn run(seeds: Range<u64>, mut on_history: impl FnMut()) -> Result<Tally, String> {
    let mut tally = Tally::default();
    for seed in seeds {
        let scenario = generate::scenario(seed);
        let history = play(&scenario);
        let limits = judge(&scenario, &history).map_err(|_| {
            let (Ok(story) | Err(story)) = replay_shrunk(seed);
            format!("{story}To see it again: cargo run -p kube-handover-simulation -- replay-shards {seed}")
        })?;
        limits.into_iter().for_each(|limit| *tally.limits.entry(limit).or_default() += 1);
        tally.histories += 1;
        tally.terms += history.terms.len();
        tally.layout_changes +=
            history.terms.windows(2).filter(|it| history.layout(&it[0]) != history.layout(&it[1])).count();
        tally.simulated += history.lasted;
        on_history();
    }
    match tally.excuses().iter().find(|(_, needed, most)| needed > most) {
        Some((limit, ..)) => Err(format!("{tally}The ceiling of {limit:?} is broken by these histories.")),
        None => Ok(tally),
    }
}

/// The story of a seed. If it breaks a rule it is an error, and is shrunk for as long as it breaks that rule.
pub fn replay_shrunk(seed: u64) -> Result<String, String> {
    let rule = |scenario: &_| judge(scenario, &play(scenario)).err().map(|violation| violation.rule);
    let mut scenario = generate::scenario(seed);
    let Some(broken) = rule(&scenario) else { return Ok(story(&scenario, &play(&scenario))) };
    while let Some(plainer) =
        plainer(&scenario).into_iter().find(|it| *it != scenario && rule(it) == Some(broken))
    {
        scenario = plainer;
    }
    Err(story(&scenario, &play(&scenario)))
}

/// Each differs in one respect, and always in the same direction, so shrinking ends.
fn plainer(scenario: &Scenario) -> Vec<Scenario> {
    let vary = |change: &dyn Fn(&mut Scenario)| {
        let mut variant = scenario.clone();
        change(&mut variant);
        variant
    };
    let changes: [fn(&mut Replica); 7] = [
        |it| (it.node.starts, it.retires) = (None, None),
        |it| it.node.restart = None,
        |it| it.node.work = Node::ours(Duration::ZERO).work,
        |it| it.node.fast_permille = 0,
        |it| it.node.may_watch = true,
        |it| it.node.pod = None,
        |it| it.program = None,
    ];
    let acts = (0..scenario.script.len()).map(|index| vary(&|it| _ = it.script.remove(index)));
    let replicas = changes
        .iter()
        .flat_map(|change| (0..scenario.replicas.len()).map(|id| vary(&|it| change(&mut it.replicas[id]))));
    acts.chain(replicas).collect()
}
