//! `step-down --from`: moves all shards away from one replica.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use kube_handover::internals::Leases;
use kube_handover_proto::{
    Identity, Record, ShardIndex,
    commands::{CannotEmpty, Ordered, put_in_reserve, strike_off},
};

use super::{ATTEMPTS, Args, order, trace};
use crate::{
    duration,
    follow::{Follower, RetryWindow},
    text,
};

/// Long enough for a node's drain to get to the pod.
const USUAL_RESERVE: Duration = Duration::from_secs(15 * 60);

pub async fn replica(
    args: &Args,
    pod: &Identity,
    leases: &Leases,
    follower: &mut Follower,
    window: &mut RetryWindow,
) -> anyhow::Result<()> {
    ensure!(follower.is_divided(), CannotEmpty::Undivided);
    let (reserve, at) = (args.reserve.unwrap_or(USUAL_RESERVE), jiff::Timestamp::now());
    if !args.force {
        let seconds = reserve.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        rewrite(leases, &args.name, window, |record| put_in_reserve(record, pod, seconds)).await?;
        if reserve.is_zero() {
            return text::print(&format!("{pod:?} takes its share again"));
        }
        // It may have taken a shard meanwhile.
        *follower = Follower::start(leases, &args.name, window).await?;
    }
    let is_pods = |record: &Record| record.holder().is_some_and(|holder| holder.goes_by(pod));
    if args.force {
        let holders = BTreeSet::from_iter(
            shards(follower)?.into_values().filter(is_pods).filter_map(|it| it.spec.holder),
        );
        let dead = holders.first().with_context(|| format!("{pod:?} holds none of them"))?;
        ensure!(
            holders.len() == 1,
            "they are held by {holders:?}; give --from the identity of the one that is dead"
        );
        rewrite(leases, &args.name, window, |record| strike_off(record, dead)).await?;
    }
    // Each shard's Lease as it was when its term was asked to end. It is asked once, so nothing goes back and forth.
    let mut ordered = BTreeMap::<ShardIndex, Record>::new();
    let mut forced = Vec::new();
    let pending = loop {
        let shards = shards(follower)?;
        // A term that has begun since the command was given is not the one that was declared dead.
        let may_order = !args.force || ordered.is_empty();
        for (shard, record) in shards.iter().filter(|_| may_order) {
            if is_pods(record) && !ordered.contains_key(shard) {
                let name = shard.lease(&args.name);
                let written =
                    order(leases, &name, args.force, &Ordered::term_of(record), record.clone(), window).await;
                if written.with_context(|| format!("shard {shard}"))? && args.force {
                    forced.push((name, record.clone()));
                }
                ordered.insert(*shard, record.clone());
            }
        }
        // After a crash the same pod can rightly come back, under another identity.
        let has_moved = |(shard, before): (&ShardIndex, &Record)| {
            let serves = |now: &&Record| Ordered::term_of(before).is_succeeded_in(now) && !now.is_starting();
            shards.get(shard).filter(serves).is_some_and(|now| args.force || !is_pods(now))
        };
        let pending =
            Vec::from_iter(ordered.iter().filter(|it| !has_moved(*it)).map(|(shard, _)| shard.to_string()));
        if pending.is_empty() || window.is_over() {
            break pending;
        }
        follower.step().await;
    };
    join_all(forced.iter().map(|(name, before)| trace::leave(leases, name, before, at))).await;

    let (count, pending) = (ordered.len(), pending.join(", "));
    text::print(&match (args.force, pending.is_empty()) {
        (false, true) => format!(
            "{count} shards have left {pod:?}, which is kept in reserve for {}",
            duration::show(reserve)
        ),
        (false, false) => bail!(
            "no other replica serves these in time: {pending}; {pod:?} stays in reserve, which --for 0 ends"
        ),
        (true, true) => format!("released {count} shards, which have new leaders"),
        (true, false) => format!("released {count} shards; no replica serves these yet: {pending}"),
    })
}

fn shards(follower: &Follower) -> anyhow::Result<BTreeMap<ShardIndex, Record>> {
    let divided = follower.divided().context("its layout has changed meanwhile")?;
    let shards = divided.division.layout.shards().zip(&divided.shards);
    Ok(shards.filter_map(|(shard, seen)| Some((shard, seen.record()?.clone()))).collect())
}

async fn rewrite(
    leases: &Leases,
    name: &str,
    window: &mut RetryWindow,
    edit: impl Fn(&Record) -> Result<Record, CannotEmpty>,
) -> anyhow::Result<()> {
    for _ in 0..ATTEMPTS {
        let seen = window.retry(async || leases.get(name).await).await?;
        let write = edit(seen.record().context("it has been deleted")?)?;
        if window.retry(async || leases.write(name, write.clone()).await).await? {
            return Ok(());
        }
    }
    bail!("it changed under each of {ATTEMPTS} attempts")
}
