//! What five replicas gain from shards and what that costs, beside buckets that they race for.

mod course;
mod fleet;
mod idle;
mod report;
mod throughput;

use std::time::Duration;

use kube_handover::BoxError;
use kube_handover_lab::Cluster;

use self::report::{Column, Report};
use super::{Size, objects::Objects, replica::Division};

pub async fn measure(cluster: &Cluster, size: &Size) -> Result<(), BoxError> {
    let [count, more] = size.shards;
    let objects = Objects::create(cluster, size.sharded_objects).await?;
    let megabytes_undivided = course::alone(&objects, Division::None).await?.megabytes()?;
    let shards = course::run(&objects, size, Division::Shards(count), Duration::ZERO).await?;
    let buckets = course::run(&objects, size, Division::Buckets(count), shards.scale_up.took).await?;

    tracing::info!("counting idle requests for {:?}", size.idle);
    let idle = |division| idle::measure(cluster, division, size.idle);
    let (idle_shards, idle_buckets, with_more_shards) = tokio::try_join!(
        idle(Division::Shards(count)),
        idle(Division::Buckets(count)),
        idle(Division::Shards(more)),
    )?;
    let report = Report {
        shards: Column { course: shards, idle: idle_shards },
        buckets: Column { course: buckets, idle: idle_buckets },
        with_more_shards,
        megabytes_undivided,
    };
    report.print(size);
    Ok(())
}
