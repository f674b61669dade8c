//! Waiting until a cache has everything that was written before the term.

use std::{hash::Hash, sync::Arc, time::Duration};

use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::Request,
    runtime::reflector::{ObjectRef, Store},
};
use serde::Serialize;

use crate::{BoxError, Hook, Term};

const ANNOTATION: &str = "kube-handover/barrier";
const FIELD_MANAGER: &str = "kube-handover";
const BETWEEN_WRITES: Duration = Duration::from_millis(200);
/// A store cannot be waited on, and a look at it costs next to nothing.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);

impl Hook {
    /// A hook [before the work](Self::before_work) that waits until `store` has the last leader's writes.
    ///
    /// It applies `sentinel` with the term's token in an annotation, and waits until the store shows that.
    /// A watch keeps the order of writes, so the store then has all earlier ones. The sentinel needs a name,
    /// and a namespace if its kind has one, and must match the watch's selectors. The Role needs `create`
    /// and `patch` for it. It covers this store only.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # fn example(store: kube::runtime::reflector::Store<ConfigMap>) {
    /// let mut sentinel = ConfigMap::default();
    /// sentinel.metadata.name = Some("widget-operator-barrier".into());
    /// sentinel.metadata.namespace = Some("widgets".into());
    /// let hook = kube_handover::Hook::barrier(store, sentinel, std::time::Duration::from_secs(10));
    /// # }
    /// ```
    pub fn barrier<K>(store: Store<K>, sentinel: K, budget: Duration) -> Self
    where
        K: Clone + Resource + Serialize + Send + Sync + 'static,
        K::DynamicType: Clone + Default + Eq + Hash + Send + Sync,
    {
        let name = format!("{} barrier", K::kind(&Default::default()));
        let sentinel = Arc::new(sentinel);
        Self::before_work(name, budget, move |term| pass(store.clone(), K::clone(&sentinel), term))
    }
}

async fn pass<K>(store: Store<K>, mut sentinel: K, term: Term) -> Result<(), BoxError>
where
    K: Clone + Resource + Serialize,
    K::DynamicType: Clone + Default + Eq + Hash,
{
    let name = sentinel.meta().name.clone().ok_or("the sentinel has no name")?;
    let mark = format!("{} {}", term.identity(), term.token());
    sentinel.annotations_mut().insert(ANNOTATION.into(), mark.clone());
    let path = K::url_path(&Default::default(), sentinel.meta().namespace.as_deref());
    apply(&term.client(), &Request::new(path), &name, &serde_json::to_value(&sentinel)?).await?;

    let key = ObjectRef::from_obj(&sentinel);
    while store.get(&key).is_none_or(|seen| seen.annotations().get(ANNOTATION) != Some(&mark)) {
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    Ok(())
}

/// Tries until the API server has applied the object, or has said that it never will.
async fn apply(
    client: &Client,
    kind: &Request,
    name: &str,
    object: &serde_json::Value,
) -> Result<(), BoxError> {
    loop {
        let request = kind.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))?;
        match client.request_text(request).await {
            Ok(_) => return Ok(()),
            Err(kube::Error::Api(status)) if status.code < 500 && !matches!(status.code, 409 | 429) => {
                return Err(format!("cannot write the sentinel {name:?}: {}", status.message).into());
            }
            Err(_) => tokio::time::sleep(BETWEEN_WRITES).await,
        }
    }
}
