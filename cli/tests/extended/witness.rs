//! `witness` beside containers made of PID namespaces. They share the test's network, as those of one pod do.

use std::{
    io::IoSliceMut,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    process::Command,
};

use kube_handover_lab::{
    Judge, Namespace, Process, Proxy, Requests, Signal, Work, command,
    commands::{LEASE, LONG_LEASE, executable, handover, reported, standby, through},
    eventually, seconds,
    sharded::{SHARDS, Shards},
    this_test, throughout,
};
use rustix::{
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg},
    process::{Pid, PidfdGetfdFlags, kill_process, pidfd_getfd},
};
use serde_json::{Value, json};

use crate::container::{Container, children};

const WATCHING: &str = "watching the holder's container";
/// Runs its arguments in a session of their own and without the holder's socket, as Python would.
const WITHOUT_THE_SOCKET: &str =
    r#"for fd in /proc/$$/fd/*; do [ -S "$fd" ] && eval "exec ${fd##*/}>&-"; done; setsid "$@" & wait"#;

struct Pod {
    namespace: Namespace,
    judge: Judge,
    /// The witness's way to the API server.
    proxy: Proxy,
}

impl Pod {
    async fn new() -> Self {
        let namespace = Namespace::new().await;
        Self { proxy: Proxy::start_plain(namespace.admin()), namespace, judge: Judge::new() }
    }

    fn candidate(&self, name: &str) -> Command {
        let flags = format!("run --lease={LEASE} --identity={name} {LONG_LEASE} --crash-takeover --");
        let mut run = handover(self.namespace.admin(), &flags);
        run.args(["bash", "-c", WITHOUT_THE_SOCKET, "parent"]).args(self.judge.work(name, Work::Stubborn));
        run
    }

    async fn lead(&self, candidate: &Command) -> Container {
        let earlier = self.judge.starts().len();
        let container = Container::start("", candidate).await;
        self.judge.started(earlier + 1).await;
        container
    }

    async fn witness(&self) -> Container {
        let mut witness = command(executable());
        witness.envs(self.proxy.access().environment()).args(["witness", "--lease", LEASE]);
        Container::start("", &witness).await
    }

    /// A standby that can prove nothing, so that it leads only after somebody's release.
    async fn other_pod(&self) -> Process {
        standby(self.namespace.admin(), &self.judge, "").await
    }

    async fn mark(&self) -> Value {
        let annotations = self.namespace.lease(LEASE).await.unwrap().metadata.annotations.unwrap();
        serde_json::from_str(&annotations["kube-handover/term"]).unwrap()
    }

    async fn process_key(&self) -> String {
        self.mark().await["proof"]["process"].as_str().unwrap().to_owned()
    }

    /// From then on, a restart would release.
    async fn socket_is_free(&self) {
        let name = format!("@kube-handover/alive/{}", self.process_key().await);
        eventually("the holder's socket is free", async || {
            (!String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).contains(&name))
                .then_some(())
        })
        .await;
    }

    async fn nobody_releases(&self) {
        let holder = self.namespace.holder(LEASE).await;
        assert!(holder.as_ref().is_some_and(|holder| holder.starts_with("first_")), "{holder:?}");
        throughout(seconds(2), "the holder stays", async || self.namespace.holder(LEASE).await == holder)
            .await;
    }

    async fn workers(&self, count: usize) -> Vec<String> {
        self.judge.started(count).await;
        self.judge.assert_safe();
        self.judge.starts().into_iter().map(|start| start.name).collect()
    }
}

/// The caller knows the process to be there.
fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// Stretches the moment between a PID 1's closing its sockets and the end of its container, until the result gets
/// SIGCONT: the container keeps a process whose parent, outside, is frozen.
async fn slow_to_end(container: &Container) -> Process {
    let enter = ["--target", &container.pid, "--user", "--preserve-credentials", "--pid", "sleep", "600"];
    let mut parent = Process::spawn(command("nsenter").args(enter));
    eventually("it has entered", async || children(&parent.id().to_string()).pop()).await;
    parent.signal(Signal::STOP);
    parent
}

#[tokio::test]
async fn it_releases_for_each_crash_of_a_container_that_starts_after_it() {
    let pod = Pod::new().await;
    let mut witness = pod.witness().await;
    for crash in 1..=5 {
        let holder = pod.lead(&pod.candidate("first")).await;
        witness.process.nth_line(crash, WATCHING).await;
        signal(&holder.pid, Signal::KILL);
        witness.process.nth_line(crash, "crash_takeover").await;
        assert!(!pod.judge.is_working());
    }
    assert_eq!(pod.workers(5).await, ["first"; 5]);
    assert_eq!(witness.process.count("WARN"), 5, "{}", witness.process.stderr());
    assert_eq!(witness.terminate().await, Some(0));
}

#[tokio::test]
async fn one_witness_releases_all_shards_of_a_container() {
    let shards = Shards::new().await;
    let witness = handover(shards.namespace.admin(), &format!("witness --lease {LEASE}"));
    let witness = Container::start("", &witness).await;
    let holder = Container::start("", &shards.replica("first")).await;
    shards.workers(SHARDS).await;
    witness.process.nth_line(SHARDS, WATCHING).await;
    assert_eq!(shards.held().await, SHARDS);

    signal(&holder.pid, Signal::KILL);
    witness.process.nth_line(SHARDS, "crash_takeover").await;
    assert_eq!(shards.held().await, 0);
    let _other = Process::spawn(&mut shards.replica("second"));
    assert_eq!(shards.workers(2 * SHARDS).await, [["first", "second"]; SHARDS]);
}

