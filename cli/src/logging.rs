//! Logs on stderr that never make anyone wait.
//!
//! stderr is shared with COMMAND, so it cannot be made non-blocking. A thread of its own writes the
//! lines, and those that do not fit its queue are counted and dropped.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use kube_handover::internals::with_causes;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{secrets, text};

const BACKLOG_LINES: usize = 1024;
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Flags {
    /// How to write the log on stderr
    #[arg(long, global = true, value_name = "FORMAT", env = "KUBE_HANDOVER_LOG_FORMAT")]
    #[arg(default_value = "text")]
    log_format: LogFormat,
    /// The least severe level to log: error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", env = "KUBE_HANDOVER_LOG_LEVEL")]
    #[arg(default_value = "info", value_parser = level)]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    #[value(alias = "")]
    Text,
    Json,
}

/// A chart renders a value that is not set as an empty variable.
fn level(text: &str) -> Result<Level, tracing::metadata::ParseLevelError> {
    if text.is_empty() { Ok(Level::INFO) } else { text.parse() }
}

/// The running log.
pub struct Log(LogFormat);

pub fn start(flags: &Flags) -> Log {
    // Without the thread the queue only fills, and the election goes on.
    _ = std::thread::Builder::new().name("log".into()).spawn(write_lines);
    // kube logs each failed request, and our own line about it says more.
    let others = (flags.log_level >= Level::DEBUG).then_some(flags.log_level);
    let filter = Targets::new().with_target("kube_handover", flags.log_level).with_default(others);
    let registry = tracing_subscriber::registry().with(filter);
    let layer = fmt::layer().with_writer(|| BacklogWriter).with_target(false).log_internal_errors(false);
    match flags.log_format {
        LogFormat::Text => registry.with(layer).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true).with_span_list(false)).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(reason = "panicked", "{panic}");
        BACKLOG.flush();
    }));
    Log(flags.log_format)
}

impl Log {
    /// Reports why the command failed, on one line.
    pub fn fatal(&self, error: &anyhow::Error) {
        let line = with_causes(error.as_ref());
        match self.0 {
            LogFormat::Text => BACKLOG.push(&format!("error: {line}")),
            LogFormat::Json => tracing::error!("{line}"),
        }
    }

    /// Gives the last lines a moment to get out. A full pipe must not keep the process from exiting.
    pub fn flush(self) {
        BACKLOG.flush();
    }
}

static BACKLOG: LineQueue = LineQueue {
    state: Mutex::new(BacklogState { lines: VecDeque::new(), dropped: 0, writing: false }),
    changed: Condvar::new(),
};

struct LineQueue {
    state: Mutex<BacklogState>,
    changed: Condvar,
}

struct BacklogState {
    lines: VecDeque<String>,
    dropped: u64,
    writing: bool,
}

impl LineQueue {
    fn lock(&self) -> MutexGuard<'_, BacklogState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, line: &str) {
        let line = text::escape(&secrets::out_of_urls(line)) + "\n";
        let mut state = self.lock();
        // The newest lines say how things stand, so the oldest go.
        if state.lines.len() == BACKLOG_LINES {
            state.lines.pop_front();
            state.dropped += 1;
        }
        state.lines.push_back(line);
        drop(state);
        self.changed.notify_all();
    }

    /// The next line, and how many were dropped before it.
    fn pop(&self) -> (String, u64) {
        let mut state = self.lock();
        loop {
            let line = state.lines.pop_front();
            state.writing = line.is_some();
            if let Some(line) = line {
                return (line, std::mem::take(&mut state.dropped));
            }
            self.changed.notify_all();
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn flush(&self) {
        let pending = |state: &mut BacklogState| state.writing || !state.lines.is_empty();
        drop(self.changed.wait_timeout_while(self.lock(), FLUSH_LIMIT, pending));
    }
}

fn write_lines() {
    loop {
        let (line, dropped) = BACKLOG.pop();
        // There is nowhere to report a closed stderr.
        _ = io::stderr().write_all(line.as_bytes());
        if dropped > 0 {
            tracing::warn!(
                reason = "log_overflow",
                dropped,
                "stderr was not read, so log lines were dropped"
            );
        }
    }
}

/// Puts each write into the backlog as one line. tracing writes an event with one call.
struct BacklogWriter;

impl Write for BacklogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        BACKLOG.push(String::from_utf8_lossy(event).trim_end_matches('\n'));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
