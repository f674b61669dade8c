//! Letting others in the pod see the end of our container.
//!
//! A pidfd of a PID 1 becomes readable only when every process of its namespace is gone. Nobody outside that
//! namespace can open one, so the holder hands it to whoever connects to an abstract socket. The other end says
//! nothing, and trusts only a descriptor that is the one which the Lease names.
//!
//! A pidfd also lets a process of the same user copy descriptors, unless their owner is not dumpable. A process can
//! declare that only for itself, so only a holder that is the PID 1 shows it.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram},
    },
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::fstat,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
    process::{DumpableBehavior, PidfdFlags, getpid, pidfd_open, set_dumpable_behavior},
};
use tokio::{
    io::Interest,
    net::{UnixListener, UnixStream, unix::pipe},
};

use crate::{
    proto::{Init, ProcessKey},
    runtime::Thread,
    sync::lock,
};

/// After each connection, so that no stranger can keep the elector's thread busy.
const PAUSE: Duration = Duration::from_millis(1);

static SHOWN: Mutex<Option<Arc<Shown>>> = Mutex::new(None);

struct Shown {
    init: Init,
    pidfd: OwnedFd,
    /// A flag that outlives us, and that nobody can lower: the socket is shut down to raise it.
    dismissal: UnixDatagram,
}

/// From the first call on, hands this PID 1 to whoever asks for that of `process`, which is this one.
pub(crate) fn show_container(process: &ProcessKey) -> Option<Init> {
    getpid().is_init().then(|| show_self(process).ok())?
}

fn show_self(process: &ProcessKey) -> io::Result<Init> {
    let mut slot = lock(&SHOWN);
    if let Some(shown) = &*slot {
        return Ok(shown.init);
    }
    let pidfd = pidfd_open(getpid(), PidfdFlags::empty())?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let init = Init { inode: fstat(&pidfd)?.st_ino, is_holder: true };
    let shown = Arc::new(Shown { init, pidfd, dismissal: UnixDatagram::unbound()? });
    let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(address(process))?)?;
    listener.set_nonblocking(true)?;
    let elector = Thread::Elector.runtime()?;
    let _inside = elector.enter();
    tokio::spawn(serve(UnixListener::from_std(listener)?, shown.clone()));
    Ok(slot.insert(shown).init)
}

/// From now on, the end of our container is no cause for a witness to release.
pub(crate) fn dismiss_witnesses() {
    if let Some(shown) = &*lock(&SHOWN) {
        _ = shown.dismissal.shutdown(std::net::Shutdown::Read);
    }
}

fn address(process: &ProcessKey) -> String {
    format!("kube-handover/container/{}", process.0)
}

async fn serve(listener: UnixListener, shown: Arc<Shown>) {
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            let descriptors = [shown.pidfd.as_fd(), shown.dismissal.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            _ = sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Another process's container.
pub(crate) struct ContainerHandle {
    /// No pipe, but it is never read: this is tokio's safe way to wait for a descriptor.
    pidfd: pipe::Receiver,
    dismissal: OwnedFd,
}

impl ContainerHandle {
    /// It waits for as long as that process is frozen.
    pub async fn of(process: &ProcessKey, init: Init) -> io::Result<Self> {
        let stream = UnixStream::connect(format!("\0{}", address(process))).await;
        let stream = stream.map_err(|error| io::Error::other(format!("it was not there to ask: {error}")))?;
        let descriptors = stream.async_io(Interest::READABLE, || receive(&stream)).await?;
        let Ok([pidfd, dismissal]) = <[OwnedFd; 2]>::try_from(descriptors) else {
            return Err(io::Error::other("it hung up without showing its container"));
        };
        // Since Linux 6.9 no two processes of one boot have the same inode. Before, all have.
        let (found, own) = (fstat(&pidfd)?, fstat(pidfd_open(getpid(), PidfdFlags::empty())?)?);
        if (found.st_dev, found.st_ino) != (own.st_dev, init.inode) {
            return Err(io::Error::other("what was shown is not the container that the Lease names"));
        }
        Ok(Self { pidfd: pipe::Receiver::from_owned_fd_unchecked(pidfd)?, dismissal })
    }

    /// Succeeds once none of its processes is left, unless witnesses have been dismissed.
    pub async fn gone(self) -> io::Result<()> {
        // Tokio's readiness can be spurious, so the kernel is asked again.
        let exited =
            || shows(&self.pidfd, PollFlags::IN)?.then_some(()).ok_or(io::ErrorKind::WouldBlock.into());
        while let Err(error) = self.pidfd.readable().await.and_then(|()| self.pidfd.try_io(exited)) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
        }
        match shows(&self.dismissal, PollFlags::RDHUP)? {
            true => Err(io::Error::other("it has left the Lease to expire on purpose")),
            false => Ok(()),
        }
    }
}

fn receive(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    Ok(descriptors)
}

fn shows(descriptor: &impl AsFd, event: PollFlags) -> io::Result<bool> {
    let mut polled = [PollFd::new(descriptor, event)];
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
    Ok(polled[0].revents().contains(event))
}

#[cfg(test)]
mod tests {
    use rustix::process::Pid;

    use super::*;
    use crate::names::random_key;

    /// Ours, with a child that has exited in the place of this process, which will not.
    async fn ended(process: &ProcessKey, init: Init) -> ContainerHandle {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
        child.wait().unwrap();
        let pidfd = pipe::Receiver::from_owned_fd_unchecked(pidfd).unwrap();
        ContainerHandle { pidfd, ..ContainerHandle::of(process, init).await.unwrap() }
    }

    #[tokio::test]
    async fn a_dismissal_reaches_witnesses_that_came_before_it_and_after() {
        let process = ProcessKey(random_key().unwrap().into());
        let init = show_self(&process).unwrap();
        ended(&process, init).await.gone().await.unwrap();
        let before = ended(&process, init).await;
        dismiss_witnesses();
        for container in [before, ended(&process, init).await] {
            assert!(container.gone().await.unwrap_err().to_string().contains("on purpose"));
        }
    }
}
