//! A steady stream of changes, and a bare watch that shows how soon anybody can know of them.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::WatchEvent};
use kube_handover::BoxError;
use kube_handover_lab::eventually;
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
    task: AbortOnDropHandle<Result<Infallible, BoxError>>,
}

impl BareWatch {
    pub async fn open(objects: &Objects) -> Result<Self, BoxError> {
        let api = Api::<ConfigMap>::default_namespaced(objects.namespace.client());
        let mut latest = objects.change(0).await?.version;
        let watch_from = async move |version: u64| api.watch(&Default::default(), &version.to_string()).await;
        let mut events = watch_from(latest).await?.boxed();
        let arrivals = Arc::<Mutex<HashMap<_, _>>>::default();
        let noted = arrivals.clone();
        let task = tokio::spawn(async move {
            loop {
                match events.try_next().await? {
                    Some(WatchEvent::Modified(map)) => {
                        latest = version(&map)?;
                        noted.lock().unwrap().insert(latest, now());
                    }
                    Some(WatchEvent::Error(status)) => return Err(status.into()),
                    Some(_) => {}
                    // The API server ends a watch that falls behind.
                    None => events = watch_from(latest).await?.boxed(),
                }
            }
        });
        Ok(Self { arrivals, task: AbortOnDropHandle::new(task) })
    }

    /// A replica can hear of the last change before this watch does.
    pub async fn waits(self, changes: &[Change]) -> Result<Vec<Duration>, BoxError> {
        let wait = |change: &Change| {
            Some(self.arrivals.lock().unwrap().get(&change.version)?.saturating_sub(change.sent))
        };
        let all = async || changes.iter().map(wait).collect();
        tokio::select! {
            waits = eventually("the bare watch has seen every change", all) => Ok(waits),
            ended = self.task => match ended?? {},
        }
    }
}
