//! The task that feeds a replica's machines, and hands what they say to the driver of each Lease.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{runtime::Handle, sync::watch, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Destination, LeaseEnd, Seats,
    driver::{Driver, Surroundings},
};
use crate::{
    Error,
    api::LeaseApi,
    candidate::{Candidate, Inbox},
    names::LeaseName,
    proto::{Input, Instant, Machine, MachineSettings, Now, Part, Proof, Reason, Role, ShardSet, Turns},
    runtime::Thread,
};

/// Tokio's timers stand still while the machine is suspended, so a leader looks at the clock this often.
const LONGEST_SLEEP_WHILE_LEADING: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

enum Machines {
    /// An ordinary election. Its Lease stands in the place of the first shard.
    One(Box<Machine>),
    Set(Box<ShardSet>),
}

/// Whom an input is for.
enum Addressee {
    Replica,
    Lease(Part),
    /// Those whose time has come.
    Due,
}

impl Machines {
    fn feed(&mut self, now: Now, addressee: Addressee, input: Input) -> Turns {
        let mut turns = Turns::new();
        match (self, addressee) {
            (Self::One(machine), _) => machine.handle(now, input, turns.entry(Inbox::FIRST).or_default()),
            (Self::Set(set), Addressee::Replica) => set.handle_all(now, input, &mut turns),
            (Self::Set(set), Addressee::Lease(part)) => set.handle(now, part, input, &mut turns),
            (Self::Set(set), Addressee::Due) => set.tick(now, &mut turns),
        }
        turns
    }

    fn get(&self, part: Part) -> Option<&Machine> {
        match self {
            Self::One(machine) => Some(machine),
            Self::Set(set) => set.machine(part),
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        match self {
            Self::One(machine) => machine.next_wake(),
            Self::Set(set) => set.next_wake(),
        }
    }

    fn is_finished(&self) -> bool {
        match self {
            Self::One(machine) => machine.summary().reason == Reason::Stopped,
            Self::Set(set) => set.is_finished(),
        }
    }
}

pub(crate) struct Elector {
    machines: Machines,
    drivers: BTreeMap<Part, Box<Driver>>,
    /// Those of the Leases that have no driver yet.
    seats: Seats,
    surroundings: Arc<Surroundings>,
}

impl Elector {
    /// Starts the task, which ends with the last hook. `None` if the replica is shut down before it has
    /// a client: a credential plugin can take any time.
    pub async fn start(
        seats: Seats,
        candidate: Arc<Candidate>,
        proof: Option<Proof>,
        may_stand: watch::Receiver<bool>,
        report_end: impl Fn(LeaseEnd) + Send + Sync + 'static,
    ) -> Result<Option<JoinHandle<Result<(), Error>>>, Error> {
        let Candidate { commons, settings, identity, link } = &*candidate;
        let name = LeaseName::new(&settings.namespace, &settings.name)?;
        let (application, runtime) =
            (Handle::current(), commons.runtime(Thread::Elector).map_err(Error::Start)?);
        let mut api = None;
        if let Some(link) = link.clone() {
            let connecting = AbortOnDropHandle::new(runtime.spawn(LeaseApi::over(link, name)));
            let Some(joined) = commons.shutdown.begun.run_until_cancelled(connecting).await else {
                return Ok(None);
            };
            api = Some(joined.unwrap_or_else(|panic| Err(panic.into())).map_err(Error::Client)?);
        }
        // Leases in memory have no admission, no Services and no Events.
        let is_cluster = api.is_some() && commons.config().is_some();
        let destination = Destination::of(settings, commons.config())?.filter(|_| is_cluster);
        let machine = MachineSettings {
            revision: settings.revision.as_deref().map(Into::into),
            reports_health: settings.reports_health,
            trial: settings.trial.clone(),
            reports_route: destination.is_some(),
            once: settings.once,
            role: settings.role,
            proof,
            ..MachineSettings::new(identity.clone(), settings.timings, fastrand::u64(..))
        };
        let machines = match (commons.sharding.get(), settings.role) {
            (None, Role::Candidate) => Machines::One(Box::new(Machine::new(machine))),
            (sharding, _) => {
                Machines::Set(Box::new(ShardSet::new(machine, sharding.map(|it| it.layout.clone()))))
            }
        };
        let surroundings = Arc::new(Surroundings {
            has_shards: matches!(machines, Machines::Set(_)),
            candidate,
            api,
            is_cluster,
            destination,
            application,
            report_end: Box::new(report_end),
        });
        let mut elector = Box::new(Self { machines, drivers: BTreeMap::new(), seats, surroundings });
        let _inside = runtime.enter();
        // From here on, the end of the task is the death of a driver.
        elector.driver(if elector.surroundings.has_shards { Part::Whole } else { Inbox::FIRST });
        Ok(Some(tokio::spawn(elector.run(may_stand))))
    }

    /// Returns how the terms went that the election ended with, if it ended with any.
    async fn run(mut self: Box<Self>, mut may_stand: watch::Receiver<bool>) -> Result<(), Error> {
        let commons = self.surroundings.candidate.commons.clone();
        let (mut terminating, mut forced) = (false, false);
        may_stand.mark_changed();
        while !self.machines.is_finished() {
            let sleep = self.time_to_sleep();
            // The shutdown goes first, so that the machines know of it when they hear what followed from it.
            let (addressee, input) = tokio::select! {
                biased;
                reason = commons.shutdown.reason(), if !terminating => (Addressee::Replica, Input::Terminate(reason)),
                () = commons.shutdown.forced.cancelled(), if !forced => (Addressee::Replica, Input::Force),
                Ok(()) = may_stand.changed() => (Addressee::Replica, Input::Ready(*may_stand.borrow_and_update())),
                // Other shards' inputs must not keep one from its deadline.
                () = std::future::ready(()), if sleep.is_zero() && self.surroundings.has_shards => (Addressee::Due, Input::Tick),
                Some(letter) = self.seats.inputs.recv() => match *letter {
                    (_, Input::ShowAbility) => (Addressee::Replica, Input::ShowAbility),
                    (_, input @ Input::GiveWay(_)) => (Addressee::Lease(Part::Whole), input),
                    (part, input) => (Addressee::Lease(part), input),
                },
                () = tokio::time::sleep(sleep) => (Addressee::Due, Input::Tick),
            };
            terminating |= matches!(input, Input::Terminate(_));
            forced |= input == Input::Force;
            self.feed(commons.clock.now(), addressee, input);
        }
        let endings = join_all(std::mem::take(&mut self.drivers).into_values().map(Driver::finish));
        drop(self);
        endings.await.into_iter().collect()
    }

    fn feed(&mut self, now: Now, addressee: Addressee, input: Input) {
        for (part, actions) in self.machines.feed(now, addressee, input) {
            self.driver(part);
            if let Some((driver, machine)) = self.drivers.get_mut(&part).zip(self.machines.get(part)) {
                driver.carry_out(now, actions, &machine.summary());
            }
        }
    }

    /// Makes sure that the Lease has a driver.
    fn driver(&mut self, part: Part) {
        let driver = || Box::new(Driver::new(self.seats.take(part), self.surroundings.clone()));
        self.drivers.entry(part).or_insert_with(driver);
    }

    fn time_to_sleep(&self) -> Duration {
        let leads = self.drivers.values().any(|driver| driver.has_term());
        let longest = if leads { LONGEST_SLEEP_WHILE_LEADING } else { LONGEST_SLEEP };
        let clock = self.surroundings.candidate.commons.clock;
        self.machines.next_wake().map_or(longest, |wake| clock.until(wake).min(longest))
    }
}
