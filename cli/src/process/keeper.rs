//! A keeper is this binary again, as the subreaper of one program alone. So that program's orphans are told from all others.
//!
//! It has a socket, on which it sends a line for each [`Report`], and gets the number of each signal to pass on.

use std::{
    env,
    io::{self, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net,
    },
    rc::Rc,
};

use anyhow::Context;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::UnixStream,
};

use super::{
    CommandLine, EnvOverride, Received, THIS_BINARY,
    sys::{self, ProcessGroup, Tether, Ties},
};

/// In an order, beside the signal's number: the terminal has sent the same to the keeper's process group.
const FROM_TERMINAL: u8 = 0x80;

#[derive(Serialize, Deserialize)]
pub enum Report {
    NotStarted(String),
    Started {
        pid: i32,
    },
    Exited {
        code: u8,
        has_left_anyone: bool,
    },
    /// It has had the order to kill, and has signalled all that it can see.
    Killing,
    /// Neither the program nor any descendant is left.
    Gone {
        was_killed: bool,
    },
}

/// Dropping it kills the keeper, and so the program's process group.
pub(super) struct Keeper {
    pub pid: Pid,
    reports: Lines<BufReader<UnixStream>>,
    pub orders: Orders,
    _tether: Option<Tether>,
}

/// The other way on a keeper's socket. It never blocks.
#[derive(Clone)]
pub(super) struct Orders {
    keeper: Pid,
    socket: Rc<net::UnixStream>,
}

impl Keeper {
    /// `name` is the one under which this binary is that kind of keeper.
    pub fn start(
        name: &str,
        group: ProcessGroup,
        command: &CommandLine,
        variables: &[EnvOverride],
        keep_open: Option<BorrowedFd>,
    ) -> anyhow::Result<Self> {
        let (ours, theirs) = net::UnixStream::pair().context("cannot make a socket")?;
        ours.set_nonblocking(true)?;
        let reports = BufReader::with_capacity(256, UnixStream::from_std(ours.try_clone()?)?).lines();
        let words = [name.into(), theirs.as_raw_fd().to_string().into()];
        let keeper = CommandLine { stop_signal: None, words: [&words[..], &command.words].concat() };
        let (tether, keep_open) =
            (Tether::new().ok(), Vec::from_iter(keep_open.into_iter().chain([theirs.as_fd()])));
        let ties = Ties { group, tether: tether.as_ref(), keep_open: &keep_open };
        let pid = keeper.spawn_from(THIS_BINARY.as_ref(), variables, ties)?;
        Ok(Self { pid, reports, orders: Orders { keeper: pid, socket: ours.into() }, _tether: tether })
    }

    /// `None` once the keeper has ended. Cancel-safe.
    pub async fn report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.reports.next_line().await.ok()??).ok()
    }
}

impl Orders {
    pub fn forward(&self, signal: Received) {
        let origin = if signal.has_reached(self.keeper) { FROM_TERMINAL } else { 0 };
        // A keeper that has died shows in its reports.
        _ = u8::try_from(signal.number).map(|number| (&*self.socket).write(&[number | origin]));
    }

    /// The end of the orders is the order to kill.
    pub fn kill(&self) {
        _ = self.socket.shutdown(Shutdown::Write);
    }
}

/// In a keeper: its socket, and the program to keep.
pub(super) fn charge() -> Option<(net::UnixStream, CommandLine)> {
    let mut words = env::args_os().skip(1);
    let socket = sys::inherited(words.next()?.to_str()?.parse().ok()?)?;
    let command = CommandLine { stop_signal: None, words: words.collect() };
    (!command.words.is_empty()).then(|| (socket.into(), command))
}

/// In a keeper: the signal of an order.
pub(super) fn ordered(order: u8) -> Received {
    Received { number: (order & !FROM_TERMINAL).into(), from_terminal: order & FROM_TERMINAL != 0 }
}

impl Report {
    pub(super) fn send(&self, mut socket: &net::UnixStream) -> io::Result<()> {
        socket.write_all((serde_json::to_string(self)? + "\n").as_bytes())
    }
}
