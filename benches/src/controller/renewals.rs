//! Whether renewals stay on time while the application is in trouble.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use kube::Client;
use kube_handover::{BoxError, Election, Term};
use kube_handover_lab::{Cluster, Proxy, Requests};
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, task::JoinSet};

use super::Part;
use crate::markdown;

const RETRY_PERIOD: Duration = Duration::from_secs(2);
const QUEUED: usize = 1000;
const BETWEEN_REQUESTS: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Hardship {
    None,
    Blocked,
    Queued,
}

const HARDSHIPS: [(Hardship, &str); 3] = [
    (Hardship::None, "Idle"),
    (Hardship::Blocked, "Its runtime is blocked"),
    (Hardship::Queued, "1,000 requests are queued in its client, which sends 5 a second"),
];

pub async fn measure(cluster: &Cluster, time: Duration) -> Result<(), BoxError> {
    tracing::info!("watching renewals for {time:?}");
    let rows = try_join_all(HARDSHIPS.map(|(hardship, _)| intervals(cluster, hardship, time))).await?;
    println!(
        "\nRenewals over {time:?}, at a retry period of {RETRY_PERIOD:?}, as they arrive at the API server."
    );
    let mut table = Vec::new();
    for ((_, title), intervals) in HARDSHIPS.iter().zip(rows) {
        let longest = intervals.iter().max().ok_or("there was no renewal")?;
        let ratio = longest.div_duration_f64(RETRY_PERIOD);
        let renewals = (intervals.len() - 1).to_string();
        table.push([title.to_string(), renewals, format!("{longest:.3?}"), format!("{ratio:.3}×")]);
    }
    markdown::print_table(
        &["The application", "Renewals", "Longest interval", "Against the retry period"],
        table,
    );
    Ok(())
}

/// The times between one term's writes, from the acquisition to the release.
async fn intervals(cluster: &Cluster, hardship: Hardship, time: Duration) -> Result<Vec<Duration>, BoxError> {
    let proxy = Proxy::start(cluster.namespace().await.admin());
    let mut leader = Part::Sufferer(hardship, time).start(proxy.access())?;
    if !leader.exited().await.success() || leader.count("still leading") != 1 {
        return Err(format!("the term did not last: {}", leader.stderr()).into());
    }
    let writes = proxy.log(Requests::lease_writes());
    Ok(writes.windows(2).map(|pair| pair[1].at - pair[0].at).collect())
}

/// One leader, in a process of its own whose runtime has one thread.
pub async fn sufferer(hardship: Hardship, time: Duration) -> Result<(), BoxError> {
    let work = async |term: Term| {
        match hardship {
            Hardship::None => tokio::time::sleep(time).await,
            Hardship::Blocked => std::thread::sleep(time),
            Hardship::Queued => {
                drop(tokio::time::timeout(time, keep_queue_full(limited(term.client()))).await)
            }
        }
        if term.end_reason().is_none() {
            println!("still leading");
        }
    };
    Ok(Election::new(kube::Config::infer().await?, "renewals").retry_period(RETRY_PERIOD).run(work).await?)
}

fn limited(client: Client) -> Client {
    let turns = Arc::new(Mutex::new(tokio::time::interval(BETWEEN_REQUESTS)));
    let service = tower::service_fn(move |request| {
        let (client, turns) = (client.clone(), turns.clone());
        async move {
            turns.lock().await.tick().await;
            client.send(request).await
        }
    });
    Client::new(service, "default")
}

async fn keep_queue_full(client: Client) {
    let mut requests = JoinSet::new();
    loop {
        while requests.len() < QUEUED {
            let client = client.clone();
            requests.spawn(async move { client.apiserver_version().await });
        }
        requests.join_next().await;
    }
}
