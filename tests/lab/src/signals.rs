//! Children that start with every signal's default action, however the tests were started.
//!
//! `nohup` and a script's `&` ignore signals, which all descendants inherit. A signal that is caught is not
//! inherited, and leaves this process as unharmed.

use std::{
    fs,
    sync::{Arc, Once},
};

use signal_hook::consts::{FORBIDDEN, SIGPIPE};

const STANDARD_SIGNALS: std::ops::Range<i32> = 1..32;

pub(crate) fn catch_the_ignored() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let status = fs::read_to_string("/proc/self/status").expect("read the process's status");
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).expect("a line SigIgn");
        let mask = u128::from_str_radix(mask.trim(), 16).expect("a hexadecimal mask");
        let ignored = STANDARD_SIGNALS.filter(|signal| mask >> (signal - 1) & 1 == 1);
        // Rust ignores SIGPIPE itself, and restores it in a child.
        for signal in ignored.filter(|signal| *signal != SIGPIPE && !FORBIDDEN.contains(signal)) {
            signal_hook::flag::register(signal, Arc::default()).expect("catch a signal");
        }
    });
}
