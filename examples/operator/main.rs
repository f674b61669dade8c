//! An operator with two controllers, a server of its own and an admission webhook.
//!
//! It uses the current kubeconfig, and works in its namespace:
//!
//! ```sh
//! cargo run --example operator -- --print-crds | kubectl apply -f -
//! cargo run --example operator
//! cargo run --example operator -- --http 127.0.0.1:8081 --webhook 127.0.0.1:8444   # a standby
//! ```

pub mod inventory;
pub mod resources;
mod shelves;
mod webhook;
mod widgets;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{Json, Router, routing::get};
use clap::{ArgAction, Parser};
use futures::{FutureExt, StreamExt, TryFutureExt};
use kube::{
    CustomResourceExt, ResourceExt,
    runtime::{controller::Action, reflector::Store},
};
use kube_handover::{BoxError, Check, Election, Term, Warm};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{
    inventory::Inventory,
    resources::{Shelf, Widget},
};

#[derive(Parser)]
pub struct Settings {
    /// Where to serve the list of widgets, the probes and the metrics.
    #[arg(long, default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Where to serve the admission webhook.
    #[arg(long, default_value = "127.0.0.1:8443")]
    webhook: SocketAddr,
    /// A directory in which tls.crt and tls.key will appear. Without it the certificate is self-signed.
    #[arg(long)]
    certificates: Option<PathBuf>,
    /// The directory of the inventory, which all replicas share.
    #[arg(long, default_value_os_t = std::env::temp_dir().join("widget-inventory"))]
    inventory: PathBuf,
    /// After how many seconds a reconcile counts as stalled.
    #[arg(long, default_value_t = 60)]
    watchdog: u64,
    /// With `false` it works at once, and touches no Lease.
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    leader_elect: bool,
    /// Divides the objects into so many shards, so that every replica works.
    #[arg(long)]
    shards: Option<u16>,
    /// Prints the custom resource definitions, and exits.
    #[arg(long)]
    print_crds: bool,
}

/// Each term gets a new one.
pub struct Context {
    term: Term,
    /// It writes only during that term.
    client: kube::Client,
    inventory: Inventory,
}

fn main() -> Result<(), BoxError> {
    run(Settings::parse())
}

#[tokio::main]
pub async fn run(settings: Settings) -> Result<(), BoxError> {
    if settings.print_crds {
        let items = [Widget::crd(), Shelf::crd()];
        println!("{:#}", serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": items }));
        return Ok(());
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut election = Election::new(kube::Config::infer().await?, "widget-operator")
        .enabled(settings.leader_elect)
        .watchdog(Duration::from_secs(settings.watchdog));
    if let Some(count) = settings.shards {
        election = election.shards(count);
    }
    let client = election.leadership().client();
    let inventory = Inventory::open(settings.inventory)?;
    let context =
        move |term: Term| Arc::new(Context { client: term.client(), term, inventory: inventory.clone() });

    let widgets = widgets::controller(&client);
    let api = api(widgets.store());
    let widgets = Warm::new(widgets, 8).stream_per_term(
        election.leadership(),
        widgets::reconcile,
        retry,
        context.clone(),
    );
    let shelves = Warm::new(shelves::controller(&client), 2);
    let shelves = shelves.stream_per_term(election.leadership(), shelves::reconcile, retry, context);
    tokio::spawn(widgets.for_each(async |_| ()));
    tokio::spawn(shelves.for_each(async |_| ()));
    let election =
        election.check(Check::tls("webhook", settings.webhook).reason("the webhook does not answer"));

    // Both servers run on every replica, and until after the release.
    let done = CancellationToken::new();
    let http = axum::serve(TcpListener::bind(settings.http).await?, api.fallback_service(election.probes()));
    let servers = futures::future::try_join(
        http.with_graceful_shutdown(done.clone().cancelled_owned()).into_future(),
        webhook::serve(settings.webhook, settings.certificates, done.clone()),
    );
    let elected = election.serve().inspect(|_| done.cancel());
    tokio::try_join!(elected.err_into::<BoxError>(), servers.err_into())?;
    Ok(())
}

/// A standby can answer as well, since its cache is current.
fn api(widgets: Store<Widget>) -> Router {
    let names =
        async move || Json(widgets.state().iter().map(|widget| widget.name_any()).collect::<Vec<_>>());
    Router::new().route("/widgets", get(names))
}

fn retry<K>(_: Arc<K>, error: &impl std::error::Error, _: Arc<Context>) -> Action {
    tracing::warn!(%error, "a reconcile has failed");
    Action::requeue(Duration::from_secs(2))
}
