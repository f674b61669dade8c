//! A candidate's process: it does with its elector's actions what the driver does, as late as it may.

use std::time::Duration;

use kube_handover_proto::{
    Action, Input, Instant, Machine, MachineSettings, Now, Proof, Reason, RequestId, Role, Standing, Trial,
    WatchEvent,
};

use super::{World, agenda::Event, client_go::ClientGo, kernel::Observers};
use crate::{
    fact::{Change, Fact, Name, Pid},
    scenario::{EndedBy, Incident, Kind, Node, NodeId, Program, ms},
};

/// How long work takes to go once it is dropped or killed.
pub const DYING: Duration = ms(5);

enum Elector {
    Ours(Box<Machine>),
    ClientGo(Box<ClientGo>),
}

impl Elector {
    fn handle(&mut self, now: Now, input: Input, actions: &mut Vec<Action>) -> Option<Instant> {
        match self {
            Self::Ours(machine) => {
                machine.handle(now, input, actions);
                machine.next_wake()
            }
            Self::ClientGo(elector) => elector.handle(now, input, actions),
        }
    }

    fn is_ready(&self) -> bool {
        matches!(self, Self::Ours(machine) if machine.summary().can_elect && machine.summary().standing.is_none_or(Standing::is_ready))
    }

    fn finish_by(&self) -> Option<Instant> {
        match self {
            Self::Ours(machine) => machine.summary().finish_by,
            Self::ClientGo(_) => None,
        }
    }
}

pub struct Process {
    pub name: Name,
    pub frozen_until: Duration,
    /// `None` once the process has exited.
    elector: Option<Elector>,
    wake: Option<Duration>,
    awaited: Vec<RequestId>,
    terms: u32,
    working: bool,
    forced: bool,
    /// The socket that it has bound, for as long as it or its work is there.
    pub socket: Option<Proof>,
    pub observers: Observers,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.elector.is_some()
    }

    pub fn alarm(&self) -> Option<Duration> {
        self.wake.map(|wake| wake.max(self.frozen_until))
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        self.awaited.contains(&id)
    }

    fn hang_up(&mut self, id: RequestId) {
        self.awaited.retain(|awaited| *awaited != id);
    }
}

