//! The replicas of one controller, started and stopped as by a Deployment.

use std::time::Duration;

use kube_handover::BoxError;
use kube_handover_lab::{Access, Process, Signal, eventually};
use kube_handover_workload::{Reconcile, Workload};
use tokio::time::sleep;

use crate::{
    controller::{
        Part,
        replica::{self, Division, READY, RECONCILED, Settings, TERM_BEGINS, TERM_ENDS, ends_well},
    },
    footprint::Footprint,
};

pub const REPLICAS: usize = 5;
const QUIET: Duration = Duration::from_millis(500);

pub struct Fleet<'a> {
    access: &'a Access,
    pub division: Division,
    revision: u32,
    pub running: Vec<Process>,
    stopped: Vec<Process>,
}

impl<'a> Fleet<'a> {
    /// Returns once every shard has a holder.
    pub async fn start(access: &'a Access, division: Division, replicas: usize) -> Result<Self, BoxError> {
        let mut fleet = Self { access, division, revision: 1, running: Vec::new(), stopped: Vec::new() };
        fleet.add(replicas).await?;
        fleet.all_held().await;
        Ok(fleet)
    }

    /// Starts them together, and returns once they are ready.
    pub async fn add(&mut self, replicas: usize) -> Result<(), BoxError> {
        let (division, revision) = (self.division, Some(self.revision));
        for _ in 0..replicas {
            let lease = format!("{division:?}").to_lowercase().replace(['(', ')'], "");
            let settings = Settings { lease, workload: Workload::Quick, division, revision };
            self.running.push(Part::Replica(settings).start(self.access)?);
        }
        for replica in self.running.iter().rev().take(replicas) {
            replica.line(READY).await;
        }
        Ok(())
    }

    /// With a surge of one and none unavailable. A Deployment does not wait for a pod that is terminating.
    pub async fn roll_out(&mut self) -> Result<(), BoxError> {
        self.revision += 1;
        for _ in 0..self.running.len() {
            self.add(1).await?;
            let mut old = self.running.remove(0);
            old.signal(Signal::TERM);
            self.stopped.push(old);
        }
        for old in &mut self.stopped {
            ends_well(old).await?;
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) {
        self.running.iter_mut().for_each(|replica| replica.signal(signal));
    }

    /// Gives every reconcile that there has been.
    pub async fn stop(mut self) -> Result<Vec<Reconcile>, BoxError> {
        self.signal(Signal::TERM);
        for replica in &mut self.running {
            ends_well(replica).await?;
        }
        Ok(self.reconciles())
    }

    /// How many shards each running replica holds.
    pub fn shares(&self) -> Vec<usize> {
        let share = |replica: &Process| {
            let ended = replica.count(TERM_ENDS);
            replica.count(TERM_BEGINS) - ended
        };
        self.running.iter().map(share).collect()
    }

    fn is_even(&self) -> bool {
        let (shares, parts) = (self.shares(), self.division.parts());
        let fair = parts / shares.len()..=parts.div_ceil(shares.len());
        shares.iter().sum::<usize>() == parts && shares.iter().all(|share| fair.contains(share))
    }

    async fn all_held(&self) {
        let are_held = async || (self.shares().iter().sum::<usize>() == self.division.parts()).then_some(());
        eventually("every shard has a holder", are_held).await;
    }

    /// Waits until the shares are as even as they will get.
    pub async fn settled(&self) {
        match self.division {
            Division::Shards(_) => {
                eventually("the shares are even", async || self.is_even().then_some(())).await
            }
            Division::None | Division::Buckets(_) => self.all_held().await,
        }
    }

    /// Waits until there have been so many reconciles, and no more are coming.
    pub async fn quiet_after(&self, reconciles: usize) {
        let is_quiet = async || {
            let before = self.count(RECONCILED);
            sleep(QUIET).await;
            (before >= reconciles && before == self.count(RECONCILED)).then_some(())
        };
        eventually("the replicas have nothing left to do", is_quiet).await;
    }

    /// How many lines of all replicas, running or stopped, contain `text`.
    pub fn count(&self, text: &str) -> usize {
        self.running.iter().chain(&self.stopped).map(|replica| replica.count(text)).sum()
    }

    pub fn reconciles(&self) -> Vec<Reconcile> {
        self.running.iter().chain(&self.stopped).flat_map(replica::reconciles).collect()
    }

    /// Of the largest replica.
    pub fn megabytes(&self) -> anyhow::Result<f64> {
        self.running.iter().try_fold(0.0, |most, it| Ok(Footprint::of(it.id())?.anonymous_mb.max(most)))
    }
}
