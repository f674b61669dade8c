//! A TCP relay that adds round-trip time. TLS passes through it, so a cold connection pays for each handshake.
//!
//! It uses threads, because tokio's timers are no finer than the shortest delay.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    rc::Rc,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use kube::Config;
use kube_handover_cli::bench::{
    harness::Site,
    scenario::{SIGTERM, STANDBYS_10, Scenario, Series, Size, Stage},
};

pub const ROUND_TRIPS: [(Scenario, Duration); 3] = [
    added("rtt-1", "1 ms of added round trip", 1),
    added("rtt-10", "10 ms of added round trip", 10),
    added("rtt-50", "50 ms of added round trip", 50),
];

const fn added(name: &'static str, about: &'static str, millis: u64) -> (Scenario, Duration) {
    let scenario = Scenario {
        name,
        about,
        stage: Stage::Fast("round trips"),
        fast: Size { samples: 20, leases: 2 },
        standbys: 1,
        settle: SIGTERM.settle.saturating_add(Duration::from_millis(millis * 8)),
        ..STANDBYS_10
    };
    (scenario, Duration::from_millis(millis))
}

/// Sends a series through a relay, if its scenario has one.
pub fn routed(site: &Site, mut series: Series) -> anyhow::Result<Series> {
    if let Some((_, round_trip)) = ROUND_TRIPS.iter().find(|(scenario, _)| *scenario == series.scenario) {
        let config = start(&site.config, *round_trip)?;
        series.setup.route = Some(Rc::new(move |_| config.clone()));
    }
    Ok(series)
}

/// Starts a relay that lasts as long as the process, and gives `config` as seen through it.
fn start(config: &Config, round_trip: Duration) -> anyhow::Result<Config> {
    let upstream = config.cluster_url.authority().context("the cluster's URL has no host")?.to_string();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut relayed = config.clone();
    relayed.cluster_url = format!("https://{}", listener.local_addr()?).parse()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = upstream.clone();
            // A failure closes the client's connection, which is how the candidate learns of it.
            thread::spawn(move || {
                thread::sleep(round_trip); // TCP's own handshake
                let server = TcpStream::connect(upstream)?;
                carry(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
                carry(server, client, round_trip / 2)
            });
        }
    });
    Ok(relayed)
}

/// Reading goes on while earlier bytes wait, so that delays do not add up.
fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::sync_channel(256);
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        _ = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
