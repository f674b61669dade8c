//! The signals that a wrapper answers or passes on.

use std::{future::poll_fn, io, task::Poll};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::sys;

pub enum Event {
    /// SIGTERM or SIGINT.
    Stop(i32),
    /// A signal that is meant for COMMAND.
    Other(i32),
    /// SIGCHLD.
    ChildChanged,
}

pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let others = [SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT, SIGPWR]
            .into_iter()
            .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
            // What nohup ignores for us stays ignored for COMMAND.
            .filter(|&number| !sys::is_ignored(number));
        // Ctrl-C reaches COMMAND as well. In this order it is a requested stop, and not COMMAND's own end.
        [SIGTERM, SIGINT, SIGCHLD]
            .into_iter()
            .chain(others)
            .map(|number| Ok((number, signal(SignalKind::from_raw(number))?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Event {
        let number = poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let received =
                signals.find_map(|(number, signal)| signal.poll_recv(context).is_ready().then_some(*number));
            received.map_or(Poll::Pending, Poll::Ready)
        });
        match number.await {
            number @ (SIGTERM | SIGINT) => Event::Stop(number),
            SIGCHLD => Event::ChildChanged,
            number => Event::Other(number),
        }
    }
}
