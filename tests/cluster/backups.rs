//! What a backup tool does to a live Lease.

use kube_handover::Reason;
use kube_handover_lab::{
    in_time,
    scene::{LEASE, LONG, Scene},
};
use serde_json::json;

#[tokio::test]
async fn an_old_release_patched_over_a_leader_frees_nothing_until_its_work_has_stopped() {
    let scene = Scene::new(LONG).await;
    scene.candidate("old").lead().await.stop().await.unwrap();
    let copy = json!(scene.namespace.lease(LEASE).await);
    let leader = scene.candidate("a").lead().await;
    let standby = scene.candidate("b").stand_by().await;
    let term = leader.leadership.try_term().unwrap();

    // Without its network the leader cannot write the Lease back, so the standby has to judge the copy.
    leader.proxy.cut_off();
    let patch =
        json!({ "metadata": { "annotations": copy["metadata"]["annotations"] }, "spec": copy["spec"] });
    scene.namespace.patch_lease(LEASE, patch).await;
    standby.reaches(Reason::HolderMayBeWorking).await;

    leader.proxy.heal();
    in_time("the leader sees the copy", term.stopping()).await;
    assert_eq!(term.end_reason(), Some(Reason::LeaseCleared));
    standby.reaches(Reason::HeldByOther).await;
    drop(term);
    scene.judge.started(3).await;
    assert_eq!(scene.workers(), ["old", "a", "b"]);
}
