//! The states of the model, and the moves between them.
//!
//! Time stands still while anything is under way, unless a fault has made that late. What is late can
//! arrive at any later point, or never.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use kube_handover_proto::{
    Action, Input, Machine, MachineSettings, ProcessKey, Proof, Reason, Record, Request, RequestId, Site,
    Version, WatchEvent, store::Store,
};

use super::{Bounds, FAULTS_UNTIL, HORIZON, TIMINGS};
use crate::{
    fact::Name,
    scenario::{Edit, Node, NodeId, ms},
    world::{Clock, answer, outsider},
};

/// The second candidate's clock is nearly as fast as the promise allows: 3 s of lease to 2 s of work.
pub(super) fn clock(id: NodeId) -> Clock {
    Clock::of(&Node { fast_permille: if id == 1 { 490 } else { 0 }, ..Node::ours(Duration::ZERO) })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// To the next alarm.
    Wait,
    /// The nth message arrives. A request is answered at once.
    Arrive(usize),
    WatchDelivers(NodeId),
    WorkEnds(NodeId),
    /// The hooks after a term end. They can take any time.
    Settles(NodeId),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RequestLate(usize),
    ReplyLate(usize),
    WatchLate(NodeId),
    /// What it has not delivered is dropped, and it opens again with the current state.
    WatchMerges(NodeId),
    CutOff(NodeId),
    Sigterm(NodeId),
    /// It restarts in the same pod, unless the Lease has been deleted: a newcomer is then a known limit.
    Crash(NodeId),
    Edit(Edit),
}

