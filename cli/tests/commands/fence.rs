//! The policy that `fence` prints, and how `run`, the library and `check` get on with it.

use kube_handover::{Election, FenceError, Reason};
use kube_handover_lab::{
    Cluster, Fault, Judge, Namespace, Process, Proxy, Requests, Work, command,
    commands::*,
    eventually,
    fenced::{Verdict::*, *},
    in_time,
};
use serde_json::json;
use tokio::sync::OnceCell;

const LAG: &str = r#"{"kind":"Status","code":403,"message":"kube-handover fence: the pod [n/a] does not hold the Lease n/app, whose holder is []."}"#;

/// No test here deletes a fence, so they can share an API server.
async fn account() -> Account {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    Account::new(CLUSTER.get_or_init(Cluster::start).await).await
}

#[tokio::test]
async fn it_warns_until_it_is_enforced_and_then_only_the_holders_pod_writes() {
    let account = account().await;
    for (resource, verb) in [("secrets", "create"), ("events", "create"), ("pods/status", "patch")] {
        account.user.set_rights("", resource, &[verb]).await;
    }
    let (leader, standby) = (account.pod("web-10").await.client(), account.pod("web-1").await.client());
    let other = account.namespace.user(&[]).await;
    other.set_rights("", "configmaps", &["create"]).await;
    account.install("").await;
    account.set_holder("web-10_5f0c").await;
    becomes(&leader, Admitted).await;
    assert_eq!(create(&standby).await, Warned);

    account.install("--enforce --except=secrets --except=endpointslices.discovery.k8s.io").await;
    let (map, label) =
        (json!({ "metadata": { "name": "map" } }), json!({ "metadata": { "labels": { "a": "b" } } }));
    for (method, path, body) in [
        ("POST", "configmaps", &map),
        ("PUT", "configmaps/map", &map),
        ("PATCH", "configmaps/map", &label),
        ("DELETE", "configmaps/map", &json!({})),
        ("PATCH", "pods/web-1/status", &json!({ "status": { "message": "mine" } })),
    ] {
        assert_eq!(verdict(&standby, method, path, body.clone()).await, Refused, "{method} {path}");
        assert_eq!(verdict(&leader, method, path, body.clone()).await, Admitted, "{method} {path}");
    }
    assert_eq!(verdict(&standby, "POST", "secrets", map).await, Admitted);
    let event =
        json!({ "metadata": { "name": "e" }, "involvedObject": { "namespace": account.namespace.name() } });
    assert_eq!(verdict(&standby, "POST", "events", event).await, Admitted);
    assert_eq!(create(&other.access().client()).await, Admitted);

    // Some electors add no suffix.
    account.set_holder("web-1").await;
    becomes(&standby, Admitted).await;
    assert_eq!(create(&leader).await, Refused);
    account.set_holder("").await;
    becomes(&standby, Refused).await;
}

#[tokio::test]
async fn names_that_look_like_values_stay_names_and_the_account_may_live_elsewhere() {
    let (account, elsewhere) = (account().await, account().await);
    let (home, name) = (account.namespace.name(), account.user.name());
    account.kubectl("create namespace 123", "").await;
    let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": "true" }, "spec": {} });
    account.kubectl("create --validate=false -n 123 -f -", &lease.to_string()).await;
    let args = format!("fence true -n 123 --enforce --except=null --service-account={home}:{name}");
    let printed = exits(0, command(executable()).args(args.split(' '))).await;
    assert_contains(&printed.stderr(), &["anchor_needed", "fence --anchor"]);
    account.kubectl("apply --validate=false -f -", &printed.stdout()).await;
    becomes(&account.user.access().client(), Refused).await;
    assert_eq!(create(&elsewhere.user.access().client()).await, Admitted);
}

#[tokio::test]
async fn a_first_leader_asks_once_with_the_flag_and_never_without_whatever_is_installed() {
    let account = account().await;
    let pod = account.pod("a").await;
    let mut on_the_claims_connection = 0;
    for (fence, identity) in [(None, "a"), (Some(""), "not-a-pod"), (Some("--enforce"), "a")] {
        if let Some(flags) = fence {
            account.install(flags).await;
        }
        for (flag, expected) in [("", 0), ("--fenced", 1)] {
            let proxy = Proxy::start_plain(&pod);
            let flags = format!("--identity={identity} {flag}");
            let run = exits(0, &mut run_script(proxy.access(), &flags, "echo working")).await;
            assert_eq!((run.count("working"), run.count("fence")), (1, 0), "{fence:?} {flags}");
            // One that the policy's lag refuses is rare, and has to be repeated.
            let enforced = fence == Some("--enforce") && expected > 0;
            let asked = proxy.log(dry_runs().filter(move |it| !enforced || it.status != Some(403)));
            assert_eq!(asked.len(), expected, "{fence:?} {flags}");
            let claim = proxy.succeeded(Requests::claims(identity)).await;
            on_the_claims_connection += asked.iter().filter(|it| it.connection == claim.connection).count();
        }
    }
    // Not each time: a slow machine makes a candidate open further connections.
    assert!(on_the_claims_connection > 0);
}

