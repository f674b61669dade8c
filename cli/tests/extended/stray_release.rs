//! The release that client-go v0.34 still owes after it was cut off.

use kube_handover_lab::{
    Binary, Fault, Process, Proxy, Requests, Work, binary, command, seconds,
    stage::{LEASE, LONG, Stage},
};

#[tokio::test]
async fn a_late_release_of_client_go_over_our_term_frees_nothing_until_our_work_has_stopped() {
    let stage = Stage::new(LONG).await;
    let proxy = Proxy::start(stage.namespace.admin());
    let mut scheduler = command(binary(Binary::Scheduler));
    scheduler.arg("--kubeconfig").arg(proxy.access().kubeconfig()).arg("--secure-port=0");
    scheduler.args(["--leader-elect-resource-name", LEASE, "--leader-elect-lease-duration=12s"]);
    scheduler.args(["--leader-elect-resource-namespace", stage.namespace.name()]);
    let theirs = Process::spawn(&mut scheduler);
    theirs.line("uccessfully acquired lease").await;
    let ours = ["a", "b"].map(|name| stage.candidate(name).work(Work::Drains(seconds(1))).start());
    for candidate in &ours {
        candidate.logs("held_by_other").await;
    }

    // It gives up 12 s after its last renewal, as one of ours takes over. Then it reads, and releases.
    proxy.inject(Requests::reads().path("/leases/"), Fault::Delay(seconds(4)));
    let renewals = proxy.inject(Requests::lease_writes(), Fault::Hang);
    stage.judge.started(1).await;
    renewals.heal();

    stage.judge.started(2).await;
    let workers = stage.workers();
    ours[usize::from(workers[0] == "b")].logs("lease_cleared").await;
    assert_ne!(workers[0], workers[1]);
}
