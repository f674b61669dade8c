//! Plays a scenario: an API server, a network, and processes that drive their electors.

pub(crate) mod agenda;
pub(crate) mod client_go;
mod clock;
mod kernel;
pub(crate) mod network;
pub mod outsider;
pub(crate) mod process;
mod server;

use std::time::Duration;

use self::{
    agenda::{Agenda, Event},
    process::Process,
    server::Server,
};
pub use self::{
    clock::{Clock, EPOCH},
    server::answer,
};
use kube_handover_proto::{Action, Input};

use crate::{
    check::{Judge, Report},
    fact::{Fact, Observer, Pid},
    scenario::{Act, NodeId, Scenario, Weather},
};

/// Plays `scenario` until it has healed and one leader is steady, or until a check fails.
pub fn play(scenario: &Scenario) -> Report {
    play_for(scenario, &mut ())
}

pub fn play_for(scenario: &Scenario, observer: &mut dyn Observer) -> Report {
    let mut world = World::new(scenario, observer);
    while !world.witnesses.judge.has_seen_enough(world.witnesses.now) && world.advance() {}
    world.witnesses.judge.finish(world.witnesses.now)
}

struct Witnesses<'a> {
    now: Duration,
    judge: Judge,
    observer: &'a mut dyn Observer,
}

impl Witnesses<'_> {
    fn see(&mut self, fact: Fact) {
        self.observer.observe(self.now, fact);
        self.judge.observe(self.now, fact);
    }
}

/// The state of a node, which outlasts its processes.
struct Host {
    clock: Clock,
    process: Option<Pid>,
    lives: u32,
    /// How often its pod has been replaced, each time with a new network namespace.
    pods: u64,
}

struct World<'a> {
    scenario: &'a Scenario,
    witnesses: Witnesses<'a>,
    agenda: Agenda,
    server: Server,
    /// Each with its end.
    weather: Vec<(Option<NodeId>, Weather, Duration)>,
    hosts: Vec<Host>,
    processes: Vec<Process>,
    actions: Vec<Action>,
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Self {
        let mut agenda = Agenda::default();
        for (id, node) in scenario.nodes.iter().enumerate() {
            node.starts.into_iter().for_each(|at| agenda.add(at, Event::Start(id)));
        }
        scenario.script.iter().for_each(|(at, act)| agenda.add(*at, Event::Act(*act)));
        agenda.add(scenario.healed_at(), Event::Heal);
        let host = |node| Host { clock: Clock::of(node), process: None, lives: 0, pods: 0 };
        let mut world = Self {
            scenario,
            witnesses: Witnesses { now: Duration::ZERO, judge: Judge::new(scenario), observer },
            agenda,
            server: Server::default(),
            weather: Vec::new(),
            hosts: scenario.nodes.iter().map(host).collect(),
            processes: Vec::new(),
            actions: Vec::new(),
        };
        world.leave_lease(scenario.found);
        world
    }

    fn now(&self) -> Duration {
        self.witnesses.now
    }

    /// Jumps to the next event or alarm. Returns whether there was one.
    fn advance(&mut self) -> bool {
        let running = self.hosts.iter().filter_map(|host| host.process);
        let alarm = running.filter_map(|pid| Some((self.processes[pid].alarm()?, pid))).min();
        match (alarm, self.agenda.next_time()) {
            (Some((at, pid)), next) if next.is_none_or(|next| at < next) => {
                self.witnesses.now = at.max(self.now());
                self.tell(pid, Input::Tick, None);
            }
            (_, Some(at)) => {
                self.witnesses.now = at;
                self.agenda.pop().into_iter().for_each(|event| self.happen(event));
            }
            (_, None) => return false,
        }
        true
    }

    fn happen(&mut self, event: Event) {
        if let Event::Tell(pid, ..) | Event::WorkSays(pid, ..) | Event::WorkEnds(pid, _) | Event::Abort(pid) =
            event
            && self.processes[pid].frozen_until > self.now()
        {
            return self.agenda.add(self.processes[pid].frozen_until, event);
        }
        match event {
            Event::Act(act) => self.act(act),
            Event::Edit(edit) => self.edit(edit),
            Event::Heal => self.witnesses.see(Fact::Healed),
            Event::Start(node) => self.start(node),
            Event::Arrive(sender, request, reply_delay) => self.serve(sender, request, reply_delay),
            Event::Tell(pid, input, shows) => self.tell(pid, input, shows),
            Event::WorkSays(pid, term, input) => self.hear_work(pid, term, input),
            Event::WorkEnds(pid, term) => self.end_work(pid, term),
            Event::OrphanEnds(pid) => self.end_remains(pid),
            Event::Abort(pid) => self.kill(pid, None),
        }
    }

    fn act(&mut self, act: Act) {
        self.witnesses.see(Fact::Scripted(&act));
        match act {
            Act::To(node, incident) => self.befall(node, incident),
            Act::Network(node, weather) => self.weather.push((node, weather, self.now() + weather.lasting)),
            Act::Outsider(edit) => self.edit(edit),
        }
    }
}