/// It has asked for a fence while another held the Lease, which is now free.
async fn former_standby(account: &Account, proxy: &Proxy, lease: &str, identity: &str) -> Process {
    account.namespace.patch_lease(lease, held_by("other", 180)).await;
    let args = format!("run --lease={lease} --identity={identity} {LONG_LEASE} -- echo working");
    let standby = Process::spawn(&mut handover(proxy.access(), &args));
    let answered = async || proxy.log(dry_runs()).iter().any(|it| it.status.is_some()).then_some(());
    eventually("the standby asks for a fence", answered).await;
    standby
}

#[tokio::test]
async fn a_standby_finds_its_fence_and_only_then_waits_for_it_without_the_flag() {
    let account = account().await;
    let pod = account.pod("a").await;
    for lease in [LEASE, "unfenced"] {
        account.namespace.create_lease(lease, json!({ "spec": {} })).await;
    }
    for (fence, lease, identity, is_found, lockouts) in [
        (None, LEASE, "a", false, 0),
        (Some(""), LEASE, "a", true, 0),
        (Some("--enforce"), LEASE, "a", true, 0),
        (Some("--enforce"), LEASE, "not-a-pod", true, 1),
        (Some("--enforce"), "unfenced", "a", false, 0),
    ] {
        if let Some(flags) = fence {
            account.install(flags).await;
        }
        let proxy = Proxy::start_plain(&pod);
        let mut standby = former_standby(&account, &proxy, lease, identity).await;
        let lag = proxy.inject(dry_runs().times(3), Fault::Impostor(403, LAG));
        exits(0, &mut handover(account.namespace.admin(), &format!("step-down {lease} --force --timeout=0")))
            .await;
        assert!(standby.exited().await.success());
        let (asked, case) = (proxy.log(dry_runs()), format!("{fence:?} {lease} {identity}"));
        assert_eq!(
            (lag.hits(), standby.count("fenced_out")),
            (if is_found { 3 } else { 0 }, lockouts),
            "{case}"
        );
        assert!(asked.last().unwrap().at < standby.line("working").await.at, "{case}");
    }
}

#[tokio::test]
async fn a_standbys_question_that_hangs_holds_up_no_handover() {
    let (namespace, judge) = (Namespace::new().await, Judge::new());
    let proxy = Proxy::start_plain(namespace.admin());
    let hanging = proxy.inject(dry_runs(), Fault::Hang);
    let mut first = leader(namespace.admin(), &judge, Work::Prompt, "").await;
    let second = standby(proxy.access(), &judge, "").await;
    hanging.struck(1).await;
    assert_eq!(first.terminate().await.code(), Some(143));
    judge.started(2).await;
    assert_eq!(second.count("fence"), 0);
}

#[tokio::test]
async fn work_waits_out_the_policys_lag_and_not_a_question_that_fails() {
    let account = account().await;
    let pod = account.pod("a").await;
    let lagging = Proxy::start_plain(&pod);
    lagging.inject(dry_runs().times(3), Fault::Impostor(403, LAG));
    let run = exits(0, &mut run_script(lagging.access(), "--identity=a --fenced", "echo working")).await;
    let asked = lagging.log(dry_runs());
    assert_eq!(asked.len(), 4);
    assert!(asked[3].at < run.line("working").await.at);

    for fault in [Fault::Refuse(500), Fault::Refuse(403), Fault::Hang] {
        let failing = Proxy::start_plain(&pod);
        failing.inject(dry_runs(), fault);
        let run = exits(0, &mut run_script(failing.access(), "--identity=a --fenced", "echo working")).await;
        assert_eq!((run.count("working"), run.count("cannot ask the fence")), (1, 1), "{fault:?}");
    }
}

