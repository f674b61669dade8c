//! One sharded replica: a machine for the Lease `NAME`, one for each shard, and what they tell each other.

mod balance;
mod layout;

use std::{collections::BTreeMap, iter, time::Duration};

use self::balance::Balance;
pub(crate) use self::balance::Wish;
pub use self::layout::{Layout, MOST_SHARDS, SHARD_OF, ShardIndex, default_key, shard_label};
use crate::{
    Action, Input, Instant, Machine, MachineSettings, Now, Reason, Record, RequestId, TIME_TO_RELEASE,
    Version,
    machine::{Course, Exit, Mandate, ShardNews},
    timings::time_to_release,
};

/// One of a set's Leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// The Lease `NAME`.
    Whole,
    Shard(ShardIndex),
}

impl Part {
    pub fn shard(self) -> Option<ShardIndex> {
        if let Self::Shard(index) = self { Some(index) } else { None }
    }
}

/// What has to be done about each Lease whose machine has had a turn. A Lease can be new to the caller.
pub type Turns = BTreeMap<Part, Vec<Action>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShardSet {
    /// `None` for a witness, which follows whatever layout there is.
    layout: Option<Layout>,
    whole: Machine,
    /// Those of our layout, and then those of any greater one that we have seen.
    shards: Vec<Shard>,
    balance: Balance,
    is_ready: bool,
    departure: Departure,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Shard {
    machine: Machine,
    /// An acquisition, and the last request for `NAME` that was sent before we knew of it.
    won: Option<(Version, RequestId)>,
}

/// The machines finish together, since the last member to leave has to sweep the shards and release `NAME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Departure {
    NotAsked,
    /// It has `timeout` for that once its work has ended.
    Asked {
        timeout: Duration,
        work_ended: Option<Instant>,
    },
    Done,
}

impl ShardSet {
    pub fn new(settings: MachineSettings, layout: Option<Layout>) -> Self {
        let mut set = Self {
            whole: Machine::for_whole(settings, layout.clone()),
            shards: Vec::new(),
            balance: Balance::default(),
            is_ready: false,
            departure: Departure::NotAsked,
            layout,
        };
        set.follow(set.own_count());
        set
    }

    pub fn machine(&self, part: Part) -> Option<&Machine> {
        match part {
            Part::Whole => Some(&self.whole),
            Part::Shard(index) => self.shards.get(usize::from(index)).map(|shard| &shard.machine),
        }
    }

    /// When the set needs a [`tick`](Self::tick), if no other input comes first.
    pub fn next_wake(&self) -> Option<Instant> {
        let own = [self.balance.wake, self.departs_by()];
        self.machines().map(Machine::next_wake).chain(own).flatten().min()
    }

    pub fn is_finished(&self) -> bool {
        self.machines().all(|machine| machine.summary().reason == Reason::Stopped)
    }

    /// Only time has passed.
    pub fn tick(&mut self, now: Now, turns: &mut Turns) {
        for part in self.parts() {
            if self.machine(part).and_then(Machine::next_wake).is_some_and(|wake| wake <= now.instant) {
                self.turn(now, part, Input::Tick, turns);
            }
        }
        self.settle(now, turns);
    }

    /// Takes an input that concerns one Lease.
    pub fn handle(&mut self, now: Now, part: Part, input: Input, turns: &mut Turns) {
        self.turn(now, part, input, turns);
        self.settle(now, turns);
    }

    /// Takes an input that concerns the replica: `Ready`, `ShowAbility`, `End`, `Terminate` or `Force`.
    pub fn handle_all(&mut self, now: Now, input: Input, turns: &mut Turns) {
        match (&input, &mut self.departure) {
            (Input::Ready(is_ready), _) => self.is_ready = *is_ready,
            (Input::Terminate(_), Departure::NotAsked) => {
                let timeout = self.whole.settings().timings.release_timeout;
                self.departure = Departure::Asked { timeout, work_ended: None };
            }
            (Input::Force, Departure::Asked { timeout, .. }) => *timeout = TIME_TO_RELEASE.min(*timeout),
            _ => {}
        }
        // `NAME` is told whether the replica is ready once its rights on the shards are known.
        for part in self.parts().filter(|part| *part != Part::Whole || !matches!(input, Input::Ready(_))) {
            self.turn(now, part, input.clone(), turns);
        }
        self.settle(now, turns);
    }

    fn own_count(&self) -> u16 {
        self.layout.as_ref().map_or(0, |layout| layout.count)
    }

    fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        iter::once(Part::Whole).chain((0..).map(ShardIndex).map(Part::Shard).take(self.shards.len()))
    }

    fn machines(&self) -> impl Iterator<Item = &Machine> {
        iter::once(&self.whole).chain(self.shards.iter().map(|shard| &shard.machine))
    }

    fn machine_mut(&mut self, part: Part) -> Option<&mut Machine> {
        match part {
            Part::Whole => Some(&mut self.whole),
            Part::Shard(index) => self.shards.get_mut(usize::from(index)).map(|shard| &mut shard.machine),
        }
    }

    fn turn(&mut self, now: Now, part: Part, input: Input, turns: &mut Turns) {
        if let Some(machine) = self.machine_mut(part) {
            machine.handle(now, input, turns.entry(part).or_default());
        }
    }

    /// Makes sure that there is a machine for each of so many shards.
    fn follow(&mut self, count: u16) {
        while self.shards.len() < count.into() {
            let machine = self.whole.for_shard(self.shards.len() as u64);
            self.shards.push(Shard { machine, won: None });
        }
    }

    /// Passes news between the machines until there is none.
    fn settle(&mut self, now: Now, turns: &mut Turns) {
        let recorded = self.whole.summary().record.and_then(Record::division).map_or(0, |it| it.layout.count);
        if self.departure == Departure::NotAsked {
            self.follow(recorded);
        }
        if self.layout.is_none() {
            return;
        }
        while self.inform_whole(now, recorded, turns) | self.inform_shards(now, recorded, turns) {}
        self.depart_if_due(now, turns);
    }

    /// Returns whether there was news.
    fn inform_whole(&mut self, now: Now, recorded: u16, turns: &mut Turns) -> bool {
        for Shard { machine, won } in &mut self.shards {
            let last_request = self.whole.last_request();
            let is_same = |token| move |(known, _): &(Version, RequestId)| *known == token;
            *won = machine
                .unconfirmed()
                .map(|token| won.filter(is_same(token)).unwrap_or((token, last_request)));
        }
        let machines = || self.shards.iter().map(|shard| &shard.machine);
        let is_swept = |since: &Version| {
            let swept = machines().take(recorded.into()).filter(|it| it.is_swept_since(now.instant, *since));
            swept.count() == usize::from(recorded)
        };
        let closing = if let Course::Closing(since) = self.whole.course() { Some(since) } else { None };
        let news = ShardNews {
            has_terms: machines().any(Machine::has_work),
            is_unproven: machines().filter_map(|it| it.summary().standing).any(|it| !it.is_ready()),
            swept_since: closing.filter(is_swept),
            read_after: self.shards.iter().filter_map(|shard| Some(shard.won?.1)).max(),
        };
        let is_able = machines().take(self.own_count().into()).all(|machine| machine.summary().can_elect);
        // A revision whose work fails everywhere has to give `NAME` back, as one leader would.
        let is_failing =
            machines().take(self.own_count().into()).all(|it| it.summary().reason == Reason::BackingOff);
        let departed = machines().filter_map(|machine| machine.departed(now.instant));
        let is_news = self.whole.inform(self.is_ready && is_able && !is_failing, news, departed);
        if is_news {
            self.turn(now, Part::Whole, Input::Tick, turns);
        }
        is_news
    }

    /// Returns whether there was news.
    fn inform_shards(&mut self, now: Now, recorded: u16, turns: &mut Turns) -> bool {
        let (course, own_count) = (self.whole.course(), self.own_count());
        let Some(steward) = self.whole.steward() else { return false };
        let own = || self.shards.iter().take(own_count.into()).map(|shard| shard.machine.summary());
        let members = Vec::from_iter(steward.roll.alive().filter(|_| matches!(course, Course::Open(_))));
        let leases = Vec::from_iter(own().map(|summary| summary.record));
        let heard =
            self.shards.iter().take(own_count.into()).filter_map(|shard| shard.machine.holder_heard());
        let (me, all_heard) = (&self.whole.settings().identity, heard.min().unwrap_or(now.instant));
        let wishes = self.balance.plan(now.instant, me, &members, &leases, all_heard);
        let gives_way = (steward.is_reserve || steward.news.is_unproven) && self.balance.has_only_others(me);
        let holder = self.whole.summary().record.and_then(Record::holder);
        let waives_trial = course == Course::Elsewhere && holder.is_some();
        // A replica whose work fails where another's does not must not keep taking shards.
        let is_held = |record: &Record| record.holder().is_some();
        let is_failing = own().any(|it| it.reason == Reason::BackingOff && it.record.is_some_and(is_held));

        let mut is_news = false;
        for (Shard { machine, won }, index) in self.shards.iter_mut().zip(0..) {
            let (is_own, wish) = (index < own_count, wishes.get(usize::from(index)).copied());
            let wish = wish.map(|wish| if gives_way { Wish::GiveWay } else { wish });
            let mandate = Mandate {
                course: if is_own || matches!(course, Course::Closing(_)) {
                    course
                } else {
                    Course::Elsewhere
                },
                covered_until: steward.covered_until,
                is_own,
                sweeps: index < recorded && self.whole.sweeps(),
                confirmed: won.filter(|(_, after)| steward.answered > *after).map(|(token, _)| token),
                wish: wish.filter(|wish| *wish != Wish::Ask || !is_failing).unwrap_or_default(),
                waives_trial,
                is_reserve: steward.is_reserve,
            };
            if machine.instruct(mandate) {
                machine.handle(now, Input::Tick, turns.entry(Part::Shard(ShardIndex(index))).or_default());
                is_news = true;
            }
        }
        is_news
    }

    fn departs_by(&self) -> Option<Instant> {
        let Departure::Asked { timeout, work_ended } = self.departure else { return None };
        let lease_duration = self.whole.settings().timings.lease_duration;
        // A release has a time of its own, and wakes its machine.
        let work_ended = work_ended.filter(|_| !self.machines().any(Machine::is_releasing))?;
        Some(work_ended + time_to_release(timeout, Duration::ZERO, lease_duration))
    }

    fn depart_if_due(&mut self, now: Now, turns: &mut Turns) {
        let has_work = self.machines().any(Machine::has_work);
        let Departure::Asked { work_ended, .. } = &mut self.departure else { return };
        if !has_work {
            work_ended.get_or_insert(now.instant);
        }
        let awaits_sweep = matches!(self.whole.course(), Course::Closing(_)) && self.whole.sweeps();
        let has_duty = awaits_sweep || self.machines().any(Machine::has_duty);
        if self.departs_by().is_some_and(|deadline| !has_duty || now.instant >= deadline) {
            (self.departure, self.balance.wake) = (Departure::Done, None);
            for part in self.parts() {
                self.machine_mut(part).into_iter().for_each(|machine| machine.exit = Exit::Now);
                self.turn(now, part, Input::Tick, turns);
            }
        }
    }
}
