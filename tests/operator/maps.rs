//! ConfigMaps as the objects of a controller, and a record of its reconciles.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::Store,
    },
};
use kube_handover::{Term, Warm};
use kube_handover_lab::{
    Requests, eventually,
    scene::{Candidate, Plan},
    seconds,
};

pub fn map(name: &str, value: &str) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
        data: Some([("value".into(), value.into())].into()),
        ..Default::default()
    }
}

pub fn maps(client: Client) -> Api<ConfigMap> {
    Api::default_namespaced(client)
}

pub async fn put(client: Client, name: &str, value: &str) -> kube::Result<ConfigMap> {
    maps(client).patch(name, &PatchParams::apply("test").force(), &Patch::Apply(map(name, value))).await
}

pub fn value(map: &ConfigMap) -> String {
    map.data.as_ref().unwrap()["value"].clone()
}

pub fn map_writes() -> Requests {
    Requests::writes().path("/configmaps")
}

/// The lists that fill a cache.
pub fn map_lists() -> Requests {
    Requests::reads().path("/configmaps").path("limit=")
}

/// The reads that compare one object with the cache.
pub fn map_reads() -> Requests {
    Requests::reads().path("/configmaps").path("fieldSelector=metadata.name")
}

/// A candidate with a warm controller.
pub struct Replica {
    pub candidate: Candidate,
    store: Store<ConfigMap>,
    begun: Names,
    missing: Names,
}

type Names = Arc<Mutex<Vec<String>>>;

#[derive(Clone, Copy, Debug)]
pub enum Form {
    OneContext,
    PerTerm,
}

impl Replica {
    pub fn start<Fut>(
        plan: Plan,
        workers: u16,
        reconcile: impl Fn(String, Term) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        Self::with(plan, |controller| Warm::new(controller, workers), reconcile)
    }

    pub fn with<Fut>(
        plan: Plan,
        warm: impl FnOnce(Controller<ConfigMap>) -> Warm<ConfigMap>,
        reconcile: impl Fn(String, Term) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let controller = Controller::new(maps(plan.proxy.access().client()), Default::default());
        let store = controller.store();
        Self::of(plan, store, warm(controller), Form::PerTerm, reconcile)
    }

    pub fn of<Fut>(
        plan: Plan,
        store: Store<ConfigMap>,
        warm: Warm<ConfigMap>,
        form: Form,
        reconcile: impl Fn(String, Term) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let (begun, missing) = (Names::default(), Names::default());
        let noted = move |map: Arc<ConfigMap>, begun: Names| {
            begun.lock().unwrap().push(format!("{}={}", map.name_any(), value(&map)));
            let reconciling = reconcile(map.name_any(), Term::current().unwrap());
            async move { reconciling.await.map(|()| Action::await_change()) }
        };
        let retry = |_, _: &std::io::Error, _| Action::requeue(seconds(1));
        let (leadership, context, report) = (plan.election.leadership(), begun.clone(), missing.clone());
        let results = match form {
            Form::OneContext => warm.stream(leadership, noted, retry, context).boxed(),
            Form::PerTerm => warm.stream_per_term(leadership, noted, retry, move |_| context.clone()).boxed(),
        };
        let results = results.for_each(move |result| {
            if let Err(controller::Error::ObjectNotFound(object)) = result {
                report.lock().unwrap().push(object.name);
            }
            std::future::ready(())
        });
        let candidate = plan.spawn(|election| async { tokio::join!(election.serve(), results).0 });
        Self { candidate, store, begun, missing }
    }

    pub async fn misses(&self, name: &str) {
        let found = async || self.missing.lock().unwrap().contains(&name.into()).then_some(());
        eventually(&format!("{name} is reported as not found"), found).await;
    }

    /// Each reconcile that has begun, as `name=value`.
    pub fn begun(&self) -> Vec<String> {
        self.begun.lock().unwrap().clone()
    }

    pub async fn begins(&self, count: usize) -> Vec<String> {
        let what = format!("{count} reconcile(s) have begun");
        eventually(&what, async || Some(self.begun()).filter(|begun| begun.len() >= count)).await
    }

    pub async fn caches(&self, name: &str, wanted: &str) {
        let found = async || self.store.find(|map| map.name_any() == name && value(map) == wanted);
        eventually(&format!("the cache has {name}={wanted}"), found).await;
    }
}

pub async fn nothing(_: String, _: Term) -> std::io::Result<()> {
    Ok(())
}
