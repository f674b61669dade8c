//! Shards, with a judge for each key.

mod controllers;
mod in_memory;
mod layouts;
mod outside;

use std::sync::{Arc, LazyLock};

use kube_handover::{Election, Term};
use kube_handover_lab::{
    Judge, eventually,
    scene::{Candidate, Plan, Scene, enter},
};

/// Enough that each of six shards has one, and in several namespaces.
static KEYS: LazyLock<Vec<(String, String)>> =
    LazyLock::new(|| (0..24).map(|number| (format!("team-{}", number % 8), format!("m{number}"))).collect());

/// Judges each of [`KEYS`] by itself.
#[derive(Clone)]
struct Judges(Arc<Vec<Judge>>);

impl Judges {
    fn new() -> Self {
        Self(Arc::new(KEYS.iter().map(|_| Judge::new()).collect()))
    }

    /// Starts a candidate that works on each key of each of its terms.
    fn start(&self, plan: Plan) -> Candidate {
        let judges = self.clone();
        plan.run(move |_, term: Term| {
            let own = KEYS
                .iter()
                .zip(&*judges.0)
                .filter(|((namespace, name), _)| term.covers(Some(namespace), name));
            let shifts = Vec::from_iter(own.map(|(_, judge)| enter(judge, &term)));
            async move {
                term.stopping().await;
                drop(shifts);
            }
        })
    }

    async fn all_go_to(&self, name: &str) {
        let has =
            |judge: &Judge| judge.is_working() && judge.starts().last().is_some_and(|last| last.name == name);
        eventually(&format!("{name} works on every key"), async || self.0.iter().all(has).then_some(()))
            .await;
    }

    /// The [`workers`](Self::workers), once every key has one at work.
    async fn once_all_work(&self) -> Vec<Vec<String>> {
        eventually("every key has a worker", async || self.0.iter().all(Judge::is_working).then_some(()))
            .await;
        self.workers()
    }

    /// Checks that since `before`, all keys of `leaver` have had a new worker, and no other key has.
    async fn assert_only_moved_from(&self, leaver: &str, before: Vec<Vec<String>>) {
        for (after, before) in self.once_all_work().await.into_iter().zip(before) {
            assert_eq!(after.len() > before.len(), before.last().unwrap() == leaver, "{after:?}");
        }
    }

    /// Who has worked on each key, in order. Checks that nobody overlapped and that tokens grew.
    #[track_caller]
    fn workers(&self) -> Vec<Vec<String>> {
        self.0.iter().for_each(Judge::assert_safe);
        self.0.iter().map(|judge| judge.starts().into_iter().map(|start| start.name).collect()).collect()
    }
}

fn sharded<'a>(scene: &'a Scene, name: &'static str, count: u16) -> Plan<'a> {
    scene.candidate(name).with(|election: Election| election.shards(count))
}

fn held(candidate: &Candidate) -> Vec<usize> {
    let shards = candidate.leadership.shards().into_iter().enumerate();
    shards.filter(|(_, shard)| shard.status().is_leader()).map(|(index, _)| index).collect()
}

async fn each_holds(count: usize, candidates: &[&Candidate]) {
    let are_even = async || candidates.iter().all(|candidate| held(candidate).len() == count).then_some(());
    eventually(&format!("each holds {count} shard(s)"), are_even).await;
}

/// Waits until the Lease lists it, as a member or as the next in line.
async fn is_listed(scene: &Scene, name: &str) {
    let is_named = async || {
        let annotations =
            scene.namespace.lease(kube_handover_lab::scene::LEASE).await?.metadata.annotations?;
        annotations.values().any(|text| text.contains(&format!("\"{name}_"))).then_some(())
    };
    eventually(&format!("the Lease lists {name}"), is_named).await;
}