/// What the last move showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    ReleaseAtWork,
    BeginAmidHooks,
    OldToken,
    Revival,
    QueueJumped,
    SuccessorLeads,
    TakeoverAtExpiry,
    ReleaseForDead,
    WriteBack,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Work {
    None,
    Running,
    /// It can end at any point, or stay until the process is ended.
    Stopping {
        lost: bool,
        aborted_at: Option<Duration>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Candidate {
    /// `None` before it starts and after it exits.
    machine: Option<Machine>,
    lives: u32,
    starts: Option<Duration>,
    work: Work,
    settling: bool,
    cut_off: bool,
    watch: Option<RequestId>,
    events: VecDeque<WatchEvent>,
    watch_late: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Body {
    Request(Request),
    Answer(Input),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Message {
    /// The node, its process and the request. Messages are kept in this order, so equal states look equal.
    key: (NodeId, u32, RequestId),
    body: Body,
    late: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    now: Duration,
    store: Store,
    candidates: Vec<Arc<Candidate>>,
    messages: Vec<Arc<Message>>,
    faults: u8,
    deleted: bool,
    last_token: Version,
    /// Who has to lead next, after a release in a history with no other fault than its signal.
    successor: Option<NodeId>,
    events: Vec<Event>,
}

impl State {
    /// In a race two candidates start together, and a third joins them.
    pub fn new(bounds: &Bounds) -> Self {
        let candidate = |id| Candidate {
            machine: None,
            lives: 0,
            starts: Some(if id < 2 && bounds.race { Duration::ZERO } else { ms(200) * id as u32 }),
            work: Work::None,
            settling: false,
            cut_off: false,
            watch: None,
            events: VecDeque::new(),
            watch_late: false,
        };
        let mut state = Self {
            now: Duration::ZERO,
            store: Store::default(),
            candidates: (0..bounds.candidates).map(candidate).map(Arc::new).collect(),
            messages: Vec::new(),
            faults: 0,
            deleted: false,
            last_token: Version::default(),
            successor: None,
            events: Vec::new(),
        };
        let mut moves = Vec::new();
        while !bounds.race && state.now < FAULTS_UNTIL {
            state.moves(bounds, &mut moves);
            state =
                moves.drain(..).next().map(|first| state.after(first)).expect("a leader always has an alarm");
        }
        state
    }

    pub fn workers(&self) -> usize {
        self.candidates.iter().filter(|candidate| candidate.work != Work::None).count()
    }

    pub fn shows(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    pub fn moves(&self, bounds: &Bounds, moves: &mut Vec<Move>) {
        let mut busy = self.messages.iter().any(|message| !message.late);
        moves.extend((0..self.messages.len()).map(Move::Arrive));
        for (id, candidate) in self.candidates.iter().enumerate() {
            busy |= !candidate.events.is_empty() && !candidate.watch_late;
            moves.extend(candidate.events.front().map(|_| Move::WatchDelivers(id)));
            moves.extend(matches!(candidate.work, Work::Stopping { .. }).then_some(Move::WorkEnds(id)));
            moves.extend(candidate.settling.then_some(Move::Settles(id)));
        }
        moves.extend(self.next_alarm().filter(|at| !busy && *at <= HORIZON).map(|_| Move::Wait));
        if self.faults < bounds.faults && self.now <= FAULTS_UNTIL {
            moves.extend(self.possible_faults().into_iter().map(Move::Fault));
        }
    }

    fn possible_faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, _) in self.messages.iter().enumerate().filter(|(_, message)| !message.late) {
            faults.extend([Fault::RequestLate(index), Fault::ReplyLate(index)]);
        }
        for (id, candidate) in self.candidates.iter().enumerate().filter(|(_, it)| it.machine.is_some()) {
            faults.extend([Fault::Sigterm(id), Fault::Crash(id)]);
            faults.extend(candidate.watch.map(|_| Fault::WatchMerges(id)));
            faults.extend((!candidate.cut_off).then_some(Fault::CutOff(id)));
            faults.extend(
                (!candidate.events.is_empty() && !candidate.watch_late).then_some(Fault::WatchLate(id)),
            );
        }
        if let Some(stored) = self.store.get().filter(|record| record.holder().is_some()) {
            faults.extend([Edit::ClearHolder, Edit::StepDown].map(Fault::Edit));
            faults.extend(self.is_known_to_all(stored).then_some(Fault::Edit(Edit::Delete)));
        }
        faults
    }

    /// Whether a deletion now is outside the limit: all have seen this holder, and no create is in flight.
    fn is_known_to_all(&self, stored: &Record) -> bool {
        let knows = |candidate: &Arc<Candidate>| match &candidate.machine {
            Some(machine) => machine.summary().record.is_some_and(|seen| {
                seen.uid == stored.uid
                    && seen.holder() == stored.holder()
                    && seen.spec.acquired == stored.spec.acquired
            }),
            None => candidate.starts.is_none(),
        };
        let creates = |message: &Arc<Message>| matches!(message.body, Body::Request(Request::Create(_)));
        self.candidates.iter().all(knows) && !self.messages.iter().any(creates)
    }

    fn alarms(&self, id: NodeId) -> [Option<Duration>; 3] {
        let candidate = &self.candidates[id];
        let wake = candidate.machine.as_ref().and_then(Machine::next_wake).map(|wake| clock(id).when(wake));
        let abort = if let Work::Stopping { aborted_at, .. } = candidate.work { aborted_at } else { None };
        [abort, candidate.starts, wake]
    }

    fn next_alarm(&self) -> Option<Duration> {
        (0..self.candidates.len()).flat_map(|id| self.alarms(id)).flatten().min()
    }

    pub fn after(&self, step: Move) -> Self {
        let mut next = Self { events: Vec::new(), ..self.clone() };
        match step {
            Move::Wait => next.wait(),
            Move::Arrive(index) => next.arrive(index, false),
            Move::WatchDelivers(id) => {
                let candidate = next.candidate(id);
                if let (Some(watch), Some(event)) = (candidate.watch, candidate.events.pop_front()) {
                    next.tell(id, Input::Watch(watch, event));
                }
            }
            Move::WorkEnds(id) => {
                next.candidate(id).work = Work::None;
                next.tell(id, Input::WorkStopped);
            }
            Move::Settles(id) => {
                next.candidate(id).settling = false;
                next.tell(id, Input::Settled);
            }
            Move::Fault(fault) => next.suffer(fault),
        }
        next
    }

    fn candidate(&mut self, id: NodeId) -> &mut Candidate {
        Arc::make_mut(&mut self.candidates[id])
    }

    fn wait(&mut self) {
        self.now = self.next_alarm().unwrap_or_default().max(self.now);
        for id in 0..self.candidates.len() {
            match self.alarms(id).map(|alarm| alarm.is_some_and(|at| at <= self.now)) {
                [true, ..] => self.exit(id),
                [_, true, _] => self.start(id),
                [.., true] => self.tell(id, Input::Tick),
                _ => {}
            }
        }
    }

    fn suffer(&mut self, fault: Fault) {
        (self.faults, self.successor) = (self.faults + 1, None);
        match fault {
            Fault::RequestLate(index) => Arc::make_mut(&mut self.messages[index]).late = true,
            Fault::ReplyLate(index) => self.arrive(index, true),
            Fault::WatchLate(id) => self.candidate(id).watch_late = true,
            Fault::WatchMerges(id) => {
                let current = self.store.get().cloned().map(WatchEvent::Changed);
                self.candidate(id).events = [WatchEvent::Opened].into_iter().chain(current).collect();
            }
            Fault::CutOff(id) => {
                let candidate = self.candidate(id);
                (candidate.cut_off, candidate.watch, candidate.events) = (true, None, VecDeque::new());
            }
            Fault::Sigterm(id) => self.tell(id, Input::Terminate(Reason::Shutdown)),
            Fault::Crash(id) => {
                self.exit(id);
                self.candidate(id).starts = (!self.deleted).then_some(self.now + ms(500));
            }
            Fault::Edit(Edit::Delete) => {
                self.deleted = true;
                self.store.delete().into_iter().for_each(|event| self.publish(event));
            }
            Fault::Edit(edit) => {
                if let Some(record) = outsider::edited(edit, self.store.get(), self.now) {
                    self.serve(None, Request::write(record));
                }
            }
        }
    }

    fn start(&mut self, id: NodeId) {
        let candidate = self.candidate(id);
        candidate.lives += 1;
        let name = Name { node: id, life: candidate.lives };
        // The first two share a host name, as a force-deleted pod and its replacement do.
        let site =
            Site { host: (id / 2).to_string().into(), boot_id: "boot".into(), netns_cookie: id as u64 };
        let proof = Some(Proof { site, process: ProcessKey(name.to_string().into()), init: None });
        let machine = Machine::new(MachineSettings {
            proof,
            ..MachineSettings::new(name.identity(), TIMINGS, id as u64)
        });
        (candidate.machine, candidate.starts) = (Some(machine), None);
        self.tell(id, Input::Ready(true));
    }

    /// Its writes stay in flight.
    fn exit(&mut self, id: NodeId) {
        let candidate = self.candidate(id);
        (candidate.machine, candidate.work, candidate.settling) = (None, Work::None, false);
        (candidate.watch, candidate.events) = (None, VecDeque::new());
        self.messages.retain(|message| message.key.0 != id || message.is_write());
    }

    fn arrive(&mut self, index: usize, reply_late: bool) {
        let Message { key: key @ (id, life, request_id), body, .. } =
            Arc::unwrap_or_clone(self.messages.remove(index));
        let reachable = self.candidates[id].lives == life && self.candidates[id].machine.is_some();
        let input = match body {
            Body::Answer(input) => input,
            Body::Request(Request::Watch) => {
                let events = self.store.get().cloned().map(WatchEvent::Changed).into_iter().collect();
                let candidate = self.candidate(id);
                (candidate.watch, candidate.events, candidate.watch_late) =
                    (Some(request_id), events, reply_late);
                return self.tell(id, Input::Watch(request_id, WatchEvent::Opened));
            }
            Body::Request(request) => Input::Reply(request_id, self.serve(Some(id), request)),
        };
        if reachable && reply_late {
            self.post(Message { key, body: Body::Answer(input), late: true });
        } else if reachable {
            self.tell(id, input);
        }
    }

    fn serve(&mut self, by: Option<NodeId>, request: Request) -> kube_handover_proto::Reply {
        let before = self.store.get().cloned();
        let (reply, _) = answer(&mut self.store, request);
        if let Some(after) = self.store.get().filter(|after| before.as_ref() != Some(after)).cloned() {
            by.into_iter().for_each(|by| self.judge_write(by, before.as_ref(), &after));
            self.publish(WatchEvent::Changed(after));
        }
        reply
    }

    fn judge_write(&mut self, by: NodeId, before: Option<&Record>, after: &Record) {
        let was = before.and_then(Record::holder);
        let works = |id: NodeId| self.candidates[id].work != Work::None;
        let event = match (was, after.holder()) {
            (Some(was), None) => {
                let signalled =
                    self.candidates[by].machine.as_ref().is_some_and(|it| it.summary().shutting_down);
                let next = after.next_in_line().and_then(|next| self.running(next));
                let event = self.running(was).is_some_and(works).then_some(Event::ReleaseAtWork);
                self.successor = next.filter(|next| signalled && self.faults == 1 && *next != by);
                event
            }
            (Some(was), Some(now)) if was != now => Some(Event::TakeoverAtExpiry),
            (None, Some(_)) if works(by) => Some(Event::WriteBack),
            _ => None,
        };
        self.events.extend(event);
    }

    fn running(&self, identity: &kube_handover_proto::Identity) -> Option<NodeId> {
        let named = |machine: &Machine| machine.settings().identity == *identity;
        self.candidates.iter().position(|candidate| candidate.machine.as_ref().is_some_and(named))
    }

    fn publish(&mut self, event: WatchEvent) {
        for candidate in self.candidates.iter_mut().filter(|candidate| candidate.watch.is_some()) {
            Arc::make_mut(candidate).events.push_back(event.clone());
        }
    }

    fn post(&mut self, message: Message) {
        let index = self.messages.partition_point(|other| other.key < message.key);
        self.messages.insert(index, Arc::new(message));
    }

    fn tell(&mut self, id: NodeId, input: Input) {
        let (now, mut actions) = (clock(id).read(self.now), Vec::new());
        self.candidate(id)
            .machine
            .iter_mut()
            .for_each(|machine| machine.handle(now, input.clone(), &mut actions));
        actions.into_iter().for_each(|action| self.perform(id, action));
    }

    fn perform(&mut self, id: NodeId, action: Action) {
        let Candidate { lives, work, settling, cut_off, .. } = *self.candidates[id];
        match action {
            Action::Send(request_id, request, _) if !cut_off => {
                self.post(Message {
                    key: (id, lives, request_id),
                    body: Body::Request(request),
                    late: false,
                });
            }
            Action::Cancel(request_id) => {
                self.messages.retain(|message| message.key != (id, lives, request_id) || message.is_write());
                let candidate = self.candidate(id);
                if candidate.watch.take_if(|watch| *watch == request_id).is_some() {
                    candidate.events.clear();
                }
            }
            Action::Begin { token, .. } => {
                self.events.extend(settling.then_some(Event::BeginAmidHooks));
                self.events.extend((token <= self.last_token).then_some(Event::OldToken));
                let turn = |next| if next == id { Event::SuccessorLeads } else { Event::QueueJumped };
                self.events.extend(self.successor.take().map(turn));
                (self.last_token, self.candidate(id).work) = (token, Work::Running);
            }
            Action::Extend { .. } if matches!(work, Work::None | Work::Stopping { lost: true, .. }) => {
                self.events.push(Event::Revival);
            }
            Action::Stop(_) => self.candidate(id).work = Work::Stopping { lost: false, aborted_at: None },
            Action::Lost(_) | Action::Abort { .. } => {
                if let Work::Stopping { lost, aborted_at } = &mut self.candidate(id).work {
                    match action {
                        Action::Abort { by } => *aborted_at = Some(clock(id).when(by)),
                        _ => *lost = true,
                    }
                }
                self.events.extend(matches!(action, Action::Abort { .. }).then_some(Event::Abort));
            }
            // No other process is bound in a candidate's network namespace.
            Action::Probe(key) => self.tell(id, Input::ProcessDead(key)),
            Action::Notice(kube_handover_proto::Notice::ReleasedForDead(_)) => {
                self.events.push(Event::ReleaseForDead)
            }
            Action::Closed(_) => self.candidate(id).settling = true,
            Action::Finished => self.exit(id),
            _ => {}
        }
    }
}

impl Message {
    fn is_write(&self) -> bool {
        matches!(self.body, Body::Request(Request::Create(_) | Request::Update(_)))
    }
}
