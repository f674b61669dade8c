//! The program of docs/controllers.md: it labels each ConfigMap in the current kubeconfig's namespace.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{Controller, controller::Action},
};
use kube_handover::{BoxError, Election, Error, Warm};

struct Context {
    client: Client,
}

async fn reconcile(map: Arc<ConfigMap>, context: Arc<Context>) -> kube::Result<Action> {
    let maps = Api::<ConfigMap>::default_namespaced(context.client.clone());
    let label = serde_json::json!({ "metadata": { "labels": { "seen": "true" } } });
    maps.patch(&map.name_any(), &Default::default(), &Patch::Merge(label)).await?;
    Ok(Action::await_change())
}

fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_secs(5))
}

pub async fn run(election: Election) -> Result<(), Error> {
    let client = election.leadership().client();
    let context = Arc::new(Context { client: client.clone() });
    let controller = Controller::new(Api::<ConfigMap>::default_namespaced(client), Default::default());
    let results = Warm::new(controller, 8).stream(election.leadership(), reconcile, error_policy, context);
    tokio::join!(election.serve(), results.for_each(async |result| println!("{result:?}"))).0
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    Ok(run(Election::new(kube::Config::infer().await?, "map-controller")).await?)
}
