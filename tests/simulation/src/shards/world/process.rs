//! A replica's process: it does with its elector's actions what the driver does.

use std::{collections::BTreeMap, time::Duration};

use kube_handover_proto::{
    Action, Init, Input, Instant, Layout, Machine, MachineSettings, Notice, Now, Part, ProcessKey, Proof,
    Reason, Reply, RequestId, Role, ShardIndex, ShardSet, Sighting, Site, Standing, Trial, Turns, Version,
    WatchEvent,
};

use super::{Event, Stimulus, World, server::Stream};
use crate::{
    fact::{Name, Pid},
    scenario::{EndedBy, Incident, Kind, NodeId, Work, ms, secs},
    shards::{
        history::{Keys, Life, Term},
        scenario::Program,
    },
    world::{client_go::ClientGo, process::DYING},
};

const PROMPT: Work = Work::draining(ms(50));

/// What a replica of ours elects with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Ours {
    Sharded(Box<ShardSet>),
    OneLeader(Box<Machine>),
}

impl Ours {
    pub fn new(settings: MachineSettings, layout: Option<Layout>) -> Self {
        if layout.is_some() || settings.role == Role::Witness {
            Self::Sharded(Box::new(ShardSet::new(settings, layout)))
        } else {
            Self::OneLeader(Box::new(Machine::new(settings)))
        }
    }

    /// Without a `part`, the input concerns the whole replica.
    pub fn handle(&mut self, now: Now, part: Option<Part>, input: Input, turns: &mut Turns) {
        match (self, part) {
            (Self::OneLeader(machine), _) => {
                machine.handle(now, input, turns.entry(Part::Whole).or_default())
            }
            (Self::Sharded(set), Some(part)) => set.handle(now, part, input, turns),
            (Self::Sharded(set), None) if input == Input::Tick => set.tick(now, turns),
            (Self::Sharded(set), None) => set.handle_all(now, input, turns),
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        match self {
            Self::Sharded(set) => set.next_wake(),
            Self::OneLeader(machine) => machine.next_wake(),
        }
    }

    pub fn is_finished(&self) -> bool {
        match self {
            Self::Sharded(set) => set.is_finished(),
            Self::OneLeader(machine) => machine.summary().reason == Reason::Stopped,
        }
    }
}

enum Elector {
    Ours(Ours),
    ClientGo(Box<ClientGo>),
}

#[derive(Default)]
pub struct Process {
    pub frozen_until: Duration,
    pub stream: Stream,
    /// `None` once the process has exited.
    elector: Option<Elector>,
    wake: Option<Duration>,
    awaited: Vec<(Part, RequestId)>,
    seen: BTreeMap<Part, Version>,
    /// The terms at work, by their place in the history, and whether they have been forced.
    terms: BTreeMap<Part, (usize, bool)>,
    /// Those who follow its container.
    observers: Vec<(Pid, Part)>,
}

impl Process {
    pub fn alarm(&self) -> Option<Duration> {
        self.wake.map(|wake| wake.max(self.frozen_until))
    }

    pub fn awaits(&self, part: Part, id: RequestId) -> bool {
        self.awaited.contains(&(part, id))
    }

    fn hang_up(&mut self, part: Part, id: RequestId) {
        self.awaited.retain(|awaited| *awaited != (part, id));
    }
}

fn key(name: Name) -> ProcessKey {
    ProcessKey(name.to_string().into())
}

impl World<'_> {
    pub(super) fn start(&mut self, id: NodeId) {
        let (replica, pid) = (&self.scenario.replicas[id], self.processes.len());
        if replica.retires.is_some_and(|at| at <= self.now) {
            return;
        }
        let node = replica.node;
        let earlier = self.history.lives.iter().filter(|life| life.name.node == id).count();
        let (name, pod) = (Name { node: id, life: earlier as u32 + 1 }, node.witness_of.unwrap_or(id));
        let site = Site { host: "host".into(), boot_id: "boot".into(), netns_cookie: pod as u64 };
        let proof = Proof { site, process: key(name), init: Some(Init { inode: 1, is_holder: true }) };
        let settings = MachineSettings {
            role: if node.witness_of.is_some() { Role::Witness } else { Role::Candidate },
            proof: self.scenario.replicas[pod].node.pod.map(|_| proof),
            revision: Some(replica.revision_name()),
            trial: replica.program.map(|_| Trial {
                revision: replica.revision_name(),
                limit: secs(30),
                least: secs(5),
            }),
            ..MachineSettings::new(name.identity(), node.timings, self.luck.u64(..))
        };
        let elector = match node.kind {
            Kind::Ours => Elector::Ours(Ours::new(settings, replica.layout.clone())),
            Kind::ClientGo => Elector::ClientGo(Box::new(ClientGo::new(settings, node.release))),
        };
        self.processes.push(Process { elector: Some(elector), ..Process::default() });
        self.history.lives.push(Life {
            name,
            replica: replica.clone(),
            clock: self.clocks[id],
            started: self.now,
            waived: None,
            signalled: None,
            exited: None,
            freezes: Vec::new(),
            requests: Vec::new(),
            sightings: Vec::new(),
        });
        self.tell(pid, None, Input::Ready(true));
        if node.probed {
            self.tell(pid, None, Input::ShowAbility);
        }
    }

