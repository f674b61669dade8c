//! The change of the layout: old replicas leave one after another, and a new one waits.
//!
//! Messages arrive in the order of their sending, unless a fault has made one late. That can arrive after any later
//! write that changes who holds a Lease or closes a division, after the reply to that, or never.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use kube_handover_proto::{
    Action, Input, Layout, MachineSettings, Part, Reason, Record, Request, RequestId, Turns, Version,
    WatchEvent,
};
use stateright::{Model, Property};

use super::{TIMINGS, state::clock};
use crate::{
    fact::Name,
    scenario::{NodeId, ms, secs},
    shards::{
        history::Keys,
        scenario::Leases,
        world::{Ours, Server},
    },
    world::answer,
};

/// The replica with the new layout. Its clock is the fast one.
const NEW: NodeId = 1;
/// When the first old replica leaves, and until when faults begin. It leaves soon, or once a silent member counts as
/// dead and still has cover, or once a silent division has run out.
const DEPARTURES: [(Duration, Duration); 3] =
    [(ms(600), ms(1600)), (ms(3700), ms(4700)), (secs(9), ms(1100))];
const BETWEEN_DEPARTURES: Duration = ms(400);
/// Work that has lost its term stays until its process is ended.
const DRAIN: Duration = ms(300);

/// Long enough for a division to run out after the last fault.
const HORIZON: Duration = secs(12);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Change {
    /// The old count of shards, or 0 for one leader
    #[arg(long)]
    pub from: u16,
    /// The new count of shards, or 0 for one leader
    #[arg(long)]
    pub to: u16,
    /// How many replicas have the old count
    #[arg(long)]
    pub old: usize,
    /// How many faults there can be in one history
    #[arg(long)]
    pub faults: u8,
}

/// Each is followed by all that happens until there is a choice again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    GoOn,
    /// The nth late message arrives.
    Arrive(usize),
    /// The next message is late, and if it is of a watch, so is the rest of that.
    Delay,
    /// All that the node is told about this Lease is late.
    Stall(NodeId, Part),
    CutOff(NodeId, Leases),
    Crash(NodeId),
}

/// What a history has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Event {
    TwoWorkers,
    OldToken,
    Closing,
    Sweep,
    Reunion,
    Expiry,
    NewLayoutWorks,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Body {
    Request(RequestId, Request),
    Answer(Input),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Message {
    node: NodeId,
    part: Part,
    body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Alarm {
    Start,
    Sigterm,
    WorkEnds(Part),
    Abort,
    Tick,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    node: NodeId,
    part: Part,
    keys: Keys,
    token: Version,
    is_at_work: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    now: Duration,
    departure: Duration,
    faults_until: Duration,
    server: Server,
    layouts: Vec<Option<Layout>>,
    /// `None` after the exit.
    electors: Vec<Option<Arc<Ours>>>,
    alarms: Vec<(Duration, NodeId, Alarm)>,
    messages: VecDeque<Message>,
    late: Vec<Message>,
    watches: Vec<(NodeId, Part, RequestId)>,
    cut_off: Vec<(NodeId, Leases)>,
    stalled: Vec<(NodeId, Part)>,
    terms: Vec<Term>,
    faults_left: u8,
    /// The last step has changed a holder or closed a division, or has told the author so.
    is_turning_point: bool,
    /// The authors that have yet to be told.
    turning: Vec<(NodeId, Part)>,
    events: Vec<Event>,
}

impl Model for Change {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        DEPARTURES.map(|departure| State::new(self, departure)).into()
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        moves.extend((!state.is_over()).then_some(Move::GoOn));
        moves.extend(state.choices());
    }

    fn next_state(&self, state: &State, step: Move) -> Option<State> {
        Some(state.clone().after(step))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("one worker for each key", |_, state| !state.shows(Event::TwoWorkers)),
            Property::<Self>::always("a key's tokens grow", |_, state| !state.shows(Event::OldToken)),
            Property::<Self>::sometimes("the new layout works", |_, state| {
                state.shows(Event::NewLayoutWorks)
            }),
        ];
        if self.from > 0 && self.faults > 0 {
            properties.extend([
                Property::<Self>::sometimes("a division is closed", |_, state| state.shows(Event::Closing)),
                Property::<Self>::sometimes("a shard is swept", |_, state| state.shows(Event::Sweep)),
                Property::<Self>::sometimes("NAME is reunited", |_, state| state.shows(Event::Reunion)),
            ]);
        }
        // A sharded replica closes a dead division long before that.
        if (self.from == 0 || self.to == 0) && self.faults > 0 {
            properties
                .push(Property::<Self>::sometimes("NAME expires", |_, state| state.shows(Event::Expiry)));
        }
        properties
    }
}

