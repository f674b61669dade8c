//! Who should take a shard that has no holder, and who should ask for one that has.
//!
//! Each replica works this out from what it has seen, and does its own part. Where views differ, a shard waits for
//! one head start, or moves once too often.

use std::{cmp::Reverse, time::Duration};

use super::ShardIndex;
use crate::{Identity, Instant, Member, Record, Tenure, template_hash};

/// For so long after the last change of the members, a newcomer waits for a leaver's shards.
const QUIET: Duration = Duration::from_secs(10);
/// The same while revisions are mixed. A rollout that takes no step for this long is taken to be stuck.
const QUIET_IN_ROLLOUT: Duration = Duration::from_secs(120);

/// What the balance wants a replica to do about a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Wish {
    /// Take it only if nobody else has, after the head start.
    #[default]
    Leave,
    /// Take it as soon as it is free.
    Take,
    /// Ask its holder for it.
    Ask,
    /// Take it only once all others have had their turn.
    GiveWay,
}

/// Whose a shard is, or is about to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner<'a> {
    /// Its place among the ready members, and how it came by the shard, if it can be asked for it.
    Ready(usize, Option<Arrival<'a>>),
    /// A member that has no share while others do, and can be asked for the shard.
    HeldBack,
    /// A member that is left alone: it is not ready, or is on trial.
    Unready,
    /// It is free, or its holder is leaving or dead.
    Nobody,
}

/// When a holder took a shard. It gives the greatest away first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arrival<'a> {
    /// The earliest goes first, so a shard that an operator has moved stays there.
    Handed(Reverse<&'a str>),
    /// The latest goes first, so after a crash it is the dead replica's shards that move again.
    Found(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Balance {
    /// The ready members, oldest first. Those that are held back count only if there are no others.
    ready: Vec<Identity>,
    quiet_since: Instant,
    /// When it will be time to ask for shards, if that is yet to come.
    pub wake: Option<Instant>,
}

impl Balance {
    /// The wish for each of `leases`. The `members` are those that are alive, oldest first. Every holder
    /// has renewed at `all_heard` or later.
    pub fn plan(
        &mut self,
        now: Instant,
        me: &Identity,
        members: &[&Member],
        leases: &[Option<&Record>],
        all_heard: Instant,
    ) -> Vec<Wish> {
        let ready = members.iter().copied().filter(|member| member.ready);
        let least = ready.clone().map(Member::restraint).min();
        let ready = Vec::from_iter(ready.filter(|member| Some(member.restraint()) == least));
        let owners = Vec::from_iter(leases.iter().map(|lease| owner(*lease, members, &ready)));
        // A shard that fails wherever it goes is without an owner most of the time.
        let is_moving =
            owners.iter().zip(leases).any(|(owner, lease)| *owner == Owner::Nobody && !has_failed(*lease));
        if is_moving || !self.ready.iter().eq(ready.iter().map(|member| &member.identity)) {
            self.ready = ready.iter().map(|member| member.identity.clone()).collect();
            self.quiet_since = now;
        }
        let is_mixed = ready.windows(2).any(|pair| revision(pair[0]) != revision(pair[1]));
        let asks_at = self.quiet_since + if is_mixed { QUIET_IN_ROLLOUT } else { QUIET };
        self.wake = (now < asks_at).then_some(asks_at);

        let mut wishes = vec![Wish::Leave; leases.len()];
        let Some(me) = self.ready.iter().position(|member| member == me) else { return wishes };
        let loads = Loads::of(&owners, ready.len());
        loads.clone().inheritance(&owners, me).for_each(|shard| wishes[shard] = Wish::Take);
        // A replica that has crashed is a member for a while, and its restart would take shards from the living.
        let may_ask = self.wake.is_none() && all_heard > self.quiet_since;
        if let Some(shard) = loads.next_request(&owners, me).filter(|_| may_ask) {
            wishes[usize::from(shard)] = Wish::Ask;
        }
        wishes
    }

    /// Whether the last plan has given the shards to others, and none to `me`.
    pub fn has_only_others(&self, me: &Identity) -> bool {
        !self.ready.is_empty() && !self.ready.contains(me)
    }
}

fn owner<'a>(lease: Option<&'a Record>, members: &[&Member], ready: &[&Member]) -> Owner<'a> {
    let Some(lease) = lease else { return Owner::Nobody };
    let place = |identity: &Identity| ready.iter().position(|member| member.identity == *identity);
    let is_promised = lease.holder().is_none() || lease.standing_request().is_some();
    let member = |identity: &Identity| members.iter().find(|member| member.identity == *identity);
    match lease.next_in_line().filter(|_| is_promised).and_then(member).map(|asker| place(&asker.identity)) {
        Some(Some(asker)) => return Owner::Ready(asker, None),
        Some(None) if lease.has_chosen_successor() => return Owner::Unready,
        _ => {}
    }
    let Some(holder) = lease.holder().and_then(member) else { return Owner::Nobody };
    // The Lease shows a proof before the member's entry does.
    let is_on_trial = holder.unproven && lease.revisions.is_some();
    match place(&holder.identity) {
        Some(place) => Owner::Ready(place, arrival(lease)),
        None if holder.ready && !is_on_trial && lease.can_be_asked() => Owner::HeldBack,
        None => Owner::Unready,
    }
}

