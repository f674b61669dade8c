//! Asking the API server for the state of one object, with no right that a watcher lacks.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::{
    Client,
    api::{ListParams, VersionMatch},
    core::{ListMeta, ObjectMeta, Request},
    runtime::reflector::{ObjectRef, Store},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::object::{Kind, Name, ObjectVersion, Stamp};
use crate::{BoxError, error::with_causes};

/// The time for each attempt. The first are short, since a connection can have died in an outage.
const ATTEMPTS: [u64; 5] = [1, 2, 4, 8, 15];
pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(10);
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

pub(super) const ELSEWHERE: &str =
    "if the controller watches another cluster, or with another account, give its client to Warm::cluster";

/// Where a controller's objects are.
#[derive(Clone)]
pub(super) struct Source {
    client: Client,
    /// An object of the cache has been found here. Until then its versions may be another cluster's.
    confirmed: Arc<OnceLock<()>>,
}

pub(super) struct Reading {
    pub found: Option<Stamp>,
    /// The version of the whole kind at that moment.
    pub horizon: ObjectVersion,
}

#[derive(Deserialize)]
struct ListByName {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<ListedObject>>,
}

#[derive(Deserialize)]
struct ListedObject {
    metadata: ObjectMeta,
}

impl Source {
    pub fn new(client: Client) -> Self {
        Self { client, confirmed: Arc::default() }
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed.get().is_some()
    }

    /// Lists the metadata of `copy` by name, as it is now or as it was at an `earlier` reading.
    ///
    /// The latter goes straight to etcd. For the present state, or one that is not older than a version, the API
    /// server may wait for its own cache, which on a quiet kind takes from 100 ms to 3 s.
    pub async fn read<K: Kind>(
        &self,
        copy: &K,
        dyntype: &K::DynamicType,
        earlier: Option<ObjectVersion>,
    ) -> kube::Result<Reading> {
        match self.list(copy, dyntype, earlier).await {
            // That version has been compacted, or this is a server that keeps none.
            Err(kube::Error::Api(status)) if earlier.is_some() && status.code < 500 => {
                self.list(copy, dyntype, None).await
            }
            reading => reading,
        }
    }

    async fn list<K: Kind>(
        &self,
        copy: &K,
        dyntype: &K::DynamicType,
        at: Option<ObjectVersion>,
    ) -> kube::Result<Reading> {
        let ObjectMeta { name, namespace, .. } = copy.meta();
        let escaped =
            name.as_deref().unwrap_or_default().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let mut parameters = ListParams::default().fields(&format!("metadata.name={escaped}"));
        if let Some(ObjectVersion(version @ 1..)) = at {
            parameters = parameters.at(&version.to_string()).matching(VersionMatch::Exact);
        }
        let request = Request::new(K::url_path(dyntype, namespace.as_deref())).list_metadata(&parameters);
        let listing: ListByName = self.client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        let mut items = listing.items.iter().flatten().map(|item| &item.metadata);
        let found = items.find(|meta| Name::in_meta(meta) == Name::of(copy)).map(Stamp::of);
        if found.as_ref().is_some_and(|found| found.is_of(copy)) {
            self.confirmed.get_or_init(|| ());
        }
        Ok(Reading { found, horizon: ObjectVersion::parse(listing.metadata.resource_version.as_deref()) })
    }

    /// Shows that `store` is filled from here. An empty one shows nothing, and passes.
    pub async fn confirm<K: Kind>(&self, store: &Store<K>, dyntype: &K::DynamicType) -> Result<(), BoxError> {
        while let Some(copy) = store.find(|_| true).filter(|_| !self.is_confirmed()) {
            let name = Name::of(&*copy);
            let unreadable = |error| format!("cannot list {name}: {ELSEWHERE}: {}", with_causes(&error));
            self.read(&*copy, dyntype, None).await.map_err(unreadable)?;
            // It may have been deleted just now.
            let (key, limit) =
                (ObjectRef::from_obj_with(&*copy, dyntype.clone()), Instant::now() + TIME_TO_LEAVE);
            while !self.is_confirmed() && store.get(&key).is_some_and(|now| now.meta().uid == copy.meta().uid)
            {
                if Instant::now() >= limit {
                    return Err(
                        format!("the cache has {name}, and the API server does not: {ELSEWHERE}").into()
                    );
                }
                sleep(BETWEEN_LOOKS).await;
            }
        }
        Ok(())
    }
}

/// Tries a read for half a minute. `read` is told whether it is the first attempt. The error is the last cause.
pub(super) async fn persist<T, Read>(mut read: impl FnMut(bool) -> Read) -> Result<T, String>
where
    Read: Future<Output = kube::Result<T>>,
{
    let mut cause = String::new();
    for seconds in ATTEMPTS {
        let limit = Instant::now() + Duration::from_secs(seconds);
        cause = match timeout_at(limit, read(cause.is_empty())).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => with_causes(&error),
            Err(_) => format!("no answer within {seconds}s"),
        };
        sleep_until(limit).await;
    }
    Err(cause)
}
