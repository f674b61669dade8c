//! One of the shipped Deployments, in a namespace of its own that enforces the restricted profile.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, ContainerStatus, EnvVar, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{
    judge::{self, Stint},
    workload::Switch,
};

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
pub const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manifests");
/// Short of the 180 s lease, so that a wait for expiry fails.
const PATIENCE: Duration = Duration::from_secs(150);

pub struct App {
    namespace: String,
    pub deployment: Deployment,
    pods: Api<Pod>,
    runtime: Runtime,
}

impl App {
    /// Reads deploy/`manifest`.yaml. Nothing runs before [`start`](Self::start).
    pub fn new(namespace: &str, manifest: &str) -> Self {
        Self::from_files(namespace, &[&format!("{DEPLOY}/role.yaml"), &format!("{DEPLOY}/{manifest}.yaml")])
    }

    /// Reads the Deployment in these files, and creates their other objects.
    pub fn from_files(namespace: &str, files: &[&str]) -> Self {
        let labels = serde_json::json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let metadata = serde_json::json!({ "name": namespace, "labels": labels });
        create(
            namespace,
            &serde_json::json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }),
        );
        let (deployment, others) = read_manifests(namespace, files);
        others.iter().for_each(|object| create(namespace, object));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let pods = Api::namespaced(runtime.block_on(Client::try_default()).unwrap(), namespace);
        Self { namespace: namespace.to_owned(), deployment, pods, runtime }
    }

    pub fn set_replicas(&mut self, replicas: i32) {
        self.deployment.spec.as_mut().unwrap().replicas = Some(replicas);
    }

    pub fn container(&mut self) -> &mut Container {
        &mut self.deployment.spec.as_mut().unwrap().template.spec.as_mut().unwrap().containers[0]
    }

    pub fn switch_on(&mut self, switch: Switch) {
        let variable = EnvVar { name: format!("{switch:?}"), value: Some("1".into()), value_from: None };
        self.container().env.get_or_insert_default().push(variable);
    }

    pub fn start(&self) {
        self.keep_history();
        self.create(&self.deployment);
        self.settle();
    }

    pub fn keep_history(&self) {
        // A deleted pod takes its log along, so this is what explains a failure. It ends with the node.
        let history = std::fs::File::create(format!("{}.log", self.namespace)).unwrap();
        #[expect(clippy::zombie_processes)]
        self.handover("status").arg("--watch").stdout(history).spawn().unwrap();
    }

    pub fn create(&self, object: &impl Serialize) {
        create(&self.namespace, object);
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        kubectl(&self.namespace, args, "")
    }

    /// Pipes `manifests` through `inject` with these arguments, and on to this verb of kubectl.
    pub fn inject(&self, manifests: &str, args: &[&str], verb: &str) {
        let output = run(Command::new(crate::executable()).arg("inject").args(args), manifests);
        kubectl(&self.namespace, &[verb, "-f", "-"], &output);
    }

    /// `kubectl logs`. `None` if there is no such container yet.
    pub fn log(&self, args: &[&str]) -> Option<String> {
        let output = kubectl_in(&self.namespace).arg("logs").args(args).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
    }

    /// What a command about the Lease prints.
    pub fn operate(&self, subcommand: &str, flags: &[&str]) -> String {
        run(self.handover(subcommand).args(flags), "")
    }

    fn handover(&self, subcommand: &str) -> Command {
        let mut handover = Command::new(crate::executable());
        handover.args([subcommand, &self.deployment.name_any(), "-n", &self.namespace]);
        handover
    }

    /// Waits until exactly the wanted pods are there and ready, and one of them works.
    pub fn settle(&self) -> Arc<Stint> {
        let replicas = self.deployment.spec.as_ref().unwrap().replicas.unwrap() as usize;
        self.until("ready pods and a leader among them", || {
            let pods = self.pods();
            let ready =
                |pod: &Pod| pod.metadata.deletion_timestamp.is_none() && status(pod).is_some_and(|s| s.ready);
            let leader = self.stints().pop().filter(|stint| stint.is_working())?;
            let among = pods.iter().any(|pod| pod.name_any() == leader.pod);
            (pods.len() == replicas && pods.iter().all(ready) && among).then_some(leader)
        })
    }

    /// `kubectl rollout restart`, to its end. Returns the gap of each change of leader.
    pub fn roll_out(&self) -> Vec<Duration> {
        let first = self.stints().len() - 1;
        let old: Vec<_> = self.pods().iter().map(Pod::name_any).collect();
        self.kubectl(&["rollout", "restart", "deployment", &self.deployment.name_any()]);
        self.until("the old pods to go", || {
            self.pods().iter().all(|pod| !old.contains(&pod.name_any())).then_some(())
        });
        self.settle();
        self.stints()[first..].windows(2).map(|pair| pair[0].gap_until(&pair[1])).collect()
    }

    pub fn successor(&self, previous: &Stint) -> Arc<Stint> {
        self.until("a successor", || self.stints().into_iter().find(|stint| stint.started > previous.started))
    }

    /// All work so far, checked against the promises.
    pub fn stints(&self) -> Vec<Arc<Stint>> {
        let stints = judge::stints(&self.namespace);
        for pair in stints.windows(2) {
            assert!(
                !pair[1].overlapped,
                "two workers in {}: {} and {}",
                self.namespace, pair[0].pod, pair[1].pod
            );
            assert!(pair[0].token.is_none() || pair[0].token < pair[1].token, "the token did not grow");
        }
        stints
    }

    pub fn status(&self, pod: &str) -> Option<ContainerStatus> {
        status(self.pods().iter().find(|found| found.name_any() == pod)?).cloned()
    }

    /// SIGKILL for the container's PID 1, which only the node can send.
    pub fn kill(&self, pod: &str) {
        kill_process(self.init(pod), Signal::KILL).unwrap();
    }

    /// The container's PID 1, as the node sees it.
    pub fn init(&self, pod: &str) -> Pid {
        let id = self.until("the container", || self.status(pod).filter(|status| status.ready)?.container_id);
        init_of(&id)
    }

    /// The same for the pod's first init container.
    pub fn sidecar(&self, pod: &str) -> Pid {
        let status = self.pods().into_iter().find(|found| found.name_any() == pod).unwrap().status.unwrap();
        init_of(status.init_container_statuses.unwrap()[0].container_id.as_ref().unwrap())
    }

    pub fn until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(found) = probe() {
                return found;
            }
            thread::sleep(Duration::from_millis(400));
        }
        panic!(
            "{}: gave up waiting for {what}\n{}",
            self.namespace,
            self.kubectl(&["get", "pods,leases,events"])
        );
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.runtime.block_on(self.pods.list(&ListParams::default())).unwrap().items
    }
}

