//! An operator that is right under plain kube, and has each habit that a warm start could break.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    config::Kubeconfig,
    runtime::{
        Controller,
        controller::Action,
        finalizer::{self, Event, finalizer},
        watcher,
    },
};
use kube_handover::{BoxError, Election, Term, Warm};
use kube_handover_lab::scene::LEASE;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::maps::{maps, value};

/// The annotation that stands for a status: the value that has been dealt with.
pub const DONE: &str = "done";

struct Context {
    client: Client,
    spawn: Box<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>,
    /// It is read from the cluster once.
    next_ticket: Mutex<Option<usize>>,
    /// The first token stops the lamp's task, and the second says that it has.
    lamps: Mutex<HashMap<String, (CancellationToken, CancellationToken)>>,
}

fn secret(name: &str, note: &str) -> Secret {
    let annotations = Some([("note".into(), note.into())].into());
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), annotations, ..Default::default() },
        ..Default::default()
    }
}

async fn store(secrets: &Api<Secret>, name: &str, note: &str) -> kube::Result<()> {
    secrets
        .patch(name, &PatchParams::apply("test").force(), &Patch::Apply(secret(name, note)))
        .await
        .map(drop)
}

impl Context {
    fn new(client: Client, spawn: impl Fn(BoxFuture<'static, ()>) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            client,
            spawn: Box::new(spawn),
            next_ticket: Mutex::default(),
            lamps: Mutex::default(),
        })
    }

    fn secrets(&self) -> Api<Secret> {
        Api::default_namespaced(self.client.clone())
    }

    async fn remove(&self, name: &str) -> kube::Result<()> {
        match self.secrets().delete(name, &Default::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop),
        }
    }

    /// It remembers.
    async fn issue_ticket(&self) -> kube::Result<()> {
        let mut next = self.next_ticket.lock().await;
        let number = match *next {
            Some(number) => number,
            None => self
                .secrets()
                .list(&Default::default())
                .await?
                .iter()
                .filter(|it| it.name_any().starts_with("ticket"))
                .count(),
        };
        *next = Some(number + 1);
        store(&self.secrets(), &format!("ticket-{number}"), "").await
    }

    /// It spawns a task, which keeps a child in being.
    async fn switch_lamp(&self, owner: &str, on: bool) -> kube::Result<()> {
        let (name, secrets) = (format!("{owner}-lamp"), self.secrets());
        let running = self.lamps.lock().await.remove(owner);
        if let Some((stop, stopped)) = running {
            stop.cancel();
            stopped.cancelled().await;
        }
        if !on {
            return self.remove(&name).await;
        }
        store(&secrets, &name, "").await?;
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        self.lamps.lock().await.insert(owner.into(), (stop.clone(), stopped.clone()));
        let keep = async move |_stopped: DropGuard| {
            while stop.run_until_cancelled(tokio::time::sleep(Duration::from_millis(500))).await.is_some() {
                let _ = store(&secrets, &name, "").await;
            }
        };
        (self.spawn)(async move { keep(stopped.drop_guard()).await }.boxed());
        Ok(())
    }

    /// It applies whatever value it is given, and keeps a history that shows an old one over a newer.
    async fn mirror(&self, owner: &str, value: &str) -> kube::Result<()> {
        let name = format!("{owner}-history");
        let history = self
            .secrets()
            .get_opt(&name)
            .await?
            .map(|it| it.annotations()["note"].clone())
            .unwrap_or_default();
        match history.ends_with(&format!(" {value}")) {
            true => Ok(()),
            false => store(&self.secrets(), &name, &format!("{history} {value}")).await,
        }
    }

    async fn apply(&self, map: &ConfigMap) -> kube::Result<()> {
        let (name, value, done) = (map.name_any(), value(map), map.annotations().get(DONE));
        self.mirror(&name, &value).await?;
        self.switch_lamp(&name, value.ends_with(['1', '3', '5', '7', '9'])).await?;
        if done.is_none() {
            self.issue_ticket().await?;
        }
        // It creates a child with a generated name, unless its status records one.
        if done != Some(&value) {
            let mut child = secret("", "");
            (child.metadata.name, child.metadata.generate_name) =
                (None, Some(format!("{name}-child-{value}-")));
            self.secrets().create(&Default::default(), &child).await?;
            let status = Patch::Merge(json!({ "metadata": { "annotations": { DONE: value } } }));
            maps(self.client.clone()).patch(&name, &Default::default(), &status).await?;
        }
        Ok(())
    }
}

async fn reconcile(
    map: Arc<ConfigMap>,
    context: Arc<Context>,
) -> Result<Action, finalizer::Error<kube::Error>> {
    let act = async |event: Event<ConfigMap>| {
        match event {
            Event::Apply(map) => context.apply(&map).await?,
            Event::Cleanup(map) => {
                context.switch_lamp(&map.name_any(), false).await?;
                context.remove(&format!("{}-history", map.name_any())).await?;
            }
        }
        Ok(Action::await_change())
    };
    finalizer(&maps(context.client.clone()), "example.com/children", map, act).await
}

fn retry(_: Arc<ConfigMap>, error: &finalizer::Error<kube::Error>, _: Arc<Context>) -> Action {
    eprintln!("a reconcile has failed: {error}");
    Action::requeue(Duration::from_secs(2))
}

/// Its arguments are the form, and the kubeconfig to watch with. It steps down on SIGUSR1.
#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: Vec<String>) -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let watched =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(&arguments[1])?, &Default::default()).await?;
    let controller = Controller::new(maps(watched.try_into()?), watcher::Config::default().page_size(2));
    let spawn = |task| drop(tokio::spawn(task));
    if arguments[0] == "Plain" {
        let context = Context::new(Client::try_default().await?, spawn);
        controller.run(reconcile, retry, context).for_each(async |_| ()).await;
        return Ok(());
    }
    let election = Election::new(Config::infer().await?, LEASE).crash_takeover(true);
    let (leadership, warm) = (election.leadership(), Warm::new(controller, 8));
    let results = match &*arguments[0] {
        "OneContext" => warm
            .stream(leadership.clone(), reconcile, retry, Context::new(leadership.client(), spawn))
            .boxed(),
        _ => {
            let context = |term: Term| Context::new(term.client(), move |task| drop(term.spawn(task)));
            warm.stream_per_term(leadership.clone(), reconcile, retry, context).boxed()
        }
    };
    let mut requests = signal(SignalKind::user_defined1())?;
    tokio::spawn(async move {
        while requests.recv().await.is_some() {
            leadership.step_down();
        }
    });
    Ok(tokio::join!(election.serve(), results.for_each(async |_| ())).0?)
}
