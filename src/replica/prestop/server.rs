//! The elector's end.

use std::{
    io,
    os::{linux::net::SocketAddrExt, unix::net},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    io::BufReader,
    net::{UnixListener, UnixStream},
};

use super::{Concerned, Done, HandOver, Lines, Order, Report, SOCKET_PREFIX, peer};
use crate::{
    names::random_key, proto::Outcome, replica::Replica, runtime::Thread, sync::lock, term::Closure,
};

const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// A failed accept or a stranger costs this much, so that neither can keep the elector's thread busy.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(1);

/// The process has one socket for all of its elections. `None` until that is there.
static REPLICAS: Mutex<Option<Vec<Weak<Replica>>>> = Mutex::new(None);

/// Lets `prestop` reach an election until it is over. The first call starts the listener.
pub(crate) fn register(replica: &Arc<Replica>) -> io::Result<()> {
    let mut replicas = lock(&REPLICAS);
    if replicas.is_none() {
        let address = net::SocketAddr::from_abstract_name(format!("{SOCKET_PREFIX}{}", random_key()?))?;
        let listener = net::UnixListener::bind_addr(&address)?;
        listener.set_nonblocking(true)?;
        let elector = Thread::Elector.runtime()?;
        let _inside = elector.enter();
        tokio::spawn(listen(UnixListener::from_std(listener)?));
    }
    let replicas = replicas.get_or_insert_default();
    replicas.retain(|replica| replica.strong_count() > 0);
    replicas.push(Arc::downgrade(replica));
    Ok(())
}

async fn listen(listener: UnixListener) {
    let own_user = rustix::process::geteuid().as_raw();
    let allowed = |stream: &UnixStream| {
        peer::user_in_own_container(stream).is_some_and(|user| user == own_user || user == 0)
    };
    loop {
        match listener.accept().await.ok().map(|(stream, _)| stream).filter(allowed) {
            Some(stream) => drop(tokio::spawn(serve(Lines(BufReader::new(stream))))),
            None => tokio::time::sleep(PAUSE_AFTER_REFUSAL).await,
        }
    }
}

async fn serve(mut lines: Lines) -> io::Result<()> {
    let Order::PreStop { lease: wanted } = tokio::time::timeout(TIME_TO_ASK, lines.receive()).await??;
    let mut handovers = Vec::new();
    for replica in lock(&REPLICAS).iter().flatten().filter_map(Weak::upgrade) {
        let Some((name, _)) = replica.names.get() else { continue };
        let is_wanted =
            wanted.as_ref().is_none_or(|wanted| wanted == name.name() || *wanted == name.to_string());
        // A handle can keep the Lease of an election that is long over.
        if is_wanted && !replica.first.has_stopped() {
            handovers.push((name.to_string(), join_all(replica.all_leases().map(|lease| lease.prestop()))));
        }
    }
    lines.send(&Concerned { leases: handovers.iter().map(|(lease, _)| lease.clone()).collect() }).await?;
    let mut reports = Vec::new();
    for (lease, terms) in handovers {
        let results =
            terms.await.into_iter().map(|term| match term.and_then(|term| term.read(|it| it.closure)) {
                None => HandOver::Standby,
                Some(Closure::Outcome(Outcome::Released)) => HandOver::Released,
                Some(Closure::Outcome(Outcome::Lost | Outcome::LeftToExpire)) => HandOver::NotReleased,
                Some(Closure::ElectorDied) => HandOver::Ended,
            });
        reports.push(Report { lease, result: results.max().unwrap_or(HandOver::Standby) });
    }
    lines.send(&Done { reports }).await
}
