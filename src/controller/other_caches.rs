//! Caches that the work reads beside a controller's own.

use std::{collections::HashMap, fmt::Debug, hash::Hash, sync::Arc, time::Duration};

use kube::{
    Api, Resource,
    api::ListParams,
    runtime::{reflector::Store, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::{
    freshness::LONGEST_LAG,
    object::{Kind, Name, ObjectVersion, Stamp},
    reads::persist,
};
use crate::{Check, Election, Hook, Reason, Term};

/// An object that is deleted after the list looks like one that the cache has yet to get, so the list is repeated.
const BETWEEN_LISTS: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

impl Check {
    /// Passes once `store` has its first full list. It gates the election.
    ///
    /// A [`Warm`](crate::Warm) controller has one already, and [`Election::cache`] adds one. By itself it does not keep
    /// a new leader from reading old copies.
    pub fn synced<K>(name: impl Into<String>, store: Store<K>) -> Self
    where
        K: Clone + Resource + Send + Sync + 'static,
        K::DynamicType: Clone + Eq + Hash + Send + Sync,
    {
        let test = |store: Store<K>| async move { Ok(store.wait_until_ready().await?) };
        Self::ready_made(name, Ok(store), test).reason("the cache is not synced").gates_election(true)
    }
}

impl Election {
    /// Declares a cache that the work reads, with the `Api` and the settings that its watcher has.
    ///
    /// The candidate is ready, and stands, once it is synced. Each term lists its metadata, and no work begins until
    /// the cache has all of that. One that stays behind for 10 s ends the term with [`Reason::CacheStale`].
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # use kube::{Api, runtime::{reflector::Store, watcher}};
    /// # fn example(election: kube_handover::Election, store: Store<Secret>, secrets: Api<Secret>) {
    /// let election = election.cache("secrets", store, secrets, watcher::Config::default().labels("app=widgets"));
    /// # }
    /// ```
    pub fn cache<K>(
        self,
        name: impl Into<String>,
        store: Store<K>,
        api: Api<K>,
        config: watcher::Config,
    ) -> Self
    where
        K: Clone + Resource + DeserializeOwned + Debug + Send + Sync + 'static,
        K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
    {
        let name = name.into();
        let watcher::Config { label_selector, field_selector, page_size: limit, .. } = config;
        let selection = ListParams { label_selector, field_selector, limit, ..Default::default() };
        let cache = Arc::new(Cache { name: name.clone(), store: store.clone(), api, selection });
        let catch_up = move |term: Term| {
            let cache = cache.clone();
            async move {
                if let Err(why) = cache.catch_up().await {
                    let why = format!("the cache {:?} {}", cache.name, why.escape_debug());
                    term.give_up(Reason::CacheStale, &why);
                }
                Ok(())
            }
        };
        // The hook keeps its own limits.
        self.check(Check::synced(&name, store)).hook(Hook::before_work(name, Duration::MAX, catch_up))
    }
}

struct Cache<K: Kind> {
    name: String,
    store: Store<K>,
    api: Api<K>,
    selection: ListParams,
}

#[derive(Default)]
struct Listing {
    objects: HashMap<Name, Stamp>,
    horizon: ObjectVersion,
}

impl<K: Kind> Cache<K> {
    async fn catch_up(&self) -> Result<(), String> {
        let mut listed = self.list().await?;
        let (first, mut last) = (Instant::now(), Instant::now());
        loop {
            let looked = Instant::now();
            let Some(lacking) = self.lacks(&listed) else { return Ok(()) };
            if first.elapsed() >= LONGEST_LAG {
                return Err(format!("has differed from the API server in {lacking} for {LONGEST_LAG:?}"));
            }
            sleep(SHORTEST_PAUSE + looked.elapsed() * 4).await;
            if last.elapsed() >= BETWEEN_LISTS {
                listed = Listing { horizon: listed.horizon, ..self.list().await? };
                last = Instant::now();
            }
        }
    }

    async fn list(&self) -> Result<Listing, String> {
        let (mut listed, mut selection) = (Listing::default(), self.selection.clone());
        loop {
            let page = persist(|_| self.api.list_metadata(&selection)).await;
            let page = page.map_err(|cause| format!("cannot be compared with the API server: {cause}"))?;
            listed
                .objects
                .extend(page.iter().map(|it| (Name::in_meta(&it.metadata), Stamp::of(&it.metadata))));
            listed.horizon = ObjectVersion::parse(page.metadata.resource_version.as_deref());
            selection.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if selection.continue_token.is_none() {
                return Ok(listed);
            }
        }
    }

    /// An object in which the cache is not known to have reached the list.
    fn lacks(&self, listed: &Listing) -> Option<Name> {
        let cached = self.store.state();
        if cached.iter().any(|copy| ObjectVersion::of(&**copy) >= listed.horizon) {
            return None;
        }
        let cached: HashMap<_, _> = cached.iter().map(|copy| (Name::of(&**copy), &**copy)).collect();
        let differs = |name: &&Name| {
            !listed.objects.get(name).zip(cached.get(name)).is_some_and(|(stamp, copy)| stamp.is_in(*copy))
        };
        listed.objects.keys().chain(cached.keys()).find(differs).cloned()
    }
}
