//! Sharing a Lease with another Rust elector, which takes minutes to build.

use kube_handover_lab::{
    neighbour::Neighbour,
    sharing::{
        each_waits_out_the_others_crash, they_stand_by_and_follow_our_release,
        we_stand_by_and_follow_their_release,
    },
};

#[tokio::test]
async fn kube_leader_election_hands_over_to_us() {
    we_stand_by_and_follow_their_release(Neighbour::KubeLeaderElection).await;
}

#[tokio::test]
async fn kube_leader_election_takes_over_from_us() {
    they_stand_by_and_follow_our_release(Neighbour::KubeLeaderElection).await;
}

#[tokio::test]
async fn kube_leader_election_and_we_wait_out_a_crash() {
    each_waits_out_the_others_crash(Neighbour::KubeLeaderElection).await;
}
