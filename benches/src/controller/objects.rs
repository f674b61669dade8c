//! A namespace full of ConfigMaps.
//!
//! The API server would take minutes to create them. So it creates one, and what it has stored is copied within etcd.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{GetParams, ObjectMeta, Patch},
};
use kube_handover::BoxError;
use kube_handover_lab::{Cluster, Namespace, eventually};
use kube_handover_workload::now;
use serde_json::{Value, json};

use super::audit::Change;

/// As long as the name of a copy, so that no length in the stored form changes.
const ORIGINAL: &str = "source";
/// etcd's limit.
const IN_ONE_TRANSACTION: usize = 128;

pub struct Objects {
    pub namespace: Namespace,
    pub api: Api<ConfigMap>,
    pub count: usize,
}

impl Objects {
    pub async fn create(cluster: &Cluster, count: usize) -> Result<Self, BoxError> {
        tracing::info!("creating {count} objects");
        let namespace = cluster.namespace().await;
        let api = Api::<ConfigMap>::default_namespaced(namespace.client());
        let original = ConfigMap {
            metadata: ObjectMeta { name: Some(ORIGINAL.into()), ..Default::default() },
            data: Some([("changed".into(), String::new()), ("payload".into(), "x".repeat(500))].into()),
            ..Default::default()
        };
        let uid = api.create(&Default::default(), &original).await?.uid().ok_or("there is no uid")?;

        let mut config = kube::Config::new(cluster.etcd_url().parse()?);
        config.root_cert = Some(Vec::new());
        let etcd = Client::try_from(config)?;
        let key =
            |name: &str| BASE64_STANDARD.encode(format!("/registry/configmaps/{}/{name}", namespace.name()));
        let found = call(&etcd, "range", json!({ "key": key(ORIGINAL) })).await?;
        let stored =
            BASE64_STANDARD.decode(found["kvs"][0]["value"].as_str().ok_or("etcd lacks the object")?)?;
        api.delete(ORIGINAL, &Default::default()).await?;

        let place = |text: &str| stored.windows(text.len()).position(|part| part == text.as_bytes());
        let places = [place(ORIGINAL).ok_or("no name is stored")?, place(&uid).ok_or("no uid is stored")?];
        let put = |object: usize| {
            let (name, mut copy) = (name(object), stored.clone());
            places.iter().for_each(|at| copy[*at..][..name.len()].copy_from_slice(name.as_bytes()));
            json!({ "request_put": { "key": key(&name), "value": BASE64_STANDARD.encode(copy) } })
        };
        for first in (0..count).step_by(IN_ONE_TRANSACTION) {
            let puts = Vec::from_iter((first..count).take(IN_ONE_TRANSACTION).map(put));
            call(&etcd, "txn", json!({ "success": puts })).await?;
        }
        let cached = async || api.get_with(&name(count - 1), &GetParams::any()).await.ok();
        eventually("the API server's cache has them all", cached).await;
        Ok(Self { namespace, api, count })
    }

    pub async fn change(&self, object: usize) -> Result<Change, BoxError> {
        let sent = now();
        let patch = Patch::Merge(json!({ "data": { "changed": format!("{sent:?}") } }));
        let changed = self.api.patch(&name(object), &Default::default(), &patch).await?;
        Ok(Change { object, version: version(&changed)?, sent })
    }
}

pub fn version(map: &ConfigMap) -> Result<u64, BoxError> {
    Ok(map.resource_version().unwrap_or_default().parse()?)
}

fn name(object: usize) -> String {
    format!("{object:06}")
}

async fn call(etcd: &Client, method: &str, body: Value) -> Result<Value, BoxError> {
    Ok(etcd
        .request(http::Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes())?)
        .await?)
}
