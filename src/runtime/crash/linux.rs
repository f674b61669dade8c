//! The proof on Linux.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    sync::{Mutex, OnceLock},
};

use super::container::{ContainerHandle, show_container};
use crate::{
    names::{host_name, random_key},
    proto::{Init, ProcessKey, Proof, Role, Sighting, Site},
    sync::lock,
};

/// A static is never dropped, so the socket outlives every election and all work in this process.
static ALIVE: OnceLock<(UnixDatagram, Proof)> = OnceLock::new();

pub(crate) fn own_proof(role: Role) -> io::Result<Proof> {
    let (_, proof) = alive()?;
    // Without it a restart can still prove us dead, and a witness says that it cannot.
    let init = (role == Role::Candidate).then(|| show_container(&proof.process)).flatten();
    Ok(Proof { init, ..proof.clone() })
}

/// Follows the container of `process` to its end.
pub(crate) async fn observe(process: ProcessKey, init: Init, report: impl Fn(Sighting)) {
    let end = match ContainerHandle::of(&process, init).await {
        Ok(container) => {
            report(Sighting::Running);
            container.gone().await
        }
        Err(error) => Err(error),
    };
    report(end.map_or_else(|error| Sighting::Lost(error.to_string().into()), |()| Sighting::Gone));
}

/// The socket that shows this process to be alive. A child that inherits it keeps it bound.
#[cfg(feature = "unstable-internals")]
pub fn alive_socket() -> io::Result<BorrowedFd<'static>> {
    alive().map(|(socket, _)| socket.as_fd())
}

/// It means something only at the site where that process ran.
pub(crate) fn is_dead(process: &ProcessKey) -> bool {
    bind(process).is_ok()
}

fn alive() -> io::Result<&'static (UnixDatagram, Proof)> {
    static BINDING: Mutex<()> = Mutex::new(());
    let _binding = lock(&BINDING);
    if let Some(alive) = ALIVE.get() {
        return Ok(alive);
    }
    let process = ProcessKey(random_key()?.into());
    let socket = bind(&process)?;
    // Nothing is ever read from it.
    socket.shutdown(std::net::Shutdown::Read)?;
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let site = Site {
        host: host_name().into(),
        boot_id: boot_id.trim().into(),
        netns_cookie: netns_cookie(socket.as_fd())?,
    };
    Ok(ALIVE.get_or_init(|| (socket, Proof { site, process, init: None })))
}

fn bind(process: &ProcessKey) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("kube-handover/alive/{}", process.0))?)
}

/// A number that no other network namespace has during this boot. An inode number would be reused.
#[allow(unsafe_code, reason = "neither std nor rustix has SO_NETNS_COOKIE")]
fn netns_cookie(socket: BorrowedFd<'_>) -> io::Result<u64> {
    // Since Linux 5.14. The number is the same on every architecture that Kubernetes runs on.
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (mut cookie, mut length) = (0u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the descriptor is open, and the kernel writes at most `length` bytes, the size of `cookie`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut length,
        )
    };
    if status == 0 { Ok(cookie) } else { Err(io::Error::last_os_error()) }
}
