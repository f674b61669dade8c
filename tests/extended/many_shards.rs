//! The greatest count of shards.

use std::sync::Arc;

use kube_handover::Term;
use kube_handover_lab::{
    Judge, Timings, eventually,
    scene::{Candidate, LEASE, Scene, work},
};
use kube_handover_proto::MOST_SHARDS;

/// As many renewals as by default, of a lease that outlasts the test's patience.
const TIMINGS: Timings = Timings::new(180, 120, 2);

async fn share_equally(replicas: &[Candidate]) {
    let share = usize::from(MOST_SHARDS) / replicas.len();
    let held = |of: &Candidate| of.leadership.shards().iter().filter(|it| it.try_term().is_some()).count();
    let are_even = async || replicas.iter().all(|replica| held(replica) == share).then_some(());
    eventually(&format!("each holds {share} shards"), are_even).await;
}

#[tokio::test]
async fn three_replicas_come_to_equal_shares_and_each_stop_hands_over_all_of_its_own() {
    let scene = Scene::alone(TIMINGS).await;
    let judges = Arc::<[Judge]>::from_iter((0..MOST_SHARDS).map(|_| Judge::new()));
    let start = |name| {
        let (plan, judges) = (scene.candidate(name).with(|it| it.shards(MOST_SHARDS)), judges.clone());
        plan.run(move |_, term: Term| work(judges[usize::from(term.shard().unwrap().index())].clone(), term))
    };
    let mut replicas = vec![start("a")];
    share_equally(&replicas).await;
    replicas.extend(["b", "c"].map(start));
    while !replicas.is_empty() {
        share_equally(&replicas).await;
        replicas.remove(0).stop().await.unwrap();
    }
    judges.iter().for_each(Judge::assert_safe);
    assert_eq!(scene.namespace.holder(LEASE).await, None);
}
