//! A program in a network namespace of its own, as in another pod. It needs no root.
//!
//! Inside, a copy of the test listens on the server's address and relays to a socket file. Outside, the
//! lab relays from that file to the server.

use std::{env, net::SocketAddr, path::PathBuf, process::Command};

use rustix::net::{AddressFamily, SocketType, socket};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{RUNTIME, command, tether::Directory, this_test};

const PLAN: &str = "KUBE_HANDOVER_LAB_RELAY";

/// The way out of a new network namespace. The test must begin with [`become_relay_if_asked`].
pub struct Isolated {
    _stop: DropGuard,
    _directory: Directory,
}

impl Isolated {
    /// A command that runs `program` in a new network namespace, from which only `server` can be reached.
    /// Its output passes through, and signals do not.
    pub fn wrap(program: &Command, server: SocketAddr) -> (Self, Command) {
        let unshare = || {
            let mut unshare = command("unshare");
            unshare.args(["--user", "--map-root-user", "--net"]);
            unshare
        };
        let allowed = unshare().arg("true").output();
        assert!(
            allowed.as_ref().is_ok_and(|output| output.status.success()),
            "this test needs `unshare` and unprivileged user namespaces (on Ubuntu, see the sysctl \
             kernel.apparmor_restrict_unprivileged_userns), or root: {allowed:?}"
        );

        let (directory, stop) = (Directory::new(), CancellationToken::new());
        let file = directory.path().join("relay");
        let _context = RUNTIME.enter();
        let listener = UnixListener::bind(&file).expect("bind the relay's socket file");
        RUNTIME.spawn(stop.clone().run_until_cancelled_owned(relay_outside(listener, server)));

        let words = [program.get_program()].into_iter().chain(program.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        let (test, mut wrapped) = (this_test(), unshare());
        wrapped.arg(test.get_program()).args(test.get_args());
        wrapped.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        wrapped.env(PLAN, serde_json::json!([server, file, words]).to_string());
        (Self { _stop: stop.drop_guard(), _directory: directory }, wrapped)
    }
}

/// In the copy of a test that [`Isolated`] has started, runs the program and exits with it.
/// Anywhere else it does nothing.
pub fn become_relay_if_asked() {
    let Ok(plan) = env::var(PLAN) else { return };
    let (server, file, words): (SocketAddr, PathBuf, Vec<String>) =
        serde_json::from_str(&plan).expect("read the relay's plan");
    raise_loopback();
    let listener = std::net::TcpListener::bind(server).expect("bind the server's address");
    listener.set_nonblocking(true).expect("make the listener non-blocking");
    RUNTIME.spawn(relay_inside(listener, file));
    let status = Command::new(&words[0]).args(&words[1..]).status().expect("run the program");
    std::process::exit(status.code().unwrap_or(1));
}

/// `ip link set lo up`, for a machine that has no `ip`.
fn raise_loopback() {
    const RTM_NEWLINK: u16 = 16;
    const NLM_F_REQUEST: u16 = 1;
    const LOOPBACK_INDEX: u32 = 1;
    const IFF_UP: u32 = 1;
    // An `nlmsghdr` and an `ifinfomsg`, 16 bytes each.
    let mut message = Vec::from(32u32.to_ne_bytes());
    message.extend([RTM_NEWLINK, NLM_F_REQUEST].map(u16::to_ne_bytes).as_flattened());
    message.extend([0, 0, 0, LOOPBACK_INDEX, IFF_UP, IFF_UP].map(u32::to_ne_bytes).as_flattened());
    let netlink = socket(AddressFamily::NETLINK, SocketType::RAW, None).expect("open a netlink socket");
    rustix::io::write(netlink, &message).expect("raise the loopback interface");
}

async fn relay_inside(listener: std::net::TcpListener, file: PathBuf) {
    let listener = TcpListener::from_std(listener).expect("register the listener");
    while let Ok((mut client, _)) = listener.accept().await {
        let file = file.clone();
        tokio::spawn(
            async move { copy_bidirectional(&mut client, &mut UnixStream::connect(file).await?).await },
        );
    }
}

async fn relay_outside(listener: UnixListener, server: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(
            async move { copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await },
        );
    }
}
