//! With the controller manager and the scheduler, on nodes that have no kubelet.

use kube_handover_lab::{Cluster, Process, eventually};

use super::*;

/// On a cluster of its own, since the controllers act in every namespace.
struct Site {
    namespace: Namespace,
    _daemons: [Process; 2],
    _cluster: Cluster,
}

impl Site {
    /// Of its two nodes, the scheduler would by itself put both pods on the larger.
    async fn new() -> Self {
        let cluster = Cluster::start().await;
        let namespace = cluster.namespace().await;
        for (name, cpu, memory) in [("large", "1000", "1Ti"), ("small", "110m", "200Mi")] {
            let room = json!({ "cpu": cpu, "memory": memory, "pods": "100" });
            let metadata = json!({ "name": name, "labels": { "kubernetes.io/hostname": name } });
            let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": { "capacity": room } });
            kubectl(&namespace, "create --validate=false -f -", &node.to_string());
            kubectl(&namespace, &format!(r#"patch node {name} -p {{"spec":{{"taints":null}}}}"#), "");
        }
        let daemon = |program, flags: &[&str]| {
            let mut daemon = command(binary(program));
            daemon.arg("--kubeconfig").arg(cluster.admin().kubeconfig());
            Process::spawn(daemon.args(["--secure-port=0", "--leader-elect=false"]).args(flags))
        };
        let controllers =
            "--controllers=deployment,replicaset,disruption,endpoint,endpointslice,endpointslicemirroring";
        let daemons = [daemon(Binary::ControllerManager, &[controllers]), daemon(Binary::Scheduler, &[])];
        Self { namespace, _daemons: daemons, _cluster: cluster }
    }

    fn list(&self, what: &str) -> Vec<Value> {
        serde_json::from_value(get(&self.namespace, what)["items"].take()).unwrap()
    }

    /// Once there are that many pods with this label, each on a node.
    async fn pods(&self, label: &str, count: usize) -> Vec<Value> {
        let placed = async || {
            let pods = self.list(&format!("pods -l {label}"));
            (pods.len() == count && pods.iter().all(|pod| pod["spec"]["nodeName"].is_string()))
                .then_some(pods)
        };
        eventually("the pods are scheduled", placed).await
    }

    fn report_ready(&self, pod: &Value, address: &str) {
        let conditions = json!([{ "type": "Ready", "status": "True" }]);
        let status = json!({ "phase": "Running", "conditions": conditions, "podIP": address, "podIPs": [{ "ip": address }] });
        let patch =
            format!("patch pod {} --subresource=status -p {}", name(pod), json!({ "status": status }));
        kubectl(&self.namespace, &patch, "");
    }

    /// Waits until the slices have just these addresses between them, and the Endpoints no other.
    async fn reaches(&self, wanted: &[&str]) {
        let addresses = |what: &str, path: &str| {
            let listed =
                kubectl(&self.namespace, &format!("get {what} -o jsonpath={{.items[*].{path}}}"), "");
            let mut addresses = Vec::from_iter(listed.split_whitespace().map(str::to_owned));
            addresses.sort();
            addresses
        };
        let does = async || {
            let in_endpoints = addresses("endpoints", "subsets[*].addresses[*].ip");
            let is_so = addresses("endpointslices", "endpoints[*].addresses[*]") == wanted;
            (is_so && in_endpoints.iter().all(|it| wanted.contains(&it.as_str()))).then_some(())
        };
        eventually(&format!("the Service reaches {wanted:?}"), does).await;
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[tokio::test]
async fn after_the_first_injection_over_a_live_service_no_slice_but_the_leaders_has_an_address() {
    let site = Site::new().await;
    let (namespace, old) = (&site.namespace, ["10.1.0.1", "10.1.0.2"]);
    kubectl(namespace, "create --validate=false -f -", WEB);
    for (pod, address) in site.pods("app=web", 2).await.iter().zip(old) {
        site.report_ready(pod, address);
    }
    site.reaches(&old).await;
    // The rollout stays where the old pods are all still there and ready.
    let live = || kubectl(namespace, "get deploy/web service/web -o yaml", "");
    kubectl(namespace, APPLY, &inject(WEB_FLAGS, live()));
    let pods = site.pods("app=web", 3).await;
    let new = pods.iter().find(|pod| pod["spec"]["initContainers"].is_array()).unwrap();

    let account = namespace.admin().with_token(kubectl(namespace, "create token web", "").trim());
    let mut run = handover(&account, "run --lease=operator --service=web -- sleep 600");
    let mut leader = Process::spawn(run.env("POD_NAME", name(new)).env("POD_IP", "10.1.0.3"));
    site.reaches(&["10.1.0.3"]).await;

    assert!(leader.terminate().await.success());
    kubectl(namespace, "replace -f -", &stdout(remove(&live())));
    // The garbage collector would do that once the leader's pod is gone.
    kubectl(namespace, "delete endpointslice web-ipv4", "");
    site.reaches(&old).await;
}

#[tokio::test]
async fn the_shipped_replicas_are_on_two_nodes_and_only_one_can_be_evicted() {
    let site = Site::new().await;
    let namespace = &site.namespace;
    kubectl(namespace, &format!("create -f {DEPLOY}/role.yaml"), "");
    for (manifest, app) in [
        ("library", "controller"),
        ("run", "worker"),
        ("witness", "worker"),
        ("warm", "redis"),
        ("release-after", "operator"),
    ] {
        let file = format!("{DEPLOY}/{manifest}.yaml");
        kubectl(namespace, &format!("create -f {file}"), "");
        let pods = site.pods(&format!("app={app}"), 2).await;
        assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"], "{manifest}");
        pods.iter().for_each(|pod| site.report_ready(pod, "10.1.0.1"));
        let allows_one = async || {
            (get(namespace, &format!("pdb/{app}"))["status"]["disruptionsAllowed"] == 1).then_some(())
        };
        eventually("the budget counts both", allows_one).await;

        let evict = |pod: &Value| {
            let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", namespace.name(), name(pod));
            let eviction =
                json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name(pod) } });
            try_kubectl(namespace, &format!("create --raw {path} -f -"), &eviction.to_string())
        };
        stdout(evict(&pods[0]));
        assert_refusal(evict(&pods[1]), "disruption budget");

        kubectl(namespace, &format!("delete -f {file}"), "");
        kubectl(namespace, "delete replicasets --all", "");
        let is_clear = async || {
            kubectl(namespace, "delete pods --all --force", "");
            site.list("pods").is_empty().then_some(())
        };
        eventually("the nodes are empty", is_clear).await;
    }
}
