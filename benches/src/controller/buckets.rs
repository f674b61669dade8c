//! The baseline for shards: a replica that races for buckets as Knative's do, built on our own elector.
//!
//! Each bucket is an ordinary election, every replica stands for all, and nothing balances them. They share one cache
//! and the workers. As in Knative, the objects of a bucket that is won wait in a slow lane, behind the changes.

use std::{collections::HashMap, sync::Arc};

use futures::{
    Stream, StreamExt,
    channel::mpsc::unbounded,
    future::try_join_all,
    stream::{self, PollNext},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, reflector, reflector::ObjectRef, watcher},
};
use kube_handover::{BoxError, Election};
use kube_handover_proto::{Layout, default_key};
use kube_handover_workload::WORKERS;
use tokio::sync::Mutex;

use super::replica::{Load, election, report_ready, report_term};

type Key = ObjectRef<ConfigMap>;

pub async fn run(
    config: kube::Config,
    lease: &str,
    count: u16,
    load: Load,
    triggers: impl Stream<Item = ()>,
) -> Result<(), BoxError> {
    let ((cache, writer), (fast, fast_lane), (slow, slow_lane)) =
        (reflector::store(), unbounded(), unbounded());
    let maps = Api::<ConfigMap>::default_namespaced(Client::try_from(config.clone())?);
    let events = reflector(writer, watcher(maps, Default::default())).default_backoff();
    let changed = events.filter_map(async |event| match event {
        Ok(watcher::Event::Apply(map)) => Some(Ok(Key::from_obj(&map))),
        _ => None,
    });
    tokio::spawn(changed.forward(fast));
    cache.wait_until_ready().await?;

    let layout = Layout { count, key: None };
    let bucket_of =
        |key: &Key| usize::from(layout.shard_of(&default_key(key.namespace.as_deref(), &key.name)));
    let all = || cache.state().into_iter().map(|map| Key::from_obj(&*map));
    let elections = Vec::from_iter((0..count).map(|it| election(config.clone(), format!("{lease}-{it}"))));
    let buckets = Vec::from_iter(elections.iter().map(Election::leadership));
    tokio::spawn(report_ready(elections.iter().map(Election::probes).collect()));
    let (all, bucket_of, slow) = (&all, &bucket_of, &slow);
    let races = elections.into_iter().enumerate().map(|(bucket, election)| {
        election.run(move |term| {
            let _ = slow.unbounded_send(Vec::from_iter(all().filter(|key| bucket_of(key) == bucket)));
            report_term(term)
        })
    });

    let passes = stream::select(slow_lane, triggers.map(|()| all().collect())).flat_map(stream::iter);
    let queue = stream::select_with_strategy(fast_lane, passes, |(): &mut ()| PollNext::Left);
    let mut turns = HashMap::<String, Arc<Mutex<()>>>::new();
    let (cache, load) = (&cache, &load);
    let workers = queue.for_each_concurrent(usize::from(WORKERS), |key| {
        let work = buckets[bucket_of(&key)]
            .try_term()
            .map(|term| (term, turns.entry(key.name.clone()).or_default().clone()));
        async move {
            let Some((term, turn)) = work else { return };
            let _turn = turn.lock().await;
            if let Some(map) = cache.get(&key) {
                term.cancel_on_loss(load.reconcile(&map)).await;
            }
        }
    });
    tokio::select! {
        ended = try_join_all(races) => Ok(ended.map(drop)?),
        () = workers => Err("the queue has ended".into()),
    }
}
