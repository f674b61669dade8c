//! One candidate process, and the events in its output.

use std::{
    collections::VecDeque,
    process::{ExitStatus, Stdio},
};

use anyhow::Context;
use futures::{Stream, StreamExt, stream};
use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
};

use super::{Moment, timeline::Slot};

const LONGEST_LINE: u64 = 4096;
const LAST_WORDS: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Event {
    Ready,
    Started(Moment, Slot),
    Stopped(Moment, Slot),
    /// Nothing holds its stdout or stderr any more. It carries the last lines that were no event.
    Ended(Moment, String),
}

impl Event {
    /// `ready`, `started` or `stopped`, with an optional Unix time in nanoseconds.
    pub(super) fn parse(line: &str, now: Moment) -> Option<Self> {
        let mut words = line.split_whitespace();
        let name = words.next()?;
        let at = match words.next() {
            Some(nanos) => Moment::from_nanosecond(nanos.parse::<i64>().ok()?.into()).ok()?,
            None => now,
        };
        let slot = words.next().map_or(Some(0), |slot| slot.parse().ok())?;
        match name {
            "ready" => Some(Self::Ready),
            "started" => Some(Self::Started(at, slot)),
            "stopped" => Some(Self::Stopped(at, slot)),
            _ => None,
        }
    }
}

/// A process in a group of its own, so that Ctrl-C reaches only the harness. Dropping it kills the group.
pub struct Process {
    child: Child,
}

impl Process {
    pub fn start(
        mut command: Command,
        parse: fn(&str, Moment) -> Option<Event>,
        report: impl Fn(Event) + Send + 'static,
    ) -> anyhow::Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // A harness that is killed outright must not leave candidates renewing on a user's cluster.
        crate::process::tie_to_parent(command.as_std_mut());
        let mut child =
            command.spawn().with_context(|| format!("cannot start {:?}", command.as_std().get_program()))?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        tokio::spawn(async move {
            let mut output = std::pin::pin!(stream::select(lines(stdout), lines(stderr)));
            let mut last_words = VecDeque::new();
            while let Some(line) = output.next().await {
                match parse(&line, Moment::now()) {
                    Some(event) => report(event),
                    None => last_words.push_back(line),
                }
                last_words.drain(..last_words.len().saturating_sub(LAST_WORDS));
            }
            report(Event::Ended(Moment::now(), Vec::from(last_words).join(" | ")));
        });
        Ok(Self { child })
    }

    /// None once it has been reaped, when the number may be another process's.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if the process has gone, which its pipes report.
        _ = self.pid().map(|pid| rustix::process::kill_process(pid, signal));
    }

    pub fn signal_group(&self, signal: Signal) {
        _ = self.pid().map(|pid| rustix::process::kill_process_group(pid, signal));
    }

    /// Kills what is left of the group, and says how the process ended.
    pub async fn reap(&mut self) -> std::io::Result<ExitStatus> {
        self.signal_group(Signal::KILL);
        self.child.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
    }
}

fn lines(pipe: impl AsyncRead + Unpin) -> impl Stream<Item = String> {
    stream::unfold(BufReader::new(pipe), |mut reader| async {
        let mut line = Vec::new();
        let read = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok()?;
        (read > 0).then(|| (String::from_utf8_lossy(&line).trim_end().to_owned(), reader))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_has_its_own_time_or_that_of_its_reading() {
        let now = Moment::from_second(7).unwrap();
        let parse = |line| Event::parse(line, now);
        assert_eq!(parse("started"), Some(Event::Started(now, 0)));
        assert_eq!(parse("stopped 2000000000 3"), Some(Event::Stopped(Moment::from_second(2).unwrap(), 3)));
        for chatter in
            ["", "started the server", "restarted", "stopped 1 now", "stopped 99999999999999999999"]
        {
            assert_eq!(parse(chatter), None, "{chatter}");
        }
    }
}
