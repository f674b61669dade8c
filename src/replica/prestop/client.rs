//! The end of `kube-handover prestop`.

use std::{collections::BTreeSet, io};

use tokio::{io::BufReader, net::UnixStream};

use super::{Concerned, Done, HandOver, Lines, Order, Report, SOCKET_PREFIX, peer};

/// Makes the elections of this container hand over, all at once, and waits for them.
///
/// `lease`, a name or `namespace/name`, narrows it. The list is empty if no election was found.
pub async fn hand_over(lease: Option<&str>) -> io::Result<Vec<Report>> {
    let sockets = std::fs::read("/proc/net/unix")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name);
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(SOCKET_PREFIX)).collect();
    let answers = futures::future::join_all(names.into_iter().map(|name| ask(name, lease))).await;
    Ok(answers.into_iter().flatten().flatten().collect())
}

/// `None` if the socket is not one of this container's, or its process is gone.
async fn ask(name: &str, lease: Option<&str>) -> Option<Vec<Report>> {
    let stream = UnixStream::connect(format!("\0{name}")).await.ok()?;
    peer::user_in_own_container(&stream)?;
    let mut lines = Lines(BufReader::new(stream));
    lines.send(&Order::PreStop { lease: lease.map(str::to_owned) }).await.ok()?;
    let Concerned { leases } = lines.receive().await.ok()?;
    Some(match lines.receive().await {
        Ok(Done { reports }) => reports,
        Err(_) => leases.into_iter().map(|lease| Report { lease, result: HandOver::Ended }).collect(),
    })
}
