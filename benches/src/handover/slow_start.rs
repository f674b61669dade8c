//! A command under `run` that takes seconds to start: cold, and on warm standby.

use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use kube_handover_cli::bench::{
    candidate::{WORKER, say},
    harness::{Contender, Kind, Launch, Setup},
    scenario::{SIGTERM, Scenario, Series, Size, Stage},
};
use kube_handover_lab::free_port;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::part;

pub const SLOW_START: Scenario = Scenario {
    name: "slow-start",
    about: "A command that takes 5 s to start, cold and on warm standby",
    kinds: &[Kind::Floor, Kind::Run],
    stage: Stage::Fast("slow start"),
    fast: Size { samples: 48, leases: 6 },
    ..SIGTERM
};

const START: Duration = Duration::from_secs(5);

/// Makes two series of `run`'s in this scenario, and leaves any other as it is.
pub fn cold_and_warm(series: Series) -> Vec<Series> {
    if series.scenario != SLOW_START || series.setup.contender.kind != Kind::Run {
        return vec![series];
    }
    let with = |contender, size| Series {
        setup: Setup { contender, ..series.setup.clone() },
        size,
        ..series.clone()
    };
    // The cold gap is the start itself, which a few samples show.
    let few = Size { samples: series.size.samples.min(6), leases: 1 };
    vec![
        with(Contender::new("run", Kind::Run, cold), few),
        with(Contender::new("run-warm", Kind::Run, warm), series.size),
    ]
}

fn cold(launch: &Launch) -> anyhow::Result<Command> {
    let mut command = launch.run();
    let script = format!("sleep {}; exec \"$0\" {WORKER}", START.as_secs());
    command.args(["--", "/bin/sh", "-c", &script]).arg(&launch.site.binary);
    Ok(command)
}

fn warm(launch: &Launch) -> anyhow::Result<Command> {
    let mut command = launch.run();
    command.args(WarmWorker::under_run(START)?);
    Ok(command)
}

#[derive(Serialize, Deserialize)]
pub struct WarmWorker {
    port: u16,
    start: Duration,
}

impl WarmWorker {
    /// The last arguments of a `run` that has one on warm standby, which takes so long to start.
    pub fn under_run(start: Duration) -> anyhow::Result<Vec<OsString>> {
        let port = free_port();
        let flags = ["ready-url", "promote", "demote"]
            .map(|flag| format!("--{flag}=http://127.0.0.1:{port}/{flag}").into());
        Ok(flags.into_iter().chain(["--".into()]).chain(part::command_line(&Self { port, start })?).collect())
    }

    /// It takes its port at once, before another process does, and refuses every request until it has started.
    pub fn serve(self) -> io::Result<()> {
        let (listener, began) = (TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))?, Instant::now());
        for connection in listener.incoming() {
            // A caller that has hung up is no reason to stop.
            _ = answer(&connection?, began.elapsed() >= self.start);
        }
        Ok(())
    }
}

fn answer(mut connection: &TcpStream, has_started: bool) -> io::Result<()> {
    let lines = BufReader::new(connection).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let shard =
        head.iter().find_map(|line| line.strip_prefix("Kube-Handover-Shard: ")?.parse().ok()).unwrap_or(0);
    match head.first().and_then(|request| request.split(' ').nth(1)) {
        _ if !has_started => {
            return connection.write_all(b"HTTP/1.1 503 Starting\r\nContent-Length: 0\r\n\r\n");
        }
        Some("/promote") => say("started", shard),
        Some("/demote") => say("stopped", shard),
        _ => {}
    }
    connection.write_all(b"HTTP/1.1 204 Done\r\n\r\n")
}