#[tokio::test]
async fn a_holder_under_an_init_hands_out_nothing_and_is_left_to_the_restart() {
    let pod = Pod::new().await;
    let under_an_init = through(&["sh", "-c", r#""$@" & exec sleep 600"#, "init"], &pod.candidate("first"));
    let holder = pod.lead(&under_an_init).await;
    let witness = pod.witness().await;
    witness.process.line("does not show its container").await;
    assert!(UnixStream::connect_addr(&socket_of(&pod.process_key().await)).is_err());

    let [run] = &children(&holder.pid)[..] else { panic!("the init has one child") };
    signal(run, Signal::KILL);
    pod.socket_is_free().await;
    pod.nobody_releases().await;
    assert!(pod.judge.is_working());

    signal(&holder.pid, Signal::KILL);
    pod.judge.idle().await;
    let _restarted = pod.lead(&pod.candidate("restarted")).await;
    assert_eq!(pod.workers(2).await, ["first", "restarted"]);
}

/// The neighbour is this test again: outside the holder's container, with its user and its capabilities.
#[tokio::test]
async fn a_neighbour_cannot_copy_the_holders_descriptors_through_its_pidfd() {
    const AS_IN_A_POD: [&str; 2] = ["setpriv", "--bounding-set=-sys_ptrace"];
    if let Ok(holder) = std::env::var("HOLDER") {
        let copied = pidfd_getfd(pidfd_of(&holder), 1, PidfdGetfdFlags::empty());
        return println!("\ncopied {:?}", copied.map(drop).map_err(|error| error.kind()));
    }
    let pod = Pod::new().await;
    let holder = pod.lead(&through(&AS_IN_A_POD, &pod.candidate("first"))).await;
    let enter = ["nsenter", "--target", &holder.pid, "--user", "--preserve-credentials"];
    let mut neighbour = through(&[&enter[..], &AS_IN_A_POD].concat(), &this_test());
    let neighbour = Process::spawn(neighbour.env("HOLDER", pod.process_key().await));
    assert_eq!(reported(&neighbour, "copied ").await, "Err(PermissionDenied)");
}

fn socket_of(holder: &str) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("kube-handover/container/{holder}")).unwrap()
}

fn pidfd_of(holder: &str) -> OwnedFd {
    let stream = UnixStream::connect_addr(&socket_of(holder)).unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty()).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
        panic!("no descriptors")
    };
    descriptors.next().unwrap()
}

#[tokio::test]
async fn neither_it_nor_a_standby_beside_it_goes_by_the_socket_of_a_dying_pid_1() {
    let pod = Pod::new().await;
    let holder = pod.lead(&pod.candidate("first")).await;
    // As in another hostNetwork pod of that node.
    let standby = Container::start("", &pod.candidate("second")).await;
    standby.process.line("held_by_other").await;
    let witness = pod.witness().await;
    witness.process.line(WATCHING).await;

    let mut parent = slow_to_end(&holder).await;
    signal(&holder.pid, Signal::KILL);
    pod.socket_is_free().await;
    pod.nobody_releases().await;
    parent.signal(Signal::CONT);
    assert_eq!(pod.workers(2).await, ["first", "second"]);
    assert_eq!(standby.process.count("standing_aside"), 0);
}

#[tokio::test]
async fn a_holder_that_does_not_show_its_container_is_left_to_the_restart() {
    let pod = Pod::new().await;
    let holder = pod.lead(&pod.candidate("first")).await;
    signal(&holder.pid, Signal::STOP);
    // That makes it the mark of the previous release. A renewal that was under way would undo it.
    let as_before = async || {
        let mut mark = pod.mark().await;
        let was_so = mark["proof"].as_object_mut().unwrap().remove("init").is_none();
        let annotations = json!({ "kube-handover/term": mark.to_string() });
        pod.namespace.patch_lease(LEASE, json!({ "metadata": { "annotations": annotations } })).await;
        was_so.then_some(())
    };
    eventually("the mark has no init", as_before).await;
    let witness = pod.witness().await;
    witness.process.line("earlier release").await;

    signal(&holder.pid, Signal::KILL);
    pod.socket_is_free().await;
    pod.nobody_releases().await;
    let _restarted = pod.lead(&pod.candidate("restarted")).await;
    assert_eq!(pod.workers(2).await, ["first", "restarted"]);
    assert!(pod.proxy.log(Requests::lease_writes()).is_empty());
}

#[tokio::test]
async fn a_witness_that_was_cut_off_leaves_the_restarted_containers_term_alone() {
    let pod = Pod::new().await;
    let holder = pod.lead(&pod.candidate("first")).await;
    let witness = pod.witness().await;
    witness.process.line(WATCHING).await;
    pod.proxy.go_down();
    signal(&holder.pid, Signal::KILL);
    pod.judge.idle().await;
    let restarted = pod.lead(&pod.candidate("first")).await;

    pod.proxy.heal();
    witness.process.nth_line(2, WATCHING).await;
    pod.nobody_releases().await;
    let _standby = pod.other_pod().await;
    signal(&restarted.pid, Signal::KILL);
    assert_eq!(pod.workers(3).await, ["first", "first", "second"]);
}