/// A move would end a trial, or give the shard to a revision that has failed on it.
fn arrival(lease: &Record) -> Option<Arrival<'_>> {
    let has_trials = lease.known_revisions().is_some_and(|known| known.latest_attempts().next().is_some());
    let since = lease.spec.acquired.as_ref().filter(|_| lease.can_be_asked() && !has_trials)?.as_str();
    Some(if lease.current_mark()?.ended_well {
        Arrival::Handed(Reverse(since))
    } else {
        Arrival::Found(since)
    })
}

fn has_failed(lease: Option<&Record>) -> bool {
    matches!(lease.map(Record::tenure), Some(Tenure::Released(Some(mark))) if mark.ending.is_some() && !mark.ended_well)
}

fn revision(member: &Member) -> (Option<&str>, Option<&str>) {
    (member.revision.as_deref(), template_hash(member.identity.name()))
}

/// How many shards each ready member has.
#[derive(Clone)]
struct Loads(Vec<usize>);

impl Loads {
    fn of(owners: &[Owner], members: usize) -> Self {
        let mut loads = vec![0; members];
        for owner in owners {
            if let Owner::Ready(member, _) = owner {
                loads[*member] += 1;
            }
        }
        Self(loads)
    }

    /// Among equals the newest, which in a rollout is the one that stays.
    fn emptiest(&self) -> usize {
        (0..self.0.len()).min_by_key(|member| (self.0[*member], Reverse(*member))).unwrap_or_default()
    }

    fn fullest(&self) -> usize {
        (0..self.0.len()).min_by_key(|member| Reverse(self.0[*member])).unwrap_or_default()
    }

    /// The shards without an owner that fall to `me`. Each member's are in a row, so taking one moves no other's.
    fn inheritance(mut self, owners: &[Owner], me: usize) -> impl Iterator<Item = usize> {
        let orphans = (0..owners.len()).filter(|shard| owners[*shard] == Owner::Nobody);
        let (mut before, mut own) = (0, 0);
        for _ in orphans.clone() {
            let heir = self.emptiest();
            self.0[heir] += 1;
            before += usize::from(heir < me);
            own += usize::from(heir == me);
        }
        orphans.skip(before).take(own)
    }

    /// The first move to `me` on the way to even shares.
    fn next_request(mut self, owners: &[Owner], me: usize) -> Option<ShardIndex> {
        if let Some((_, shard)) = owners.iter().zip(0..).find(|(owner, _)| **owner == Owner::HeldBack) {
            return (self.emptiest() == me).then_some(ShardIndex(shard));
        }
        let mut given = vec![0; self.0.len()];
        loop {
            let (from, to) = (self.fullest(), self.emptiest());
            if self.0[from] <= self.0[to] + 1 {
                return None;
            }
            if to == me {
                let mut shards =
                    Vec::from_iter(owners.iter().zip(0..).filter_map(|(owner, shard)| match owner {
                        Owner::Ready(holder, Some(arrival)) if *holder == from => Some((*arrival, shard)),
                        _ => None,
                    }));
                shards.sort_unstable();
                return shards.into_iter().nth_back(given[from]).map(|(_, shard)| ShardIndex(shard));
            }
            (self.0[from], self.0[to], given[from]) = (self.0[from] - 1, self.0[to] + 1, given[from] + 1);
        }
    }
}
