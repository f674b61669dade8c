//! `witness` where it has no evidence. Those with a container to see are in the extended tests.

use std::{
    io::IoSlice,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use kube_handover_lab::{
    Process, Requests, command, seconds,
    stage::{LEASE, LONG, Stage, opted_in},
};
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Pid, PidfdFlags, pidfd_open},
};
use serde_json::{Value, json};
use tokio::net::UnixListener;

fn witness(access: &kube_handover_lab::Access) -> Process {
    let mut witness = command(env!("CARGO_BIN_EXE_kube-handover"));
    Process::spawn(witness.envs(access.environment()).args(["witness", "--lease", LEASE]))
}

/// As with `shareProcessNamespace` or `hostPID`: the holder's PID 1 outlives it.
#[tokio::test]
async fn in_a_shared_process_namespace_a_crash_is_left_to_the_restart() {
    let stage = Stage::new(LONG).await;
    let proxy = kube_handover_lab::Proxy::start_plain(stage.namespace.admin());
    let mut witness = witness(proxy.access());
    witness.line("shareProcessNamespace").await;
    let mut a = opted_in(&stage, "a").lead().await;
    let _b = stage.candidate("b").stand_by().await;
    witness.line("does not show its container").await;
    a.crash().await;
    stage.nothing_starts_for(seconds(2)).await;

    let _restarted = opted_in(&stage, "a").start();
    stage.judge.started(2).await;
    assert!(witness.terminate().await.success());
    assert!(proxy.log(Requests::writes()).is_empty());
    stage.judge.assert_safe();
}

/// The test stands for a stranger that has taken the name of a holder's socket, and shows it a dead process.
#[tokio::test]
async fn a_death_that_is_not_that_of_the_holders_container_releases_nothing() {
    let stage = Stage::new(LONG).await;
    opted_in(&stage, "a").lead().await.crash().await;
    let lease = stage.lease().await;
    let mut mark: Value =
        serde_json::from_str(lease["metadata"]["annotations"]["kube-handover/term"].as_str().unwrap())
            .unwrap();
    // Before Linux 6.9 every pidfd has the same inode, so the test does not count on the real one to differ.
    mark["proof"]["init"] = json!({ "inode": u64::MAX, "isHolder": true });
    stage.patch(json!({ "metadata": { "annotations": { "kube-handover/term": mark.to_string() } } })).await;
    let name = format!("\0kube-handover/container/{}", mark["proof"]["process"].as_str().unwrap());
    let stranger = UnixListener::bind(name).unwrap();

    let witness = witness(stage.namespace.admin());
    let (connection, _) = kube_handover_lab::in_time("the witness asks", stranger.accept()).await.unwrap();
    let (dead, mut space) = (dead_process(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let descriptors = [dead.as_fd(), stranger.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    sendmsg(&connection, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).unwrap();
    witness.line("not the container that the Lease names").await;
    assert!(stage.holder().await.is_some_and(|holder| holder.starts_with("a_")));
}

fn dead_process() -> OwnedFd {
    let mut child = command("true").spawn().unwrap();
    let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
    child.wait().unwrap();
    pidfd
}
