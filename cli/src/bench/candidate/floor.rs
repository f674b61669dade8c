//! The least that a handover can cost: a release, its watch event and an acquire, with kube's own client.
//!
//! It is no elector. It never renews, has no deadline, and shares no code with the library.

use std::{
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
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

pub async fn main(args: &Args, settings: &Settings, config: kube::Config) -> anyhow::Result<()> {
    let api = Api::<Lease>::default_namespaced(Client::try_from(config)?);
    tokio::select! {
        outcome = one_term(args, settings, &api) => outcome,
        error = keep_warm(&api, &settings.lease) => Err(error.into()),
    }
}

async fn one_term(args: &Args, settings: &Settings, api: &Api<Lease>) -> anyhow::Result<()> {
    let (name, options) = (&settings.lease, Default::default());
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut worker = Command::new(std::env::current_exe()?);
    worker.arg(WORKER);
    let claim = |lease| with_holder(lease, &settings.identity, settings.lease_duration.as_secs() as i32);
    // The watch stays open, since closing it would be one more thing to do inside the gap.
    let mut watch = None;
    let held = match api.get_opt(name).await? {
        None => {
            let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
            api.create(&options, &claim(Lease { metadata, spec: None })).await?
        }
        Some(mut lease) => loop {
            let selector = WatchParams::default().fields(&format!("metadata.name={name}"));
            let version = lease.resource_version().unwrap_or_default();
            let events = watch.insert(api.watch(&selector, &version).await?.boxed());
            api.get(name).await?; // The watch has taken the first connection. This opens the one for the write.
            say("ready", 0);
            while args.watch_only || !is_released(&lease) {
                match events.try_next().await? {
                    Some(WatchEvent::Modified(changed)) => lease = changed,
                    Some(WatchEvent::Error(status)) => bail!("the watch failed: {status}"),
                    Some(_) => {}
                    None => break,
                }
            }
            if !args.watch_only && is_released(&lease) {
                break api.replace(name, &options, &claim(lease)).await?;
            }
            lease = api.get(name).await?;
        },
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
    api.replace(name, &options, &with_holder(held, "", 1)).await.context("cannot release")?;
    Ok(())
}

fn stop(mut child: Child) -> std::io::Result<()> {
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    child.wait().map(drop)
}

async fn keep_warm(api: &Api<Lease>, name: &str) -> kube::Error {
    loop {
        tokio::time::sleep(KEEP_WARM_EVERY).await;
        if let Err(error) = api.get(name).await {
            return error;
        }
    }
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
