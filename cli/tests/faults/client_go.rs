//! Sharing a Lease with the real client-go.

use kube_handover_lab::{
    neighbour::Neighbour,
    sharing::{
        each_waits_out_the_others_crash, they_stand_by_and_follow_our_release,
        we_stand_by_and_follow_their_release,
    },
};

#[tokio::test]
async fn client_go_hands_over_to_us() {
    we_stand_by_and_follow_their_release(Neighbour::Scheduler).await;
}

#[tokio::test]
async fn client_go_takes_over_from_us() {
    they_stand_by_and_follow_our_release(Neighbour::Scheduler).await;
}

#[tokio::test]
async fn client_go_and_we_wait_out_a_crash() {
    each_waits_out_the_others_crash(Neighbour::Scheduler).await;
}
