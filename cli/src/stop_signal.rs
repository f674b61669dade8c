//! The signals that an image may name as its `STOPSIGNAL`.
//!
//! The numbers are those of a Linux node, since `inject` reads them on any system.

use std::{fmt, ops::RangeInclusive, str::FromStr};

const NAMES: [(&str, i32); 9] = [
    ("TERM", StopSignal::TERM.0),
    ("INT", 2),
    ("HUP", 1),
    ("QUIT", 3),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("WINCH", 28),
    ("PWR", 30),
];
/// As container runtimes count them, whatever our C library reserves.
const REAL_TIME: RangeInclusive<i32> = 34..=64;

/// A signal by which a program can be asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopSignal(i32);

impl StopSignal {
    pub const TERM: Self = Self(15);

    pub fn number(self) -> i32 {
        self.0
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let all = NAMES.into_iter().map(|(_, number)| number).chain(REAL_TIME);
        // musl keeps the first real-time signal for itself.
        #[cfg(target_os = "linux")]
        let all = all.filter(|number| !(*REAL_TIME.start()..libc::SIGRTMIN()).contains(number));
        all.map(Self)
    }
}

impl FromStr for StopSignal {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        Self::all().find(|signal| signal.to_string() == name || signal.0.to_string() == name).ok_or_else(
            || {
                let names = NAMES.map(|(name, _)| name).join(", ");
                anyhow::anyhow!("a stop signal is one of {names} and RTMIN+n, or the number of one")
            },
        )
    }
}

impl fmt::Display for StopSignal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, number)| *number == self.0) {
            Some((name, _)) => formatter.write_str(name),
            None => write!(formatter, "RTMIN+{}", self.0 - REAL_TIME.start()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_written_as_in_a_dockerfile() {
        for (text, number) in [("QUIT", 3), ("SIGQUIT", 3), ("sigwinch", 28), ("10", 10), ("SIGRTMIN+3", 37)]
        {
            assert_eq!(text.parse().ok(), Some(StopSignal(number)), "{text}");
        }
        for text in ["", "SIG", "KILL", "9", "STOP", "CHLD", "SEGV", "0", "-3", "RTMIN+99"] {
            assert!(text.parse::<StopSignal>().is_err(), "{text}");
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_numbers_are_the_kernels() {
        for (name, number) in NAMES.into_iter().filter(|(name, _)| *name != "PWR") {
            assert_eq!(signal_hook::low_level::signal_name(number), Some(&*format!("SIG{name}")));
        }
        assert_eq!("PWR".parse().ok(), Some(StopSignal(libc::SIGPWR)));
        assert_eq!(*REAL_TIME.end(), libc::SIGRTMAX());
    }
}
