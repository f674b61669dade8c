//! A scenario of shards from a seed: one revision after another is rolled out, among faults.

use std::time::Duration;

use fastrand::Rng;
use kube_handover_proto::{Layout, Part, ShardIndex};

use super::scenario::{Act, Leases, Program, Replica, Scenario};
use crate::{
    generate::{Dice, greatest_drift_permille},
    scenario::{Edit, Incident, Kind, Node, NodeId, Release, Work, ms, secs},
};

const MOST_SHARDS: u16 = 4;

pub fn scenario(seed: u64) -> Scenario {
    let mut dice = Dice(Rng::with_seed(seed).fork());
    let mut replicas = rollouts(&mut dice);
    let drift = greatest_drift_permille(&Vec::from_iter(replicas.iter().map(|replica| replica.node)));
    for main in 0..replicas.len() {
        let Replica { node, retires, .. } = replicas[main];
        replicas[main].node.fast_permille = dice.pick(&[0, drift / 2, drift]);
        if node.pod.is_some() && dice.one_in(3) {
            let witness =
                Node { starts: node.starts, restart: Some(secs(1)), ..Node::witness(main, Duration::ZERO) };
            replicas.push(Replica { retires: retires.map(|at| at + secs(5)), ..Replica::new(witness, None) });
        }
    }
    let mut scenario = Scenario { seed, latency: dice.span(ms(1), ms(60)), ..Scenario::calm(replicas) };
    scenario.script = script(&mut dice, &scenario);
    if dice.one_in(3) {
        let programs = [(); 3].map(|()| {
            dice.pick(&[Program::Sound, Program::Sound, Program::Exits, Program::FailsOnFirstShard])
        });
        let wrapped = scenario
            .replicas
            .iter_mut()
            .filter(|it| it.node.kind == Kind::Ours && it.node.witness_of.is_none());
        wrapped.for_each(|replica| replica.program = Some(programs[usize::from(replica.revision)]));
    }
    scenario
}

/// Each revision replaces some or all of the pods before it. The third may be the first again, as in a rollback.
fn rollouts(dice: &mut Dice) -> Vec<Replica> {
    let (common, mixed, opted_in) = (dice.timings(), dice.one_in(3), dice.one_in(3));
    let (mut replicas, mut time) = (Vec::<Replica>::new(), Duration::ZERO);
    for revision in 0..dice.pick(&[1, 2, 2, 3, 3]) {
        let (kind, layout) = match dice.0.u32(..10) {
            0..3 if revision > 0 => {
                let earlier = &replicas[dice.0.usize(..replicas.len())];
                (earlier.node.kind, earlier.layout.clone())
            }
            3 if revision > 0 => {
                (Kind::Ours, replicas[0].layout.clone().map(|it| Layout { key: Some("team".into()), ..it }))
            }
            4 | 5 => (Kind::Ours, None),
            6 => (Kind::ClientGo, None),
            _ => (Kind::Ours, Some(Layout { count: dice.0.u16(1..=MOST_SHARDS), key: None })),
        };
        let timings = if mixed { dice.timings() } else { common };
        let (mut old, is_stuck) = (0..replicas.len(), dice.one_in(4));
        for _ in 0..dice.pick(&[1, 1, 2, 2, 3]) {
            let mut node = Node {
                starts: Some(time),
                release: Release::Careful,
                ..dice.node(1, kind, timings, opted_in)
            };
            node.probed = dice.one_in(2);
            if dice.one_in(2) {
                node.work = Work { drain: Some(dice.span(ms(1), ms(300))), ..node.work };
            }
            let has_rights = layout.is_none() || !dice.one_in(25);
            let slow_shard = dice.one_in(3).then_some(ShardIndex(0));
            replicas.push(Replica { revision, has_rights, slow_shard, ..Replica::new(node, layout.clone()) });
            time += dice.span(ms(10), timings.lease_duration);
            if let Some(old) = old.next().filter(|_| !is_stuck) {
                replicas[old].retires.get_or_insert(time);
            }
        }
        old.filter(|_| !is_stuck).for_each(|old| _ = replicas[old].retires.get_or_insert(time));
        time += dice.lasting(timings.lease_duration);
    }
    replicas
}

/// Many faults come close to a step of a rollout, or to each other, since that is where the races are.
fn script(dice: &mut Dice, scenario: &Scenario) -> Vec<(Duration, Act)> {
    let changes = scenario.replicas.iter().flat_map(|it| [it.node.starts, it.retires]).flatten();
    let mut moments = Vec::from_iter(changes);
    let weights = [dice.0.u32(..4), dice.0.u32(1..5), dice.pick(&[0, 0, 1, 2])];
    let mut script = Vec::new();
    for _ in 0..dice.0.u32(..=12) {
        let id = dice.0.usize(..scenario.replicas.len());
        let lease = scenario.replicas[id].node.timings.lease_duration;
        let (moment, offset) = (dice.pick(&moments), dice.span(ms(1), lease * 2));
        let at = if dice.one_in(3) { moment.saturating_sub(offset) } else { moment + offset };
        let shard = Part::Shard(ShardIndex(dice.0.u16(..MOST_SHARDS)));
        let roll = dice.0.u32(..weights.iter().sum::<u32>());
        let act = if roll < weights[0] {
            incident(dice, id, scenario.replicas[id].node)
        } else if roll < weights[0] + weights[1] {
            let whole = Leases::Only(Part::Whole);
            let leases =
                dice.pick(&[Leases::All, Leases::All, whole, whole, Leases::Shards, Leases::Only(shard)]);
            let mut weather = dice.weather(lease);
            // A division outlasts three leases.
            weather.lasting *= dice.pick(&[1, 1, 4]);
            Act::Network((!dice.one_in(5)).then_some(id), leases, weather)
        } else {
            use Edit::*;
            let edits = [Delete, Delete, ClearHolder, ClearSpec, Wipe, ForceRelease, Usurp, Label, StepDown];
            Act::Outsider(dice.pick(&[Part::Whole, shard]), dice.pick(&edits))
        };
        moments.push(at);
        script.push((at, act));
    }
    script.sort_by_key(|(at, _)| *at);
    script
}

fn incident(dice: &mut Dice, id: NodeId, node: Node) -> Act {
    Act::To(
        id,
        match dice.incident(node.timings.lease_duration) {
            // What these do to client-go is the same beside one leader, and is simulated there.
            Incident::Freeze(_) | Incident::Orphan(_) | Incident::WallStandsStill
                if node.kind == Kind::ClientGo =>
            {
                Incident::Crash
            }
            Incident::Orphan(span) => Incident::Freeze(span * 3),
            Incident::GiveWay(span) if node.kind == Kind::ClientGo => Incident::Unready(span),
            Incident::WatchMerges(span) => Incident::Unready(span),
            incident => incident,
        },
    )
}
