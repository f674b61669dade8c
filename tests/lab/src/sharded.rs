//! Replicas with shards as processes of their own, and a judge for each shard. They use the Lease of [`commands`](crate::commands).

use std::{env, process::Command};

use kube_handover::{Election, Term};

use crate::{
    Judge, Namespace,
    commands::{LEASE, LONG_LEASE, handover},
    eventually,
    scene::{LONG, timed, work},
    this_test,
};

pub const SHARDS: usize = 4;
const NAME: &str = "LAB_REPLICA";
const JUDGES: &str = "LAB_JUDGES";

pub struct Shards {
    pub namespace: Namespace,
    judges: [Judge; SHARDS],
}

impl Shards {
    /// In a [replica](Self::replica), this runs the election instead.
    pub async fn new() -> Self {
        if let Ok(name) = env::var(NAME) {
            be_a_replica(&name).await;
            std::process::exit(0);
        }
        Self { namespace: Namespace::new().await, judges: std::array::from_fn(|_| Judge::new()) }
    }

    /// A copy of the calling test, with crash takeover and a lease that no test sees expire.
    pub fn replica(&self, name: &str) -> Command {
        let judges = env::join_paths(self.judges.iter().map(Judge::directory)).unwrap();
        let mut replica = this_test();
        replica.envs(self.namespace.admin().environment()).env(NAME, name).env(JUDGES, judges);
        replica
    }

    /// `run` with a long lease, of work that its shard's judge watches. The shell runs `prelude` first, which may set `drain`.
    pub fn run(&self, name: &str, flags: &str, prelude: &str) -> Command {
        let flags =
            format!("run --lease={LEASE} --shards={SHARDS} --identity={name} {LONG_LEASE} {flags} -- sh -c");
        let script = format!(
            r#"shard=$KUBE_HANDOVER_SHARD drain=0; shift "$shard"; set -- sh -c "$0" work "$1" {name}
            {prelude}
            exec "$@" "$drain""#
        );
        let mut run = handover(self.namespace.admin(), &flags);
        run.args([&script, include_str!("work.sh")]).args(self.judges.iter().map(Judge::directory));
        run
    }

    pub fn judge(&self, shard: usize) -> &Judge {
        &self.judges[shard]
    }

    /// Waits until the division lists this replica.
    pub async fn has_member(&self, name: &str) {
        eventually(&format!("{name} is a member"), async || {
            let annotations = self.namespace.lease(LEASE).await?.metadata.annotations?;
            annotations.get("kube-handover/shards")?.contains(&format!("\"{name}_")).then_some(())
        })
        .await;
    }

    /// How many of the shards' Leases have a holder.
    pub async fn held(&self) -> usize {
        let holder = async |shard| self.namespace.holder(&format!("{LEASE}-shard-{shard}")).await;
        futures::future::join_all((0..SHARDS).map(holder)).await.into_iter().flatten().count()
    }

    /// Waits for so many terms in all, and gives each shard's workers in order. Checks that nobody overlapped and that tokens grew.
    pub async fn workers(&self, terms: usize) -> [Vec<String>; SHARDS] {
        let started = || self.judges.iter().map(|judge| judge.starts().len()).sum::<usize>();
        eventually(&format!("{terms} terms have begun"), async || (started() >= terms).then_some(())).await;
        self.judges.each_ref().map(|judge| {
            judge.assert_safe();
            judge.starts().into_iter().map(|start| start.name).collect()
        })
    }
}

async fn be_a_replica(name: &str) {
    tracing_subscriber::fmt().init();
    let judges = Vec::from_iter(env::split_paths(&env::var_os(JUDGES).unwrap()).map(Judge::join));
    let config = kube::Config::from_kubeconfig(&Default::default()).await.unwrap();
    // Mixed revisions keep the balance from moving a shard within a test's patience.
    let election = timed(Election::new(config, LEASE), LONG).identity(name).revision(name);
    let judged = |term: Term| work(judges[usize::from(term.shard().unwrap().index())].clone(), term);
    election.shards(SHARDS as u16).crash_takeover(true).run(judged).await.unwrap();
}