    pub(super) fn tell(&mut self, pid: Pid, part: Option<Part>, input: Input) {
        let (process, life) = (&mut self.processes[pid], &mut self.history.lives[pid]);
        let lease = part.unwrap_or(Part::Whole);
        match input {
            Input::Reply(id, _) | Input::Watch(id, _) if !process.awaits(lease, id) => return,
            Input::Reply(id, _) | Input::Watch(id, WatchEvent::Ended | WatchEvent::Failed(_)) => {
                process.hang_up(lease, id)
            }
            Input::Terminate(_) if life.exited.is_none() => _ = life.signalled.get_or_insert(self.now),
            _ => {}
        }
        if let Input::Reply(_, Reply::Found(record)) | Input::Watch(_, WatchEvent::Changed(record)) = &input
            && let Some(version) = record.version.filter(|version| Some(version) > process.seen.get(&lease))
        {
            process.seen.insert(lease, version);
            life.sightings.push((self.now, lease, version));
        }
        let (clock, mut turns) = (self.clocks[life.name.node], Turns::new());
        let now = clock.read(self.now);
        let (wake, is_finished) = match &mut process.elector {
            None => return,
            Some(Elector::Ours(ours)) => {
                ours.handle(now, part, input, &mut turns);
                (ours.next_wake(), ours.is_finished())
            }
            Some(Elector::ClientGo(elector)) => {
                let actions = turns.entry(lease).or_default();
                (elector.handle(now, input, actions), actions.contains(&Action::Finished))
            }
        };
        process.wake = wake.map(|instant| clock.when(instant));
        for (part, actions) in turns {
            actions.into_iter().for_each(|action| self.perform(pid, part, action));
        }
        if is_finished {
            self.kill(pid);
        }
    }

    fn work(&self, pid: Pid, part: Part) -> Work {
        let replica = &self.history.lives[pid].replica;
        let is_prompt =
            self.now > self.healed_at || replica.slow_shard.is_some_and(|slow| part != Part::Shard(slow));
        if is_prompt { PROMPT } else { replica.node.work }
    }

    fn perform(&mut self, pid: Pid, part: Part, action: Action) {
        let (now, work) = (self.now, self.work(pid, part));
        let (process, life) = (&mut self.processes[pid], &self.history.lives[pid]);
        match action {
            Action::Send(id, request, _) => {
                process.awaited.push((part, id));
                self.send(pid, part, id, request);
            }
            Action::Cancel(id) => process.hang_up(part, id),
            Action::Begin { token, .. } => {
                process.terms.insert(part, (self.history.terms.len(), false));
                let keys = Keys::of(life.replica.layout.as_ref(), part);
                let term = Term {
                    pid,
                    part,
                    keys,
                    token,
                    began: now,
                    confirmed: now,
                    stopped: None,
                    lost: None,
                    gone: None,
                };
                if let Some(program) = life.replica.program {
                    let fails = now < self.healed_at
                        && match program {
                            Program::Sound => false,
                            Program::Exits => true,
                            Program::FailsOnFirstShard => part == Part::Shard(ShardIndex(0)),
                        };
                    let news = if fails { Input::End(Reason::WorkFailed) } else { Input::Healthy };
                    let stimulus = Stimulus::WorkSays(self.history.terms.len(), Box::new(news));
                    self.agenda.add(now + ms(200), Event::In(pid, stimulus));
                }
                self.history.terms.push(term);
            }
            Action::Abort { by } => {
                self.agenda.add(life.clock.when(by).max(now), Event::In(pid, Stimulus::Abort))
            }
            Action::Notice(Notice::Standing(Standing::Waived)) => {
                _ = self.history.lives[pid].waived.get_or_insert(now)
            }
            Action::Closed(_) => self.post(now + work.settles, pid, part, Input::Settled),
            Action::Probe(key) if self.owner(&key).is_none() => {
                self.post(now, pid, part, Input::ProcessDead(key))
            }
            Action::Observe(key, _) => {
                let owner =
                    self.owner(&key).inspect(|owner| self.processes[*owner].observers.push((pid, part)));
                let sighting = owner.map_or(Sighting::Lost("refused".into()), |_| Sighting::Running);
                self.post(now, pid, part, Input::Container(key, sighting));
            }
            _ => self.press_work(pid, part, work, &action),
        }
    }

