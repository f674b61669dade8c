//! The way to the API server, its Leases, and the one stream on which a process watches them.

use std::{collections::BTreeMap, time::Duration};

use kube_handover_proto::{Input, Part, Reason, Request, RequestId, Verb, Version, WatchEvent, store::Store};

use super::{Event, Stimulus, World};
use crate::{
    fact::{Pid, Sender},
    scenario::{Edit, Fate, Traffic, ms},
    shards::history::{Author, Write},
    world::{
        answer,
        network::{Passage, traffic},
        outsider,
    },
};

/// The client waits so long for more Leases before it opens a stream for them.
const GATHERING: Duration = ms(100);

/// Leases that draw their versions from one sequence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Server {
    stores: BTreeMap<Part, Store>,
    version: Version,
}

impl Server {
    /// The state of a Lease, as a watch begins with it.
    pub fn current(&self, part: Part) -> Option<WatchEvent> {
        self.stores.get(&part)?.get().cloned().map(WatchEvent::Changed)
    }

    /// Gives what `access` does, and the Lease's new version if it has changed.
    pub fn with<T>(&mut self, part: Part, access: impl FnOnce(&mut Store) -> T) -> (T, Option<Version>) {
        let mut store = self.stores.remove(&part).unwrap_or_default();
        store.catch_up(self.version);
        let outcome = access(&mut store);
        let changed = (store.version() > self.version).then_some(store.version());
        self.version = store.version();
        self.stores.insert(part, store);
        (outcome, changed)
    }
}

#[derive(Default)]
pub struct Stream {
    watches: BTreeMap<Part, RequestId>,
    /// Those that wait for it to open again.
    joining: BTreeMap<Part, RequestId>,
    /// It keeps its order, so one late event holds up the rest.
    busy_until: Duration,
}

impl World<'_> {
    fn latency(&mut self) -> Duration {
        let micros = self.scenario.latency.as_micros() as u64;
        Duration::from_micros(self.luck.u64(micros / 2..=micros))
    }

    fn fate(&mut self, pid: Pid, part: Part, traffic: Traffic) -> Option<Fate> {
        let node = self.history.lives[pid].name.node;
        self.weather.retain(|(.., until)| self.now < *until);
        let hit = self.weather.iter().find(|(target, leases, weather, _)| {
            target.is_none_or(|target| target == node)
                && leases.contain(part)
                && (weather.hits == Traffic::All || weather.hits == traffic)
                && self.luck.u8(..100) < weather.percent
        });
        hit.map(|(_, _, weather, _)| weather.fate)
    }

    pub(super) fn send(&mut self, pid: Pid, part: Part, id: RequestId, request: Request) {
        let (verb, life) = (request.verb(), &mut self.history.lives[pid]);
        life.requests.push((self.now, part));
        let forbidden = (verb == Verb::Watch && !life.replica.node.may_watch)
            || (verb != Verb::Create && part != Part::Whole && !life.replica.has_rights);
        let fate = if forbidden {
            Some(Fate::Refused(Reason::Forbidden))
        } else {
            self.fate(pid, part, traffic(verb))
        };
        let (arrival, sender) = (self.now + self.latency(), Sender { pid, id, sent: self.now });
        let Passage { delay, reply_delay, refusal } = Passage::of(id, verb, fate);
        if let Some(delay) = delay {
            self.agenda.add(arrival + delay, Event::Arrive(sender, part, Box::new(request), reply_delay));
        }
        refusal.into_iter().for_each(|input| self.post(arrival, pid, part, input));
    }

    pub(super) fn serve(
        &mut self,
        sender: Sender,
        part: Part,
        request: Request,
        reply_delay: Option<Duration>,
    ) {
        let Sender { pid, id, sent } = sender;
        if request == Request::Watch {
            let process = &mut self.processes[pid];
            if let Some(delay) = reply_delay.filter(|_| process.awaits(part, id)) {
                process.stream.joining.insert(part, id);
                self.agenda.add(self.now + delay + GATHERING, Event::StreamOpens(pid));
            }
            return;
        }
        let ((reply, _), changed) = self.server.with(part, |store| answer(store, request));
        self.publish(part, Author::Process { pid, sent }, changed, None);
        if let Some(delay) = reply_delay {
            let at = self.now + delay + self.latency();
            self.post(at, pid, part, Input::Reply(id, reply));
        }
    }

    pub(super) fn edit(&mut self, part: Part, edit: Edit) {
        let (deletion, changed) = self.server.with(part, |store| {
            if let Some(record) = outsider::edited(edit, store.get(), self.now) {
                answer(store, Request::write(record));
            }
            if edit == Edit::Delete { store.delete() } else { None }
        });
        self.publish(part, Author::Outsider(edit), changed, deletion);
    }

    /// It drops what it has not delivered, and tells every machine the current state again.
    pub(super) fn open_stream(&mut self, pid: Pid) {
        let (at, stream) = (self.now + self.latency(), &mut self.processes[pid].stream);
        if stream.joining.is_empty() {
            return;
        }
        stream.watches.append(&mut stream.joining);
        stream.busy_until = at;
        let watches = stream.watches.clone();
        self.agenda.cancel(|event| {
            matches!(event, Event::In(to, Stimulus::Tell(_, input))
                if *to == pid && matches!(**input, Input::Watch(_, WatchEvent::Changed(_) | WatchEvent::Deleted(_))))
        });
        for (part, id) in watches {
            for event in [WatchEvent::Opened].into_iter().chain(self.server.current(part)) {
                self.post(at, pid, part, Input::Watch(id, event));
            }
        }
    }

    /// With a last event, or in silence.
    pub(super) fn close_stream(&mut self, pid: Pid, last: Option<WatchEvent>) {
        let stream = &mut self.processes[pid].stream;
        let at = stream.busy_until.max(self.now);
        for (part, id) in std::mem::take(&mut stream.watches) {
            last.iter().for_each(|event| self.post(at, pid, part, Input::Watch(id, event.clone())));
        }
    }

    fn publish(&mut self, part: Part, by: Author, changed: Option<Version>, deletion: Option<WatchEvent>) {
        let Some(version) = changed else { return };
        let Some(event) = deletion.or_else(|| self.server.current(part)) else { return };
        let record = if let WatchEvent::Changed(record) = &event { Some(record.clone()) } else { None };
        self.history.writes.push(Write { at: self.now, part, by, version, record });
        for pid in 0..self.processes.len() {
            let Some(&id) = self.processes[pid].stream.watches.get(&part) else { continue };
            let delay = match self.fate(pid, part, Traffic::Watches) {
                None | Some(Fate::Queued(_)) => Duration::ZERO,
                Some(Fate::Late(delay) | Fate::ReplyLate(delay)) => delay,
                Some(Fate::Lost | Fate::ReplyLost) => {
                    self.processes[pid].stream.watches.remove(&part);
                    continue;
                }
                Some(_) => {
                    self.close_stream(pid, Some(WatchEvent::Ended));
                    continue;
                }
            };
            let at = (self.now + delay + self.latency()).max(self.processes[pid].stream.busy_until);
            self.processes[pid].stream.busy_until = at;
            self.post(at, pid, part, Input::Watch(id, event.clone()));
        }
    }
}