impl World<'_> {
    pub(super) fn node(&self, pid: Pid) -> &Node {
        &self.scenario.nodes[self.processes[pid].name.node]
    }

    pub(super) fn start(&mut self, id: NodeId) {
        let (node, host, pid) = (&self.scenario.nodes[id], &mut self.hosts[id], self.processes.len());
        host.lives += 1;
        host.process = Some(pid);
        let name = Name { node: id, life: host.lives };
        let (clock, socket) = (host.clock, self.proof(name));
        let role = if node.witness_of.is_some() { Role::Witness } else { Role::Candidate };
        let seed =
            fastrand::Rng::with_seed(self.scenario.seed ^ (id as u64) << 32 ^ u64::from(name.life)).u64(..);
        let settings = MachineSettings {
            role,
            proof: socket.clone(),
            reports_health: node.work.starts_in.is_some(),
            trial: node.revision.map(|it| Trial {
                revision: it.name().into(),
                limit: it.start_timeout,
                least: Duration::ZERO,
            }),
            once: node.once,
            ..MachineSettings::new(name.identity(), node.timings, seed)
        };
        let elector = match node.kind {
            Kind::Ours => Elector::Ours(Box::new(Machine::new(settings))),
            Kind::ClientGo => Elector::ClientGo(Box::new(ClientGo::new(settings, node.release))),
        };
        self.witnesses.see(Fact::Started { pid, name, node, clock });
        self.processes.push(Process {
            name,
            frozen_until: Duration::ZERO,
            elector: Some(elector),
            wake: None,
            awaited: Vec::new(),
            terms: 0,
            working: false,
            forced: false,
            socket,
            observers: Observers::default(),
        });
        self.tell(pid, Input::Ready(true), None);
        if node.probed {
            self.tell(pid, Input::ShowAbility, None);
        }
    }

    pub(super) fn tell(&mut self, pid: Pid, input: Input, shows: Option<Change>) {
        let process = &mut self.processes[pid];
        match input {
            Input::Reply(id, _) | Input::Watch(id, _) | Input::HeldBack(id) if !process.awaits(id) => return,
            Input::Reply(id, _) | Input::Watch(id, WatchEvent::Ended | WatchEvent::Failed(_)) => {
                process.hang_up(id)
            }
            _ => {}
        }
        let Some(elector) = &mut process.elector else { return };
        self.witnesses.see(Fact::Told { pid, input: &input, shows });
        let clock = self.hosts[process.name.node].clock;
        let mut actions = std::mem::take(&mut self.actions);
        let (finish_by, ready) = (elector.finish_by(), elector.is_ready());
        let wake = elector.handle(clock.read(self.witnesses.now), input, &mut actions);
        if elector.finish_by() != finish_by {
            self.witnesses.see(Fact::FinishBy(pid, elector.finish_by().map(|instant| clock.when(instant))));
        }
        if elector.is_ready() != ready {
            self.witnesses.see(Fact::Ready(pid, !ready));
        }
        let wake = wake.map(|instant| clock.when(instant));
        process.wake = wake;
        for action in actions.drain(..) {
            self.witnesses.see(Fact::Did(pid, &action));
            self.perform(pid, action);
        }
        self.actions = actions;
        self.witnesses.see(Fact::Rested(pid, wake));
    }

    fn perform(&mut self, pid: Pid, action: Action) {
        let (now, Node { work, revision, .. }) = (self.now(), *self.node(pid));
        let process = &mut self.processes[pid];
        let work_ends = Event::WorkEnds(pid, process.terms);
        match action {
            Action::Send(id, request, _) => {
                process.awaited.push(id);
                self.send(pid, id, request);
            }
            Action::Cancel(id) => process.hang_up(id),
            Action::Begin { .. } => {
                (process.terms, process.working, process.forced) = (process.terms + 1, true, false);
                let word =
                    match revision.map(|revision| revision.program).or(work.starts_in.map(Program::Passes)) {
                        Some(Program::Passes(after)) => Some((after, Input::Healthy)),
                        Some(Program::Exits(after)) => Some((after, Input::Terminate(Reason::WorkFailed))),
                        Some(Program::Hangs) | None => None,
                    };
                if let Some((after, input)) = word {
                    self.agenda.add(now + after, Event::WorkSays(pid, process.terms, input));
                }
            }
            Action::Stop(_) => work.drain.into_iter().for_each(|drain| {
                self.agenda.add(now + drain, Event::WorkEnds(pid, self.processes[pid].terms));
            }),
            Action::Lost(_) if work.ended_by == EndedBy::Loss => self.agenda.add(now + DYING, work_ends),
            Action::Force(_) => {
                process.forced = true;
                if work.ended_by != EndedBy::Abort {
                    self.agenda.add(now + DYING, work_ends);
                }
            }
            Action::Abort { by } => {
                self.agenda.add(self.hosts[process.name.node].clock.when(by).max(now), Event::Abort(pid));
            }
            Action::Probe(key) if !self.is_bound(pid, &key) => {
                self.agenda.add(now, Event::Tell(pid, Input::ProcessDead(key), None));
            }
            Action::Observe(key, _) => self.observe(pid, key),
            Action::DismissWitnesses => self.processes[pid].observers.dismissed = true,
            Action::Closed(_) => self.agenda.add(now + work.settles, Event::Tell(pid, Input::Settled, None)),
            Action::Finished => {
                let node = self.processes[pid].name.node;
                self.hosts[node].pods += 1;
                self.kill(pid, None);
                self.stop_sidecars(node);
            }
            Action::Lost(_) | Action::Probe(_) | Action::Extend { .. } | Action::Notice(_) => {}
        }
    }

    /// The kubelet does so once the pod's main container has exited.
    fn stop_sidecars(&mut self, main: NodeId) {
        let scenario = self.scenario;
        for id in (0..scenario.nodes.len()).filter(|id| scenario.nodes[*id].witness_of == Some(main)) {
            self.befall(id, Incident::Sigterm);
        }
    }

    pub(super) fn hear_work(&mut self, pid: Pid, term: u32, input: Input) {
        if self.processes[pid].working && self.processes[pid].terms == term {
            self.tell(pid, input, None);
        }
    }

    pub(super) fn end_work(&mut self, pid: Pid, term: u32) {
        let hooked = self.node(pid).work.hooked;
        let process = &mut self.processes[pid];
        if process.working && process.terms == term && process.elector.is_some() {
            process.working = false;
            let input = if hooked && process.forced { Input::WorkAbandoned } else { Input::WorkStopped };
            self.witnesses.see(Fact::WorkGone(pid));
            self.tell(pid, input, None);
        }
    }

    /// Ends the process. With `orphan`, its work runs on for so long.
    pub(super) fn kill(&mut self, pid: Pid, orphan: Option<Duration>) {
        let (now, restart) = (self.now(), self.node(pid).restart);
        let process = &mut self.processes[pid];
        if process.elector.take().is_none() {
            return;
        }
        process.awaited.clear();
        self.hosts[process.name.node].process = None;
        if let Some(delay) = restart {
            self.agenda.add(now + delay, Event::Start(process.name.node));
        }
        match orphan.filter(|_| process.working) {
            Some(span) => self.agenda.add(now + span, Event::OrphanEnds(pid)),
            None => self.end_remains(pid),
        }
        self.witnesses.see(Fact::Exited(pid));
    }

    pub(super) fn end_remains(&mut self, pid: Pid) {
        self.processes[pid].socket = None;
        if std::mem::take(&mut self.processes[pid].working) {
            self.witnesses.see(Fact::WorkGone(pid));
        }
        self.end_container(pid);
    }

    fn die_slowly(&mut self, pid: Pid, span: Duration) {
        let (now, node) = (self.now(), self.processes[pid].name.node);
        self.kill(pid, Some(span));
        self.processes[pid].socket = None;
        if let Some(delay) = self.node(pid).restart {
            self.agenda.cancel(|event| matches!(event, Event::Start(id) if *id == node));
            self.agenda.add(now + span + delay, Event::Start(node));
        }
    }

    pub(super) fn befall(&mut self, node: NodeId, incident: Incident) {
        let now = self.now();
        let Some(pid) = self.hosts[node].process else { return };
        let mut tell =
            |after: Duration, input: Input| self.agenda.add(now + after, Event::Tell(pid, input, None));
        match incident {
            Incident::Sigterm => tell(Duration::ZERO, Input::Terminate(Reason::Shutdown)),
            Incident::SecondSignal => {
                tell(Duration::ZERO, Input::Terminate(Reason::Shutdown));
                tell(Duration::ZERO, Input::Force);
            }
            Incident::PreStop { sigterm_after } => {
                tell(Duration::ZERO, Input::End(Reason::PreStop));
                tell(sigterm_after, Input::Terminate(Reason::Shutdown));
            }
            Incident::End(reason) => tell(Duration::ZERO, Input::End(reason)),
            Incident::Unready(span) => {
                tell(Duration::ZERO, Input::Ready(false));
                tell(span, Input::Ready(true));
            }
            Incident::LastTerm => tell(Duration::ZERO, Input::LastTerm),
            Incident::GiveWay(span) => tell(Duration::ZERO, Input::GiveWay(span)),
            Incident::GiveUpAfter(span) => tell(Duration::ZERO, Input::GiveUpAfter(span)),
            Incident::Crash => self.kill(pid, None),
            Incident::Orphan(span) => self.kill(pid, Some(span)),
            Incident::SlowDeath(span) => self.die_slowly(pid, span),
            Incident::ForgedDeath => self.report_end(pid),
            // A thaw that moved would change the order of the inputs that wait for it.
            Incident::Freeze(_) if self.processes[pid].frozen_until >= now && !now.is_zero() => {}
            Incident::Freeze(span) => {
                let until = now + span;
                self.processes[pid].frozen_until = until;
                self.witnesses.see(Fact::Frozen { pid, until });
            }
            Incident::WallStep { seconds } => self.hosts[node].clock.step_wall(seconds),
            Incident::WallStandsStill => self.hosts[node].clock.stop_wall(now),
            Incident::WatchEnds => self.close_watches(pid, Some(WatchEvent::Ended)),
            Incident::WatchMerges(gap) => self.merge_watches(pid, gap),
            Incident::WatchDies => self.close_watches(pid, None),
        }
    }
}
