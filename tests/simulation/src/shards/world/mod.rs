//! Plays a scenario of shards: an API server with several Leases, a network, and the replicas' processes.

mod process;
mod server;

use std::time::Duration;

use fastrand::Rng;
use kube_handover_proto::{Input, Part, Request};

use self::process::Process;
pub(crate) use self::{process::Ours, server::Server};
use super::{
    check,
    history::{History, Term},
    scenario::{Act, Leases, Scenario},
};
use crate::{
    fact::{Pid, Sender},
    scenario::{Incident, NodeId, Weather, secs},
    world::{Clock, agenda::Agenda},
};

/// Plays `scenario` until it has healed and come to rest, or should have.
pub fn play(scenario: &Scenario) -> History {
    let mut world = World::new(scenario);
    let due = world.healed_at + check::time_to_recover(scenario);
    let mut until = world.healed_at;
    while until < due && check::rest(&world.history, world.healed_at).is_err() || until == world.healed_at {
        until += secs(2);
        while world.advance(until) {}
        world.history.lasted = until;
    }
    world.history
}

enum Event {
    Act(Act),
    Start(NodeId),
    /// A request reaches the server. Its reply takes this much longer than usual, or never comes.
    Arrive(Sender, Part, Box<Request>, Option<Duration>),
    StreamOpens(Pid),
    /// It waits while the process is frozen.
    In(Pid, Stimulus),
}

enum Stimulus {
    Tell(Part, Box<Input>),
    TellAll(Box<Input>),
    /// The work of this term of the history ends.
    WorkEnds(usize),
    /// It has this to say, unless it has ended.
    WorkSays(usize, Box<Input>),
    Abort,
}

struct World<'a> {
    scenario: &'a Scenario,
    healed_at: Duration,
    now: Duration,
    luck: Rng,
    agenda: Agenda<Event>,
    server: Server,
    /// Each with its end.
    weather: Vec<(Option<NodeId>, Leases, Weather, Duration)>,
    clocks: Vec<Clock>,
    processes: Vec<Process>,
    history: History,
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut agenda = Agenda::default();
        for (id, replica) in scenario.replicas.iter().enumerate() {
            replica.node.starts.into_iter().for_each(|at| agenda.add(at, Event::Start(id)));
            replica
                .retires
                .into_iter()
                .for_each(|at| agenda.add(at, Event::Act(Act::To(id, Incident::Sigterm))));
        }
        scenario.script.iter().for_each(|(at, act)| agenda.add(*at, Event::Act(*act)));
        Self {
            scenario,
            healed_at: scenario.healed_at(),
            now: Duration::ZERO,
            luck: Rng::with_seed(scenario.seed),
            agenda,
            server: Server::default(),
            weather: Vec::new(),
            clocks: scenario.replicas.iter().map(|replica| Clock::of(&replica.node)).collect(),
            processes: Vec::new(),
            history: History::default(),
        }
    }

    /// Jumps to the next event or alarm. Returns whether there was one by `until`.
    fn advance(&mut self, until: Duration) -> bool {
        let alarm = self.processes.iter().zip(0..).filter_map(|(it, pid)| Some((it.alarm()?, pid))).min();
        match (alarm.filter(|(at, _)| *at <= until), self.agenda.next_time().filter(|at| *at <= until)) {
            (Some((at, pid)), next) if next.is_none_or(|next| at < next) => {
                self.now = at.max(self.now);
                self.tell(pid, None, Input::Tick);
            }
            (_, Some(at)) => {
                self.now = at;
                self.agenda.pop().into_iter().for_each(|event| self.happen(event));
            }
            (_, None) => return false,
        }
        true
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Act(Act::To(node, incident)) => self.befall(node, incident),
            Event::Act(Act::Network(node, leases, weather)) => {
                self.weather.push((node, leases, weather, self.now + weather.lasting))
            }
            Event::Act(Act::Outsider(part, edit)) => self.edit(part, edit),
            Event::Start(node) => self.start(node),
            Event::Arrive(sender, part, request, reply_delay) => {
                self.serve(sender, part, *request, reply_delay)
            }
            Event::StreamOpens(pid) => self.open_stream(pid),
            Event::In(pid, _) if self.processes[pid].frozen_until > self.now => {
                self.agenda.add(self.processes[pid].frozen_until, event)
            }
            Event::In(pid, Stimulus::Tell(part, input)) => self.tell(pid, Some(part), *input),
            Event::In(pid, Stimulus::TellAll(input)) => self.tell(pid, None, *input),
            Event::In(_, Stimulus::WorkEnds(term)) => self.end_work(term),
            Event::In(pid, Stimulus::WorkSays(term, input)) => {
                if let Term { part, gone: None, .. } = self.history.terms[term] {
                    self.tell(pid, Some(part), *input);
                }
            }
            Event::In(pid, Stimulus::Abort) => self.kill(pid),
        }
    }

    fn post(&mut self, at: Duration, pid: Pid, part: Part, input: Input) {
        self.agenda.add(at, Event::In(pid, Stimulus::Tell(part, Box::new(input))));
    }
}
