//! One controller's course: a single replica, a scale-up to five, and a rollout of all five.

use std::time::Duration;

use futures::FutureExt;
use kube_handover::BoxError;
use kube_handover_cli::bench::statistics::Summary;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    fleet::{Fleet, REPLICAS},
    throughput::{self, Throughput},
};
use crate::controller::{
    Size, audit,
    changes::{self, BareWatch},
    objects::Objects,
    replica::{Division, TERM_BEGINS},
    summary,
};

/// Changes go on for this long after the last move, to meet the first pass of its new holder.
const AFTERMATH: Duration = Duration::from_secs(2);

pub struct Course {
    pub alone: Throughput,
    pub megabytes_alone: f64,
    pub scale_up: Step,
    pub rollout: Step,
}

pub struct Step {
    pub took: Duration,
    pub waits: Summary,
    /// How soon anybody could have known of the same changes.
    pub bare_waits: Summary,
    pub moves_for_each_shard: f64,
    /// Of the largest replica, before the trigger of all objects.
    pub megabytes: f64,
    pub throughput: Throughput,
}

/// The scale-up lasts for `at_least`, so that one that moves nothing can be watched for as long as another.
pub async fn run(
    objects: &Objects,
    size: &Size,
    division: Division,
    at_least: Duration,
) -> Result<Course, BoxError> {
    tracing::info!("{division:?}: one replica");
    let mut fleet = alone(objects, division).await?;
    let megabytes_alone = fleet.megabytes()?;
    let alone = throughput::measure(&mut fleet, objects.count).await?;

    tracing::info!("{division:?}: the scale-up");
    let scale_up = step(objects, size, &mut fleet, async |fleet| {
        let end = Instant::now() + at_least;
        fleet.add(REPLICAS - 1).await?;
        sleep_until(end).await;
        Ok(())
    })
    .await?;

    tracing::info!("{division:?}: the rollout");
    let rollout = step(objects, size, &mut fleet, Fleet::roll_out).await?;
    audit::waits(&[], fleet.stop().await?).map_err(|fault| fault.to_string())?;
    Ok(Course { alone, megabytes_alone, scale_up, rollout })
}

/// One replica that has finished its first pass.
pub async fn alone(objects: &Objects, division: Division) -> Result<Fleet<'_>, BoxError> {
    let fleet = Fleet::start(objects.namespace.admin(), division, 1).await?;
    fleet.quiet_after(objects.count).await;
    Ok(fleet)
}

async fn step<'a>(
    objects: &Objects,
    size: &Size,
    fleet: &mut Fleet<'a>,
    act: impl AsyncFnOnce(&mut Fleet<'a>) -> Result<(), BoxError>,
) -> Result<Step, BoxError> {
    let bare_watch = BareWatch::open(objects).await?;
    let (terms, began, mut took) = (fleet.count(TERM_BEGINS), Instant::now(), Ok(Duration::ZERO));
    let acting = async {
        act(fleet).await?;
        fleet.settled().await;
        let took = began.elapsed();
        sleep(AFTERMATH).await;
        Ok::<_, BoxError>(took)
    };
    let changes = changes::until(
        objects,
        terms as u64,
        size.sharded_changes_a_second,
        acting.map(|outcome| took = outcome),
    )
    .await?;
    let (took, megabytes) = (took?, fleet.megabytes()?);

    // The trigger of all objects would make up for a change that was lost, so the audit comes first.
    audit::catch_up(&changes, || fleet.reconciles()).await;
    let waits = summary(audit::waits(&changes, fleet.reconciles()).map_err(|fault| fault.to_string())?)?;
    let bare_waits = summary(bare_watch.waits(&changes).await?)?;
    let throughput = throughput::measure(fleet, objects.count).await?;
    let moves_for_each_shard = (fleet.count(TERM_BEGINS) - terms) as f64 / fleet.division.parts() as f64;
    Ok(Step { took, waits, bare_waits, moves_for_each_shard, megabytes, throughput })
}
