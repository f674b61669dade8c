//! `status` over many Leases, and its formats.

use kube::Api;
use kube_handover_lab::{Access, Binary, Namespace, Proxy, Requests, binary, command, commands::*};
use serde_json::{Value, json};

fn labelled(mut lease: Value, team: &str) -> Value {
    lease["metadata"]["labels"] = json!({ "team": team });
    lease
}

async fn printed(access: &Access, args: &str) -> String {
    exits(0, &mut handover(access, args)).await.stdout()
}

fn cells(table: &str, count: usize) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().take(count).collect()).collect()
}

#[tokio::test]
async fn all_namespaces_are_listed_once_in_pages_and_without_heartbeats() {
    let mut both = [Namespace::new().await, Namespace::new().await];
    both.sort_by_key(|namespace| namespace.name().to_owned());
    let team = both[0].name();
    for namespace in &both {
        namespace.create_lease("a", labelled(held_by("x", 180), team)).await;
        let silent = json!({ "spec": { "holderIdentity": "y", "leaseDurationSeconds": 180 } });
        namespace.create_lease("b", labelled(silent, team)).await;
        namespace.create_lease("unlabelled", held_by("z", 180)).await;
    }
    let mut heartbeat = labelled(held_by("node", 40), team);
    heartbeat["metadata"]["name"] = json!(team);
    let nodes =
        Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(both[0].client(), "kube-node-lease");
    nodes.create(&Default::default(), &serde_json::from_value(heartbeat).unwrap()).await.unwrap();

    let proxy = Proxy::start(both[0].admin());
    let table = printed(proxy.access(), &format!("status -A -l team={team} --chunk-size=3")).await;
    let [one, two] = [team, both[1].name()];
    let expected =
        [["NAMESPACE", "NAME", "HOLDER"], [one, "a", "x"], [one, "b", "y"], [two, "a", "x"], [two, "b", "y"]];
    assert_eq!(cells(&table, 3), expected);
    assert!(
        table.lines().filter(|line| line.contains(" y ")).all(|line| line.ends_with("unsure")),
        "{table}"
    );
    let requests = proxy.log(Requests::all());
    assert_eq!(requests.iter().map(|it| it.path.contains("continue=")).collect::<Vec<_>>(), [false, true]);

    for asking in ["-A --heartbeats", "-n kube-node-lease"] {
        let names = printed(both[0].admin(), &format!("status {asking} -l team={team} -o name")).await;
        assert_contains(&names, &[&format!("lease.coordination.k8s.io/{team}\n")]);
    }
}

#[tokio::test]
async fn a_selector_is_the_api_servers_and_stays_a_selector() {
    let namespace = Namespace::new().await;
    for team in ["a", "b", "c"] {
        namespace.create_lease(team, labelled(json!({}), team)).await;
    }
    let selecting = |selector: &str| {
        let mut status = handover(namespace.admin(), "status --no-headers -l");
        status.arg(selector);
        status
    };
    assert_eq!(cells(&exits(0, &mut selecting("team in (a, b),team!=a")).await.stdout(), 1), [["b"]]);
    assert_eq!(exits(0, &mut selecting("team=none")).await.stdout(), "");
    fails_with(&mut selecting("team=a&watch=true"), &["400", "a&watch"]).await;
    assert_contains(
        &printed(namespace.admin(), "status -l team=none").await,
        &["no Leases with those labels"],
    );
}

#[tokio::test]
async fn wide_and_name_work_for_one_lease_and_for_all() {
    let namespace = Namespace::new().await;
    assert_eq!(printed(namespace.admin(), "status -o name").await, "");
    fails_with(&mut handover(namespace.admin(), "status app -o name"), &["absent"]).await;
    namespace.create_lease(LEASE, held_by("somebody", 180)).await;
    let mut kubectl = command(binary(Binary::Kubectl));
    kubectl.env("KUBECONFIG", namespace.admin().kubeconfig()).args([
        "get",
        "leases",
        "-o",
        "name",
        "--cache-dir",
    ]);
    let kubectls = exits(0, kubectl.arg(namespace.directory())).await.stdout();
    for status in ["status", "status app"] {
        assert_eq!(printed(namespace.admin(), &format!("{status} -o name")).await, kubectls);
        let wide = printed(namespace.admin(), &format!("{status} -owide")).await;
        assert_eq!(cells(&wide, 2), [["NAME", "HOLDER"], ["app", "somebody"]]);
        assert_contains(&wide, &["NEXT", "TRANSITIONS", "3m0s"]);
        let bare = printed(namespace.admin(), &format!("{status} --no-headers")).await;
        assert_eq!(cells(&bare, 2), [["app", "somebody"]]);
    }
}

#[tokio::test]
async fn yaml_has_the_fields_of_json_and_any_holder_stays_a_string() {
    let namespace = Namespace::new().await;
    assert_eq!(printed(namespace.admin(), "status -o yaml").await, "[]\n");
    let holders = ["no", "1e3", "a: b\n---\n- &x *y # '\"\\", "\u{85}\u{2028}\u{feff}\u{ffff}é😀"];
    for (index, holder) in holders.iter().enumerate() {
        namespace.create_lease(&index.to_string(), held_by(holder, 180)).await;
    }
    let yaml: Vec<Value> =
        serde_saphyr::from_str(&printed(namespace.admin(), "status -o yaml").await).unwrap();
    assert_eq!(yaml.iter().map(|report| report["holder"].as_str().unwrap()).collect::<Vec<_>>(), holders);

    exits(0, &mut handover(namespace.admin(), "step-down 2 --force --timeout=0")).await;
    let mut yaml: Value =
        serde_saphyr::from_str(&printed(namespace.admin(), "status 2 -o yaml").await).unwrap();
    let json: Value = serde_json::from_str(&printed(namespace.admin(), "status 2 -o json").await).unwrap();
    assert_eq!(yaml["handovers"][0]["reason"], "ForcedRelease");
    yaml["handovers"][0]["ageSeconds"] = json["handovers"][0]["ageSeconds"].clone();
    assert_eq!(yaml, json);
}