#[tokio::test]
async fn a_leader_that_is_locked_out_says_why_and_so_does_check() {
    let account = account().await;
    let (pod, admin) = (account.pod("a").await, account.namespace.admin());
    let check = || handover(admin, &format!("check {LEASE} --as={}", account.user_name()));
    account.install("").await;
    account.set_holder("custom_1").await;
    assert_contains(&exits(0, &mut check()).await.stdout(), &["would refuse \"custom_1\"", "fenced_out"]);

    account.install("--enforce").await;
    fails_with(&mut check(), &["fenced_out", "\"custom_1\"", "--identity"]).await;
    account.set_holder("a_1").await;
    assert_contains(&exits(0, &mut check()).await.stdout(), &["refuses every pod but \"a\""]);
    assert_eq!(exits(0, &mut handover(&pod, "check app")).await.count("fence"), 0);
    let standby = exits(0, &mut handover(&account.pod("b").await, "check app")).await;
    assert_contains(&standby.stdout(), &["refuses every pod but \"a\"", "may not get pods"]);
    account.set_holder("").await;

    for (access, identity, remedy) in
        [(account.user.access(), "a", "use the token"), (&pod, "custom", "POD_NAME or --identity")]
    {
        let flags = format!("--identity={identity} --fenced");
        let run = exits(1, &mut run_script(access, &flags, "echo working")).await;
        assert_contains(&run.line("fenced_out").await.text, &[remedy]);
        assert_eq!((run.stdout(), account.namespace.holder(LEASE).await), (String::new(), None));
    }
    fails_with(&mut handover(account.user.access(), "check app"), &["fenced_out", "use the token"]).await;
    fails_with(&mut check(), &["fenced_out", "\"custom_", "--identity"]).await;
}

#[tokio::test]
async fn a_fence_that_is_enforced_during_a_term_is_reported_and_its_refusal_is_a_fence_error() {
    let account = account().await;
    let proxy = Proxy::start_plain(&account.pod("a").await);
    let election = Election::new(proxy.access().config(), LEASE)
        .identity("not-a-pod")
        .fenced(true)
        .shutdown_on(std::future::pending::<()>());
    let leadership = election.leadership();
    let _election = tokio::spawn(election.serve());
    let client = in_time("a term begins", leadership.term()).await.unwrap().client();
    write(&client, "early").await.unwrap();

    account.install("--enforce").await;
    let refusal = write(&client, "late").await.unwrap_err();
    assert_eq!(FenceError::of(&refusal), Some(FenceError::Denied), "{refusal}");
    proxy.inject(Requests::all().path("configmaps"), Fault::Refuse(403));
    assert_eq!(FenceError::of(&write(&client, "other").await.unwrap_err()), None);

    let reported = async || leadership.stats().problems().find(|(reason, _)| *reason == Reason::FencedOut);
    eventually("the leader says that it is locked out", reported).await;
}

#[tokio::test]
async fn an_enforced_fence_ends_a_sharded_election_that_was_not_told_of_it() {
    let account = account().await;
    account.install("--enforce").await;
    let election = Election::new(account.pod("a").await.config(), LEASE).identity("a").shards(4);
    let ended =
        in_time("the election ends", election.shutdown_on(std::future::pending::<()>()).serve()).await;
    assert_contains(&ended.unwrap_err().to_string(), &["shards", "kube-handover fence"]);
    assert_eq!(account.namespace.holder(LEASE).await, None);
}

#[tokio::test]
async fn a_standby_may_empty_the_slice_of_a_service_and_only_the_leader_may_fill_it() {
    use crate::service::{Site, UNREADY, candidate_for};
    let account = account().await;
    account.user.set_rights("", "services", &["get"]).await;
    account.user.set_rights("discovery.k8s.io", "endpointslices", &["get", "create", "patch"]).await;
    let (site, a, b) = (Site(account.namespace.clone()), account.pod("a").await, account.pod("b").await);
    site.service(json!({})).await;
    account.install("--enforce").await;
    let mut leader = candidate_for(LEASE, &a, "a", "10.1.0.1", "");
    site.reaches("10.1.0.1").await;
    let _standby = candidate_for(LEASE, &b, "b", "10.1.0.2", UNREADY);
    assert!(leader.terminate().await.success());
    site.is_emptied().await;

    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices/worker-ipv4", a.namespace());
    let fill = json!({ "endpoints": [{ "addresses": ["10.1.0.1"] }] }).to_string().into_bytes();
    let fill = http::Request::patch(path).header("content-type", "application/merge-patch+json").body(fill);
    let refusal = a.client().request_text(fill.unwrap()).await.unwrap_err();
    assert_contains(&refusal.to_string(), &["kube-handover fence:"]);
}
