//! The least that a handover can cost: a release, its watch event and an acquire, with kube's own client.
//!
//! It is no elector. It never renews, has no deadline, and shares no code with the library.

use std::{
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, WatchEvent, WatchParams},
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::{Moment, Settings, WORKER, say};

/// kube's pool closes a connection that has been idle for 90 s.
const KEEP_WARM_EVERY: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "floor")]
pub struct Args {
    /// Do the work in a child process
    #[arg(long)]
    spawn: bool,
    /// Never acquire
    #[arg(long)]
    watch_only: bool,
}

pub type Events = BoxStream<'static, kube::Result<WatchEvent<Lease>>>;

/// The bare calls of one candidate.
pub struct Floor {
    pub api: Api<Lease>,
    pub lease: String,
    pub identity: String,
    pub lease_duration: Duration,
}

impl Floor {
    /// Creates the Lease, and holds it.
    pub async fn create(&self) -> anyhow::Result<Lease> {
        let metadata = ObjectMeta { name: Some(self.lease.clone()), ..Default::default() };
        Ok(self.api.create(&Default::default(), &self.claim(Lease { metadata, spec: None })).await?)
    }

    /// The changes after `seen`.
    pub async fn watch(&self, seen: &Lease) -> anyhow::Result<Events> {
        let selector = WatchParams::default().fields(&format!("metadata.name={}", self.lease));
        let events = self.api.watch(&selector, &seen.resource_version().unwrap_or_default()).await?;
        // The watch has taken the first connection. This opens the one for the write.
        self.api.get(&self.lease).await?;
        Ok(events.boxed())
    }

    /// Waits for a release, and takes the Lease. `None` if the watch ends first.
    pub async fn acquire(&self, mut seen: Lease, events: &mut Events) -> anyhow::Result<Option<Lease>> {
        while !is_released(&seen) {
            match events.try_next().await? {
                Some(WatchEvent::Modified(changed)) => seen = changed,
                Some(WatchEvent::Error(status)) => bail!("the watch failed: {status}"),
                Some(_) => {}
                None => return Ok(None),
            }
        }
        Ok(Some(self.api.replace(&self.lease, &Default::default(), &self.claim(seen)).await?))
    }

    pub async fn release(&self, held: Lease) -> anyhow::Result<()> {
        let released = self.api.replace(&self.lease, &Default::default(), &with_holder(held, "", 1)).await;
        released.map(drop).context("cannot release")
    }

    fn claim(&self, lease: Lease) -> Lease {
        with_holder(lease, &self.identity, self.lease_duration.as_secs() as i32)
    }

    async fn keep_warm(&self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(KEEP_WARM_EVERY).await;
            self.api.get(&self.lease).await?;
        }
    }
}

pub(super) async fn main(args: &Args, settings: &Settings, config: kube::Config) -> anyhow::Result<()> {
    let floor = Floor {
        api: Api::default_namespaced(Client::try_from(config)?),
        lease: settings.lease.clone(),
        identity: settings.identity.clone(),
        lease_duration: settings.lease_duration,
    };
    tokio::select! {
        outcome = one_term(args, &floor) => outcome,
        failure = floor.keep_warm() => failure,
    }
}

async fn one_term(args: &Args, floor: &Floor) -> anyhow::Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut worker = Command::new(std::env::current_exe()?);
    worker.arg(WORKER);
    // The watch stays open, since closing it would be one more thing to do inside the gap.
    let mut watch = None;
    let held = loop {
        let Some(seen) = floor.api.get_opt(&floor.lease).await? else { break floor.create().await? };
        let events = watch.insert(floor.watch(&seen).await?);
        say("ready", 0);
        if args.watch_only {
            while events.try_next().await?.is_some() {}
        } else if let Some(held) = floor.acquire(seen, events).await? {
            break held;
        }
    };
    let child = if args.spawn { Some(worker.spawn()?) } else { None };
    if child.is_none() {
        say("started", 0);
    }
    drop(watch);
    sigterm.recv().await;
    match child {
        Some(child) => stop(child)?,
        None => say("stopped", 0),
    }
    floor.release(held).await
}

fn stop(mut child: Child) -> std::io::Result<()> {
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    child.wait().map(drop)
}

fn is_released(lease: &Lease) -> bool {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()) == Some("")
}

fn with_holder(mut lease: Lease, holder: &str, seconds: i32) -> Lease {
    let now = Some(MicroTime(Moment::now()));
    // Without them the server keeps what it has, and has less to read.
    lease.metadata.managed_fields = None;
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(holder.to_owned()),
        lease_duration_seconds: Some(seconds),
        acquire_time: now.clone(),
        renew_time: now,
        ..Default::default()
    });
    lease
}
