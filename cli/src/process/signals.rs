//! The signals that a wrapper answers or passes on.

use std::{io, os::unix::net, time::Instant};

use kube_handover::internals::SAME_SIGTERM_WITHIN;
use libc::{SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use rustix::process::Pid;
use signal_hook::iterator::{
    backend::{Pending, SignalDelivery},
    exfiltrator::WithRawSiginfo,
};
use tokio::net::UnixStream;

use super::sys;
use crate::stop_signal::StopSignal;

/// A signal as it arrived.
#[derive(Clone, Copy)]
pub struct Received {
    pub number: i32,
    /// A terminal sends its signals to every process of our group.
    pub from_terminal: bool,
}

impl From<StopSignal> for Received {
    fn from(signal: StopSignal) -> Self {
        Self { number: signal.number(), from_terminal: false }
    }
}

impl Received {
    /// What a shell reports for a program that has died of it.
    pub fn exit_code(self) -> u8 {
        u8::try_from(128 + self.number).unwrap_or(u8::MAX)
    }

    /// Whether that process has had it from the terminal too.
    pub(super) fn has_reached(self, process: Pid) -> bool {
        self.from_terminal && sys::is_in_our_group(process)
    }

    /// The signal as a `STOPSIGNAL`, if a container runtime may have sent it as one.
    pub fn as_stop_signal(self) -> Option<StopSignal> {
        StopSignal::all().find(|signal| signal.number() == self.number && !self.from_terminal)
    }
}

pub enum SignalEvent {
    /// The first SIGTERM, SIGINT or `--stop-signal`.
    Stop(Received),
    /// A second request to stop, as opposed to the first delivered twice.
    Hurry(Received),
    /// A signal that is meant for COMMAND.
    Other(Received),
    /// SIGCHLD.
    ChildChanged,
}

pub struct Signals {
    /// Unlike tokio's signals, it tells who sent each one.
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    /// Signals come out by rising number, so SIGINT before SIGCHLD. A Ctrl-C that also kills COMMAND is thus a requested stop.
    pending: Pending<WithRawSiginfo>,
    stop: StopSignal,
    last_stop: Option<Instant>,
}

impl Signals {
    pub fn listen(stop: StopSignal) -> io::Result<Self> {
        let others = StopSignal::all().map(StopSignal::number).chain([SIGCONT]);
        // What nohup ignores for us stays ignored for COMMAND.
        let others = others.filter(|&number| !sys::is_ignored(number));
        let numbers = [SIGTERM, SIGINT, SIGCHLD, stop.number()].into_iter().chain(others);
        let (read, write) = net::UnixStream::pair()?;
        read.set_nonblocking(true)?;
        let mut delivery =
            SignalDelivery::with_pipe(UnixStream::from_std(read)?, write, WithRawSiginfo, numbers)?;
        Ok(Self { pending: delivery.pending(), delivery, stop, last_stop: None })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> SignalEvent {
        loop {
            while let Some(info) = self.pending.next() {
                let typed = [SIGINT, SIGQUIT, SIGWINCH].contains(&info.si_signo);
                let from_terminal = typed && info.si_code == libc::SI_KERNEL;
                if let Some(event) = self.event(Received { number: info.si_signo, from_terminal }) {
                    return event;
                }
            }
            let wake_ups = self.delivery.get_read();
            _ = wake_ups.readable().await;
            while wake_ups.try_read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
            self.pending = self.delivery.pending();
        }
    }

    /// `None` for a request to stop that only repeats the last one.
    fn event(&mut self, signal: Received) -> Option<SignalEvent> {
        match signal.number {
            SIGCHLD => return Some(SignalEvent::ChildChanged),
            number if ![SIGTERM, SIGINT, self.stop.number()].contains(&number) => {
                return Some(SignalEvent::Other(signal));
            }
            _ => {}
        }
        let from_a_person = signal.number == SIGINT && (signal.from_terminal || self.stop.number() != SIGINT);
        if !from_a_person && self.last_stop.is_some_and(|last| last.elapsed() < SAME_SIGTERM_WITHIN) {
            return None;
        }
        let earlier = self.last_stop.replace(Instant::now());
        Some(if earlier.is_some() { SignalEvent::Hurry(signal) } else { SignalEvent::Stop(signal) })
    }
}
