//! The signals that a wrapper answers or passes on.

use std::{
    fmt, io,
    os::unix::net,
    str::FromStr,
    time::{Duration, Instant},
};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::{
    backend::{Pending, SignalDelivery},
    exfiltrator::WithRawSiginfo,
};
use tokio::net::UnixStream;

use super::sys;

/// Runtimes and inits deliver one request twice. Within this time it is still the same request.
const MOMENT: Duration = Duration::from_secs(1);
/// `RTMIN` as container runtimes count it, whatever our C library reserves.
const RTMIN: i32 = 34;
/// With the real-time signals, these are the ones that an image may name as its `STOPSIGNAL`.
const NAMES: [(&str, i32); 9] = [
    ("TERM", SIGTERM),
    ("INT", SIGINT),
    ("HUP", SIGHUP),
    ("QUIT", SIGQUIT),
    ("USR1", SIGUSR1),
    ("USR2", SIGUSR2),
    ("ALRM", SIGALRM),
    ("WINCH", SIGWINCH),
    ("PWR", SIGPWR),
];

/// A signal by which a program can be asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopSignal(i32);

impl StopSignal {
    pub const TERM: Self = Self(SIGTERM);

    pub fn number(self) -> i32 {
        self.0
    }

    fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(_, number)| number).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).map(Self)
    }
}

impl FromStr for StopSignal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        Self::all().find(|signal| signal.to_string() == name || signal.0.to_string() == name).ok_or_else(
            || {
                let names = NAMES.map(|(name, _)| name).join(", ");
                format!("a stop signal is one of {names} and RTMIN+n, or the number of one")
            },
        )
    }
}

impl fmt::Display for StopSignal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, number)| *number == self.0) {
            Some((name, _)) => formatter.write_str(name),
            None => write!(formatter, "RTMIN+{}", self.0 - RTMIN),
        }
    }
}

/// A signal as it arrived.
#[derive(Clone, Copy)]
pub struct Received {
    pub number: i32,
    /// Then every process of our group has got it.
    pub from_terminal: bool,
}

impl From<StopSignal> for Received {
    fn from(signal: StopSignal) -> Self {
        Self { number: signal.0, from_terminal: false }
    }
}

impl Received {
    /// What a shell reports for a program that has died of it.
    pub fn exit_code(self) -> u8 {
        u8::try_from(128 + self.number).unwrap_or(u8::MAX)
    }

    /// Itself, if a container runtime may have meant it as the request to stop.
    pub fn as_stop_signal(self) -> Option<StopSignal> {
        StopSignal::all().find(|signal| signal.0 == self.number && !self.from_terminal)
    }
}

pub enum Event {
    /// The first SIGTERM, SIGINT or `--stop-signal`.
    Stop(Received),
    /// A later one that is no mere repeat.
    Hurry(Received),
    /// A signal that is meant for COMMAND.
    Other(Received),
    /// SIGCHLD.
    ChildChanged,
}

pub struct Signals {
    /// Unlike tokio's signals, it tells who sent each one.
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    /// By rising number. So a Ctrl-C that reaches COMMAND as well is a requested stop, and not COMMAND's own end.
    pending: Pending<WithRawSiginfo>,
    stop: StopSignal,
    last_stop: Option<Instant>,
}

impl Signals {
    pub fn listen(stop: StopSignal) -> io::Result<Self> {
        let others = StopSignal::all().map(StopSignal::number).chain([SIGCONT]);
        // What nohup ignores for us stays ignored for COMMAND.
        let others = others.filter(|&number| !sys::is_ignored(number));
        let numbers = [SIGTERM, SIGINT, SIGCHLD, stop.0].into_iter().chain(others);
        let (read, write) = net::UnixStream::pair()?;
        read.set_nonblocking(true)?;
        let mut delivery =
            SignalDelivery::with_pipe(UnixStream::from_std(read)?, write, WithRawSiginfo, numbers)?;
        Ok(Self { pending: delivery.pending(), delivery, stop, last_stop: None })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Event {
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

    /// `None` for a repeat.
    fn event(&mut self, signal: Received) -> Option<Event> {
        match signal.number {
            SIGCHLD => return Some(Event::ChildChanged),
            number if ![SIGTERM, SIGINT, self.stop.0].contains(&number) => return Some(Event::Other(signal)),
            _ => {}
        }
        let from_a_person = signal.number == SIGINT && (signal.from_terminal || self.stop.0 != SIGINT);
        if !from_a_person && self.last_stop.is_some_and(|last| last.elapsed() < MOMENT) {
            return None;
        }
        let earlier = self.last_stop.replace(Instant::now());
        Some(if earlier.is_some() { Event::Hurry(signal) } else { Event::Stop(signal) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_written_as_in_a_dockerfile() {
        for (text, number) in [("QUIT", 3), ("SIGQUIT", 3), ("sigwinch", 28), ("10", 10), ("SIGRTMIN+3", 37)]
        {
            assert_eq!(text.parse(), Ok(StopSignal(number)), "{text}");
        }
        for text in ["", "SIG", "KILL", "9", "STOP", "CHLD", "SEGV", "0", "-3", "RTMIN+99"] {
            assert!(text.parse::<StopSignal>().is_err(), "{text}");
        }
    }
}