    fn press_work(&mut self, pid: Pid, part: Part, work: Work, action: &Action) {
        let Some((place, forced)) = self.processes[pid].terms.get_mut(&part) else { return };
        let term = &mut self.history.terms[*place];
        let ends_in = match *action {
            Action::Extend { .. } => return term.confirmed = self.now,
            Action::Stop(reason) => {
                term.stopped = Some((self.now, reason));
                work.drain
            }
            Action::Lost(_) => {
                term.lost = Some(self.now);
                (work.ended_by == EndedBy::Loss).then_some(DYING)
            }
            Action::Force(_) => {
                *forced = true;
                (work.ended_by != EndedBy::Abort).then_some(DYING)
            }
            _ => None,
        };
        if let Some(span) = ends_in {
            self.agenda.add(self.now + span, Event::In(pid, Stimulus::WorkEnds(*place)));
        }
    }

    pub(super) fn end_work(&mut self, place: usize) {
        let Term { pid, part, gone: None, .. } = self.history.terms[place] else { return };
        self.history.terms[place].gone = Some(self.now);
        let forced = self.processes[pid].terms.remove(&part).is_some_and(|(_, forced)| forced);
        let input =
            if forced && self.work(pid, part).hooked { Input::WorkAbandoned } else { Input::WorkStopped };
        self.tell(pid, Some(part), input);
    }

    fn owner(&self, process: &ProcessKey) -> Option<Pid> {
        self.history.lives.iter().position(|life| life.exited.is_none() && key(life.name) == *process)
    }

    pub(super) fn kill(&mut self, pid: Pid) {
        let (process, life) = (std::mem::take(&mut self.processes[pid]), &mut self.history.lives[pid]);
        if process.elector.is_none() {
            return;
        }
        life.exited = Some(self.now);
        let name = life.name;
        if let Some(delay) = life.replica.node.restart {
            self.agenda.add(self.now + delay, Event::Start(name.node));
        }
        process.terms.into_values().for_each(|(place, _)| self.history.terms[place].gone = Some(self.now));
        for (observer, part) in process.observers {
            self.post(self.now, observer, part, Input::Container(key(name), Sighting::Gone));
        }
    }

    pub(super) fn befall(&mut self, node: NodeId, incident: Incident) {
        let runs = |life: &Life| life.name.node == node && life.exited.is_none();
        let Some(pid) = self.history.lives.iter().position(runs) else { return };
        let (now, at_once) = (self.now, Duration::ZERO);
        let mut tell =
            |after, input| self.agenda.add(now + after, Event::In(pid, Stimulus::TellAll(Box::new(input))));
        match incident {
            Incident::Sigterm => tell(at_once, Input::Terminate(Reason::Shutdown)),
            Incident::SecondSignal => {
                tell(at_once, Input::Terminate(Reason::Shutdown));
                tell(at_once, Input::Force);
            }
            Incident::PreStop { sigterm_after } => {
                tell(at_once, Input::End(Reason::PreStop));
                tell(sigterm_after, Input::Terminate(Reason::Shutdown));
            }
            Incident::End(Reason::StepDown) => tell(at_once, Input::End(Reason::StepDown)),
            // Work fails in one shard at a time.
            Incident::End(reason) => {
                if let Some(&part) = self.luck.choice(self.processes[pid].terms.keys()) {
                    self.post(now, pid, part, Input::End(reason));
                }
            }
            Incident::Unready(span) => {
                tell(at_once, Input::Ready(false));
                tell(span, Input::Ready(true));
            }
            Incident::GiveWay(span) => self.post(now, pid, Part::Whole, Input::GiveWay(span)),
            Incident::Crash => self.kill(pid),
            // A thaw that moved would change the order of the inputs that wait for it.
            Incident::Freeze(_) if self.processes[pid].frozen_until >= now => {}
            Incident::Freeze(span) => {
                self.processes[pid].frozen_until = now + span;
                self.history.lives[pid].freezes.push(now..now + span);
            }
            Incident::WallStep { seconds } => self.clocks[node].step_wall(seconds),
            Incident::WallStandsStill => self.clocks[node].stop_wall(now),
            Incident::WatchEnds => self.close_stream(pid, Some(WatchEvent::Ended)),
            Incident::WatchDies => self.close_stream(pid, None),
            other => unimplemented!("{other:?} in a history of shards"),
        }
    }
}
