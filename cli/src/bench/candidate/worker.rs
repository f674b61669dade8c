//! The command under `run`: one that works at once, one that is slow to start, and that one with a passive mode.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::ExitCode,
    time::{Duration, Instant},
};

use signal_hook::{consts::SIGTERM, iterator::Signals};

use super::{say, say_at};
use crate::bench::harness::Moment;

/// The argument that makes this binary the command under `run`.
pub const WORKER: &str = "bench-worker";
/// After [`WORKER`], it makes the start slow. With an address after it, the worker is passive and listens there.
pub const SLOW: &str = "slow";
const SLOW_START: Duration = Duration::from_secs(5);

/// Works until SIGTERM, if the binary was started as [`WORKER`].
///
/// This comes before argument parsing and logging, which would count as part of `run`'s gap.
pub fn work_if_asked() -> Option<ExitCode> {
    let started = Moment::now();
    let mut arguments = env::args_os().skip(1);
    if arguments.next()? != WORKER {
        return None;
    }
    let worked = match (arguments.next(), arguments.next()) {
        (None, _) => work(started),
        (Some(_), None) => {
            std::thread::sleep(SLOW_START);
            work(Moment::now())
        }
        (Some(_), Some(address)) => serve(&address.to_string_lossy()),
    };
    Some(worked.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn work(started: Moment) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM])?;
    say_at("started", started, 0);
    signals.forever().next();
    say("stopped", 0);
    Ok(())
}

/// It takes its port at once, before another process does, and refuses every request until it has started.
fn serve(address: &str) -> io::Result<()> {
    let (listener, began) = (TcpListener::bind(address)?, Instant::now());
    for connection in listener.incoming() {
        // A caller that has hung up is no reason to stop.
        _ = answer(&connection?, began.elapsed() >= SLOW_START);
    }
    Ok(())
}

fn answer(mut connection: &TcpStream, has_started: bool) -> io::Result<()> {
    let lines = BufReader::new(connection).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    match head.first().and_then(|request| request.split(' ').nth(1)) {
        _ if !has_started => {
            return connection.write_all(b"HTTP/1.1 503 Starting\r\nContent-Length: 0\r\n\r\n");
        }
        Some("/promote") => say("started", 0),
        Some("/demote") => say("stopped", 0),
        _ => {}
    }
    connection.write_all(b"HTTP/1.1 204 Done\r\n\r\n")
}
