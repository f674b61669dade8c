//! A steady stream of changes, and a bare watch that shows how soon anybody can know of them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::WatchEvent};
use kube_handover::BoxError;
use kube_handover_workload::now;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    audit::Change,
    objects::{Objects, version},
};

pub const A_SECOND: u32 = 100;

pub async fn steadily(objects: &Objects, seed: u64, time: Duration) -> Result<Vec<Change>, BoxError> {
    until(objects, seed, A_SECOND, sleep(time)).await
}

/// Changes random objects on a schedule that waits for no answer. Object 0 is left to the caller.
pub async fn until(
    objects: &Objects,
    seed: u64,
    a_second: u32,
    end: impl Future,
) -> Result<Vec<Change>, BoxError> {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let moments = (0..).map(|count| Duration::from_secs(1) * count / a_second);
    let due = stream::iter(moments).then(|at| sleep_until(began + at)).take_until(end);
    due.map(|()| objects.change(random.usize(1..objects.count)))
        .buffer_unordered(usize::MAX)
        .try_collect()
        .await
}

pub struct BareWatch {
    arrivals: Arc<Mutex<HashMap<u64, Duration>>>,
    _task: AbortOnDropHandle<Result<(), BoxError>>,
}

impl BareWatch {
    pub async fn open(objects: &Objects) -> Result<Self, BoxError> {
        let api = Api::<ConfigMap>::default_namespaced(objects.namespace.client());
        let from = objects.change(0).await?.version.to_string();
        let mut events = api.watch(&Default::default(), &from).await?.boxed();
        let arrivals = Arc::<Mutex<HashMap<_, _>>>::default();
        let noted = arrivals.clone();
        let task = tokio::spawn(async move {
            while let Some(event) = events.try_next().await? {
                if let WatchEvent::Modified(map) = event {
                    noted.lock().unwrap().insert(version(&map)?, now());
                }
            }
            Ok(())
        });
        Ok(Self { arrivals, _task: AbortOnDropHandle::new(task) })
    }

    pub fn wait(&self, change: &Change) -> Result<Duration, &'static str> {
        let arrival = self.arrivals.lock().unwrap().get(&change.version).copied();
        Ok(arrival.ok_or("the bare watch has missed a change")?.saturating_sub(change.sent))
    }
}