impl State {
    fn new(change: &Change, (departure, faults_until): (Duration, Duration)) -> Self {
        let mut state = Self { departure, faults_until, faults_left: change.faults, ..Self::default() };
        let mut leaves = departure;
        for node in 0..=change.old {
            let count = if node == NEW { change.to } else { change.from };
            let layout = (count > 0).then_some(Layout { count, key: None });
            let settings = MachineSettings::new(Name { node, life: 1 }.identity(), TIMINGS, node as u64);
            state.electors.push(Some(Arc::new(Ours::new(settings, layout.clone()))));
            state.layouts.push(layout);
            state.alarms.push((ms(100) * node as u32, node, Alarm::Start));
            if node != NEW {
                state.alarms.push((leaves, node, Alarm::Sigterm));
                leaves += BETWEEN_DEPARTURES;
            }
        }
        state
    }

    fn shows(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    fn show(&mut self, event: Event, happens: bool) {
        if happens && !self.shows(event) {
            self.events.push(event);
        }
    }

    /// Once the old replicas are gone, the new one has the election to itself.
    fn is_over(&self) -> bool {
        let is_alone = self.electors.iter().enumerate().all(|(node, it)| node == NEW || it.is_none());
        let is_done = self.electors[NEW].is_none()
            || (is_alone && self.shows(Event::NewLayoutWorks) && self.late.is_empty());
        is_done || self.now > self.departure + HORIZON || (self.messages.is_empty() && self.alarms.is_empty())
    }

    fn is_stalled(&self, message: &Message) -> bool {
        matches!(message.body, Body::Answer(_)) && self.stalled.contains(&(message.node, message.part))
    }

    /// Whether the two keep their order.
    fn holds_up(&self, first: &Message, second: &Message) -> bool {
        let is_queued =
            |it: &Message| matches!(it.body, Body::Answer(Input::Watch(..))) || self.is_stalled(it);
        (first.node, first.part) == (second.node, second.part) && is_queued(first) && is_queued(second)
    }

    /// What can happen instead of the next step.
    fn choices(&self) -> Vec<Move> {
        let is_first =
            |index: &usize| !self.late[..*index].iter().any(|it| self.holds_up(it, &self.late[*index]));
        let late = (0..self.late.len()).filter(|_| self.is_turning_point).filter(is_first);
        let mut moves = Vec::from_iter(late.map(Move::Arrive));
        if let Some(&Message { node, part, ref body }) = self.messages.front()
            && self.faults_left > 0
            && self.now <= self.faults_until
        {
            moves.push(Move::Delay);
            if matches!(body, Body::Request(..)) {
                moves.extend([
                    Move::Stall(node, part),
                    Move::CutOff(node, Leases::Only(part)),
                    Move::CutOff(node, Leases::All),
                    Move::Crash(node),
                ]);
            }
        }
        moves
    }

    fn after(mut self, step: Move) -> Self {
        self.faults_left -= u8::from(!matches!(step, Move::GoOn | Move::Arrive(_)));
        match step {
            Move::GoOn => self.step(),
            Move::Arrive(index) => {
                let first = self.late.remove(index);
                let (rest, late): (Vec<_>, _) =
                    std::mem::take(&mut self.late).into_iter().partition(|it| self.holds_up(&first, it));
                self.late = late;
                self.stalled.retain(|stalled| *stalled != (first.node, first.part));
                [first].into_iter().chain(rest).for_each(|message| self.arrive(message));
            }
            Move::Delay => self.late.extend(self.messages.pop_front()),
            Move::Stall(node, part) => self.stalled.push((node, part)),
            Move::CutOff(node, leases) => self.cut_off.push((node, leases)),
            Move::Crash(node) => self.exit(node),
        }
        while !self.is_over() && self.choices().is_empty() {
            self.step();
        }
        self
    }

    fn step(&mut self) {
        self.is_turning_point = false;
        if let Some(message) = self.messages.pop_front() {
            let is_held_up =
                self.is_stalled(&message) || self.late.iter().any(|late| self.holds_up(late, &message));
            return if is_held_up { self.late.push(message) } else { self.arrive(message) };
        }
        let Some(next @ (at, node, alarm)) = self.alarms.iter().min().copied() else { return };
        self.alarms.retain(|other| *other != next);
        self.now = self.now.max(at);
        match alarm {
            Alarm::Start => self.tell(node, None, Input::Ready(true)),
            Alarm::Sigterm => self.tell(node, None, Input::Terminate(Reason::Shutdown)),
            Alarm::Tick => self.tell(node, None, Input::Tick),
            Alarm::Abort => self.exit(node),
            Alarm::WorkEnds(part) => {
                self.terms
                    .iter_mut()
                    .filter(|it| (it.node, it.part) == (node, part))
                    .for_each(|it| it.is_at_work = false);
                self.tell(node, Some(part), Input::WorkStopped);
            }
        }
    }

    fn arrive(&mut self, Message { node, part, body }: Message) {
        let mut answers = Vec::new();
        match body {
            _ if self.cut_off.iter().any(|(cut, leases)| *cut == node && leases.contain(part)) => {}
            Body::Answer(input) => {
                self.is_turning_point |=
                    self.turning.extract_if(.., |author| *author == (node, part)).count() > 0;
                self.tell(node, Some(part), input)
            }
            Body::Request(id, Request::Watch) => {
                self.watches.push((node, part, id));
                let events = [WatchEvent::Opened].into_iter().chain(self.server.current(part));
                answers.extend(events.map(|event| (node, Input::Watch(id, event))));
            }
            Body::Request(id, request) => {
                let ((before, (reply, _)), changed) =
                    self.server.with(part, |store| (store.get().cloned(), answer(store, request)));
                answers.push((node, Input::Reply(id, reply)));
                if let Some(WatchEvent::Changed(after)) = changed.and_then(|_| self.server.current(part)) {
                    self.note_write(node, part, &before.unwrap_or_default(), &after);
                    let watches = self.watches.iter().filter(|(_, watched, _)| *watched == part);
                    answers.extend(
                        watches.map(|(node, _, id)| {
                            (*node, Input::Watch(*id, WatchEvent::Changed(after.clone())))
                        }),
                    );
                }
            }
        }
        self.messages.extend(answers.into_iter().map(|(node, input)| Message {
            node,
            part,
            body: Body::Answer(input),
        }));
    }

    fn note_write(&mut self, node: NodeId, part: Part, before: &Record, after: &Record) {
        let closing = |record: &Record| record.division().and_then(|division| division.closing);
        let (was, is) = (before.holder(), after.holder());
        let is_for_another = before.version.is_some() && was != Some(&Name { node, life: 1 }.identity());
        self.is_turning_point = was != is || is.is_none() || closing(before) != closing(after);
        self.turning.extend(self.is_turning_point.then_some((node, part)));
        self.show(Event::Closing, closing(after).is_some());
        self.show(Event::Sweep, part != Part::Whole && is.is_none() && is_for_another);
        self.show(Event::Reunion, closing(before).is_some() && is.is_none());
        let involves_division = before.division().or(after.division()).is_some();
        self.show(Event::Expiry, involves_division && was.zip(is).is_some_and(|(was, is)| was != is));
    }

    /// Its requests stay in flight.
    fn exit(&mut self, node: NodeId) {
        self.electors[node] = None;
        self.alarms.retain(|(_, of, _)| *of != node);
        self.watches.retain(|(of, ..)| *of != node);
        self.late.retain(|message| message.node != node || matches!(message.body, Body::Request(..)));
        self.terms.iter_mut().filter(|term| term.node == node).for_each(|term| term.is_at_work = false);
    }

    fn tell(&mut self, node: NodeId, part: Option<Part>, input: Input) {
        let Some(elector) = self.electors[node].as_mut().map(Arc::make_mut) else { return };
        let mut turns = Turns::new();
        elector.handle(clock(node).read(self.now), part, input, &mut turns);
        let is_finished = elector.is_finished();
        self.alarms.retain(|(_, of, alarm)| (*of, *alarm) != (node, Alarm::Tick));
        self.alarms.extend(elector.next_wake().map(|wake| (clock(node).when(wake), node, Alarm::Tick)));
        for (part, actions) in turns {
            actions.into_iter().for_each(|action| self.perform(node, part, action));
        }
        if is_finished {
            self.exit(node);
        }
    }

    fn perform(&mut self, node: NodeId, part: Part, action: Action) {
        match action {
            Action::Send(id, request, _) => {
                self.messages.push_back(Message { node, part, body: Body::Request(id, request) })
            }
            Action::Cancel(id) => self.watches.retain(|watch| *watch != (node, part, id)),
            Action::Begin { token, .. } => {
                let keys = Keys::of(self.layouts[node].as_ref(), part);
                let any = |is_so: &dyn Fn(&Term) -> bool| {
                    self.terms.iter().any(|it| it.keys.meet(keys) && is_so(it))
                };
                let (overlaps, is_old) = (any(&|it| it.is_at_work), any(&|it| it.token >= token));
                self.show(Event::TwoWorkers, overlaps);
                self.show(Event::OldToken, is_old);
                self.show(Event::NewLayoutWorks, node == NEW && self.terms.iter().any(|it| it.node != NEW));
                self.terms.push(Term { node, part, keys, token, is_at_work: true });
            }
            Action::Stop(_) => self.alarms.push((self.now + DRAIN, node, Alarm::WorkEnds(part))),
            Action::Lost(_) => {
                self.alarms.retain(|(_, of, alarm)| (*of, *alarm) != (node, Alarm::WorkEnds(part)))
            }
            Action::Abort { by } => self.alarms.push((clock(node).when(by), node, Alarm::Abort)),
            Action::Closed(_) => {
                self.messages.push_back(Message { node, part, body: Body::Answer(Input::Settled) })
            }
            _ => {}
        }
    }
}