impl Drop for App {
    /// Frees the node, but leaves a failure's pods for their logs.
    fn drop(&mut self) {
        if !thread::panicking() {
            self.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
        }
    }
}

/// The Deployment, and the other objects.
pub fn read_manifests(namespace: &str, files: &[&str]) -> (Deployment, Vec<Value>) {
    let json = kubectl(namespace, &["create", "--dry-run=client", "-o=json", "-f", &files.join(",")], "");
    let mut objects: Vec<Value> =
        serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect();
    let deployment =
        objects.remove(objects.iter().position(|object| object["kind"] == "Deployment").unwrap());
    (serde_json::from_value(deployment).unwrap(), objects)
}

fn init_of(container: &str) -> Pid {
    let id = container.trim_start_matches("containerd://");
    let pid = std::fs::read_to_string(format!(
        "/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/init.pid"
    ));
    Pid::from_raw(pid.unwrap().trim().parse().unwrap()).unwrap()
}

fn status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

fn create(namespace: &str, object: &impl Serialize) {
    kubectl(namespace, &["create", "--validate=false", "-f", "-"], &serde_json::to_string(object).unwrap());
}

fn kubectl(namespace: &str, args: &[&str], input: &str) -> String {
    run(kubectl_in(namespace).args(args), input)
}

pub fn kubectl_in(namespace: &str) -> Command {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["--cache-dir=/run/kubectl", "-n", namespace]);
    kubectl
}

fn run(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
