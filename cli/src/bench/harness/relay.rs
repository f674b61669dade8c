//! A TCP relay that adds round-trip time. TLS passes through it, so a cold connection pays for each handshake.
//!
//! It uses threads, because tokio's timers are no finer than the shortest delay.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use kube::Config;

/// Starts a relay that lasts as long as the process, and gives `config` as seen through it.
pub fn delayed_relay(config: &Config, round_trip: Duration) -> anyhow::Result<Config> {
    ensure!(config.proxy_url.is_none(), "a round trip cannot be added to a cluster behind a proxy");
    let url = &config.cluster_url;
    let host = url.host().context("the cluster's URL has no host")?.trim_matches(['[', ']']).to_owned();
    let scheme = url.scheme_str().unwrap_or("https");
    let upstream = (host.clone(), url.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 }));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut relayed = config.clone();
    relayed.cluster_url = format!("{scheme}://{}{}", listener.local_addr()?, url.path()).parse()?;
    relayed.tls_server_name.get_or_insert(host);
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
