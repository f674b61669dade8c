//! Two ways in which a policy with a Lease for its parameter does harm: that they are real, and that ours avoids them.

use kube_handover_lab::{
    Cluster,
    commands::*,
    fenced::{Verdict::*, *},
};

const APPLY: &str = "apply --validate=false -f -";
const DELETE: &str = "delete -f -";

#[tokio::test]
async fn a_missing_lease_stops_every_write_but_not_with_our_policy() {
    let cluster = Cluster::start().await;
    let (account, other) = (Account::new(&cluster).await, Account::new(&cluster).await);
    let (fenced, ours) = (account.user.access().client(), account.fence("--enforce").await);
    let others = [other.user.access().client(), other.namespace.client()];
    let others_are = async |expected| {
        for client in &others {
            assert_eq!(create(client).await, expected);
        }
    };
    account.kubectl(APPLY, &account.fence("--anchor").await).await;
    let name = format!("kube-handover-fence.{}.{}", account.namespace.name(), account.user.name());
    // Each time the fenced account shows when the API server has noticed.
    for missing in [
        format!("lease {LEASE}"),
        format!("validatingadmissionpolicy {name}"),
        format!("validatingadmissionpolicybinding {name}"),
    ] {
        account.install("--enforce").await;
        others_are(Admitted).await;
        account.kubectl(&format!("delete {missing}"), "").await;
        becomes(&fenced, Admitted).await;
        others_are(Admitted).await;
    }

    let strict = ours.replace("Policy: Ignore", "Policy: Fail").replace("Action: Allow", "Action: Deny");
    account.namespace.delete_lease(LEASE).await;
    account.kubectl(APPLY, &strict).await;
    becomes(&fenced, Refused).await;
    others_are(Refused).await;
}

#[tokio::test]
async fn a_reinstall_locks_the_leader_out_but_not_beside_our_anchor() {
    let cluster = Cluster::start().await;
    let account = Account::new(&cluster).await;
    let (a, b) = (account.pod("a").await, account.pod("b").await);
    let (old, new) = (a.client(), b.client());
    let (anchor, fence) = (account.fence("--anchor").await, account.fence("--enforce").await);
    let reinstall_across_a_handover = async || {
        account.set_holder("a_1").await;
        becomes(&old, Admitted).await;
        account.kubectl(DELETE, &fence).await;
        becomes(&new, Admitted).await;
        account.set_holder("b_1").await;
        account.install("--enforce").await;
    };
    account.kubectl(APPLY, &anchor).await;
    account.install("--enforce").await;
    reinstall_across_a_handover().await;
    assert_eq!((create(&old).await, create(&new).await), (Refused, Admitted));

    account.kubectl(DELETE, &anchor).await;
    reinstall_across_a_handover().await;
    assert_eq!((create(&old).await, create(&new).await), (Admitted, Refused));

    let mut check =
        handover(account.namespace.admin(), &format!("check {LEASE} --as={}", account.user_name()));
    fails_with(&mut check, &["fenced_out", "--anchor", "restart"]).await;
    account.set_holder("").await;
    let run = exits(1, &mut run_script(&b, "--identity=b --fenced", "echo working")).await;
    assert_contains(&run.line("fenced_out").await.text, &["--anchor", "restart"]);
    assert_eq!(run.stdout(), "");

    account.kubectl(APPLY, &anchor).await;
    cluster.restart_api_server().await;
    exits(0, &mut run_script(&b, "--identity=b --fenced", "true")).await;
    assert_eq!(create(&old).await, Refused);
}
